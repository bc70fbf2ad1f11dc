"""GroupQueryAttention, of the com.microsoft domain: a decoder's attention, with its rotary embedding and its cache."""

from __future__ import annotations

from ..ir.build import tabulate
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import at_least, shown
from ..ir.index import Shape, greatest
from ..ir.scalar import FALSE, Scalar, from_index, minimum, reaches, select
from ..ops import positions
from ..ops.attention import (
    band,
    biased,
    join_heads,
    key_range,
    masked,
    mix,
    scores_of,
    split_heads,
    weights_of,
)
from ..ops.elementwise import cast, elementwise, full
from ..ops.indexing import gather
from ..ops.movement import narrow, reshape, split
from ..ops.shapes import require_rank, require_shape
from .movement import size_in
from .normalization import rms_normalized
from .registry import MICROSOFT, operator


def _counted_in_a_prompt(ids: Tensor, shape: Shape, is_prompt: Scalar) -> Tensor:
    """A first prompt heeds only the first of its position_ids."""
    require_rank(ids, "position_ids", 2, 2)
    return tabulate(shape, lambda row, token: select(is_prompt, ids[0, 0] + token, ids[row, token]))


@operator("GroupQueryAttention", MICROSOFT)
def _group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total_sequence_length: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
    query_seqlens: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float = 0.0,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float = 0.0,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> list[Tensor]:
    if sliding_window_cache or {k_quant_type, v_quant_type} != {"NONE"}:
        raise Error("quantized and sliding-window caches are not supported")
    heads = (num_heads, kv_num_heads, kv_num_heads)
    if key and value:
        query, key, value = map(split_heads, (query, key, value), heads)
    else:
        query, key, value = split(split_heads(query, sum(heads)), 1, heads)
    batch, _, length, _ = query.shape
    total, kept = size_in(total_sequence_length), past_key.shape[2] if past_key and past_key.rank == 4 else 0
    last = positions.between(reshape(seqlens_k, [batch]), 0, total - 1, "seqlens_k is not below total_sequence_length")
    ends = elementwise(lambda position: position + 1, last)
    added = key.shape[2]
    counts = reshape(query_seqlens, [batch]) if query_seqlens else elementwise(lambda end: minimum(end, added), ends)
    starts = elementwise(lambda end, count: end - count.to(DType.INT64), ends, counts)
    starts = positions.between(starts, 0, kept, "seqlens_k counts more tokens than the past keys hold")

    if q_norm_weight and k_norm_weight:
        query = rms_normalized(query, q_norm_weight, epsilon=q_norm_epsilon or qk_norm_epsilon)[0]
        key = rms_normalized(key, k_norm_weight, epsilon=k_norm_epsilon or qk_norm_epsilon)[0]
    if do_rotary:
        if not (cos and sin):
            raise Error("do_rotary needs cos_cache and sin_cache")
        where = positions.counting_from(starts, length)
        if position_ids:
            where = _counted_in_a_prompt(position_ids, where.shape, FALSE if query_seqlens else reaches(length, total))
        require_rank(cos, "cos_cache", 2, 2)
        angles = gather(cos, where, 0), gather(sin, where, 0)
        query, key = (
            positions.rotate(x, *angles, None, bool(rotary_interleaved), 2 * cos.shape[1]) for x in (query, key)
        )

    def present(past: Tensor | None, new: Tensor) -> Tensor:
        past = past or narrow(new, 2, 0, 0)
        require_shape(past, "a past key or value", (batch, kv_num_heads, kept, new.shape[3]))
        cache = narrow(past, 2, 0, greatest(kept, total))
        return positions.append(cache, new, 2, starts, when=lambda *at: starts[at[0]] + from_index(at[2]) < ends[at[0]])

    caches = present(past_key, key), present(past_value, value)
    key, value = (narrow(cache, 2, 0, total) for cache in caches)
    if attention_bias:
        require_rank(attention_bias, "attention_bias", 4, 4)
        if not at_least(attention_bias.shape[3], total):
            raise Error(f"an attention_bias of {shown(attention_bias.shape)} does not cover {shown([total])} keys")
        attention_bias = narrow(attention_bias, 3, 0, total)
    scores = biased(scores_of(query, key, scale or None, softcap), attention_bias)
    visible = masked(scores, key_range(ends))
    if causal:
        visible = masked(visible, band(starts.__getitem__, local_window_size - 1 if local_window_size >= 0 else None))
    sinks = full((), 0, query.dtype) if smooth_softmax == 1 else None
    weights = weights_of(visible, reshape(head_sink, (num_heads, 1, 1)) if head_sink else sinks)
    return [join_heads(mix(weights, value, ends)), *caches, cast(weights if qk_output == 2 else scores, query.dtype)]
