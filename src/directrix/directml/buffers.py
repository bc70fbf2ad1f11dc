"""Buffers: memory on a device."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..backends.arrays import DeviceArray
from ..backends.device import Device
from ..ir.dtypes import DType
from ..ir.errors import Error
from .tensors import padded, whole_number

_ANY_SIZE = 1 << 64


def _bytes_of(data: Any) -> np.ndarray:
    array = np.frombuffer(data, np.uint8) if isinstance(data, bytes | bytearray | memoryview) else np.asarray(data)
    if array.dtype.kind not in "biuf":
        raise Error(f"a buffer holds numbers, not {array.dtype}")
    return np.ascontiguousarray(array, array.dtype.newbyteorder("=")).reshape(-1).view(np.uint8)


class Buffer:
    """Memory on a device. It starts as `contents`, or that many zero bytes. Zeros pad it to `size`, in fours."""

    def __init__(self, device: Device, contents: Any, size: int = 0) -> None:
        data = None if isinstance(contents, int | np.integer) else _bytes_of(contents)
        least = whole_number("a buffer's size", contents, 1, _ANY_SIZE) if data is None else data.size
        self.size = padded(max(least, whole_number("size", size, limit=_ANY_SIZE)))
        self.memory = DeviceArray.empty(device, (self.size,), DType.UINT8)
        filled = 0 if data is None else data.size
        self.write(np.zeros(self.size - filled, np.uint8), filled)
        if data is not None:
            self.write(data)

    def _address(self, offset: int, nbytes: int) -> int:
        if whole_number("offset", offset, limit=_ANY_SIZE) + nbytes > self.size:
            raise Error(f"{nbytes} bytes from offset {offset} do not fit in a buffer of {self.size}")
        return self.memory.address + offset

    def write(self, data: Any, offset: int = 0) -> None:
        raw = _bytes_of(data)
        self.memory.device.write(self._address(offset, raw.size), raw)

    def read(self, dtype: Any = np.uint8, shape: Any = None, offset: int = 0) -> np.ndarray:
        """A copy, of all that follows `offset` unless `shape` is given."""
        array = np.empty(max(self.size - offset, 0) // np.dtype(dtype).itemsize if shape is None else shape, dtype)
        self.memory.device.read(self._address(offset, array.nbytes), array)
        return array
