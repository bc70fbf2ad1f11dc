"""Buffers, and the ranges of memory that are bound to tensors."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..backends.arrays import Array, DeviceArray, from_dlpack
from ..backends.device import Device
from ..ir.dtypes import DType
from ..ir.errors import Error
from .graphs import Terminal
from .memory import Form, form_of
from .tensors import refusal, whole_number

OFFSET_ALIGNMENT = 16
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
        self.size = -(-max(least, whole_number("size", size, limit=_ANY_SIZE)) // 4) * 4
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


@dataclass(frozen=True)
class BufferBinding:
    """DML_BUFFER_BINDING. `Buffer` may also be a contiguous array or DLPack tensor. By default it reaches the end."""

    Buffer: Any
    Offset: int = 0
    SizeInBytes: int | None = None


def _whole(value: Any, device: Device, name: str) -> Array:
    """All the bytes of what is bound."""
    if isinstance(value, Buffer):
        if value.memory.device.dlpack != device.dlpack:
            raise refusal(f"the buffer bound to {name}", f"must be on {device.name}", f"on {value.memory.device.name}")
        return value.memory
    if not hasattr(value, "__dlpack__"):
        raise refusal(f"what is bound to {name}", "must be a buffer or an array", type(value).__name__)
    array = value if isinstance(value, np.ndarray) else from_dlpack(value, device)
    if isinstance(array, DeviceArray):
        return replace(array, shape=(array.nbytes,), element_type=DType.UINT8)
    if not (array.flags.c_contiguous and array.dtype.isnative):
        raise Error(
            f"the array bound to {name} must be contiguous and in native byte order; strides go in the tensor desc"
        )
    return array.reshape(-1).view(np.uint8)


def _require_matching_type(value: Any, terminal: Terminal) -> None:
    """Bytes go with any tensor. An array of another type is more likely a slip than a reinterpretation."""
    given, wanted = getattr(value, "dtype", None), form_of(*terminal.descs).dtype
    types = {desc.element_type.numpy for desc in terminal.descs}
    if isinstance(given, np.dtype) and given != np.uint8 and given not in types:
        raise refusal(f"the array bound to {terminal.name}", f"must be {wanted}, or uint8 for raw bytes", given)


class Region:
    """The memory that a binding gives to a terminal."""

    def __init__(self, binding: Any, terminal: Terminal, device: Device) -> None:
        if not isinstance(binding, BufferBinding):
            binding = BufferBinding(binding)
        whole, name, descs = _whole(binding.Buffer, device, terminal.name), terminal.name, terminal.descs
        _require_matching_type(binding.Buffer, terminal)
        offset = whole_number(f"the Offset bound to {name}", binding.Offset, limit=whole.nbytes + 1)
        alignment = max(OFFSET_ALIGNMENT, *(desc.guaranteed_base_offset_alignment for desc in descs))
        if offset % alignment:
            raise refusal(f"the Offset bound to {name}", f"must be a multiple of {alignment}", offset)
        size = whole.nbytes - offset
        if binding.SizeInBytes is not None:
            size = whole_number(f"the SizeInBytes bound to {name}", binding.SizeInBytes, limit=size + 1)
        total = max(desc.total_tensor_size_in_bytes for desc in descs)
        # An array cannot be expected to have DirectML's padding to 4 bytes.
        needed = total if isinstance(binding.Buffer, Buffer) else max(total - 3, *(desc.span_bytes for desc in descs))
        if size < needed:
            raise refusal(f"the range bound to {name}", f"must cover TotalTensorSizeInBytes, {total}", f"{size} bytes")
        self._whole, self._offset = whole, offset
        self.start = (whole.ctypes.data if isinstance(whole, np.ndarray) else whole.address) + offset
        self.stop = self.start + min(total, size)
        self.is_writable = not isinstance(whole, np.ndarray) or whole.flags.writeable

    def overlaps(self, other: Region) -> bool:
        return self.start < other.stop and other.start < self.stop

    def array(self, form: Form) -> Array:
        if isinstance(self._whole, DeviceArray):
            return replace(self._whole, address=self.start, shape=form.shape, element_type=form.dtype)
        return (
            self._whole[self._offset :][: math.prod(form.shape) * form.dtype.bytes]
            .view(form.dtype.numpy)
            .reshape(form.shape)
        )
