"""Element-wise operators. Most are a scalar function, here or in `activations`, given to `elementwise`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..ir.build import tabulate
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.index import Size, flatten
from ..ir.scalar import Scalar, as_scalar, from_index, pick
from .shapes import broadcast_position, broadcast_shapes, require_one_type


def elementwise(function: Callable[..., Scalar], *tensors: Tensor) -> Tensor:
    """Broadcasts `tensors` and applies `function` to their elements."""
    shape = broadcast_shapes(*(tensor.shape for tensor in tensors))
    return tabulate(shape, lambda *at: function(*(x[broadcast_position(x.shape, shape, at)] for x in tensors)))


def arithmetic(function: Callable[..., Scalar], *tensors: Tensor) -> Tensor:
    """Like `elementwise`, for operands of one type. Halves are computed in float32 and rounded once."""
    require_one_type(*tensors)

    def rounded(*values: Scalar) -> Scalar:
        result = function(*(value.widened() for value in values))
        return result.to(tensors[0].dtype) if result.dtype.is_float else result

    return elementwise(rounded, *tensors)


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else elementwise(lambda value: value.to(dtype), x)


def full(shape: Sequence[Size], value: Any, dtype: DType) -> Tensor:
    return tabulate(shape, lambda *_: as_scalar(value, dtype))


def progression(shape: Sequence[Size], first: Scalar, step: Scalar, dtype: DType) -> Tensor:
    """`first`, `first + step` and so on in row-major order, computed in their own type."""
    return tabulate(shape, lambda *at: (first + as_scalar(flatten(at, shape), step.dtype) * step).to(dtype))


def from_sizes(sizes: Sequence[Size]) -> Tensor:
    return tabulate([len(sizes)], lambda at: pick([from_index(size) for size in sizes], at))
