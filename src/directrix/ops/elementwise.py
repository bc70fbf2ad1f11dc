"""Element-wise operators. Most are a scalar function, here or in `activations`, given to `elementwise`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..ir.build import tabulate
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.index import Size
from ..ir.loops import fold
from ..ir.scalar import Scalar, apply, as_scalar, const, from_index, reaches, select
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


def pick(choices: Sequence[Scalar], which: Size) -> Scalar:
    value = choices[0] if choices else const(0, DType.INT64)
    for position, choice in enumerate(choices[1:], 1):
        value = select(reaches(which, position), choice, value)
    return value


def from_sizes(sizes: Sequence[Size]) -> Tensor:
    return tabulate([len(sizes)], lambda at: pick([from_index(size) for size in sizes], at))


def sign(x: Scalar) -> Scalar:
    return select(x > 0, 1, select(x < 0, -1, x))


def floor_divide(a: Scalar, b: Scalar) -> Scalar:
    """For integers."""
    rest = apply("rem", a, b)
    return a / b - (rest.differs(0) & ((rest < 0) ^ (b < 0))).to(a.dtype)


def power(base: Scalar, exponent: Scalar) -> Scalar:
    """In the type of `base`. A power of integers is exact."""
    if base.dtype.is_float:
        return apply("pow", base.widened(), exponent.to(base.dtype.widened)).to(base.dtype)
    if exponent.dtype.is_float:
        is_whole = apply("floor", exponent).equals(exponent)
        rounded = apply("pow", base.to(DType.FLOAT64), exponent.to(DType.FLOAT64)).to(base.dtype)
        return select(is_whole, power(base, exponent.to(DType.INT64)), rounded)
    result, _, _ = fold(
        exponent.dtype.bits,
        [const(1, base.dtype), base, abs(exponent)],
        lambda _, result, square, rest: (
            select((rest & 1).differs(0), result * square, result),
            square * square,
            rest >> 1,
        ),
        lambda result, square, rest: rest > 0,
    )
    return select((exponent < 0) & abs(base).differs(1), 0, result)
