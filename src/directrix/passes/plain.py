"""The loops of a nest that is no matrix product."""

from __future__ import annotations

from typing import Any

from ..ir.expr import rewrite, walk
from ..ir.graph import loads
from ..ir.index import points, typical
from ..ir.loops import Contract, Looping, Reduce
from .inline import contains
from .layout import Layouts
from .nest import Axes, Exprs, in_reductions, merge_axes, row_axes
from .writes import Nest

_SHORT_LOOP, _SMALL_WINDOW = 4, 27


def _as_plain_loop(expr: Any) -> Any:
    """Unrolls short reductions and small windows. What is left of contractions becomes a reduction."""
    if not isinstance(expr, Reduce | Contract):
        return None
    is_window = len(expr.axes) > 1 or isinstance(expr, Contract)
    count = points(expr.axes)
    if isinstance(count, int) and count <= (_SMALL_WINDOW if is_window else _SHORT_LOOP):
        return expr.unrolled()
    return expr.as_reduce() if isinstance(expr, Contract) else None


def sharing_windows(nest: Nest) -> Nest:
    """Where neighbouring points read overlapping windows, one iteration does several and reads each element once."""
    if len(nest.axes) < 2 or not contains(nest.values(), Reduce | Contract):
        return nest
    plain, axis = nest.over(nest.axes, rewrite(nest.expressions(), _as_plain_loop)), nest.axes[-2]
    reads = len(loads(plain.values()))
    if contains(plain.values(), Looping) or typical(axis.extent) < _SHORT_LOOP or reads > _SMALL_WINDOW + 4:
        return nest
    if len(loads(plain.unrolled(axis, 2).values())) > 1.75 * reads:
        return nest
    return plain.unrolled(axis, min((4, 5, 6, 7), key=lambda count: -typical(axis.extent) % count))


def with_reads(exprs: Exprs, innermost: Axes, layouts: Layouts) -> Exprs:
    """`exprs` over buffers, with their reductions in memory order."""
    exprs = rewrite(exprs, _as_plain_loop)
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
