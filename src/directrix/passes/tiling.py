"""Runs a chain of nests tile by tile, so that what one leaves for the next stays in one core's cache."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..ir.expr import free
from ..ir.graph import Load, Tensor, loads
from ..ir.index import Axis, Size, ceil_div, points, slope, total, typical, unflatten, volume
from ..ir.scalar import in_range, select
from .writes import Nest

# A start that depends on the tile, and a length that does not.
Span = tuple[Size, int]


class Tiles(NamedTuple):
    """`nests` compute the tile that `counter` numbers. `inner` does the same in smaller tiles, one after another."""

    counter: Axis
    nests: list[Nest]
    inner: Tiles | None = None


def _span(positions: Sequence[Size], counter: Axis) -> Span | None:
    """The range that holds all of `positions` within one tile."""
    edges = []
    for position in positions:
        steps: dict[Any, Any] = {
            v: slope(position, v) for v in free(position) if isinstance(v, Axis) and v is not counter
        }
        if not all(isinstance(step, int) and isinstance(axis.extent, int) for axis, step in steps.items()):
            return None
        origin = position - total(step * axis for axis, step in steps.items())
        reach = [step * (axis.extent - 1) for axis, step in steps.items()]
        edges += [origin + sum(min(each, 0) for each in reach), origin + sum(max(each, 0) for each in reach)]
    offsets: list[Any] = [edge - edges[0] for edge in edges]
    if not all(isinstance(offset, int) for offset in offsets):
        return None
    return edges[0] + min(offsets), max(offsets) - min(offsets) + 1


def _restricted(nest: Nest, spans: Mapping[Axis, Span]) -> tuple[Nest, Any]:
    """The nest over those parts of its axes, and the condition that a point of it lies within the whole."""
    local = {axis: Axis(length) for axis, (_, length) in spans.items()}
    positions = {axis: spans[axis][0] + (0 if each.extent == 1 else each) for axis, each in local.items()}
    inside = in_range(list(positions.values()), [axis.extent for axis in positions])
    return nest.substituted(tuple(local.get(axis, axis) for axis in nest.axes), positions), inside


def _localised(producer: Nest, readers: Sequence[Nest], counter: Axis) -> list[Nest] | None:
    """All of them, with only the part of the producer's tensor that one tile reads."""
    whole, index = producer.output, producer.writes[0].target.index
    reads = [load for reader in readers for load in loads(reader.values()) if load.tensor is whole]
    spans: dict[int, Span] = {}
    for dimension, axis in enumerate(index):
        if any(counter in free(load.index[dimension]) for load in reads):
            span = _span([load.index[dimension] for load in reads], counter)
            if span is None or not isinstance(axis, Axis) or axis in producer.serial:
                return None
            spans[dimension] = span
    part = Tensor(tuple(spans[at][1] if at in spans else size for at, size in enumerate(whole.shape)), whole.dtype)

    def moved(expr: Any) -> Any:
        if isinstance(expr, Load) and expr.tensor is whole:
            return part[[at - spans[d][0] if d in spans else at for d, at in enumerate(expr.index)]]
        return None

    tiled_axes: dict[Any, Span] = {index[dimension]: span for dimension, span in spans.items()}
    producer, inside = _restricted(producer, tiled_axes)
    # Outside the tensor, its readers expect zeros.
    writes = tuple(write._replace(value=select(inside, write.value, 0)) for write in producer.writes)
    nests = (replace(producer, writes=writes), *readers)
    return [nest.rewritten(moved) for nest in nests]


def box_of(axes: Sequence[Axis], room: int) -> dict[Axis, int]:
    """The sizes of even tiles of about `room` points. The outermost axes are cut first."""
    count, sizes = typical(points(axes)), {}
    for axis in axes:
        extent = typical(axis.extent)
        count //= extent
        sizes[axis] = -(-extent // -(-extent // max(room // count, 1)))
        if count <= room:
            break
    return sizes


def tiled(chain: Sequence[Nest], sizes: Mapping[Axis, int]) -> Tiles | None:
    """The chain in tiles. `sizes` gives a tile's extent along axes of the last nest.

    Nothing but the chain may read what the others write. None if some tile needs more than a box of their tensors.
    """
    counts = [ceil_div(axis.extent, size) for axis, size in sizes.items()]
    counter = Axis(volume(counts))
    numbers = unflatten(counter, counts)
    spans = {axis: (number * size, size) for (axis, size), number in zip(sizes.items(), numbers, strict=True)}
    last, inside = _restricted(chain[-1], spans)
    nests: list[Nest] | None = [last.guarded(inside)]
    for producer in reversed(chain[:-1]):
        nests = nests and _localised(producer, nests, counter)
    return Tiles(counter, [nest.simplified() for nest in nests]) if nests else None
