"""Quantization, and exact products of quantized tensors. Parameters broadcast; a missing zero point is 0."""

from __future__ import annotations

from collections.abc import Callable

from ..ir.build import tabulate
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.index import Shape, Size, ceil_div, volume
from ..ir.scalar import Scalar, apply, const, maximum, minimum, select
from .activations import clip
from .convolution import convolve
from .elementwise import cast, elementwise, full
from .linear import matmul
from .movement import pad, reshape
from .reductions import along, largest, smallest, total
from .shapes import only_element
from .windows import Window

_REAL, _SUM = DType.FLOAT32, DType.INT32


def in_blocks(parameter: Tensor, shape: Shape) -> Tensor:
    """`parameter` stretched to `shape`, with each element serving a block of equal length."""
    blocks = [ceil_div(size, count) for size, count in zip(shape, parameter.shape, strict=True)]
    return tabulate(
        shape, lambda *at: parameter[[position // block for position, block in zip(at, blocks, strict=True)]]
    )


def quantize(x: Tensor, scale: Tensor, zero: Tensor | None, dtype: DType, bits: int | None = None) -> Tensor:
    """Halves round to even. `bits` narrows the range to less than that of `dtype`."""
    spare = dtype.bits - (bits or dtype.bits)
    real = DType.FLOAT64 if x.dtype is DType.FLOAT64 or dtype.bits > 16 else _REAL

    def element(value: Scalar, step: Scalar, offset: Scalar) -> Scalar:
        level = apply("round", value.to(real) / step.to(real)) + offset.to(real)
        return clip(level, dtype.lowest >> spare, dtype.highest >> spare).to(dtype)

    return elementwise(element, x, scale, zero or full((), 0, dtype))


def dequantize(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    """In the widened type of `scale`."""
    exact = _SUM if x.dtype.bits < 32 else DType.INT64

    def element(level: Scalar, step: Scalar, offset: Scalar) -> Scalar:
        return (level.to(exact) - offset.to(exact)).to(step.dtype.widened) * step.widened()

    return elementwise(element, x, scale, zero or full((), 0, x.dtype))


def dynamic_parameters(x: Tensor, dtype: DType) -> tuple[Tensor, Tensor]:
    """The float32 scale and the zero point that cover the values of `x`, and zero."""
    low, high = (along(x, range(x.rank), True, reducer, _REAL) for reducer in (smallest, largest))

    def step(low: Scalar, high: Scalar) -> Scalar:
        span = maximum(high, 0) - minimum(low, 0)
        return select(span.equals(0), 1, span / (dtype.highest - dtype.lowest))

    scale = elementwise(step, low, high)
    return scale, elementwise(
        lambda low, step: apply("round", dtype.lowest - minimum(low, 0) / step).to(dtype), low, scale
    )


def _signed(x: Tensor, zero: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """The same differences in int8, which is what processors multiply."""
    if x.dtype is DType.INT8:
        return x, zero
    shifted = [
        elementwise(lambda level: (level ^ 128).to(DType.INT8), part) for part in (x, zero or full((), 0, x.dtype))
    ]
    return shifted[0], shifted[1]


def _without_zero_points(
    product: Tensor,
    a: tuple[Callable[[], Tensor], Tensor | None],
    b: tuple[Callable[[], Tensor], Tensor | None],
    depth: Size,
) -> Tensor:
    """The sum of (a - za)(b - zb) from the sum of ab. Each side gives its own sums and its zero point."""
    (a_sums, a_zero), (b_sums, b_zero) = a, b
    if a_zero:
        offsets = b_sums()
        if b_zero:
            offsets = elementwise(lambda summed, zero: summed - zero.to(_SUM) * depth, offsets, b_zero)
        product = elementwise(lambda value, zero, summed: value - zero.to(_SUM) * summed, product, a_zero, offsets)
    if b_zero:
        product = elementwise(lambda value, zero, summed: value - zero.to(_SUM) * summed, product, b_zero, a_sums())
    return product


def integer_matmul(a: Tensor, a_zero: Tensor | None, b: Tensor, b_zero: Tensor | None) -> Tensor:
    """8-bit matrices to int32. Zero points may vary by row of `a` and by column of `b`."""
    (a, a_zero), (b, b_zero) = _signed(a, a_zero), _signed(b, b_zero)
    left = (lambda: along(cast(a, _SUM), [-1], True, total)), a_zero
    right = (lambda: along(cast(b, _SUM), [-2], True, total)), b_zero
    return _without_zero_points(matmul(a, b, _SUM), left, right, a.shape[-1])


def integer_convolve(
    x: Tensor, x_zero: Tensor | None, weights: Tensor, weight_zero: Tensor | None, window: Window, groups: int
) -> Tensor:
    """8-bit convolution to int32. `x_zero` is one value, which pads; `weight_zero` may vary by output channel."""
    (x, x_zero), (weights, weight_zero) = _signed(x, x_zero), _signed(weights, weight_zero)
    if x_zero:
        x = pad(x, (0, 0, *window.before), (0, 0, *window.after), "constant", only_element(x_zero))
        window = Window(
            window.sizes, window.strides, window.dilations, [0] * len(window.sizes), [0] * len(window.sizes)
        )
    product = convolve(x, weights, None, window, groups, _SUM)

    def input_sums() -> Tensor:
        ones = tabulate((groups, *weights.shape[1:]), lambda *_: const(1, DType.INT8))
        return in_blocks(convolve(x, ones, None, window, groups, _SUM), product.shape)

    def weight_sums() -> Tensor:
        return reshape(along(cast(weights, _SUM), range(1, x.rank), False, total), (-1, *[1] * len(window.sizes)))

    return _without_zero_points(product, (input_sums, x_zero), (weight_sums, weight_zero), volume(weights.shape[1:]))
