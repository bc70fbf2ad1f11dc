"""Device memory that callers make for themselves."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backends.arrays import DeviceArray
from ..ir.dtypes import ElementType, element_type_of
from ..ir.errors import Error
from .devices import find_device
from .values import plain


def as_shape(shape: Any) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    if min(sizes, default=0) < 0:
        raise Error(f"{list(sizes)} is not a valid shape")
    return sizes


def _storable(dtype: Any) -> ElementType:
    if (element_type := element_type_of(np.dtype(dtype))).is_handle:
        raise Error(f"an array of {element_type} cannot be on a device")
    return element_type


def device_array(shape: Sequence[int], dtype: Any, device: str, address: int | None = None) -> DeviceArray:
    """An uninitialised array or, given an `address`, a view of dense memory that the caller keeps alive."""
    sizes, element_type = as_shape(shape), _storable(dtype)
    if address is None:
        return DeviceArray.empty(find_device(device), sizes, element_type)
    if (address <= 0 and all(sizes)) or address % element_type.bytes:
        raise Error(f"{address:#x} is not an address that {element_type} can have")
    return DeviceArray(find_device(device), address, sizes, element_type, None)


def to_device(array: Any, device: str) -> DeviceArray:
    """A copy of a host array."""
    array = plain(np.asarray(array))
    copy = device_array(array.shape, array.dtype, device)
    copy.device.write(copy.address, array)
    return copy
