"""Layers that ONNX Runtime's optimiser fuses. They are taken apart here, as the compiler fuses for itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from ..ir.build import tabulate
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.scalar import Scalar, from_index
from ..ops import activations, reductions
from ..ops.elementwise import arithmetic, elementwise, full
from ..ops.indexing import gather
from ..ops.linear import matmul
from ..ops.movement import move_axis
from ..ops.shapes import require_rank
from .elementwise import TUNABLE
from .normalization import rms_normalized
from .registry import MICROSOFT, apply_operator, choice, operator

# Operators that may follow a product, and their attributes in order.
_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"), ()),
    **{name: tuple(defaults) for name, (_, defaults) in TUNABLE.items()},
    "Clip": ("min", "max"),
}


def _sum(*terms: Tensor | None) -> Tensor:
    return arithmetic(lambda *values: reduce(Scalar.__add__, values), *filter(None, terms))


@operator("SkipLayerNormalization", MICROSOFT)
def _skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    summed = _sum(x, skip, bias)
    return [*apply_operator("LayerNormalization", [summed, gamma, beta], {"epsilon": epsilon}), summed]


@operator("SkipSimplifiedLayerNormalization", MICROSOFT)
def _skip_simplified_layer_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> list[Tensor]:
    summed = _sum(x, skip, bias)
    y, factor = rms_normalized(summed, gamma, epsilon=epsilon)
    return [y, full(factor.shape, 0, factor.dtype), factor, summed]


@operator("EmbedLayerNormalization", MICROSOFT)
def _embed_layer_normalization(
    input_ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    places: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Tensor]:
    require_rank(input_ids, "input_ids", 2, 2)
    position_ids = position_ids or tabulate(input_ids.shape[1:], from_index)
    lookups = ((words, input_ids), (places, position_ids), (segments, segment_ids))
    summed = _sum(*(gather(table, ids, 0) for table, ids in lookups if table and ids))
    flags = elementwise(lambda flag: flag.equals(1).to(DType.INT32), mask or full(input_ids.shape, 0, DType.INT32))
    y = apply_operator("LayerNormalization", [summed, gamma, beta], {"epsilon": epsilon})[0]
    return [y, reductions.along(flags, [1], False, reductions.total), summed]


def _gelu(function: Callable[[Scalar], Scalar], x: Tensor, bias: Tensor | None = None) -> Tensor:
    return arithmetic(lambda *terms: function(reduce(Scalar.__add__, terms)), *filter(None, (x, bias)))


operator("Gelu", MICROSOFT)(partial(_gelu, activations.gelu))
operator("BiasGelu", MICROSOFT)(partial(_gelu, activations.gelu))
operator("FastGelu", MICROSOFT)(partial(_gelu, activations.gelu_tanh))


@operator("QuickGelu", MICROSOFT)
def _quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return arithmetic(lambda value: activations.swish(value, alpha), x)


@operator("FusedConv", MICROSOFT)
def _fused_conv(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    z: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> list[Tensor]:
    y = _sum(*apply_operator("Conv", [x, w, b], attributes), z)
    if not activation:
        return [y]
    if len(names := choice("activation", activation, _ACTIVATIONS)) > len(activation_params):
        raise Error(f"{activation} needs {len(names)} activation_params")
    return apply_operator(activation, [y], dict(zip(names, activation_params, strict=False)))


@operator("FusedGemm", MICROSOFT)
def _fused_gemm(
    *operands: Tensor | None,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attributes: Any,
) -> list[Tensor]:
    tuning = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    y = apply_operator("Gemm", operands, attributes)
    if not activation:
        return y
    names = choice("activation", activation, _ACTIVATIONS)
    return apply_operator(activation, y, {name: tuning[name] for name in names if tuning.get(name) is not None})


@operator("FusedMatMul", MICROSOFT)
def _fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(x: Tensor, has_rows_first: int, is_transposed: int) -> Tensor:
        x = move_axis(x, 0, -2) if has_rows_first else x
        return move_axis(x, -1, -2) if is_transposed and x.rank > 1 else x

    product = matmul(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB), a.dtype.widened)
    return elementwise(lambda value: (value * alpha).to(a.dtype), product)
