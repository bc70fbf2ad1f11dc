"""ONNX's quantization, and its products of quantized tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..ir.build import coded
from ..ir.dtypes import Coding, DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.index import Size, ceil_div
from ..ops import quantization
from ..ops.bits import Digits
from ..ops.codings import FORMATS, Rounding, SmallInteger, convert, decoded, require_type
from ..ops.elementwise import cast, elementwise
from ..ops.movement import move_axis, reshape, squeeze
from ..ops.packed import dequantize_nibbles
from ..ops.shapes import axis_in, replaced, require_rank, require_shape
from .layers import window_over
from .registry import MICROSOFT, operator
from .tensors import any_element_type, element_type

BYTES = (DType.UINT8, DType.INT8)
_NIBBLES = (Coding.INT4, Coding.UINT4)


def per_tensor(parameter: Tensor | None, name: str) -> Any:
    if parameter is not None and parameter.size != 1:
        require_shape(parameter, name, [1] * parameter.rank)
    return parameter and coded(reshape(parameter, ()), parameter.coding)


def _spread(parameter: Tensor | None, name: str, shape: Sequence[Size], axis: int, block: int = 0) -> Any:
    """A scale or a zero point, for a whole tensor, for each position along `axis`, or for each block along it."""
    if parameter is None:
        return None
    parameter = decoded(parameter)
    if parameter.size == 1:
        return per_tensor(parameter, name)
    axis, ones = axis_in(axis, len(shape)), [1] * len(shape)
    if block < 0:
        raise Error(f"block_size cannot be {block}")
    if block:
        require_shape(parameter, name, replaced(shape, axis, ceil_div(shape[axis], block)))
        return quantization.in_blocks(parameter, tuple(shape), replaced(ones, axis, block))
    require_shape(parameter, name, [shape[axis]])
    return reshape(parameter, replaced(ones, axis, shape[axis]))


@operator("QuantizeLinear", MICROSOFT)
@operator("QuantizeLinear")
def _quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    target = any_element_type(output_dtype) if output_dtype else zero.element_type if zero else DType.UINT8
    require_type(zero, "the zero point", target)
    scale = _spread(scale, "the scale", x.shape, axis, block_size)
    zero = _spread(zero, "the zero point", x.shape, axis, block_size)
    real = element_type(precision) if precision else scale.dtype
    steps = quantization.in_steps(x, scale, real if real.is_float else DType.FLOAT64)
    if isinstance(target, DType) and target.is_integer:
        return quantization.to_levels(steps, zero, target)
    if isinstance(small := FORMATS.get(target), SmallInteger):
        return convert(quantization.to_levels(steps, zero, small.holder, small.bits), target)
    if small is None:
        raise Error(f"cannot quantize to {target}")
    return convert(quantization.with_bias(steps, zero), target, Rounding(bool(saturate)))


def _kept_packed(x: Tensor, scale: Tensor, zero: Tensor | None, axis: int, block: int, dtype: DType) -> Tensor:
    """A matrix of four-bit weights, two to a byte, for a product to expand in its registers."""

    def by_row(matrix: Tensor) -> Tensor:
        return move_axis(matrix, axis, 1)

    data = Digits(16).pack(by_row(elementwise(lambda code: code & 15, x)), 1, DType.UINT8)
    zeros = zero and by_row(decoded(zero))
    return by_row(dequantize_nibbles(data, by_row(decoded(scale)), zeros, block, x.coding is Coding.INT4, dtype))


@operator("DequantizeLinear", MICROSOFT)
@operator("DequantizeLinear")
def dequantize_linear(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    require_type(zero, "the zero point", x.element_type)
    steps = _spread(scale, "the scale", x.shape, axis, block_size)
    offsets = _spread(zero, "the zero point", x.shape, axis, block_size)
    if not steps.dtype.is_float:
        raise Error(f"the scale must hold floats, but is {scale.element_type}")
    dtype = element_type(output_dtype) if output_dtype else steps.dtype
    is_in_whole_words = block_size > 0 and block_size % 8 == 0 and scale.size != 1 and x.shape[axis] % block_size == 0
    if is_in_whole_words and x.coding in _NIBBLES and x.rank == 2:
        return _kept_packed(x, scale, zero, axis, block_size, dtype)
    return cast(quantization.dequantize(decoded(x), steps, offsets), dtype)


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    require_type(x, "the input", DType.FLOAT32)
    scale, zero = quantization.dynamic_parameters(x, DType.UINT8)
    return quantization.quantize(x, scale, zero, DType.UINT8), scale, zero


def require_levels(x: Tensor, zero: Tensor | None, name: str) -> None:
    require_type(x, name, *BYTES)
    require_type(zero, f"the zero point of {name}", x.dtype)


def _per_line(parameter: Tensor | None, name: str, matrix: Tensor, depth_axis: int) -> Any:
    """A parameter for each row or column of `matrix`, with the size 1 along `depth_axis`."""
    if parameter is None or parameter.size == 1 or parameter.rank == 1:
        return _spread(parameter, name, matrix.shape, -3 - depth_axis)
    require_shape(parameter, name, replaced(matrix.shape, axis_in(depth_axis, matrix.rank), 1))
    return parameter


@operator("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    """QLinearMatMul may also bring 8-bit floats, whose product is a float32."""
    for x, zero, name in ((a, a_zero, "A"), (b, b_zero, "B")):
        if not (x.coding and x.coding.is_float):
            require_levels(x, zero, name)
    a_zero, b_zero = _per_line(a_zero, "A's zero point", a, -1), _per_line(b_zero, "B's zero point", b, -2)
    return quantization.integer_matmul(decoded(a), a_zero, decoded(b), b_zero)


def scaled_product(sums: Tensor, a: Tensor, a_scale: Tensor, b: Tensor, b_scale: Tensor) -> Tensor:
    a_scale, b_scale = _per_line(a_scale, "A's scale", a, -1), _per_line(b_scale, "B's scale", b, -2)
    # A vector operand leaves no axis in the product.
    a_scale = squeeze(a_scale, [-1]) if b.rank == 1 and a_scale.rank else a_scale
    b_scale = squeeze(b_scale, [-2]) if a.rank == 1 and b_scale.rank else b_scale
    return quantization.rescaled(sums, a_scale, b_scale)


def requantized(x: Tensor, scale: Tensor, zero: Tensor, axis: int | None = None) -> Tensor:
    """The last step of a quantized operator. Its parameters are single values, or run along `axis` if it has one."""
    if axis is None:
        scale, zero = per_tensor(scale, "the output's scale"), per_tensor(zero, "the output's zero point")
    return _quantize_linear(x, cast(scale, DType.FLOAT32), zero, axis=axis or 0)


@operator("QLinearMatMul")
def _qlinear_matmul(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    return requantized(scaled_product(matmul_integer(a, b, a_zero, b_zero), a, a_scale, b, b_scale), scale, zero, -2)


def _per_filter(parameter: Tensor | None, name: str, w: Tensor) -> Any:
    return _spread(parameter, name, (1, w.shape[0], *w.shape[2:]), 1)


@operator("ConvInteger")
def _conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    **geometry: Any,
) -> Tensor:
    require_levels(x, x_zero, "the input")
    require_levels(w, w_zero, "the weights")
    require_rank(w, "the weights", 3)
    x_zero, w_zero = per_tensor(x_zero, "the input's zero point"), _per_filter(w_zero, "the weights' zero point", w)
    window = window_over(x, kernel_shape or w.shape[2:], **geometry)
    return quantization.integer_convolve(x, x_zero, w, w_zero, window, group)


@operator("QLinearConv")
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    require_type(bias, "the bias", DType.INT32)
    sums = quantization.with_bias(_conv_integer(x, w, x_zero, w_zero, **attributes), _per_filter(bias, "the bias", w))
    scales = per_tensor(x_scale, "the input's scale"), _per_filter(w_scale, "the weights' scale", w)
    return requantized(quantization.rescaled(sums, *scales), scale, zero)
