"""Reshapes loop nests: splitting axes removes divisions from indices, and merging them lengthens inner loops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..ir.expr import free, rewrite, substitute_all, walk
from ..ir.graph import Node, Scatter
from ..ir.index import Axis, Index, Quotient, Remainder, Size, exact_quotient, points, slope, unflatten
from ..ir.loops import Contract, Fold, Reduce, Scan

Axes = tuple[Axis, ...]
Exprs = tuple[Any, ...]


def scan_axes(exprs: Exprs) -> set[Axis]:
    return {expr.axis for expr in walk(exprs) if isinstance(expr, Scan)}


def ordered_axes(node: Node) -> set[Axis]:
    """The axes of `node` whose points are not independent."""
    if not isinstance(node, Scatter):
        return scan_axes(node.expressions())
    if node.distinct:
        return set()
    own = set(node.axes)
    # Points that differ along such an axis write different elements.
    return own.difference(
        axis for at in node.index for axis in own if free(at) & own == {axis} and type(slope(at, axis)) is int
    )


def row_axes(axes: Sequence[Axis], exprs: Exprs) -> frozenset[Axis] | None:
    """The axes that the outermost reductions of a nest depend on, or None if it has none."""
    outermost = walk(exprs, lambda expr: not isinstance(expr, Reduce | Fold))
    rows = [expr.free.intersection(axes) for expr in outermost if isinstance(expr, Reduce | Fold)]
    return min(rows, key=len) if rows else None


def _period(division: Quotient | Remainder, axis: Axis) -> Size | None:
    """The steps after which it repeats, if its dividend is `axis`, perhaps scaled and shifted by constants."""
    step = slope(division.left, axis) if free(division.left) == {axis} else None
    if step == 1:
        return division.right
    if not isinstance(step, int) or not isinstance(division.right, int):
        return None
    # Only a short period, as in resizing by 3/2, is quicker to interleave than to gather.
    period = division.right // math.gcd(step, division.right)
    return period if period in (2, 3, 4) else None


def split_axes(axes: Axes, exprs: Exprs) -> tuple[Axes, Exprs]:
    """Splits each axis that an index divides evenly."""
    fixed = scan_axes(exprs)
    for expr in walk(exprs):
        if not isinstance(expr, Quotient | Remainder):
            continue
        for at, axis in enumerate(axes):
            if axis not in fixed and (period := _period(expr, axis)) is not None:
                count = exact_quotient(axis.extent, period)
                if count is None or count == 1:
                    continue
                outer, inner = Axis(count), Axis(period)
                exprs = substitute_all(exprs, {axis: outer * period + inner})
                return split_axes((*axes[:at], outer, inner, *axes[at + 1 :]), exprs)
    return axes, exprs


def indices(exprs: Sequence[Any]) -> list[Index]:
    return [expr for expr in walk(exprs, lambda expr: not isinstance(expr, Index)) if isinstance(expr, Index)]


def are_adjacent(outer: Axis, inner: Axis, exprs: Exprs) -> bool:
    """Whether every index sees the two axes as one."""
    for index in indices(exprs):
        step, stride = slope(index, inner), slope(index, outer)
        if step is None or stride is None or stride != step * inner.extent or {outer, inner} & free(step):
            return False
    return True


def merge_axes(axes: Axes, exprs: Exprs) -> tuple[Axes, Exprs]:
    merged, fixed = list(axes[:1]), scan_axes(exprs)
    for inner in axes[1:]:
        outer = merged[-1]
        if fixed.isdisjoint((outer, inner)) and are_adjacent(outer, inner, exprs):
            merged[-1] = Axis(outer.extent * inner.extent)
            exprs = substitute_all(exprs, {outer: 0, inner: merged[-1]})
        else:
            merged.append(inner)
    return tuple(merged), exprs


def flatten_axes(axes: Sequence[Axis]) -> tuple[Axis, dict[Axis, Size]]:
    """One axis that runs through all of `axes`, and what to substitute for each."""
    flat = Axis(points(axes))
    return flat, dict(zip(axes, unflatten(flat, [axis.extent for axis in axes]), strict=True))


def in_reductions(exprs: Exprs, change: Any) -> Exprs:
    """Applies `change(axes, exprs) -> (axes, exprs)` to the nest of each reduction."""

    def rule(loop: Any) -> Any:
        if not isinstance(loop, Reduce | Contract):
            return None
        if isinstance(loop, Reduce):
            axes, values = change(loop.axes, loop.values)
            return Reduce(axes, values, loop.combiner)
        axes, (left, right) = change(loop.axes, (loop.left, loop.right))
        return Contract(axes, left, right, loop.dtype)

    return rewrite(exprs, rule)
