"""The values that a resource starts with."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from ..backends.memory import empty
from ..directml.enums import TensorDataType
from ..directml.json_entries import Entry, advice
from ..directml.tensors import element_bits, element_type
from . import images
from .paths import reading, source_path

_GENERATORS = ("value", "valueStart", "sourcePath")


def _numpy_type(entry: Entry) -> np.dtype | None:
    kind = entry.enumerated(TensorDataType)
    if kind and element_bits(kind) < 8:
        return np.dtype(np.uint8)
    return element_type(kind).numpy if kind else None


def _number(entry: Entry, dtype: np.dtype) -> Any:
    return entry.real() if dtype.kind == "f" else entry.whole(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)


def _array(entry: Entry, dtype: np.dtype) -> np.ndarray:
    try:
        if set(map(type, entry.value)) <= ({int, float} if dtype.kind == "f" else {int}):
            return np.array(entry.value, dtype)
    except OverflowError:
        pass
    # Some are text, or one is wrong.
    return np.array([_number(item, dtype) for item in entry.items()], dtype)


def _fields(entry: Entry) -> np.ndarray:
    """Values of various types, packed."""
    data = bytearray()
    for item in entry.items():
        if not isinstance(item.value, dict):
            raise item.must_be('an object with "type" and "value", as there is no initialValuesDataType')
        if (dtype := _numpy_type(item.required("type"))) is None:
            raise item.required("type").must_be("a type of number")
        data += np.array(_number(item.required("value"), dtype), dtype).tobytes()
    return np.frombuffer(data, np.uint8)


def _sequence(values: np.ndarray, start: float, step: float) -> np.ndarray:
    """DxDispatch adds the step again and again in the values' own type, so floats drift and integers wrap."""
    dtype, reach = values.dtype, abs(start) + len(values) * max(abs(step), 1)
    if dtype.kind == "f" and start % 1 == step % 1 == 0 and reach <= 2 << np.finfo(dtype).nmant:
        # No sum is rounded, so none need wait for the one before it.
        values = np.arange(len(values), dtype=dtype)
        values *= step
        values += start
        values[0] = start  # It may be a negative zero.
        return values
    values[:], values[0] = step, start
    return np.add.accumulate(values, dtype=dtype, out=values)


def _generated(entry: Entry, dtype: np.dtype) -> np.ndarray:
    count = entry.required("valueCount").whole(1)
    with entry.explaining():
        values = empty((count,), dtype)
    if constant := entry.get("value"):
        values[:] = _number(constant, dtype)
        return values
    return _sequence(values, *(_number(entry.required(name), dtype) for name in ("valueStart", "valueDelta")))


def _npy(path: Path, dtype: np.dtype | None) -> np.ndarray:
    values: np.ndarray = np.lib.format.open_memmap(path, "r")
    values = values.view(np.uint8) if values.dtype == bool else values
    if values.dtype.name.upper() not in TensorDataType.__members__:
        raise ValueError(f"DirectML has no type for its {values.dtype} values")
    if dtype is not None and dtype.name != values.dtype.name:
        raise ValueError(f"it holds {values.dtype.name.upper()}, but initialValuesDataType is {dtype.name.upper()}")
    return values


def _image(resource: Entry, path: Path, dtype: np.dtype) -> np.ndarray:
    resource.read("resampleMode", lambda mode: mode.choice({"scale": True}, "resampling mode"), True)
    with resource.required("initialValuesDataType").explaining():
        images.check_type(dtype)
    if shape := resource.sizes("resampleSize"):
        with resource.required("resampleSize").explaining():
            images.check_shape(shape)
    with resource.required("initialValues").explaining(), reading(path):
        return images.read_image(path, dtype, shape)


def _required(resource: Entry, dtype: np.dtype | None) -> np.dtype:
    if dtype is None:
        raise resource.required("initialValuesDataType").must_be("a type of number for these values")
    return dtype


def _file(resource: Entry, entry: Entry, dtype: np.dtype | None, folder: Path) -> tuple[np.ndarray, np.dtype]:
    path = source_path(entry, folder)
    if path.suffix.lower() == ".npy":
        with entry.explaining(), reading(path):
            values = _npy(path, dtype)
        return values, values.dtype.newbyteorder("=")
    dtype = _required(resource, dtype)
    if images.is_image(path):
        return _image(resource, path, dtype), dtype
    with entry.explaining(), reading(path):
        return np.memmap(path, np.uint8, "r"), dtype


def initial_values(resource: Entry, folder: Path) -> tuple[np.ndarray | None, np.dtype | None]:
    """An array with the bytes, or None if deferred; and the type that they are shown as, if they have just one.

    Values of 4 bits are given and shown as their bytes.
    """
    dtype, entry = resource.read("initialValuesDataType", _numpy_type, None), resource.required("initialValues")
    if isinstance(entry.value, str):
        return entry.choice({"deferred": None}, "kind of initial values"), dtype
    with np.errstate(all="ignore"):
        if isinstance(entry.value, list):
            if dtype is None and entry.value and not isinstance(entry.value[0], dict):
                _required(resource, dtype)
            return _fields(entry) if dtype is None else _array(entry, dtype), dtype
        if not isinstance(entry.value, dict):
            raise entry.must_be('a list, an object or "deferred"')
        match [name for name in _GENERATORS if entry.get(name)]:
            case ["sourcePath"]:
                return _file(resource, entry, dtype, folder)
            case [_] | ["valueStart", _]:
                return _generated(entry, _required(resource, dtype)), dtype
            case []:
                stray = next((name for name in entry.value if name not in ("valueCount", "valueDelta")), None)
                hint = f"; for {stray!r}, {advice(stray, _GENERATORS)}" if stray else ""
                raise entry.mistake(f"one of {', '.join(_GENERATORS)} is required{hint}")
            case several:
                raise entry.mistake(f"{' and '.join(several)} exclude each other")
