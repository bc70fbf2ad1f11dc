"""Host memory."""

from __future__ import annotations

import ctypes

import numpy as np

from ..ir.dtypes import ALIGNMENT
from ..ir.errors import Error
from .host import most_bytes


def address_of(array: np.ndarray) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):  # Read-only or empty, or of a type that buffers cannot name. This is slower.
        return array.ctypes.data


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    try:
        if (array := np.empty(shape, dtype)).nbytes <= most_bytes():
            return array
    except (MemoryError, ValueError):
        pass
    raise Error(f"there is not enough memory for an array of {dtype}{list(shape)}")


def aligned_bytes(nbytes: int) -> np.ndarray:
    memory = empty((nbytes + 2 * ALIGNMENT,), np.dtype(np.uint8))
    return memory[-memory.ctypes.data % ALIGNMENT :][:nbytes]


class HostMemory:
    def __init__(self, array: np.ndarray) -> None:
        self.array, self.address, self.nbytes = array, array.ctypes.data, array.nbytes
