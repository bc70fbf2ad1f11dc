"""ATen's gathers, scatters and selections."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...ir.dtypes import DType
from ...ir.errors import Error
from ...ir.graph import Tensor
from ...ir.guards import equal, is_decidable
from ...ir.index import Size, clamp, greatest
from ...ir.scalar import Scalar, from_index
from ...ops import indexing, movement, selection, subscripts
from ...ops.bags import pool_bags
from ...ops.elementwise import cast, elementwise
from ...ops.reductions import cumulative
from ...ops.shapes import axis_in, require_rank, require_shape
from ..checks import entry
from .creation import full, valid_sizes
from .elementwise import div, pointwise, where
from .movement import expand, from_start, narrow, slice_along
from .registry import Operand, operator

Indices = Sequence[Tensor | None]


def at_least_vector(x: Tensor) -> Tensor:
    """PyTorch lets a scalar stand for a vector wherever an axis is named."""
    return x if x.rank else movement.unsqueeze(x, [0])


def _flat(x: Tensor) -> Tensor:
    return movement.reshape(x, [x.size])


@operator("embedding")
def embedding(
    table: Tensor, indices: Tensor, padding: Any = None, by_frequency: Any = None, sparse: Any = None
) -> Tensor:
    return indexing.gather(table, indices, 0)


@operator("index_select")
def index_select(x: Tensor, dim: int, indices: Tensor) -> Tensor:
    return indexing.gather(at_least_vector(x), _flat(indices), dim)


@operator("gather")
def _gather(x: Tensor, dim: int, indices: Tensor, sparse_grad: bool) -> Tensor:
    return indexing.gather_elements(at_least_vector(x), at_least_vector(indices), dim)


def _positions(x: Tensor, indices: Indices) -> list[Tensor | None]:
    """`indices`, with each mask replaced by the coordinates that it marks."""
    positions: list[Tensor | None] = []
    for index in indices:
        if index is None or index.dtype not in (DType.BOOL, DType.UINT8):
            positions.append(index)
            continue
        require_shape(index, "a mask", x.shape[len(positions) :][: index.rank])
        marked = selection.non_zero(index)
        positions += movement.unstack(marked, 0, index.rank)
    return positions


@operator("index")
def index(x: Tensor, indices: Indices) -> Tensor:
    return subscripts.read_at(x, _positions(x, indices))


@operator("index_put", "index_put_")
def index_put(x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False) -> Tensor:
    *skipped, mask = indices or [None]
    if mask and mask.dtype is DType.BOOL and not any(skipped) and values.size == 1 and not accumulate:
        require_shape(mask, "the mask", x.shape[len(skipped) :][: mask.rank])
        mask = movement.reshape(mask, (*mask.shape, *[1] * (x.rank - len(skipped) - mask.rank)))
        return where(mask, movement.reshape(values, ()), x, dtype=x.dtype)
    return subscripts.write_at(x, _positions(x, indices), cast(values, x.dtype), _sum(x) if accumulate else None)


def _sum(x: Tensor) -> str:
    return "or" if x.dtype is DType.BOOL else "add"


def _scatter(x: Tensor, dim: int, indices: Tensor, source: Operand, combine: str | None) -> Tensor:
    """A source may be larger than the indices."""
    x, indices = at_least_vector(x), at_least_vector(indices)
    if isinstance(source, Tensor) and source.rank:
        require_rank(source, "the source", indices.rank, indices.rank)
        for axis, size in enumerate(indices.shape):
            source = narrow(source, axis, 0, size)
        updates = cast(source, x.dtype)
    else:
        updates = full(indices.shape, source, dtype=x.dtype)
    return indexing.scatter_elements(x, indices, updates, dim, combine)


@operator("scatter")
def scatter(x: Tensor, dim: int, indices: Tensor, source: Operand) -> Tensor:
    return _scatter(x, dim, indices, source, None)


@operator("scatter_add")
def _scatter_add(x: Tensor, dim: int, indices: Tensor, source: Tensor) -> Tensor:
    return _scatter(x, dim, indices, source, _sum(x))


@operator("scatter_reduce")
def _scatter_reduce(x: Tensor, dim: int, indices: Tensor, source: Tensor, reduction: str, include_self: bool) -> Tensor:
    reductions = {
        "sum": (_sum(x), 0),
        "mean": ("add", 0),
        "prod": ("mul", 1),
        "amax": ("max", x.dtype.lowest),
        "amin": ("min", x.dtype.highest),
    }
    if reduction not in reductions:
        raise Error(f"the reduction is one of {', '.join(reductions)}, not {reduction!r}")
    combine, neutral = reductions[reduction]
    result = _scatter(x if include_self else scatter(x, dim, indices, neutral), dim, indices, source, combine)
    if reduction != "mean":
        return result
    ones = full(x.shape, 1, dtype=DType.INT64)
    counts = _scatter(ones if include_self else scatter(ones, dim, indices, 0), dim, indices, 1, "add")
    return div(result, counts, None if x.dtype.is_float else "floor", dtype=x.dtype)


@operator("slice_scatter")
def _slice_scatter(x: Tensor, source: Tensor, dim: int, start: Size | None, end: Size | None, step: int) -> Tensor:
    axis = axis_in(dim, x.rank)
    first = clamp(from_start(0 if start is None else start, x.shape[axis]), 0, x.shape[axis])
    wanted = slice_along(x, axis, start, end, step).shape
    if is_decidable(wanted[axis]):
        require_shape(source, "the source", wanted)
    require_rank(source, "the source", x.rank, x.rank)
    return movement.write_stepped(x, cast(source, x.dtype), axis, first, step)


@operator("select_scatter")
def _select_scatter(x: Tensor, source: Tensor, dim: int, position: Size) -> Tensor:
    axis = axis_in(dim, x.rank)
    update = movement.unsqueeze(cast(source, x.dtype), [axis])
    return indexing.write_slice(x, update, axis, from_start(position, x.shape[axis]))


@operator("nonzero")
def _nonzero(x: Tensor) -> Tensor:
    return movement.move_axis(selection.non_zero(x), 0, 1)


@operator("masked_select")
def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x = movement.expand(x, mask.shape)
    return indexing.gather(_flat(x), selection.compact(cast(movement.expand(mask, x.shape), DType.BOOL)), 0, False)


@operator("masked_scatter")
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    mask = expand(mask, x.shape)
    earlier = movement.reshape(cumulative(cast(_flat(mask), DType.INT64), 0, "add", exclusive=True), x.shape)
    if equal(source.size, 0):
        return x
    return where(mask, indexing.gather(_flat(source), where(mask, earlier, 0, dtype=DType.INT64), 0), x, dtype=x.dtype)


@operator("repeat_interleave.Tensor_out")
def _repeat_interleave(repeats: Tensor, length: Size | None) -> Tensor:
    valid_sizes([] if length is None else [length])
    return selection.repeated_positions(repeats, length)


@operator("tril")
def _tril(x: Tensor, diagonal: Size) -> Tensor:
    return indexing.triangle(x, from_index(diagonal), False)


@operator("triu")
def _triu(x: Tensor, diagonal: Size) -> Tensor:
    return indexing.triangle(x, from_index(diagonal), True)


@operator("topk")
def _topk(x: Tensor, k: Size, dim: int, largest: bool, is_sorted: bool = True) -> Sequence[Tensor]:
    return selection.top_k(at_least_vector(x), k, dim, largest)


@operator("sort.values")
def _sort(x: Tensor, dim: int, descending: bool) -> Sequence[Tensor]:
    x = at_least_vector(x)
    return selection.top_k(x, x.shape[axis_in(dim, x.rank)], dim, descending)


@operator("sort.values_stable")
def _stable_sort(x: Tensor, stable: Any, dim: int, descending: bool) -> Sequence[Tensor]:
    return _sort(x, dim, descending)


@operator("_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(
    table: Tensor,
    indices: Tensor,
    starts: Tensor,
    by_frequency: Any,
    mode: int,
    sparse: Any,
    weights: Tensor | None,
    has_end: bool,
    padding: int,
) -> Sequence[Tensor | None]:
    """Its other results serve only the backward pass."""
    for name, x, rank in (("the table", table, 2), ("the indices", indices, 1), ("the offsets", starts, 1)):
        require_rank(x, name, rank, rank)
    rows = indexing.gather(table, indices, 0)
    if weights:
        require_shape(weights, "the weights", indices.shape)
        rows = pointwise(Scalar.__mul__, table.dtype, rows, movement.unsqueeze(weights, [1]))
    is_counted = elementwise(lambda index: index.to(DType.INT64).differs(padding), indices)
    reduction = entry(("add", "mean", "max"), mode, "mode")
    return pool_bags(rows, is_counted, starts, greatest(starts.size - has_end, 0), reduction), None, None, None
