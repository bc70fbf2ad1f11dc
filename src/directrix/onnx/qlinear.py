"""The operators of com.microsoft on 8-bit tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ops import quantization
from ..ops.codings import require_type
from ..ops.elementwise import cast, elementwise, full
from ..ops.movement import move_axis
from ..ops.shapes import require_rank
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
from .registry import MICROSOFT, apply_operator, operator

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


def _channels_first(function: Callable[[Tensor], Tensor], x: Tensor, channels_last: int) -> Tensor:
    return move_axis(function(move_axis(x, -1, 1)), 1, -1) if channels_last else function(x)


def _define_between_quantizers(name: str, operands: int) -> None:
    def between(*inputs: Any, channels_last: int = 0, **attributes: Any) -> Tensor:
        scale, zero = (*inputs[3 * operands :], None, None)[:2]
        if scale is None or len(inputs) > 3 * operands + 2:
            raise Error(f"it needs {operands} quantized operand(s), and then the output's scale and zero point")
        first, *rest = _reals(inputs[: 3 * operands])
        result = _channels_first(lambda x: apply_operator(name, [x, *rest], attributes)[0], first, channels_last)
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
    (shares,) = apply_operator("Softmax", _reals([x, x_scale, x_zero]), {"axis": -1} | node.attributes)
    return requantized(shares, scale, zero)


@operator("QLinearConcat", MICROSOFT)
def _qlinear_concat(scale: Tensor, zero: Tensor, *parts: Tensor, axis: int) -> Tensor:
    return requantized(apply_operator("Concat", _reals(parts), {"axis": axis})[0], scale, zero)


@operator("QLinearWhere", MICROSOFT)
def _qlinear_where(condition: Tensor, *inputs: Tensor) -> Tensor:
    if len(inputs) != 8 or None in inputs[6:]:
        raise Error("it needs a condition, two quantized operands, and the output's scale and zero point")
    return requantized(apply_operator("Where", [condition, *_reals(inputs[:6])], {})[0], inputs[6], inputs[7])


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
    return apply_operator("Attention", inputs, attributes, MICROSOFT, outputs)
