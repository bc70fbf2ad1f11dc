"""Runs compiled variants for one context: fills the frame, provides the memory, and launches each segment."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..backends.arrays import Array, DeviceArray
from ..backends.device import CANCELLED, HEADER, Action, Device, Memory
from ..backends.memory import address_of, empty
from ..ir.errors import Error
from .variants import Variant
from .weights import Weights

Shortcut = Callable[[Any], dict[str, Any] | None]
WAS_CANCELLED = "the evaluation was cancelled"


def _layout(name: str, array: Array) -> tuple[str, tuple[int, ...], np.dtype]:
    return name, array.shape, array.dtype


def _failure(frame: memoryview, status: memoryview, variant: Any) -> Error:
    return Error(WAS_CANCELLED if frame[CANCELLED] else variant.executable.messages[status[0] - 1])


class Residence:
    """The code and weights that a model has put on a device. Its contexts share them."""

    def __init__(self, device: Device, weights: Weights) -> None:
        self.device, self._weights = device, weights
        self._blobs: dict[str, Memory] = {}
        self._code: WeakKeyDictionary[Variant, Any] = WeakKeyDictionary()

    def code(self, variant: Variant) -> Any:
        return self._code.get(variant) or self._code.setdefault(variant, self.device.load(variant.executable.code))

    def address(self, digest: str) -> int:
        blob, offset = self._weights.locations[digest]
        memory = self._blobs.get(blob) or self._blobs.setdefault(blob, self.device.hold(self._weights.blobs[blob]))
        return memory.address + offset


class Execution:
    def __init__(self, residence: Residence, threads: int) -> None:
        self._residence, self.queue = residence, residence.device.queue(threads)
        self._frames: WeakKeyDictionary[Variant, tuple[memoryview, list[Action]]] = WeakKeyDictionary()
        self._latest: Variant | None = None  # It keeps the code of the prepared actions alive.
        self._workspaces: dict[int, Memory] = {}
        self._running: memoryview | None = None
        self._status = self.queue.status.data
        self.shortcut: Shortcut | None = None

    def load(self, variant: Variant) -> tuple[memoryview, list[Action]]:
        """The variant's frame, and what launches each of its segments."""
        executable, code = variant.executable, self._residence.code(variant)
        frame = np.zeros(executable.frame_length, np.int64)
        frame[executable.status_slot] = self.queue.status_address
        for slot, digest in executable.constants.items():
            frame[slot] = self._residence.address(digest)
        launchers = [self.queue.launcher(code, number, frame) for number in range(len(executable.segments))]
        if executable.has_loops and self.queue.stream is None:
            from ..backends.cpu.interrupts import interruptible

            launchers = [interruptible(launch, frame) for launch in launchers]
        return self._frames.setdefault(variant, (frame.data, launchers))

    def _workspace(self, number: int, nbytes: int) -> int:
        memory = self._workspaces.get(number)
        if memory is None or memory.nbytes < nbytes:
            # With room to spare, as sizes that grew once tend to grow again.
            wanted = nbytes if memory is None else nbytes + min(nbytes, 1 << 28)
            memory = self._workspaces[number] = self._residence.device.allocate(wanted)
        return memory.address

    def cancel(self) -> None:
        if (frame := self._running) is not None:
            frame[CANCELLED] = 1

    def copier(self, array: Array) -> tuple[Array, Action]:
        """An array like `array`, and the action that makes it a copy."""
        if isinstance(array, np.ndarray):
            twin = np.empty_like(array)
            return twin, partial(np.copyto, twin, array)
        copy = DeviceArray.empty(array.device, array.shape, array.element_type)
        return copy, partial(self.queue.copy, copy, array)

    def prepare(
        self,
        variant: Variant,
        sizes: list[int],
        inputs: Sequence[Array],
        provide: Callable[[int, tuple[int, ...]], Array | None] | None = None,
    ) -> tuple[list[Array], list[Action]]:
        """The outputs, and the actions that will complete them, for `perform`.

        Segments before the last are run here, as they decide sizes. `provide(number, shape)` may supply an output.
        """
        executable, queue = variant.executable, self.queue
        frame, launchers = self._frames.get(variant) or self.load(variant)
        self._running, self.shortcut, self._latest = frame, None, variant
        for slot in range(HEADER, len(sizes)):
            frame[slot] = sizes[slot]
        actions: list[Action] = []
        downloads: list[Action] = []
        for slot, array in zip(executable.input_slots, inputs, strict=True):
            frame[slot] = queue.send(slot, array, actions)
        outputs: list[Any] = [None] * len(executable.outputs)
        for number, segment in enumerate(executable.segments):
            for at, (slot, dtype, _, first_segment) in enumerate(executable.outputs):
                if first_segment == number:
                    shape, updated = variant.output_shapes[at](sizes), variant.output_inputs[at]
                    memory = inputs[updated] if updated is not None else provide(at, shape) if provide else None
                    outputs[at] = empty(shape, dtype.in_memory) if memory is None else memory
                    frame[slot] = queue.receive(slot, outputs[at], actions, downloads)
            frame[segment.workspace_slot] = self._workspace(number, variant.workspace_bytes[number](frame))
            actions.append(launchers[number])
            if segment.measure_slot is not None:
                self.perform([*actions, *queue.wait])
                actions = []
                sizes.append(self._status[1])
                frame[segment.measure_slot] = sizes[-1]
        return outputs, [*actions, *downloads, *queue.wait]

    def shortcut_for(
        self, variant: Variant, inputs: Mapping[str, Array], outputs: Mapping[str, Array], actions: Sequence[Action]
    ) -> Shortcut | None:
        """What repeats the latest call, which only had new outputs, on other arrays of the same shapes.

        It gives None for any other inputs. On a CPU, only their addresses change; that is all that it does. It holds
        until the next `prepare`.
        """
        executable, (launch, *copies) = variant.executable, actions
        if copies or not variant.is_repeatable or set(map(type, inputs.values())) - {np.ndarray}:
            return None
        frame: Any = self._running
        status, count, new, ndarray = self._status, len(inputs), np.empty, np.ndarray
        address = ctypes.addressof
        view: Any = ctypes.c_char.from_buffer
        given = [(*_layout(*item), slot) for item, slot in zip(inputs.items(), executable.input_slots, strict=False)]
        made = [(*_layout(*item), each.slot) for item, each in zip(outputs.items(), executable.outputs, strict=False)]

        def shortcut(arrays: Any) -> dict[str, Any] | None:
            results = {}
            try:
                for name, shape, dtype, slot in given:
                    array = arrays[name]
                    if type(array) is not ndarray or array.shape != shape or array.dtype is not dtype:
                        return None
                    try:
                        frame[slot] = at = address(view(array))
                    except TypeError:  # Read-only, as a data frame's columns are, or strided.
                        if not array.flags.c_contiguous:
                            return None
                        frame[slot] = at = address_of(array)
                    if at & 7 and at % dtype.alignment:
                        return None
                for name, shape, dtype, slot in made:
                    results[name] = array = new(shape, dtype)
                    frame[slot] = address(view(array))
            except (LookupError, TypeError, ValueError, MemoryError):  # Missing, strided or empty.
                return None
            if len(arrays) != count:
                return None
            status[0] = frame[CANCELLED] = 0
            launch()
            if status[0] or frame[CANCELLED]:
                raise _failure(frame, status, variant)
            return results

        return shortcut

    def perform(self, actions: Sequence[Action]) -> None:
        """The actions must be the latest that were prepared. They may be performed any number of times."""
        frame: Any = self._running
        status = self._status
        status[0] = frame[CANCELLED] = 0
        for action in actions:
            action()
        if status[0] or frame[CANCELLED]:
            raise _failure(frame, status, self._latest)
