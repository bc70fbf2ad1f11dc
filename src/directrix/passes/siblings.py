"""Joins neighbouring element-wise nests over one shape, so that what they share is read once."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ..ir.expr import walk
from ..ir.graph import Load, loads
from ..ir.index import points, typical
from ..ir.loops import Looping
from .layout import Layouts
from .writes import Nest

_MOST_WRITES = 6
_LARGEST_NEST = 800  # Expressions. Without a bound, the pieces that fusion cut a long chain into would join again.


def joined(first: Nest, second: Nest, layouts: Layouts) -> Nest | None:
    """One nest that does both. Both must write each element of their tensors once."""
    extents = [[axis.extent for axis in nest.axes] for nest in (first, second)]
    if extents[0] != extents[1] or len(first.writes) >= _MOST_WRITES:
        return None
    exprs = list(walk(first.values() + second.values()))
    if len(exprs) > _LARGEST_NEST or any(isinstance(expr, Looping) for expr in exprs):
        return None
    second = second.substituted(first.axes, dict(zip(second.axes, first.axes, strict=True)))
    known: dict[Any, Any] = {write.target: write.value for write in first.writes}
    reads = [set(loads(nest.values())) for nest in (first, second)]
    shared = reads[1] & (reads[0] | set(known))
    if not any(typical(points(load.free & set(first.axes))) == typical(points(first.axes)) for load in shared):
        return None
    writes = first.writes + second.rewritten(known.get).writes
    both = replace(first, writes=writes, origin=tuple(dict.fromkeys(first.origin + second.origin)))

    def collides(load: Load) -> bool:
        """Whether another point writes what it reads."""
        return any(layouts.share_storage(load.tensor, at.tensor) and load.index != at.index for at, _, _ in writes)

    if any(map(collides, loads(both.values()))):
        return None
    # Tensors that must lie differently in memory cannot share one order of loops.
    orders = {layouts.by_stride(both.axes, [at if layouts.is_placed(at.tensor) else value]) for at, value, _ in writes}
    return both if len(orders) == 1 else None
