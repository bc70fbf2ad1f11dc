"""Checks what callers bind, and brings it into the form that compiled code reads."""

from __future__ import annotations

import difflib
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from ..backends.device import Memory
from ..ir.errors import Error
from .images import image_to_array
from .signature import Port


class DeviceArray(NamedTuple):
    """A dense array that stays in a device's memory."""

    memory: Memory
    shape: tuple[int, ...]


def unknown_name(name: Any, what: str, known: Collection[str]) -> Error:
    close = difflib.get_close_matches(str(name), known, 1)
    hint = f"did you mean {close[0]!r}?" if close else f"it has {', '.join(map(repr, known)) or 'none'}"
    return Error(f"the model has no {what} {name!r}; {hint}")


def _from_python(port: Port, value: Any) -> np.ndarray:
    """Lists and numbers have no type of their own, so they take the port's if it can hold them."""
    try:
        array = np.array(value)
    except ValueError:
        raise Error(f"{port.name!r} was given lists of unequal lengths") from None
    if array.dtype.kind not in "biuf":
        raise Error(
            f"{port.name!r} takes an array of {port.element_type}, but was given a {type(value).__name__}"
            " that does not hold numbers"
        )
    with np.errstate(all="ignore"):
        converted = array.astype(port.dtype)
    if not port.element_type.is_float and not np.array_equal(array, converted):
        raise Error(f"{port.name!r} takes {port.element_type}, which cannot hold the values given")
    return converted


def as_array(port: Port, value: Any) -> np.ndarray:
    """`value` as an array of the port's type, sharing its memory if it has any."""
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
    elif hasattr(value, "__dlpack__"):
        try:
            array = np.from_dlpack(value)
        except (BufferError, RuntimeError, TypeError) as error:
            raise Error(f"cannot read the tensor given for {port.name!r} on the host: {error}") from None
    elif hasattr(value, "getbands"):
        return image_to_array(value, port)
    else:
        return _from_python(port, value)
    if array.dtype != port.dtype and array.dtype.newbyteorder("=") != port.dtype:
        raise Error(f"{port.name!r} must be {port.element_type}, but is {array.dtype}; convert it with astype")
    return array


def is_plain(array: np.ndarray) -> bool:
    """Whether compiled code can use `array` where it lies."""
    flags = array.flags
    return flags.c_contiguous and flags.aligned and array.dtype.isnative


def plain_copy(array: np.ndarray) -> np.ndarray:
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def check_shape(port: Port, shape: tuple[int, ...]) -> None:
    if not port.admits(shape):
        raise Error(f"{port.name!r} must be {port.type}, but has the shape {list(shape)}")
