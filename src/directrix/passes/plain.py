"""The loops of a nest that is no matrix product."""

from __future__ import annotations

from typing import Any

from ..ir.expr import rewrite, walk
from ..ir.graph import loads
from ..ir.index import points, typical
from ..ir.loops import Contract, Reduce
from .layout import Layouts, Stage
from .nest import Axes, Exprs, in_reductions, merge_axes, row_axes
from .writes import Nest

_SHORT_LOOP, _SMALL_WINDOW = 4, 27
_SHORT_VECTOR, _MUCH_SMALLER = 16, 64


def as_plain_loop(expr: Any) -> Any:
    """Unrolls short reductions and small windows. What is left of contractions becomes a reduction."""
    if not isinstance(expr, Reduce | Contract):
        return None
    is_window = len(expr.axes) > 1 or isinstance(expr, Contract)
    count = points(expr.axes)
    if isinstance(count, int) and count <= (_SMALL_WINDOW if is_window else _SHORT_LOOP):
        return expr.unrolled()
    return expr.as_reduce() if isinstance(expr, Contract) else None


def with_whole_vectors(nest: Nest, layouts: Layouts, stage: Stage) -> Nest:
    """Repeats small operands along a short innermost axis, so that it can merge with the next: a group norm's means."""
    if len(nest.axes) < 2:
        return nest
    outer, inner = layouts.by_stride(nest.axes, nest.values())[-2:]
    if not isinstance(inner.extent, int) or inner.extent >= _SHORT_VECTOR:
        return nest
    varying = [load for load in loads(nest.values()) if outer in load.free]
    lacking = [load for load in varying if inner not in load.free]
    largest = max((typical(load.tensor.size) for load in varying), default=0)
    is_small = all(typical(load.tensor.size) * inner.extent * _MUCH_SMALLER <= largest for load in lacking)
    if not is_small or not all(set(load.index) <= {0, *nest.axes} for load in lacking):
        return nest
    copies = {}
    for load in lacking:
        axes = (*(axis for axis in nest.axes if axis in load.free and axis is not outer), outer, inner)
        copies[load] = stage(axes, load)[axes]
    return nest.rewritten(copies.get)


def with_reads(exprs: Exprs, innermost: Axes, layouts: Layouts) -> Exprs:
    """`exprs` over buffers, with their reductions in memory order."""
    exprs = rewrite(exprs, as_plain_loop)
    exprs = in_reductions(exprs, lambda axes, values: (layouts.by_stride(axes, values), values))
    innermost += tuple(expr.axes[-1] for expr in walk(exprs) if isinstance(expr, Reduce))
    return in_reductions(layouts.to_reads(exprs, innermost), merge_axes)


def schedule(nest: Nest, exprs: Exprs, layouts: Layouts) -> tuple[Axes, Axes, Exprs]:
    """The grid, the inner axes, and `exprs` over them."""
    axes, serial = nest.axes, nest.serial
    exprs = with_reads(exprs, axes[-1:], layouts)
    rows = set(axes).difference(serial) if serial else row_axes(axes, exprs)
    grid, exprs = merge_axes(tuple(axis for axis in axes if rows is None or axis in rows), exprs)
    inner, exprs = merge_axes(serial or tuple(a for a in axes if rows is not None and a not in rows), exprs)
    return grid, inner, exprs
