"""Strings, and complex numbers too wide for a register, as 64-bit handles that compiled code can move and compare.

A handle is a digest, so constants have the same ones in every process. The empty string and zero have the handle 0.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import xxhash

from ..ir.build import coded, constant
from ..ir.dtypes import Coding, element_type_of
from ..ir.errors import Error
from ..ir.graph import Tensor

_ZERO = bytes(16)


def _values(array: np.ndarray) -> list[Any]:
    return (array if array.dtype == object else np.ascontiguousarray(array).view("V16")).ravel().tolist()


def _handle(value: str | bytes) -> int:
    if value in ("", _ZERO):
        return 0
    return xxhash.xxh3_64_intdigest(value.encode(errors="surrogatepass") if isinstance(value, str) else value)


def as_tensor(array: np.ndarray) -> Tensor:
    """A constant of any element type. Strings are an array of objects."""
    element_type = element_type_of(array.dtype)
    if not isinstance(element_type, Coding):
        return constant(array)
    stored = Handles().encode(array) if element_type.is_handle else array.view(element_type.storage.numpy)
    return coded(constant(stored), element_type)


class Handles:
    """Remembers the values that it encodes. It can also decode those of `model`."""

    def __init__(self, model: Handles | None = None) -> None:
        self._own: dict[int, Any] = {}
        self._inherited = model._own if model else {}

    def encode(self, array: np.ndarray) -> np.ndarray:
        values = _values(array)
        handles = dict.fromkeys(values, 0)
        for value in handles:
            handle = handles[value] = _handle(value)
            if handle and (other := self._inherited.get(handle) or self._own.setdefault(handle, value)) != value:
                raise Error(f"the values {value!r} and {other!r} have the same digest, and cannot be told apart")
        return np.fromiter(map(handles.__getitem__, values), np.uint64, len(values)).reshape(array.shape)

    def decode(self, handles: np.ndarray, coding: Coding) -> np.ndarray:
        zero, flat = "" if coding is Coding.STRING else _ZERO, handles.ravel().tolist()
        known = {handle: self._own.get(handle) or self._inherited[handle] if handle else zero for handle in set(flat)}
        if coding is not Coding.STRING:
            return np.array([known[handle] for handle in flat], "V16").view(coding.numpy).reshape(handles.shape)
        array = np.fromiter(map(known.__getitem__, flat), object, len(flat))
        return array if handles.ndim == 1 else array.reshape(handles.shape)
