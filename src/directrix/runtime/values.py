"""Checks what callers bind, and brings it into the form that compiled code reads."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ..backends.arrays import Array, DeviceArray, from_dlpack, view_at
from ..backends.device import Device
from ..ir.dtypes import Coding
from ..ir.errors import Error, explaining
from .images import image_to_array, is_picture
from .signature import Port


class Items(list[Any]):
    """A sequence as one value, as opposed to a list of values."""


class Entries(dict[Any, Any]):
    """A map of single values, which remembers their type."""

    dtype: np.dtype


def on_host(value: Any) -> Any:
    """`value` with whatever it has on a device copied into NumPy arrays."""
    if isinstance(value, Items):
        return Items(map(on_host, value))
    return value.numpy() if isinstance(value, DeviceArray) else value


def unknown_name(name: Any, what: str, known: Collection[str]) -> Error:
    close = difflib.get_close_matches(str(name), known, 1)
    hint = f"did you mean {close[0]!r}?" if close else f"it has {', '.join(map(repr, known)) or 'none'}"
    return Error(f"the model has no {what} {name!r}; {hint}")


def _ragged(port: Port) -> Error:
    return Error(f"{port.name!r} was given lists of unequal lengths")


def _from_python(port: Port, value: Any) -> np.ndarray:
    """Lists and numbers have no type of their own, so they take the port's if it can hold them."""
    try:
        array = np.array(value)
    except ValueError:
        raise _ragged(port) from None
    except (TypeError, RuntimeError) as error:  # From another library's tensors.
        raise Error(f"cannot use the list given for {port.name!r}: {error}") from None
    if array.dtype.kind not in "biuf" + "c" * (port.dtype.kind == "c"):
        raise Error(
            f"{port.name!r} takes an array of {port.element_type}, but was given a {type(value).__name__}"
            " that does not hold numbers"
        )
    with np.errstate(all="ignore"):
        converted = array.astype(port.dtype)
    is_rounded = port.element_type.is_float or port.dtype.kind == "c"
    if not (np.array_equal(np.isfinite(array), np.isfinite(converted)) if is_rounded else (array == converted).all()):
        raise Error(f"{port.name!r} takes {port.element_type}, which cannot hold the values given")
    return converted


def as_strings(port: Port, value: Any) -> np.ndarray:
    try:
        array = np.array(value, object, order="C")
    except ValueError:
        raise _ragged(port) from None
    if not set(map(type, array.flat)) <= {str}:
        flat = array.reshape(-1)
        for at, item in enumerate(flat):
            if not isinstance(item, str | bytes):
                raise Error(f"{port.name!r} takes strings, but was given a {type(item).__name__}")
            flat[at] = item.decode(errors="surrogateescape") if isinstance(item, bytes) else str(item)
    return array


def _item(port: Port, value: Any, device: Device) -> Any:
    item = as_value(port, value, device)
    if port.item is None:
        if np.isscalar(value) and port.shape:
            item = item.reshape([1] * len(port.shape))
        check_shape(port, item.shape)
    return plain(item)


def _sequence(port: Port, item: Port, value: Any, device: Device) -> Items:
    if not isinstance(value, list | tuple) and not (isinstance(value, np.ndarray) and value.ndim == 1):
        raise Error(f"{port.name!r} is {port.type}, so it takes a list, not a {type(value).__name__}")
    items = Items()
    try:
        for each in value:
            items.append(_item(item, each, device))
    except Error as error:
        raise Error(f"item {len(items)} of the sequence: {error}") from None
    return items


def _is_key(key: Any, kind: Any) -> bool:
    if kind is Coding.STRING:
        return isinstance(key, str)
    return isinstance(key, int | np.integer) and kind.lowest <= key <= kind.highest


def _map(port: Port, item: Port, value: Any, device: Device) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise Error(f"{port.name!r} is {port.type}, so it takes a dict, not a {type(value).__name__}")
    for key in value:
        if not _is_key(key, port.key_type):
            raise Error(f"{port.name!r} has keys of type {port.key_type}, but was given {key!r}")
    keys = map(str if port.key_type is Coding.STRING else int, value)
    if item.item is None and all(map(np.isscalar, value.values())):
        entries = Entries(zip(keys, as_value(item, list(value.values()), device).tolist(), strict=True))
        entries.dtype = item.dtype
        return entries
    return {key: _item(item, each, device) for key, each in zip(keys, value.values(), strict=True)}


def as_value(port: Port, value: Any, device: Device) -> Any:
    """`value` in the form that the port's kind has inside: an array, `Items`, a dict, or None for nothing."""
    if value is None and not port.required:
        return None
    if port.item is None:
        return as_strings(port, value) if port.element_type is Coding.STRING else as_array(port, value, device)
    return (_map if port.kind == "map" else _sequence)(port, port.item, value, device)


def as_inputs(ports: Mapping[str, Port], inputs: Any, device: Device) -> dict[str, Any]:
    if not hasattr(inputs, "items"):
        raise Error(f"inputs are given as a dict from name to array, not as a {type(inputs).__name__}")
    values = {}
    for name, value in inputs.items():
        if name not in ports:
            raise unknown_name(name, "input", ports)
        values[name] = as_value(ports[name], value, device)
    return values


def as_array(port: Port, value: Any, device: Device) -> Array:
    """`value` as an array of the port's type, sharing its memory if it has any."""
    array: Array
    if type(value) is np.ndarray or (type(value) is DeviceArray and value.device is device):
        array = value
    elif isinstance(value, np.ndarray | np.generic):
        if np.any(getattr(value, "mask", False)):
            raise Error(f"{port.name!r} was given masked elements; choose their values with `filled`")
        array = np.asarray(value)
    elif hasattr(value, "__dlpack__"):
        with explaining(f"cannot use the tensor given for {port.name!r}"):
            array = from_dlpack(value, device)
    else:
        return image_to_array(value, port) if is_picture(value) else _from_python(port, value)
    if array.dtype != port.element_type.numpy and array.dtype.newbyteorder("=") != port.dtype:
        raise Error(f"{port.name!r} must be {port.element_type}, but is {array.dtype}; convert it first")
    return array


def plain(array: Array) -> Array:
    """`array` if compiled code can use it where it lies, else a copy that it can."""
    if not isinstance(array, np.ndarray) or (
        (flags := array.flags).c_contiguous and flags.aligned and array.dtype.isnative
    ):
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def read_only(value: Any) -> Any:
    if isinstance(value, Items):
        return Items(map(read_only, value))
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def is_writable(array: Array) -> bool:
    return not isinstance(array, np.ndarray) or array.flags.writeable


def overlap(a: Array, b: Array) -> bool:
    # Host and GPU memory share one address space, so views that are never read can be compared.
    first, second = (x if isinstance(x, np.ndarray) else view_at(x.address, x.shape, x.element_type, x) for x in (a, b))
    return np.shares_memory(first, second)


def check_shape(port: Port, shape: tuple[int, ...]) -> None:
    if not port.admits(shape):
        raise Error(f"{port.name!r} must be {port.type}, but has the shape {list(shape)}")
