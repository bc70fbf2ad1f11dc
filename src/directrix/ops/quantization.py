"""Quantization, and exact products of quantized tensors. Parameters broadcast; a missing zero point is 0.

Products are written as they are defined. `passes/bytes.py` finds their 8-bit operands and moves the zero points out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..ir.build import tabulate
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.index import Shape, Size, ceil_div
from ..ir.loops import Combiner, reduce_tuples
from ..ir.scalar import Scalar, apply, const, maximum, minimum, pick, select
from .convolution import convolve
from .elementwise import cast, elementwise, full
from .linear import matmul
from .movement import move_axis, reshape, with_rank
from .windows import Window

_REAL, _SUM = DType.FLOAT32, DType.INT32
# Of the bits of floats, the most negative number's are the greatest unsigned integer, and the most positive one's the
# greatest signed. That takes one instruction each, and keeps NaN.
_EXTREME_BITS = Combiner.of(
    [const(0, _SUM)] * 2,
    lambda a, b: (maximum(a[0].to(DType.UINT32), b[0].to(DType.UINT32)).to(_SUM), maximum(a[1], b[1])),
)


def in_blocks(parameter: Tensor, shape: Shape, lengths: Sequence[Size] = ()) -> Tensor:
    """`parameter` stretched to `shape`, with each element serving a block. Without `lengths`, the blocks are equal."""
    lengths = lengths or [ceil_div(size, count) for size, count in zip(shape, parameter.shape, strict=True)]
    return tabulate(
        shape, lambda *at: parameter[[position // length for position, length in zip(at, lengths, strict=True)]]
    )


def in_steps(x: Tensor, scale: Tensor, precision: DType) -> Tensor:
    """`x / scale`, divided in `precision` and then widened."""
    return elementwise(lambda value, step: (value.to(precision) / step.to(precision)).widened(), x, scale)


def to_levels(steps: Tensor, zero: Tensor | None, dtype: DType, bits: int | None = None) -> Tensor:
    """Halves round to even, and NaN is the lowest level. `bits` narrows the range to less than that of `dtype`."""
    spare = dtype.bits - (bits or dtype.bits)

    def element(value: Scalar, offset: Scalar) -> Scalar:
        real = value.dtype
        low, high = ((end >> spare) - offset.to(real) for end in (dtype.lowest, dtype.highest))
        value = select(value > low, value, low)
        value = select(value < high, value, high)
        # Adding a large number rounds, and leaves the integer in the low bits.
        return (value + 1.5 * 2**real.mantissa).reinterpret(real.signed).to(dtype) + offset

    return elementwise(element, steps, zero or full((), 0, dtype))


def quantize(x: Tensor, scale: Tensor, zero: Tensor | None, dtype: DType, bits: int | None = None) -> Tensor:
    real = DType.FLOAT64 if x.dtype is DType.FLOAT64 or dtype.bits > 16 else _REAL
    return to_levels(in_steps(x, scale, real), zero, dtype, bits)


def _difference(level: Scalar, zero: Scalar) -> Scalar:
    exact = level.dtype if level.dtype.is_float else _SUM if level.dtype.bits < 32 else DType.INT64
    return level.to(exact) - zero.to(exact)


def centred(x: Tensor, zero: Tensor | None) -> Tensor:
    """`x - zero`, exactly."""
    return elementwise(_difference, x, zero or full((), 0, x.dtype))


def dequantize(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    """In the widened type of `scale`."""

    def element(level: Scalar, step: Scalar, offset: Scalar) -> Scalar:
        return _difference(level, offset).to(step.dtype.widened) * step.widened()

    return elementwise(element, x, scale, zero or full((), 0, x.dtype))


def rescaled(sums: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """The float32 value of a product of levels, given the scales of its operands."""
    return elementwise(lambda value, a, b: value.to(_REAL) * (a.widened() * b.widened()), sums, first, second)


def with_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    return elementwise(Scalar.__add__, x, cast(bias, x.dtype)) if bias else x


def _range(x: Tensor) -> tuple[Scalar, Scalar]:
    """The least and the greatest of zero and the values of `x`: in one pass, and by rows that threads share."""
    *outer, length = x.shape or (1,)
    rows = reshape(x, (*outer, length))

    def extreme(extents: Sequence[Size], bits: Callable[..., Sequence[Scalar]], end: Size) -> Scalar:
        return pick(reduce_tuples(extents, bits, _EXTREME_BITS), end)

    def of_row(*at: Size) -> Scalar:
        return extreme([length], lambda k: [rows[(*at[:-1], k)].to(_REAL).reinterpret(_SUM)] * 2, at[-1])

    ranges = tabulate((*outer, 2), of_row)
    ends = tabulate([2], lambda end: extreme(outer, lambda *at: [ranges[(*at, 0)], ranges[(*at, 1)]], end))
    return minimum(ends[0].reinterpret(_REAL), 0), maximum(ends[1].reinterpret(_REAL), 0)


def dynamic_parameters(x: Tensor, dtype: DType) -> tuple[Tensor, Tensor]:
    """The float32 scale and the zero point that cover the values of `x`, and zero."""
    low, high = _range(x)
    scale = tabulate((), lambda: select(low.equals(high), 1, (high - low) / (dtype.highest - dtype.lowest)))
    return scale, tabulate((), lambda: apply("round", dtype.lowest - low / scale[()]).to(dtype))


def integer_matmul(a: Tensor, a_zero: Tensor | None, b: Tensor, b_zero: Tensor | None) -> Tensor:
    """8-bit matrices to int32, or floats to float32. Zero points may vary by row of `a` and by column of `b`."""
    a, b = centred(a, a_zero), centred(b, b_zero)
    return matmul(a, b) if a.dtype is b.dtype else matmul(cast(a, _REAL), cast(b, _REAL))


def integer_convolve(
    x: Tensor, x_zero: Tensor | None, weights: Tensor, weight_zero: Tensor | None, window: Window, groups: int
) -> Tensor:
    """8-bit convolution to int32. `x_zero` is one value, which pads. `weight_zero` broadcasts against the result."""
    by_filter = weight_zero and move_axis(with_rank(weight_zero, x.rank), 1, 0)
    return convolve(centred(x, x_zero), centred(weights, by_filter), None, window, groups)
