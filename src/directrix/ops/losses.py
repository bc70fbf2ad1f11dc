"""Losses."""

from __future__ import annotations

from ..ir.build import require, tabulate
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.index import Size
from ..ir.loops import reduce
from ..ir.scalar import TRUE, Scalar, const, select
from .shapes import replaced, require_rank, require_shape


def negative_log_likelihood(
    scores: Tensor, labels: Tensor, weights: Tensor | None, ignored: int | None, reduction: str | None
) -> Tensor:
    """`scores` is [batch, classes, ...]. `reduction` is None, "sum", or "mean", which is weighted."""
    require_rank(scores, "the scores", 2)
    require_shape(labels, "the labels", replaced(scores.shape, 1))
    if weights is not None:
        require_shape(weights, "the weights", scores.shape[1:2])

    def counts(*at: Size) -> Scalar:
        return TRUE if ignored is None else labels[at].to(DType.INT64).differs(ignored)

    def weight(*at: Size) -> Scalar:
        return select(counts(*at), weights[labels[at]].widened() if weights else const(1, scores.dtype.widened), 0)

    def loss(*at: Size) -> Scalar:
        return select(counts(*at), -scores[(at[0], labels[at], *at[1:])].widened() * weight(*at), 0)

    def is_valid(*at: Size) -> Scalar:
        return ~counts(*at) | ((labels[at] >= 0) & (labels[at] < scores.shape[1]))

    if reduction is None:
        result = tabulate(labels.shape, lambda *at: loss(*at).to(scores.dtype))
    else:
        divisor = reduce("add", labels.shape, weight) if reduction == "mean" else 1
        result = tabulate((), lambda: (reduce("add", labels.shape, loss) / divisor).to(scores.dtype))
    return require(result, reduce("and", labels.shape, is_valid), "a label is out of range")
