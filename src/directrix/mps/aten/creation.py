"""ATen's operators that make tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ...ir.build import sort
from ...ir.dtypes import DType
from ...ir.errors import Error
from ...ir.graph import Tensor
from ...ir.guards import at_least, concrete, is_decidable, shown
from ...ir.index import Index, Size
from ...ir.scalar import Scalar
from ...ops import elementwise, random
from ...ops.shapes import only_element, range_length
from .elementwise import as_tensor
from .registry import Operand, operator


def valid_sizes(sizes: Sequence[Size]) -> tuple[Size, ...]:
    if not all(at_least(size, 0) for size in sizes if is_decidable(size)):
        raise Error(f"{shown(tuple(sizes))} has a negative size")
    return tuple(sizes)


def scalar_of(value: Operand, dtype: DType) -> Scalar:
    return only_element(as_tensor(value)).to(dtype)


@operator("full")
def full(shape: Sequence[Size], value: Operand, *, dtype: DType) -> Tensor:
    return elementwise.full(valid_sizes(shape), scalar_of(value, dtype), dtype)


@operator("full_like", "fill")
def _full_like(x: Tensor, value: Operand, layout: Any = None, *, dtype: DType) -> Tensor:
    return full(x.shape, value, dtype=dtype)


@operator("zeros", "empty", "empty_strided", "dim_order_ops::_empty_dim_order")
def _zeros(shape: Sequence[Size], layout: Any = None, *, dtype: DType) -> Tensor:
    return full(shape, 0, dtype=dtype)


@operator("ones")
def _ones(shape: Sequence[Size], *, dtype: DType) -> Tensor:
    return full(shape, 1, dtype=dtype)


@operator("rand")
def _rand(shape: Sequence[Size], *, dtype: DType, key: Scalar) -> Tensor:
    return random.uniform(key, valid_sizes(shape), dtype)


@operator("randn")
def _randn(shape: Sequence[Size], *, dtype: DType, key: Scalar) -> Tensor:
    return random.normal(key, valid_sizes(shape), dtype, 0, 1)


@operator("randperm")
def _randperm(count: Size, *, key: Scalar) -> Tensor:
    return sort(random.uniform(key, valid_sizes([count]), DType.FLOAT64))


@operator("scalar_tensor")
def _scalar_tensor(value: Operand, *, dtype: DType) -> Tensor:
    return full((), value, dtype=dtype)


def progression(start: Operand, step: Operand, count: Size, dtype: DType) -> Tensor:
    exact = DType.FLOAT64 if isinstance(start, float) or isinstance(step, float) else DType.INT64
    return elementwise.progression([count], scalar_of(start, exact), scalar_of(step, exact), dtype)


@operator("arange.start_out")
def _arange(start: Size | float, end: Size | float, step: int | float, *, dtype: DType) -> Tensor:
    if step == 0:
        raise Error("the step cannot be 0")
    if isinstance(start, float) or isinstance(end, float) or isinstance(step, float):
        first, last = (concrete(bound) if isinstance(bound, Index) else bound for bound in (start, end))
        if not math.isfinite(steps := (last - first) / step):
            raise Error(f"there is no range from {first} to {last} in steps of {step}")
        return progression(start, step, max(math.ceil(steps), 0), dtype)
    return progression(start, step, range_length(start, end, step), dtype)


@operator("arange.out")
def _arange_from_zero(end: Size | float, *, dtype: DType) -> Tensor:
    return _arange(0, end, 1, dtype=dtype)
