"""ATen's normalisations, and dropout."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.dtypes import DType
from ...ir.errors import Error
from ...ir.graph import Tensor
from ...ir.index import Size
from ...ops import normalization
from ...ops.elementwise import cast, full
from ...ops.movement import reshape
from ...ops.shapes import require_rank, require_shape
from .registry import operator


def _per_channel(x: Tensor, values: Tensor | None) -> Tensor | None:
    return values and normalization.per_channel(x, values)


@operator("_native_batch_norm_legit_no_training")
def batch_norm(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    epsilon: float,
) -> Sequence[Tensor]:
    require_rank(x, "the input", 2)
    factor = normalization.inverse_deviation(variance, epsilon)
    # As in PyTorch, the four operands become a slope and an intercept, which are then folded at compile time.
    centre, *others = (_per_channel(x, values) for values in (mean, factor, scale, bias))
    slope = normalization.normalize(full((), 1, x.dtype), None, *others[:2])
    intercept = normalization.normalize(full((), 0, x.dtype), centre, *others)
    nothing = full([0], 0, x.dtype)
    return cast(normalization.normalize(x, None, slope, None, intercept), x.dtype), nothing, nothing


@operator("_native_batch_norm_legit.no_stats_out")
def _batch_norm_by_batch(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, training: bool, momentum: float, epsilon: float
) -> Sequence[Tensor]:
    require_rank(x, "the input", 2)
    mean, variance = (reshape(moment, [x.shape[1]]) for moment in normalization.moments(x, [0, *range(2, x.rank)]))
    result = batch_norm(x, scale, bias, mean, variance, momentum, epsilon)[0]
    return result, mean, normalization.inverse_deviation(variance, epsilon)


@operator("_native_batch_norm_legit.out")
def _batch_norm_in_either_mode(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    training: bool,
    momentum: float,
    epsilon: float,
) -> Sequence[Tensor]:
    if training:
        raise Error("training mode is not supported")
    return batch_norm(x, scale, bias, mean, variance, momentum, epsilon)


@operator("native_layer_norm")
def layer_norm(
    x: Tensor, shape: Sequence[Size], scale: Tensor | None, bias: Tensor | None, epsilon: float
) -> Sequence[Tensor]:
    kept = max(x.rank - len(shape), 0)
    require_shape(x, "the input", (*x.shape[:kept], *shape))
    for values in filter(None, (scale, bias)):
        require_shape(values, "the weight and the bias", shape)
    result, mean, factor = normalization.standardize(x, range(kept, x.rank), epsilon, scale, bias)
    return cast(result, x.dtype), mean, factor


@operator("native_group_norm")
def _group_norm(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    images: Size,
    channels: int,
    pixels: Size,
    groups: int,
    epsilon: float,
) -> Sequence[Tensor]:
    standard, mean, factor = normalization.standardize(
        normalization.in_groups(x, groups), range(2, x.rank + 1), epsilon
    )
    affine = _per_channel(x, scale), _per_channel(x, bias)
    result = normalization.normalize(reshape(standard, x.shape), None, None, *affine)
    return result, *(reshape(statistic, (x.shape[0], groups)) for statistic in (mean, factor))


@operator("native_dropout")
def _dropout(x: Tensor, probability: float, training: bool | None) -> Sequence[Tensor]:
    if training is not False and probability:
        raise Error("training mode is not supported")
    return x, full(x.shape, True, DType.BOOL)
