"""A context's stream, and the copies between its arrays and the memory that kernels use."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Array, DeviceArray
from ..device import Action
from .driver import DeviceMemory, PinnedMemory, checked, cuda, enter, release_with
from .launcher import Launcher, LoadedCode
from .producers import Producer
from .target import ALIGNMENT

_CHEAP_TO_COPY = 1 << 24


class CudaQueue:
    def __init__(self, context: Any) -> None:
        self._context = context
        self._stream = checked(cuda.cuStreamCreate(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING))
        release_with(self, context, cuda.cuStreamDestroy, self._stream)
        self.stream: int | None = int(self._stream)
        # The runtime gets a copy of what kernels report, so that it touches no pinned memory.
        self._pinned, self.status = PinnedMemory(context, 16), np.zeros(2, np.int64)
        self._pinned.bytes[:] = 0
        self.status_address = self._pinned.address
        self._reported, self._copied = self._pinned.bytes.view(np.int64).data, self.status.data
        self._scratch: dict[Hashable, Any] = {}
        self._first_addresses: dict[Hashable, int] = {}
        self._arrivals: list[tuple[np.ndarray, np.ndarray]] = []

    @property
    def wait(self) -> tuple[Action]:
        return (self._wait,)

    def _wait(self) -> None:
        arrivals, self._arrivals = self._arrivals, []
        checked(cuda.cuStreamSynchronize(self._stream))
        self._copied[:] = self._reported
        for array, staged in arrivals:
            array[...] = staged

    def _memory(self, kind: Any, key: Hashable, nbytes: int) -> Any:
        memory = self._scratch.get((kind, key))
        if memory is None or memory.nbytes < nbytes:
            enter(self._context)
            memory = self._scratch[kind, key] = kind(self._context, nbytes + (min(nbytes, 1 << 26) if memory else 0))
        return memory

    def _stage(self, staged: np.ndarray, array: Any) -> None:
        enter(self._context)
        staged[...] = array

    def _transfer(self, target: int, source: int, nbytes: int) -> None:
        enter(self._context)
        checked(cuda.cuMemcpyAsync(target, source, nbytes, self._stream))

    def _follow_producer(self, array: Any, actions: list[Action]) -> None:
        if (source := getattr(array, "source", None)) is None:
            return
        # These wait for their whole current stream, so asking for one of their tensors covers the rest.
        is_stream_wide = type(source).__module__.partition(".")[0] in ("torch", "cupy")
        asked = (action.source for action in actions if isinstance(action, Producer))
        if not (is_stream_wide and type(source) in map(type, asked)):
            actions.append(Producer(source, array.device.dlpack, int(self._stream)))

    def _is_usable_in_place(self, key: Hashable, array: DeviceArray) -> bool:
        """A graph freezes addresses, so a small array that keeps moving is better copied to one that stays."""
        has_moved = self._first_addresses.setdefault(key, array.address) != array.address
        return array.address % ALIGNMENT == 0 and not (has_moved and array.nbytes <= _CHEAP_TO_COPY)

    def _route(self, key: Hashable, array: Array) -> tuple[int, int, np.ndarray | None]:
        """The address that kernels use, the one to copy it from or to, and for a host array its pinned twin."""
        if isinstance(array, DeviceArray) and self._is_usable_in_place(key, array):
            return array.address, array.address, None
        inner = self._memory(DeviceMemory, key, array.nbytes).address
        if isinstance(array, DeviceArray):
            return inner, array.address, None
        pinned = self._memory(PinnedMemory, key, array.nbytes)
        return inner, pinned.address, pinned.bytes[: array.nbytes].view(array.dtype).reshape(array.shape)

    def send(self, key: Hashable, array: Array, before: list[Action]) -> int:
        inner, outer, staged = self._route(key, array)
        self._follow_producer(array, before)
        if staged is not None:
            before.append(partial(self._stage, staged, array))
        if inner != outer:
            before.append(partial(self._transfer, inner, outer, array.nbytes))
        return inner

    def receive(self, key: Hashable, array: Any, before: list[Action], after: list[Action]) -> int:
        inner, outer, staged = self._route(key, array)
        self._follow_producer(array, before)
        if inner != outer:
            after.append(partial(self._transfer, outer, inner, array.nbytes))
        if staged is not None:
            after.append(lambda: self._arrivals.append((array, staged)))
        return inner

    def copy(self, target: DeviceArray, source: DeviceArray) -> None:
        actions: list[Action] = []
        self._follow_producer(source, actions)
        for action in actions:
            action()
        self._transfer(target.address, source.address, source.nbytes)

    def launcher(self, code: LoadedCode, segment: int, frame: np.ndarray) -> Action:
        return Launcher(self._context, self._stream, code, segment, frame, self._reported)
