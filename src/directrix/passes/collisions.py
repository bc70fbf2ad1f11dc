"""Makes a long scatter whose writes may collide parallel, with the same result.

Its points are sorted, stably, by the element that they write. One point of each run then does the work of the run.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..ir.build import scatter, sort, tabulate
from ..ir.dtypes import DType
from ..ir.expr import free, substitute_all
from ..ir.graph import Block, Node, Scatter, Tensor
from ..ir.index import Size, flatten, nonnegative, points, typical, unflatten, volume
from ..ir.loops import fold
from ..ir.scalar import Scalar, apply, from_index, in_range, select, to_index
from .expansion import expand
from .fuse import fuse
from .nest import ordered_axes
from .sorting import expand_sorts

_LONG, _LONGEST_STRIDE = 512, 8


def _is_long(node: Node) -> bool:
    """Of symbolic length, one that combines is likely to be long, and one that overwrites to be a cache's update."""
    if not isinstance(node, Scatter):
        return False
    length = points(ordered_axes(node))
    return typical(length) >= _LONG or (node.combine is not None and not isinstance(length, int))


def _heads(runs: Tensor, count: Size, is_head: Callable[..., Scalar]) -> Tensor:
    """For each of `count` elements, the place of its run's head, or one past the end."""
    absent = tabulate((*runs.shape[:-1], count), lambda *_: from_index(runs.shape[-1]))
    return scatter(
        absent, runs.shape, lambda *at: ((*at[:-1], runs[at] - 1), from_index(at[-1])), when=is_head, distinct=True
    )


def _by_runs(node: Any) -> Tensor | None:
    if not _is_long(node):
        return None
    in_order = ordered_axes(node)
    serial, parallel = ([axis for axis in node.axes if (axis in in_order) is kind] for kind in (True, False))
    length = points(serial)
    moving = [(at, extent) for at, extent in zip(node.index, node.base.shape, strict=True) if free(at) & in_order]
    positions, extents = [at for at, _ in moving], [extent for _, extent in moving]
    # Points that write nothing have the key 0, as does whatever lies past either end.
    key = select(node.when & in_range(positions, extents), from_index(flatten(positions, extents) + 1), 0)
    key = key.to(DType.INT32) if nonnegative(DType.INT32.highest - volume(extents)) else key
    rows, others = ([axis for axis in parallel if (axis in key.free) is kind] for kind in (True, False))

    def at_point(exprs: Any, axes: list[Any], at: Any, number: Size) -> tuple[Any, ...]:
        places = (*at, *unflatten(number, [axis.extent for axis in serial]))
        return substitute_all(exprs, dict(zip(axes + serial, places, strict=True)))

    keys = tabulate((*(axis.extent for axis in rows), length), lambda *at: at_point([key], rows, at[:-1], at[-1])[0])
    order = sort(keys)
    runs = tabulate(keys.shape, lambda *at: keys[(*at[:-1], order[at])])

    def is_head(*at: Size) -> Scalar:
        """The last of a run overwrites; the first combines."""
        return runs[at].differs(0) & runs[at].differs(runs[(*at[:-1], at[-1] + (1 if node.combine is None else -1))])

    # Where runs are long, few points are heads. Each element then looks its own up.
    crowding = typical(length) // max(typical(volume(extents)), 1)
    heads = _heads(runs, volume(extents), is_head) if crowding > 1 else None
    stride = min(max(crowding, 1), _LONGEST_STRIDE)

    def head(*at: Size) -> tuple[Size, ...]:
        own = at[: runs.rank]
        return (*own[:-1], to_index(heads[own])) if heads else own

    def update(*at: Size) -> tuple[Any, Scalar]:
        *row, start = head(*at)

        def point(place: Size, *exprs: Any) -> tuple[Any, ...]:
            return at_point(exprs, rows + others, (*row, *at[runs.rank :]), to_index(order[(*row, place)]))

        def is_in_run(place: Size) -> Scalar:
            return runs[(*row, place)].equals(runs[(*row, start)])

        def merge(turn: Size, total: Scalar, _: Scalar) -> list[Scalar]:
            """Several points at a time, so that their reads overlap."""
            *places, following = (start + turn * stride + step for step in range(stride + 1))
            for place in places:
                total = select(is_in_run(place), apply(node.combine, total, *point(place, node.value)), total)
            return [total, is_in_run(following)]

        value, *index = point(start, node.value, *node.index)
        if node.combine is None:
            return index, value
        return index, fold(length, [node.base[index], is_head(*row, start)], merge, lambda _, goes_on: goes_on)[0]

    shape = (*(heads or runs).shape, *(axis.extent for axis in others))
    return scatter(node.base, shape, update, when=lambda *at: is_head(*head(*at)), distinct=True)


def sort_collisions(program: Block) -> Block:
    return fuse(expand_sorts(expand(program, _by_runs))) if any(map(_is_long, program.every_node())) else program
