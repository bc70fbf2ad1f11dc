"""Evaluates, for one context, a model that is more than one tensor program."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..backends.arrays import Array, DeviceArray
from ..backends.device import Device
from ..ir.dtypes import element_type_of
from ..ir.errors import Error
from .engine import Engine
from .execution import WAS_CANCELLED, Execution, Shortcut
from .values import Items, on_host, plain
from .variants import Part


class Runner:
    """Runs the parts that a front end's `Stages` ask for. Between them, floats stay on a GPU."""

    def __init__(self, engine: Engine, device: Device, execution: Execution) -> None:
        self._engine, self.device, self._execution = engine, device, execution
        self._target = engine.target_on(device)
        self.stream = execution.queue.stream
        self.is_cancelled = False
        self.parts_run = 0
        # Repeats a part that wanted it. Stages that ask for one make it stand for their whole call.
        self.shortcut: Shortcut | None = None

    def evaluate(self, inputs: Mapping[str, Any], kept: Collection[str]) -> list[Any]:
        """The model's outputs, none of which shares memory with anything else."""
        assert self._engine.stages is not None
        self.is_cancelled, self.shortcut = False, None
        usable = {name: plain(value) for name, value in inputs.items()}
        given = [item for value in usable.values() for item in (value if isinstance(value, Items) else [value])]
        if self.stream is not None:
            self.follow(given)
        results = self._engine.stages()(self, usable)
        self._execution.shortcut = None if kept else self.shortcut
        taken = set(map(id, given))

        def own(value: Any, is_kept: bool = False) -> Any:
            if isinstance(value, Items):
                return [item if type(item) is dict and id(item) not in taken else own(item) for item in value]
            if not isinstance(value, Array):
                return (
                    {key: own(each) for key, each in value.items()}
                    if id(value) in taken and value is not None
                    else value
                )
            is_shared = id(value) in taken
            taken.add(id(value))
            if is_kept and isinstance(value, DeviceArray) and not is_shared and value.source is None:
                return value
            array = on_host(value)
            if isinstance(value, np.ndarray) and (is_shared or value.base is not None or not value.flags.writeable):
                array = array.copy()
            return (
                DeviceArray.of(self.device, array) if is_kept and not element_type_of(array.dtype).is_handle else array
            )

        ports = self._engine.signature.outputs
        return [own(value, port.name in kept) for port, value in zip(ports, results, strict=True)]

    def follow(self, values: Iterable[Any]) -> None:
        """Waits for the work that other libraries have queued on these of their tensors."""
        sources = [value.source for value in values if isinstance(value, DeviceArray) and value.source is not None]
        for source in sources:
            source.__dlpack__(stream=self.stream)
        if sources:
            self.wait()

    def wait(self) -> None:
        for action in self._execution.queue.wait:
            action()

    def copy(self, target: Array, source: Array) -> None:
        self.follow([target])
        if isinstance(target, np.ndarray):
            target[...] = on_host(source)
        elif isinstance(source, np.ndarray):
            self.device.write(target.address, plain(source))  # type: ignore[arg-type]
        else:
            self._execution.queue.copy(target, source)
            self.wait()

    def check_cancelled(self) -> None:
        if self.is_cancelled:
            raise Error(WAS_CANCELLED)

    def run(self, part: Part, arrays: Sequence[Array], wants_shortcut: bool = False) -> list[tuple[Array, Any]]:
        """Each output, with its element type."""
        variants = self._engine.for_target(self._target, part)
        variant, sizes = variants.find(arrays) or variants.obtain(arrays, self._engine.progress)

        def provide(number: int, shape: tuple[int, ...]) -> Array | None:
            dtype = variant.executable.outputs[number].dtype
            return DeviceArray.empty(self.device, shape, dtype) if dtype.is_float else None

        outputs, actions = self._execution.prepare(variant, sizes, arrays, None if self.stream is None else provide)
        self._execution.perform(actions)
        self.parts_run += 1
        if wants_shortcut:
            given, made = (
                {port.name: array for port, array in zip(*side, strict=True)}
                for side in ((part.signature.inputs, arrays), (part.signature.outputs, outputs))
            )
            self.shortcut = self._execution.shortcut_for(variant, given, made, actions)
        return [(array, output.dtype) for array, output in zip(outputs, variant.executable.outputs, strict=True)]


# Takes the inputs by name, and returns the outputs in order.
Stages = Callable[[Runner, dict[str, Any]], list[Any]]
