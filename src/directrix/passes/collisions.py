"""Makes a long scatter whose writes may collide parallel, with the same result.

Its points are sorted, stably, by the element that they write. One point of each run then does the work of the run.
"""

from __future__ import annotations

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

_LONG = 512


def _is_long(node: Node) -> bool:
    """Of symbolic length, one that combines is likely to be long, and one that overwrites to be a cache's update."""
    if not isinstance(node, Scatter):
        return False
    length = points(ordered_axes(node))
    return typical(length) >= _LONG or (node.combine is not None and not isinstance(length, int))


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
    rows = [axis for axis in parallel if axis in key.free]

    def at_point(exprs: Any, axes: list[Any], at: Any, number: Size) -> tuple[Any, ...]:
        places = (*at, *unflatten(number, [axis.extent for axis in serial]))
        return substitute_all(exprs, dict(zip(axes + serial, places, strict=True)))

    keys = tabulate((*(axis.extent for axis in rows), length), lambda *at: at_point([key], rows, at[:-1], at[-1])[0])
    order = sort(keys)
    runs = tabulate(keys.shape, lambda *at: keys[(*at[:-1], order[at])])

    def along(tensor: Tensor, at: Any, place: Size) -> Scalar:
        return tensor[(*(at[parallel.index(axis)] for axis in rows), place)]

    def update(*at: Size) -> tuple[Any, Scalar]:
        def point(place: Size, *exprs: Any) -> tuple[Any, ...]:
            return at_point(exprs, parallel, at[:-1], to_index(along(order, at, place)))

        value, *index = point(at[-1], node.value, *node.index)
        if node.combine is None:
            return index, value

        def merge(turn: Size, total: Scalar, _: Scalar) -> list[Scalar]:
            goes_on = along(runs, at, at[-1] + turn + 1).equals(along(runs, at, at[-1]))
            return [apply(node.combine, total, *point(at[-1] + turn, node.value)), goes_on]

        return index, fold(length, [node.base[index], acts(*at)], merge, lambda _, goes_on: goes_on)[0]

    def acts(*at: Size) -> Scalar:
        """The last of a run overwrites; the first combines."""
        own = along(runs, at, at[-1])
        return own.differs(0) & own.differs(along(runs, at, at[-1] + (1 if node.combine is None else -1)))

    return scatter(node.base, (*(axis.extent for axis in parallel), length), update, when=acts, distinct=True)


def sort_collisions(program: Block) -> Block:
    return fuse(expand_sorts(expand(program, _by_runs))) if any(map(_is_long, program.every_node())) else program
