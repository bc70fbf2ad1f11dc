"""Scaled dot-product attention, and its masks.

Tensors are [batch, heads, sequence, size]; consecutive query heads may share one head of keys and values. Scores are
[batch, heads, query, key], and a mask is a function of a score's position.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ir.build import tabulate
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import concrete, equal, shown
from ..ir.index import Size, total
from ..ir.scalar import TRUE, Scalar, apply, from_index, maximum, select
from . import reductions
from .elementwise import arithmetic, cast, elementwise
from .linear import matmul, weighted_sums
from .movement import expand, move_axis, reshape, split
from .shapes import require_rank, require_shape

Mask = Callable[[Size, Size, Size, Size], Scalar]


def split_heads(x: Tensor, heads: Size) -> Tensor:
    """From [batch, sequence, heads * size]."""
    require_rank(x, "a tensor of joined heads", 3, 3)
    if concrete(heads) < 1 or not equal(x.shape[2] % heads, 0):
        raise Error(f"cannot split {shown(x.shape)} into {heads} heads")
    return move_axis(reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 1, 2)


def join_heads(x: Tensor) -> Tensor:
    batch, heads, length, size = x.shape
    return reshape(move_axis(x, 1, 2), (batch, length, heads * size))


def with_biases(parts: Sequence[Tensor], bias: Tensor) -> list[Tensor]:
    """`bias` holds the heads of each part in turn."""
    widths = [part.shape[1] * part.shape[3] for part in parts]
    require_shape(bias, "the bias", [total(widths)])
    pairs = zip(parts, split(bias, 0, widths), strict=True)
    return [arithmetic(Scalar.__add__, x, reshape(piece, (x.shape[1], 1, x.shape[3]))) for x, piece in pairs]


def _by_group(x: Tensor, shared: Tensor) -> Tensor:
    """`x`, with the heads that read one head of `shared` as one long sequence."""
    batch, heads, length, size = x.shape
    groups = shared.shape[1]
    if not equal(batch, shared.shape[0]) or equal(groups, 0) or not equal(heads % groups, 0):
        raise Error(f"{shown(x.shape)} cannot attend to {shown(shared.shape)}: batches or heads do not match")
    return reshape(x, (batch, groups, heads // groups * length, size))


def scores_of(query: Tensor, key: Tensor, scale: float | None = None, cap: float = 0) -> Tensor:
    """Widened. The default `scale` is one over the root of the size. With a `cap`, scores level off towards it."""
    products = matmul(_by_group(query, key), move_axis(key, -1, -2), query.dtype.widened)
    factor = 1 / math.sqrt(concrete(query.shape[3]) or 1) if scale is None else scale
    scores = elementwise(lambda product: product * factor, reshape(products, (*query.shape[:3], key.shape[2])))
    return elementwise(lambda score: cap * apply("tanh", score / cap), scores) if cap > 0 else scores


def biased(scores: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return scores
    require_shape(stretched := expand(bias, scores.shape), "the bias of the scores, once broadcast,", scores.shape)
    return elementwise(lambda score, term: score + term.to(score.dtype), scores, stretched)


def masked(scores: Tensor, is_visible: Mask, penalty: float | None = None) -> Tensor:
    """Hidden scores are lowered by `penalty`, if given. Otherwise they count for nothing, whatever they were."""
    return tabulate(
        scores.shape,
        lambda *at: select(is_visible(*at), scores[at], -math.inf if penalty is None else scores[at] + penalty),
    )


def band(offset: Callable[[Size], Scalar], left: int | None = None, right: int | None = 0) -> Mask:
    """Each query sees so many keys on either side of its own, which is `offset(batch)` on. By default it is causal."""

    def is_visible(batch: Size, _: Size, query: Size, key: Size) -> Scalar:
        ahead = from_index(key - query) - offset(batch)
        return (TRUE if left is None else ahead >= -left) & (TRUE if right is None else ahead <= right)

    return is_visible


def key_range(limits: Tensor, starts_at: Size | None = None) -> Mask:
    """`limits` holds where each sequence's keys end and, from `starts_at`, where they start."""

    def is_visible(batch: Size, _head: Size, _query: Size, key: Size) -> Scalar:
        position = from_index(key).to(limits.dtype)
        return (position < limits[batch]) & (TRUE if starts_at is None else position >= limits[starts_at + batch])

    return is_visible


def weights_of(scores: Tensor, sinks: Tensor | None = None) -> Tensor:
    """Softmax, except that a query that sees no key gets zeros. `sinks` is one more score, for a value of zero."""
    lowest: Any = np.finfo(scores.dtype.numpy).min
    peaks = elementwise(lambda peak: maximum(peak, lowest), reductions.along(scores, [3], True, reductions.largest))
    if sinks:
        peaks = elementwise(maximum, peaks, sinks := cast(sinks, scores.dtype))
    powers = elementwise(lambda score, peak: apply("exp", score - peak), scores, peaks)
    sums = reductions.along(powers, [3], True, reductions.total)
    if sinks:
        sums = elementwise(lambda whole, sink, peak: whole + apply("exp", sink - peak), sums, sinks, peaks)
    # A sum is at least the peak's own 1, unless it is empty.
    return elementwise(lambda power, whole: power * (1 / maximum(whole, 1)), powers, sums)


def mix(weights: Tensor, value: Tensor, lengths: Tensor | None = None) -> Tensor:
    """The values' weighted sums. What lies past `lengths` in a cache may be anything, NaN included."""
    if lengths:
        cache = value
        value = tabulate(
            cache.shape, lambda *at: select(from_index(at[2]) < lengths[at[0]].to(DType.INT64), cache[at], 0)
        )
    mixed = weighted_sums(_by_group(weights, value), value)
    return reshape(mixed, (*weights.shape[:3], value.shape[3]))
