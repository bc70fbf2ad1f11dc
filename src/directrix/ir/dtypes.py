"""Element types."""

from __future__ import annotations

import enum
import math
from functools import cache, cached_property
from typing import Any

import numpy as np

from .errors import Error

ALIGNMENT = 128  # Bytes, for every weight and temporary.


class DType(enum.Enum):
    """An element type: its kind (b, i, u or f), width in bits, and bits of stored mantissa."""

    BOOL = ("b", 8, 0)
    INT8 = ("i", 8, 0)
    INT16 = ("i", 16, 0)
    INT32 = ("i", 32, 0)
    INT64 = ("i", 64, 0)
    UINT8 = ("u", 8, 0)
    UINT16 = ("u", 16, 0)
    UINT32 = ("u", 32, 0)
    UINT64 = ("u", 64, 0)
    FLOAT16 = ("f", 16, 10)
    BFLOAT16 = ("f", 16, 7)
    FLOAT32 = ("f", 32, 23)
    FLOAT64 = ("f", 64, 52)

    __hash__ = object.__hash__

    def __init__(self, kind: str, bits: int, mantissa: int) -> None:
        self.kind, self.bits, self.mantissa = kind, bits, mantissa
        self.bytes = bits // 8
        self.is_float = kind == "f"
        self.is_integer = kind in "iu"
        self.is_half = self.is_float and bits == 16
        self.is_handle = False

    def __repr__(self) -> str:
        return self.name.lower()

    __str__ = __repr__

    @staticmethod
    def of(dtype: Any) -> DType:
        name = np.dtype(dtype).name
        if name.upper() not in DType.__members__:
            raise Error(f"the element type {name} is not supported")
        return DType[name.upper()]

    @cached_property
    def numpy(self) -> np.dtype:
        if self is DType.BFLOAT16:
            import ml_dtypes  # Slow to import, and most models do without it.

            return np.dtype(ml_dtypes.bfloat16)
        return np.dtype(str(self))

    @cached_property
    def in_memory(self) -> np.dtype:
        return self.numpy

    @property
    def widened(self) -> DType:
        """The type that arithmetic runs in: 16-bit floats only store."""
        return DType.FLOAT32 if self.is_half else self

    @property
    def signed(self) -> DType:
        return DType[f"INT{self.bits}"]

    @property
    def unsigned(self) -> DType:
        return DType[f"UINT{self.bits}"]

    @property
    def lowest(self) -> Any:
        return {"f": -math.inf, "i": -(1 << self.bits - 1)}.get(self.kind, 0)

    @property
    def highest(self) -> Any:
        return {"f": math.inf, "i": (1 << self.bits - 1) - 1, "u": (1 << self.bits) - 1, "b": 1}[self.kind]


class Coding(enum.Enum):
    """An element type that programs only move about, as integers. Operators decode it to compute.

    Types narrower than a byte take the low bits of one. A string or a complex128 is a handle: a digest of its value.
    """

    INT2 = "int2"
    UINT2 = "uint2"
    INT4 = "int4"
    UINT4 = "uint4"
    FLOAT4E2M1 = "float4_e2m1fn"
    FLOAT6E2M3 = "float6_e2m3fn"
    FLOAT6E3M2 = "float6_e3m2fn"
    FLOAT8E4M3FN = "float8_e4m3fn"
    FLOAT8E4M3FNUZ = "float8_e4m3fnuz"
    FLOAT8E5M2 = "float8_e5m2"
    FLOAT8E5M2FNUZ = "float8_e5m2fnuz"
    FLOAT8E8M0 = "float8_e8m0fnu"
    COMPLEX64 = "complex64"
    COMPLEX128 = "complex128"
    STRING = "object"

    __hash__ = object.__hash__

    def __init__(self, numpy_name: str) -> None:
        self.is_handle = numpy_name in ("complex128", "object")
        self.storage = DType.UINT64 if self.is_handle or numpy_name == "complex64" else DType.UINT8
        self.bytes = self.storage.bytes
        self.is_float, self.is_integer = "float" in numpy_name, "int" in numpy_name

    def __repr__(self) -> str:
        return self.name.lower()

    __str__ = __repr__

    @cached_property
    def in_memory(self) -> np.dtype:
        """The type of the arrays that compiled code reads and writes."""
        return self.storage.numpy if self.is_handle else self.numpy

    @cached_property
    def numpy(self) -> np.dtype:
        if self.storage is DType.UINT64:
            return np.dtype(self.value)
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, self.value))


ElementType = DType | Coding


@cache
def element_type_of(dtype: np.dtype) -> ElementType:
    return next((coding for coding in Coding if coding.value == dtype.name), None) or DType.of(dtype)
