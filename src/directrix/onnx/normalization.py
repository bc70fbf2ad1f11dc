"""ONNX's normalisations, softmax and losses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.scalar import Scalar, apply
from ..ops import normalization, reductions
from ..ops.elementwise import cast, elementwise
from ..ops.losses import negative_log_likelihood
from ..ops.movement import regrouped
from ..ops.normalization import per_channel, standardize
from ..ops.shapes import axis_in, require_rank, require_shape
from .registry import choice, operator
from .tensors import element_type


def _softmax_axes(x: Tensor, axis: int | None, opset: int) -> Sequence[int]:
    if opset >= 13:
        return [-1 if axis is None else axis]
    return range(axis_in(1 if axis is None else axis, x.rank), x.rank)


@operator("Softmax")
def _softmax(x: Tensor, *, opset: int, axis: int | None = None) -> Tensor:
    return normalization.softmax(x, _softmax_axes(x, axis, opset))


@operator("LogSoftmax")
def _log_softmax(x: Tensor, *, opset: int, axis: int | None = None) -> Tensor:
    return normalization.log_softmax(x, _softmax_axes(x, axis, opset))


@operator("Hardmax")
def _hardmax(x: Tensor, *, opset: int, axis: int | None = None) -> Tensor:
    return reductions.hardmax(x, _softmax_axes(x, axis, opset))


@operator("NegativeLogLikelihoodLoss")
def _negative_log_likelihood_loss(
    x: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Tensor:
    summary = choice("reduction", reduction, {"none": None, "sum": "sum", "mean": "mean"})
    return negative_log_likelihood(x, labels, weights, ignore_index, summary)


@operator("SoftmaxCrossEntropyLoss")
def _softmax_cross_entropy_loss(
    x: Tensor, labels: Tensor, weights: Tensor | None = None, **named: Any
) -> Sequence[Tensor]:
    logarithms = normalization.log_softmax(cast(x, x.dtype.widened), [1])
    return cast(_negative_log_likelihood_loss(logarithms, labels, weights, **named), x.dtype), cast(logarithms, x.dtype)


@operator("BatchNormalization")
def _batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    opset: int,
    outputs: int,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Sequence[Tensor]:
    given = [mean, variance]
    if spatial:
        scale, bias, mean, variance = (per_channel(x, values) for values in (scale, bias, mean, variance))
    if trains := training_mode or (opset < 14 and outputs > 1):
        mean, variance = normalization.moments(x, [0, *range(2, x.rank)] if spatial else [0])
    factor = normalization.inverse_deviation(variance, epsilon)
    y = cast(normalization.normalize(x, mean, factor, scale, bias), x.dtype)
    if not trains:
        return [y]

    def blend(old: Scalar, new: Scalar) -> Scalar:
        return (old.widened() * momentum + new.to(old.dtype.widened) * (1 - momentum)).to(old.dtype)

    measured = [regrouped(new, old.shape) for old, new in zip(given, (mean, variance), strict=True)]
    running = [elementwise(blend, old, new) for old, new in zip(given, measured, strict=True)]
    return y, *running, *(cast(new, x.dtype) for new in measured)


@operator("InstanceNormalization")
def _instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return cast(standardize(x, range(2, x.rank), epsilon, per_channel(x, scale), per_channel(x, bias))[0], x.dtype)


@operator("LayerNormalization")
def _layer_normalization(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Sequence[Tensor]:
    y, *statistics = standardize(x, range(axis_in(axis, x.rank), x.rank), epsilon, scale, bias)
    return cast(y, x.dtype), *(cast(statistic, element_type(stash_type)) for statistic in statistics)


@operator("RMSNormalization")
@operator("SimplifiedLayerNormalization")
def rms_normalized(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Tensor]:
    power = normalization.mean_square(x, range(axis_in(axis, x.rank), x.rank))
    factor = normalization.inverse_deviation(power, epsilon)
    y = normalization.normalize(x, None, factor, scale)
    require_shape(y, "the scale, once broadcast,", x.shape)
    return [cast(y, scale.dtype), cast(factor, element_type(stash_type))]


@operator("GroupNormalization")
def _group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, opset: int, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    groups = normalization.in_groups(x, num_groups)
    # Before opset 21, there is one scale and one bias for each group.
    each = (num_groups, groups.shape[2] if opset >= 21 else 1, *[1] * (x.rank - 2))
    scale, bias = (regrouped(per_channel(x if opset >= 21 else groups, values), each) for values in (scale, bias))
    result = standardize(groups, range(2, groups.rank), epsilon, scale, bias)[0]
    return regrouped(cast(result, x.dtype), x.shape)


@operator("MeanVarianceNormalization")
def _mean_variance_normalization(x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    mean, variance = normalization.moments(x, axes or range(x.rank))
    factor = elementwise(lambda value: 1 / (apply("sqrt", value) + epsilon), variance)
    return cast(normalization.normalize(x, mean, factor), x.dtype)


@operator("LpNormalization")
def _lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    if p not in (1, 2):
        raise Error(f"p must be 1 or 2, but is {p}")
    return normalization.lp_normalize(x, axis, p)


@operator("LRN")
def _lrn(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    require_rank(x, "the input", 2)
    if size < 1:
        raise Error(f"size must be at least 1, but is {size}")
    return normalization.LocalResponse([1], size, alpha, beta, bias)(x)
