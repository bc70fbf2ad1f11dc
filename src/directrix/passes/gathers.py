"""Finds lookups that many points share, as when every channel of an image is sampled at the same places.

With the shared axis innermost in memory, one position is computed for a whole vector, and the gather is a plain read.
"""

from __future__ import annotations

from ..ir.expr import free, walk
from ..ir.graph import loads
from ..ir.index import Axis, points, typical
from ..ir.loops import Fold, Reduce
from ..ir.scalar import Lookup, Scalar
from .inline import contains
from .layout import Layouts, Stage
from .nest import Axes

_SHORTEST_AXIS = 16
# Rearranging the source and the result pays only if each point reads several places, or loops over them.
_FEWEST_READS = 4


def _shared_axis(axes: Axes, value: Scalar, layouts: Layouts) -> Axis | None:
    """An axis that no lookup depends on, and that takes long strides through the tensor looked into."""
    gathers = [load for load in loads([value]) if contains(load.index, Lookup)]
    if not gathers:
        return None
    folds = [expr for expr in walk([value]) if isinstance(expr, Fold)]
    source = max(gathers, key=lambda load: typical(load.tensor.size))
    taps = {axis for expr in walk([value]) if isinstance(expr, Reduce) for axis in expr.axes}
    reads = sum(typical(points(taps & load.free)) for load in gathers if load.tensor is source.tensor)
    reads = max(reads, _FEWEST_READS if folds else 0)
    outer = [at for at in value.free if isinstance(at, Axis) and at not in axes]  # The counters of tiles and loops.
    if reads < _FEWEST_READS or typical(points(axes) * points(outer)) * reads < typical(source.tensor.size):
        return None
    looked_up = free(*(expr for expr in walk([value]) if isinstance(expr, Lookup)))
    candidates = [
        at for at in source.index if isinstance(at, Axis) and at in axes and typical(at.extent) >= _SHORTEST_AXIS
    ]
    shared = [
        axis
        for axis in candidates
        if looked_up.isdisjoint({axis}.union(*(fold.state_that_varies({axis}) for fold in folds)))
    ]
    return shared[0] if shared and all(layouts.stride(source, axis) != 1 for axis in shared) else None


def along_shared_axis(axes: Axes, value: Scalar, layouts: Layouts, stage: Stage) -> Scalar:
    """`value`, or a read of it as computed with a shared axis innermost."""
    if (axis := _shared_axis(axes, value, layouts)) is None:
        return value
    order = (*(other for other in axes if other is not axis), axis)
    return stage(order, layouts.contiguous_along(axis, value, stage))[order]
