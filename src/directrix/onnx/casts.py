"""ONNX's conversions, tests of special values, and constants."""

from __future__ import annotations

import math

import numpy as np

from ..ir.build import constant, tabulate
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import at_least, shown
from ..ir.known import sizes_in
from ..ir.scalar import is_nan
from ..ops.elementwise import arithmetic, cast
from ..ops.shapes import only_element
from .registry import operator
from .tensors import element_type


@operator("Cast")
def _cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, element_type(to))


@operator("CastLike")
def _cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, like.dtype)


@operator("IsNaN")
def _is_nan(x: Tensor) -> Tensor:
    return arithmetic(is_nan, x)


@operator("IsInf")
def _is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return arithmetic(lambda v: (v.equals(math.inf) & detect_positive) | (v.equals(-math.inf) & detect_negative), x)


@operator("ConstantOfShape")
def _constant_of_shape(shape: Tensor, *, value: np.ndarray | None = None) -> Tensor:
    sizes, element = sizes_in(shape), only_element(constant(np.float32(0) if value is None else value))
    if not all(at_least(size, 0) for size in sizes):
        raise Error(f"{shown(sizes)} is not a valid shape")
    return tabulate(sizes, lambda *_: element)
