"""ONNX's attention, and the operators that decoders use beside it."""

from __future__ import annotations

from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import concrete
from ..ir.index import Size
from ..ir.scalar import Scalar, from_index, reaches
from ..ops import activations, positions
from ..ops.attention import band, biased, join_heads, key_range, masked, mix, scores_of, split_heads, weights_of
from ..ops.convolution import convolve
from ..ops.elementwise import cast, elementwise, full
from ..ops.linear import grouped_matmul
from ..ops.movement import concatenate, expand, move_axis, narrow, with_rank
from ..ops.shapes import axis_in, require_rank, require_shape
from ..ops.windows import Window
from .registry import choice, operator
from .tensors import element_type


def in_heads(x: Tensor, name: str, heads: Size) -> Tensor:
    require_rank(x, name, 3, 4)
    return x if x.rank == 4 else split_heads(x, heads)


def extended(past_key: Tensor | None, past_value: Tensor | None, key: Tensor, value: Tensor) -> list[Tensor]:
    if bool(past_key) != bool(past_value):
        raise Error("past keys and values must be given together")
    return [concatenate([past, new], 2) if past else new for past, new in ((past_key, key), (past_value, value))]


def _with_mask(scores: Tensor, mask: Tensor) -> Tensor:
    """Keys past the mask's end are hidden."""
    require_rank(mask, "attn_mask", 1, 4)
    given = with_rank(mask, 4)
    stretched = expand(narrow(given, 3, 0, scores.shape[3]), scores.shape)
    require_shape(stretched, "attn_mask, once broadcast,", scores.shape)
    if mask.dtype is DType.BOOL:
        return masked(scores, lambda *at: stretched[at])
    return masked(biased(scores, stretched), lambda *at: reaches(given.shape[3] - 1, at[3]))


@operator("Attention")
def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
) -> list[Tensor]:
    if min(left_window_size, right_window_size) < -1 or qk_matmul_output_mode not in range(4):
        raise Error("a window's size must be at least -1, and qk_matmul_output_mode from 0 to 3")
    if lengths and past_key:
        raise Error("nonpad_kv_seqlen cannot be combined with past keys and values")
    query = in_heads(q, "Q", q_num_heads)
    key, value = extended(past_key, past_value, in_heads(k, "K", kv_num_heads), in_heads(v, "V", kv_num_heads))

    def offset(row: Size) -> Scalar:
        return lengths[row] - query.shape[2] if lengths else from_index(past_key.shape[2] if past_key else 0)

    scores = capped = scores_of(query, key, scale, softcap)
    if attn_mask:
        scores = _with_mask(scores, attn_mask)
    if lengths:
        require_shape(lengths, "nonpad_kv_seqlen", query.shape[:1])
        scores = masked(scores, key_range(lengths))
    reach = (left_window_size, 0 if is_causal else right_window_size)
    scores = masked(scores, band(offset, *(None if size < 0 else size for size in reach)))
    weights = weights_of(cast(scores, DType.FLOAT64) if element_type(softmax_precision) is DType.FLOAT64 else scores)
    y = cast(mix(weights, value, lengths), q.dtype)
    shown = (scores_of(query, key, scale) if softcap else capped, capped, scores, weights)[qk_matmul_output_mode]
    return [join_heads(y) if q.rank == 3 else y, key, value, cast(shown, q.dtype)]


@operator("RotaryEmbedding")
def _rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    y = positions.rotate(in_heads(x, "X", num_heads), cos, sin, position_ids, bool(interleaved), rotary_embedding_dim)
    return join_heads(y) if x.rank == 3 else y


@operator("TensorScatter")
def _tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    require_rank(update, "the update", cache.rank, cache.rank)
    if (axis := axis_in(axis, cache.rank)) == 0:
        raise Error("axis cannot be 0, which is the batch")
    starts = starts or full(cache.shape[:1], 0, DType.INT64)
    if not (wraps := choice("mode", mode, {"linear": False, "circular": True})):
        room = cache.shape[axis] - update.shape[axis]
        starts = positions.between(starts, 0, room, "the update does not fit in the cache at write_indices")
    return positions.append(cache, update, axis, starts, wraps)


@operator("CausalConvWithState")
def _causal_conv_with_state(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    state: Tensor | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> list[Tensor]:
    require_rank(x, "the input", 3, 3)
    require_rank(weights, "the weights", 3, 3)
    is_gated = choice("activation", activation, {"none": False, "silu": True, "swish": True})
    # One sample of padding leaves room for a window when the input is empty.
    window = Window(weights.shape[2:], [1], [dilation], [0], [1])
    history, length = window.spans[0] - 1, x.shape[2]
    state = state or full((*x.shape[:2], history), 0, x.dtype)
    require_shape(state, "past_state", (*x.shape[:2], history))
    samples = concatenate([state, x], 2)
    y = narrow(convolve(samples, weights, bias, window, concrete(x.shape[1]), x.dtype.widened), 2, 0, length)
    y = elementwise(lambda value: (activations.swish(value, 1) if is_gated else value).to(x.dtype), y)
    return [y, narrow(samples, 2, length, history)]


@operator("GroupedMatMul")
def _grouped_matmul(
    x: Tensor, weights: Tensor, groups: Tensor, bias: Tensor | None = None, *, transB: int = 0
) -> Tensor:
    """Its function body would copy a matrix for every token."""
    return grouped_matmul(x, move_axis(weights, -1, -2) if transB else weights, groups, bias)
