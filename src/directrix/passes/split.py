"""Splits a long reduction with few results in two, so that its first part can run in parallel."""

from __future__ import annotations

from typing import Any

from ..ir.build import tabulate
from ..ir.expr import substitute
from ..ir.graph import Block, Map, Node, Tensor
from ..ir.index import Size, ceil_div, points, typical, unflatten
from ..ir.loops import Reduce, reduce_tuples
from ..ir.scalar import Scalar, reaches, select
from .expansion import expand, with_results
from .inline import outermost_loops
from .nest import split_axes

_FEW_RESULTS, _LONG, _PART = 64, 1 << 16, 1 << 13


def long_reduction(node: Node) -> Reduce | None:
    """The node's only loop, if that is one to split."""
    if not isinstance(node, Map) or typical(node.output.size) >= _FEW_RESULTS:
        return None
    loops = outermost_loops(node.expressions())
    if len(loops) != 1 or not isinstance(loop := loops[0], Reduce) or len(loop.values) > 1:
        return None
    return loop if typical(points(loop.axes)) >= _LONG else None


def _in_two_steps(node: Any) -> Tensor | None:
    if (loop := long_reduction(node)) is None:
        return None
    whole = Reduce(*split_axes(loop.axes, loop.values), loop.combiner)
    extents = [axis.extent for axis in whole.axes]
    # Whole inner axes stay together; the first one that does not fit in a part is cut.
    cut = max(at for at in range(len(extents)) if typical(points(whole.axes[at:])) > _PART)
    span = _PART // typical(points(whole.axes[cut + 1 :]))
    # Even parts need no guard.
    if isinstance(length := extents[cut], int):
        span = next((even for even in range(span, span // 4, -1) if length % even == 0), span)
    outer = [*extents[:cut], ceil_div(extents[cut], span)]

    def part(number: Size, *at: Size) -> Scalar:
        *before, piece = unflatten(number, outer)

        def term(step: Size, *after: Size) -> list[Scalar]:
            position = piece * span + step
            values = dict(zip(node.axes + whole.axes, (*at, *before, position, *after), strict=True))
            value = substitute(whole.values[0], values)
            return [select(reaches(extents[cut] - 1, position), value, whole.combiner.identity[0])]

        return reduce_tuples([span, *extents[cut + 1 :]], term, whole.combiner)[0]

    parts = tabulate((points(whole.axes[:cut]) * outer[-1], *node.output.shape), part)
    total = reduce_tuples(parts.shape[:1], lambda number: [parts[(number, *node.axes)]], whole.combiner)
    return with_results(node, loop, total)


def split_long_reductions(program: Block) -> Block:
    return expand(program, _in_two_steps)
