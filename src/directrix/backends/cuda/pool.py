"""Device memory that is used again, as the driver takes longer to allocate and free than a small model takes to run."""

from __future__ import annotations

import threading
import weakref
from collections import defaultdict
from typing import Any

from ...ir.errors import Error
from .driver import DeviceMemory, checked, cuda

_LARGEST_BLOCK, _MOST_KEPT = 1 << 26, 1 << 28


class _Loan:
    def __init__(self, block: DeviceMemory, nbytes: int) -> None:
        self.address, self.nbytes = block.address, nbytes


def _rounded(nbytes: int) -> int:
    """Up to one of four sizes between powers of two."""
    step = 1 << max(nbytes.bit_length() - 3, 9)
    return max(-(-nbytes // step), 1) * step


class Pool:
    def __init__(self, context: Any) -> None:
        self._context, self._lock = context, threading.Lock()
        # Filled by finalizers, which may run on any thread and so take no lock.
        self._returned: list[DeviceMemory] = []
        self._idle: dict[int, list[DeviceMemory]] = defaultdict(list)

    def _take_back(self, block: DeviceMemory) -> None:
        if len(self._returned) * block.nbytes < _MOST_KEPT:
            self._returned.append(block)

    def _collect(self) -> None:
        """Another library may still have work queued on what it has let go of."""
        blocks = [self._returned.pop() for _ in range(len(self._returned))]
        checked(cuda.cuCtxSynchronize())
        if sum(size * len(idle) for size, idle in self._idle.items()) > _MOST_KEPT:
            self._idle.clear()
        for block in blocks:
            self._idle[block.nbytes].append(block)

    def _new(self, nbytes: int) -> DeviceMemory:
        try:
            return DeviceMemory(self._context, nbytes)
        except Error:
            self._idle.clear()
            return DeviceMemory(self._context, nbytes)

    def allocate(self, nbytes: int) -> Any:
        size = _rounded(nbytes)
        with self._lock:
            if self._returned and not self._idle.get(size):
                self._collect()
            if size > _LARGEST_BLOCK:
                return self._new(nbytes)
            block = self._idle[size].pop() if self._idle.get(size) else self._new(size)
        loan = _Loan(block, nbytes)
        weakref.finalize(loan, self._take_back, block).atexit = False
        return loan
