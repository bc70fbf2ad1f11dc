"""Arrays that stay in a device's memory, and their exchange with other libraries through DLPack."""

from __future__ import annotations

import ctypes
import math
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..ir.dtypes import DType, ElementType, element_type_of
from ..ir.errors import Error

if TYPE_CHECKING:
    from .device import Device

HOST, CUDA = 1, 2  # DLPack's kinds of device.
_TYPE_CODES = {"i": 0, "u": 1, "f": 2, "b": 6}


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_VERSIONED, _FLAGS_OFFSET, _TENSOR_OFFSET, _READ_ONLY = b"dltensor_versioned", 24, 32, 1


def _open(capsule: Any) -> tuple[_DLTensor, bool]:
    """The tensor in a capsule, and whether it may be written."""
    name = _capsule_name(capsule)
    start = capsule_pointer(capsule, name)
    if name != _VERSIONED:
        return _DLTensor.from_address(start), True
    flags = ctypes.c_uint64.from_address(start + _FLAGS_OFFSET).value
    return _DLTensor.from_address(start + _TENSOR_OFFSET), not flags & _READ_ONLY


def _export(value: Any) -> Any:
    try:
        return value.__dlpack__(max_version=(1, 0))
    except TypeError:  # As the protocol prescribes for older producers.
        return value.__dlpack__()


def _type_code(dtype: DType) -> int:
    return 4 if dtype is DType.BFLOAT16 else _TYPE_CODES[dtype.kind]


_TYPES = {(_type_code(dtype), dtype.bits): dtype for dtype in DType}


def view_at(address: int, shape: tuple[int, ...], dtype: ElementType, owner: Any, strides: Any = None) -> np.ndarray:
    """An array over raw memory, which keeps `owner` alive."""
    interface = {
        "version": 3,
        "data": (address or 16, False),
        "shape": shape,
        "typestr": f"u{dtype.bytes}",
        "strides": strides,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(dtype.numpy)


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """A dense array in a device's memory. Pass it to another library's `from_dlpack`, or call `numpy`."""

    device: Device
    address: int
    shape: tuple[int, ...]
    element_type: ElementType
    owner: Any
    # The other library's tensor, whose pending work must come before ours.
    source: Any = None

    @staticmethod
    def empty(device: Device, shape: tuple[int, ...], dtype: ElementType) -> DeviceArray:
        memory = device.allocate(math.prod(shape) * dtype.bytes)
        return DeviceArray(device, memory.address, shape, dtype, memory)

    @staticmethod
    def of(device: Device, array: np.ndarray) -> DeviceArray:
        memory = device.hold(array)
        return DeviceArray(device, memory.address, array.shape, element_type_of(array.dtype), memory)

    @property
    def dtype(self) -> np.dtype:
        return self.element_type.numpy

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.element_type.bytes

    def numpy(self) -> np.ndarray:
        """A copy on the host."""
        array = np.empty(self.shape, self.dtype)
        self.device.read(self.address, array)
        return array

    def data_ptr(self) -> int:
        """With `dtype`, this makes it an argument that a Triton kernel takes."""
        return self.address

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.device.dlpack[0] != CUDA or self.dtype.kind not in "biufc":
            raise AttributeError("__cuda_array_interface__")
        return {"version": 3, "shape": self.shape, "typestr": self.dtype.str, "data": (self.address, False)}

    def __repr__(self) -> str:
        return f"DeviceArray({self.element_type}{list(self.shape)} on {self.device.name})"

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.dlpack

    def __dlpack__(
        self, *, dl_device: Any = None, copy: bool | None = None, max_version: Any = None, stream: Any = None
    ) -> Any:
        if copy or tuple(dl_device or self.device.dlpack) != self.device.dlpack:
            raise BufferError("a DeviceArray is only shared where it lies; use numpy() for a copy")
        if not isinstance(self.element_type, DType):
            raise BufferError(f"{self.element_type} cannot be shared; use numpy() for a copy")
        # NumPy makes the capsule and minds its lifetime, without ever touching the data. Results are complete by the
        # time anyone sees them, so the consumer's stream has nothing to wait for.
        capsule = view_at(self.address, self.shape, self.element_type.unsigned, self).__dlpack__(
            max_version=max_version
        )
        tensor, _ = _open(capsule)
        tensor.code, (tensor.device_type, tensor.device_id) = _type_code(self.element_type), self.device.dlpack
        return capsule


def from_dlpack(value: Any, device: Device) -> np.ndarray | DeviceArray:
    """`value` without a copy: as a NumPy array if it is on the host, else as an array of `device`."""
    kind, number = map(int, value.__dlpack_device__())
    is_on_host = kind in (HOST, 3)  # Pinned memory too.
    if not is_on_host and (kind, number) != device.dlpack:
        raise Error(f"it is on {f'cuda:{number}' if kind == CUDA else 'another kind of device'}, not on {device.name}")
    try:
        capsule = _export(value)
    except (BufferError, RuntimeError, TypeError) as error:
        raise Error(str(error)) from None
    tensor, is_writable = _open(capsule)
    if (dtype := _TYPES.get((tensor.code, tensor.bits))) is None or tensor.lanes != 1:
        raise Error("its element type is not supported")
    address, shape = tensor.data + tensor.byte_offset, tuple(tensor.shape[: tensor.rank]) if tensor.rank else ()
    strides = tuple(step * dtype.bytes for step in tensor.strides[: tensor.rank]) if tensor.strides else None
    view = view_at(address, shape, dtype, capsule, strides)
    if is_on_host:
        view.flags.writeable = is_writable
        return view
    if not view.flags.c_contiguous:
        raise Error("it is on the GPU and not contiguous; make it contiguous first")
    return DeviceArray(device, address, shape, dtype, capsule, value)


Array = np.ndarray | DeviceArray
