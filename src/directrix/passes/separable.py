"""Pools a large window in two passes, the first of which neighbouring windows share."""

from __future__ import annotations

from ..ir.expr import substitute
from ..ir.index import Axis, greatest, points, typical
from ..ir.loops import Reduce
from .inline import loops_in
from .layout import Layouts, Stage
from .slides import slide_of
from .writes import Nest

_LARGE_WINDOW = 36


def separated(nest: Nest, layouts: Layouts, stage: Stage) -> Nest:
    """The second pass runs along the innermost axis of the window, where reads cost most."""
    loops = loops_in(nest)
    if len(loops) != 1 or not isinstance(loop := loops[0], Reduce) or len(loop.axes) < 2 or len(loop.values) > 1:
        return nest
    if typical(points(loop.axes)) < _LARGE_WINDOW:
        return nest
    *rest, tap = layouts.by_stride(loop.axes, loop.values)
    slide = slide_of(loop.values[0], nest.axes, tap)
    if slide is None or slide.dilation != 1 or slide.is_flipped:
        return nest
    output, stride = slide.output, slide.stride
    line = Axis(greatest(stride * (output.extent - 1) + tap.extent, 0))
    term = substitute(loop.values[0], {output: 0, tap: line})
    axes = tuple(line if axis is output else axis for axis in nest.axes if axis in loop.free)
    first_pass = stage(axes, Reduce(tuple(rest), (term,), loop.combiner).results()[0])
    value = first_pass[[stride * output + tap if axis is line else axis for axis in axes]]
    return nest.rewritten({loop: Reduce((tap,), (value,), loop.combiner)}.get)
