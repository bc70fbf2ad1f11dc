"""Element types."""

from __future__ import annotations

import enum
import math
from functools import cached_property
from typing import Any

import numpy as np

from .errors import Error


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
