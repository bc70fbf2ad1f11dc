"""The attention operators of the com.microsoft domain, which ONNX Runtime's optimiser and model builder write."""

from __future__ import annotations

from typing import Any

from ..ir.build import tabulate
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import equal, shown
from ..ir.index import Size, least
from ..ir.scalar import Scalar, from_index, reaches, select
from ..ops import positions
from ..ops.attention import (
    Mask,
    band,
    biased,
    join_heads,
    key_range,
    masked,
    mix,
    scores_of,
    split_heads,
    with_biases,
)
from ..ops.elementwise import cast, full
from ..ops.linear import matmul
from ..ops.movement import expand, move_axis, narrow, reshape, split, stack, unsqueeze, unstack
from ..ops.normalization import softmax
from ..ops.shapes import require_rank, require_shape
from .attention import extended, in_heads
from .movement import size_in
from .registry import MICROSOFT, operator


def _padding(mask: Tensor, scores: Tensor, past: Size) -> Mask:
    """A vector holds where keys end, and perhaps then where they start. Anything else holds flags."""
    batch, _, length, total = scores.shape
    require_rank(mask, "the mask", 1, 4)
    if mask.rank == 1:
        if not any(equal(mask.size, count) for count in (batch, 2 * batch, 3 * batch + 2)):
            raise Error(f"a mask of {shown(mask.shape)} does not fit a batch of {shown([batch])}")
        return key_range(mask, batch if equal(mask.size, 2 * batch) else None)
    if mask.rank == 4:
        mask = narrow(narrow(mask, 2, past, length), 3, 0, total)
    flags = expand(unsqueeze(mask, range(1, 5 - mask.rank)), scores.shape)
    require_shape(flags, "the mask, once broadcast,", scores.shape)
    return lambda *at: flags[at] > 0


def _attend(
    parts: list[Tensor],
    pasts: list[Tensor | None],
    mask: Tensor | None,
    bias: Tensor | None,
    filled: Tensor | None,
    beams: Tensor | None = None,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor]:
    """The output, both caches and the scores. With `filled`, the caches keep their size, and only so much is in use."""
    query, *new = parts
    if filled and pasts[0] and pasts[1]:
        require_rank(pasts[0], "the past keys", 4, 4)
        past, length, capacity = size_in(filled), new[0].shape[2], pasts[0].shape[2]
        starts = positions.between(full(query.shape[:1], past, DType.INT64), 0, capacity - length, "the cache is full")
        caches = [positions.append(cache, x, 2, starts) for cache, x in zip(pasts, new, strict=True) if cache]
        key, value = (narrow(cache, 2, 0, least(past + length, capacity)) for cache in caches)
    else:
        key, value = caches = extended(pasts[0], pasts[1], *new)
        past = key.shape[2] - new[0].shape[2]
    if beams:
        key, value = (_from_beams(x, beams, past) for x in (key, value))
    scores = biased(scores_of(query, key, scale or None), bias)
    if mask:
        scores = masked(scores, _padding(mask, scores, past), mask_filter_value)
    if unidirectional:
        scores = masked(scores, band(lambda _: from_index(past)))
    return [join_heads(mix(softmax(scores, [3]), value)), *caches, cast(scores, query.dtype)]


def _from_beams(cache: Tensor, beams: Tensor, past: Size) -> Tensor:
    """Each of the first `past` tokens from the beam that `beams`, [sequences, beams, tokens], names for it."""
    require_rank(beams, "cache_indirection", 3, 3)
    width = beams.shape[1]

    def element(row: Size, head: Size, token: Size, feature: Size) -> Scalar:
        source = beams[row // width, row % width, token].to(DType.INT64) + row // width * width
        return cache[select(reaches(token, past), from_index(row), source), head, token, feature]

    return tabulate(cache.shape, element)


@operator("Attention", MICROSOFT)
def _attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    *,
    outputs: int,
    num_heads: int,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: list[Size] | None = None,
    rotary_embedding_dim: int = 0,
    **scoring: Any,
) -> list[Tensor]:
    require_rank(weights, "the weights", 2, 2)
    if do_rotary:
        raise Error("do_rotary is not supported")
    if past and past_present_share_buffer and not past_sequence_length:
        raise Error("past_present_share_buffer needs past_sequence_length")
    if len(widths := qkv_hidden_sizes or [weights.shape[1] // 3] * 3) != 3:
        raise Error("qkv_hidden_sizes must have 3 entries")
    parts = [split_heads(matmul(x, part), num_heads) for part in split(weights, 1, widths)]
    pasts: list[Any] = unstack(past, 0, 2) if past else [None, None]
    filled = past_sequence_length if past_present_share_buffer else None
    y, *caches, _ = _attend(with_biases(parts, bias) if bias else parts, pasts, mask, attention_bias, filled, **scoring)
    return [y, stack(caches, 0)] if outputs > 1 else [y]


@operator("MultiHeadAttention", MICROSOFT)
def _multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    **scoring: Any,
) -> list[Tensor]:
    parts: list[Tensor] = []
    for x in filter(None, (query, key, value)):
        # The last one given may hold those that are missing, as [batch, sequence, heads, which, size].
        stacked = x.rank == 5 and unstack(move_axis(x, 1, 2), 3, 3 - len(parts))
        parts += stacked or [in_heads(x, "a query, key or value", num_heads)]
    if len(parts) != 3:
        raise Error("it needs one query, one key and one value")
    if bias:
        # Keys and values that are in heads already come from a cache, and have had their bias.
        fresh = 1 if key and key.rank == 4 else 3
        parts[:fresh] = with_biases(parts, bias)[:fresh]
    pasts = [past_key, past_value]
    return _attend(parts, pasts, mask, attention_bias, past_sequence_length, cache_indirection, **scoring)


@operator("RotaryEmbedding", MICROSOFT)
def _rotary_embedding(
    x: Tensor,
    position_ids: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """ONNX Runtime accepts `scale` and `is_packed_batching`, but neither changes a result."""
    require_rank(x, "the input", 3, 4)
    require_rank(cos, "cos_cache", 2, 2)
    width = rotary_embedding_dim or 2 * cos.shape[1]
    heads = in_heads(x, "the input", num_heads or x.shape[-1] // width)
    if position_ids.rank < 2:
        position_ids = positions.counting_from(reshape(position_ids, [1]), heads.shape[2])
    y = positions.rotate(heads, cos, sin, position_ids, bool(interleaved), width)
    return join_heads(y) if x.rank == 3 else y
