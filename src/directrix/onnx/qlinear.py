"""The quantized operators of com.microsoft."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..ir.build import coded
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import shown
from ..ir.index import ceil_div
from ..ops import quantization
from ..ops.bits import Digits
from ..ops.codings import require_type
from ..ops.elementwise import cast, elementwise, full
from ..ops.indexing import gather
from ..ops.linear import matmul
from ..ops.movement import move_axis, narrow, reshape
from ..ops.packed import matmul_nibbles
from ..ops.shapes import axis_in, require_one_type, require_rank, require_shape
from .quantization import (
    dequantize_linear,
    dynamic_quantize_linear,
    matmul_integer,
    per_tensor,
    qlinear_conv,
    requantized,
    require_levels,
    scaled_product,
)
from .registry import MICROSOFT, OPERATORS, operator

Triples = Sequence[Any]


def _reals(triples: Triples) -> list[Tensor]:
    """Dequantizes each three of `triples`: levels, their scale and their zero point."""
    if not triples or len(triples) % 3 or None in (*triples[::3], *triples[1::3]):
        raise Error("each operand needs its levels, a scale and a place for a zero point")
    reals = []
    for x, scale, zero in zip(triples[::3], triples[1::3], triples[2::3], strict=True):
        require_levels(x, zero, "an operand")
        reals.append(dequantize_linear(x, per_tensor(scale, "a scale"), per_tensor(zero, "a zero point")))
    return reals


def _on_reals(name: str, inputs: Sequence[Tensor], opset: int = 13, **attributes: Any) -> Tensor:
    """The first output of the standard operator of this name."""
    standard: Any = OPERATORS["", name].traced
    return standard(inputs, attributes, opset=opset, outputs=1)[0]


def _channels_first(function: Callable[[Tensor], Tensor], x: Tensor, channels_last: int) -> Tensor:
    return move_axis(function(move_axis(x, -1, 1)), 1, -1) if channels_last else function(x)


def _define_between_quantizers(name: str, operands: int) -> None:
    def between(*inputs: Any, channels_last: int = 0, **attributes: Any) -> Tensor:
        scale, zero = (*inputs[3 * operands :], None, None)[:2]
        if scale is None or len(inputs) > 3 * operands + 2:
            raise Error(f"it needs {operands} quantized operand(s), and then the output's scale and zero point")
        first, *rest = _reals(inputs[: 3 * operands])
        result = _channels_first(lambda x: _on_reals(name, [x, *rest], **attributes), first, channels_last)
        return requantized(result, scale, zero or full((), 0, inputs[0].dtype))

    operator(f"QLinear{name}", MICROSOFT)(between)


for _name in ("Add", "Mul"):
    _define_between_quantizers(_name, 2)
for _name in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "ReduceMean", "Sigmoid"):
    _define_between_quantizers(_name, 1)


@operator("QLinearSoftmax", MICROSOFT)
def _qlinear_softmax(
    x: Tensor, x_scale: Tensor, x_zero: Tensor | None, scale: Tensor, zero: Tensor, *, node: Any, **_: int
) -> Tensor:
    # Its attribute `opset` says which Softmax it stands for.
    return requantized(
        _on_reals("Softmax", _reals([x, x_scale, x_zero]), **{"axis": -1} | node.attributes), scale, zero
    )


@operator("QLinearConcat", MICROSOFT)
def _qlinear_concat(scale: Tensor, zero: Tensor, *parts: Tensor, axis: int) -> Tensor:
    return requantized(_on_reals("Concat", _reals(parts), axis=axis), scale, zero)


@operator("QLinearWhere", MICROSOFT)
def _qlinear_where(condition: Tensor, *inputs: Tensor) -> Tensor:
    if len(inputs) != 8 or None in inputs[6:]:
        raise Error("it needs a condition, two quantized operands, and the output's scale and zero point")
    return requantized(_on_reals("Where", [condition, *_reals(inputs[:6])]), inputs[6], inputs[7])


@operator("QLinearConv", MICROSOFT)
def _qlinear_conv(x: Tensor, *rest: Any, channels_last: int = 0, **attributes: Any) -> Tensor:
    if len(rest) not in (7, 8) or None in rest[:7]:
        raise Error("it needs eight inputs, and may have a bias")
    return _channels_first(lambda x: qlinear_conv(x, *rest, **attributes), x, channels_last)


@operator("MatMulIntegerToFloat", MICROSOFT)
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    product = scaled_product(matmul_integer(a, b, a_zero, b_zero), a, a_scale, b, b_scale)
    return cast(quantization.with_bias(product, bias), a_scale.dtype)


@operator("DynamicQuantizeMatMul", MICROSOFT)
def _dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    levels, a_scale, a_zero = dynamic_quantize_linear(a)
    return matmul_integer_to_float(levels, b, a_scale, b_scale, a_zero, b_zero, bias)


@operator("QGemm", MICROSOFT)
def _qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require_rank(a, "A", 2, 2)
    require_rank(b, "B", 2, 2)
    require_type(c, "C", DType.INT32)
    a, b = (move_axis(x, 0, 1) if transposed else x for x, transposed in ((a, transA), (b, transB)))
    sums = quantization.with_bias(matmul_integer(a, b, a_zero, b_zero), c)
    product = scaled_product(sums, a, elementwise(lambda step: step * alpha, a_scale), b, b_scale)
    return requantized(product, scale, zero or full((), 0, a.dtype)) if scale else product


@operator("QAttention", MICROSOFT)
def _qattention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    outputs: int,
    **attributes: Any,
) -> list[Tensor]:
    require_levels(weights, weight_zero, "the weights")
    inputs = [*_reals([x, x_scale, x_zero]), dequantize_linear(weights, weight_scale, weight_zero), bias, mask, past]
    attention: Any = OPERATORS[MICROSOFT, "Attention"].traced
    return attention(inputs, attributes, outputs=outputs)


def _codes(packed: Tensor, name: str, bits: int, shape: Sequence[Any]) -> Tensor:
    """A tensor of `shape`, from rows that are packed in bytes. They may come flattened."""
    require_type(packed, name, DType.UINT8)
    rows = (*shape[:-1], ceil_div(shape[-1] * bits, 8))
    return Digits(1 << bits).unpack(_shaped(packed, name, rows), len(shape) - 1, shape[-1])


def _shaped(x: Tensor, name: str, shape: Sequence[Any]) -> Tensor:
    try:
        return reshape(x, shape)
    except Error:
        raise Error(f"{name} must hold {shown(list(shape))} elements, but has the shape {shown(x.shape)}") from None


@operator("MatMulNBits", MICROSOFT)
def _matmul_nbits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    if weight_prepacked or not 2 <= bits <= 8 or block_size < 8 or block_size % 8 or min(K, N) < 1:
        raise Error(f"{K} by {N} weights of {bits} bits in blocks of {block_size} are not supported in this layout")
    require_rank(a, "A", 1)
    require_shape(a, "A", (*a.shape[:-1], K))
    require_one_type(a, scales, bias)
    require_type(b, "B", DType.UINT8)
    if b.size == 0:  # An omitted projection.
        return quantization.with_bias(full((*a.shape[:-1], N), 0, a.dtype), bias)
    blocks, middle = -(-K // block_size), 1 << bits - 1
    scales = _shaped(scales, "scales", (N, blocks))
    if zeros is not None:
        zeros = (
            _shaped(zeros, "zeros", scales.shape)
            if zeros.dtype.is_float
            else _codes(zeros, "zeros", bits, scales.shape)
        )
    if bits == 4 and groups is None:
        data = _shaped(b, "B", (N, blocks * block_size // 2))
        return quantization.with_bias(matmul_nibbles(a, data, scales, zeros, block_size, False, middle), bias)

    def spread(parameter: Tensor) -> Tensor:
        if groups is None:
            return quantization.in_blocks(parameter, (N, K), (1, block_size))
        return gather(parameter, narrow(reshape(groups, [-1]), 0, 0, K), 1)

    levels = cast(narrow(_codes(b, "B", bits, (N, blocks * block_size)), 1, 0, K), DType.FLOAT32)
    weights = quantization.dequantize(levels, spread(scales), spread(zeros) if zeros else full((), middle, DType.UINT8))
    return quantization.with_bias(matmul(a, move_axis(cast(weights, a.dtype), 0, 1)), bias)


@operator("GatherBlockQuantized", MICROSOFT)
def _gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    require_rank(scales, "scales", data.rank, data.rank)
    require_type(zeros, "zero_points", data.element_type)
    along, across = axis_in(gather_axis, data.rank), axis_in(quantize_axis, data.rank)
    if along == across:
        return gather(_dequantized_blocks(data, scales, zeros, bits, block_size, across), indices, along)
    # Only what is picked is expanded.
    levels, steps, offsets = (x and coded(gather(x, indices, along), x.coding) for x in (data, scales, zeros))
    return _dequantized_blocks(levels, steps, offsets, bits, block_size, across + (indices.rank - 1) * (across > along))


def _dequantized_blocks(data: Any, scales: Any, zeros: Any, bits: int, block: int, axis: int) -> Tensor:
    if data.coding is None:
        if bits not in (2, 4, 8):
            raise Error(f"bits must be 2, 4 or 8, but is {bits}")
        data = _codes(data, "data", bits, (*data.shape[:-1], data.shape[-1] * (8 // bits)))
        middle = full(scales.shape, 1 << bits - 1, DType.UINT8)
        zeros = _codes(zeros, "zero_points", bits, scales.shape) if zeros else middle
    return dequantize_linear(data, scales, zeros, axis=axis, block_size=block or data.shape[axis])
