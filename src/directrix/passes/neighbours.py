"""Computes neighbouring points of a reduction together, so that what they all read is loaded once.

A small window is unrolled whole. Of a larger one only a line is, and the points share one loop over the rest.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..ir.graph import loads
from ..ir.index import Axis, points, typical
from ..ir.loops import Contract, Reduce, monoid
from .inline import loops_in
from .layout import Layouts
from .nest import Axes
from .plain import as_plain_loop
from .writes import Nest

_GROUP_SIZES = (4, 5, 6, 7)
_MOST_READS, _LONGEST_LINE, _SHORTEST_VECTOR = 31, 11, 8
_WORTHWHILE = 0.875  # The share of their reads that two points must get by with.
_FEWEST_STEPS = 1 << 12


def _reads_of_pair(nest: Nest, axis: Axis) -> float:
    """As a share of what two points read apart."""
    return len(loads(nest.unrolled(axis, 2).values())) / max(2 * len(loads(nest.values())), 1)


def _grouped(nest: Nest, axis: Axis) -> Nest:
    extent = max(typical(axis.extent), 1)
    return nest.unrolled(axis, min(extent, min(_GROUP_SIZES, key=lambda count: -extent % count)))


def _with_lines_unrolled(loop: Reduce | Contract, lines: Axes) -> Reduce:
    rest = tuple(axis for axis in loop.axes if axis not in lines)
    if isinstance(loop, Contract):
        return Reduce(rest, Contract(lines, loop.left, loop.right, loop.dtype).unrolled(), monoid("add", loop.dtype))
    return Reduce(rest, Reduce(lines, loop.values, loop.combiner).unrolled(), loop.combiner)


def _in_one_loop(nest: Nest) -> Nest:
    """The copies of one reduction, as a reduction of tuples."""
    first, *others = loops = loops_in(nest)
    if any(loop.axes != first.axes for loop in others):
        return nest
    results = Reduce(first.axes, tuple(loop.values[0] for loop in loops), first.combiner.repeated(len(loops))).results()
    return nest.rewritten({loop: (result,) for loop, result in zip(loops, results, strict=True)}.get)


def _options(nest: Nest, loop: Reduce | Contract, layouts: Layouts) -> Iterator[tuple[Nest, Axis]]:
    """Forms of the nest, each with an axis to take neighbours along: any but the one that vectors will follow."""
    last = layouts.by_stride(nest.axes + loop.axes, loop.children)[-1]
    is_across = last in loop.axes and typical(last.extent) >= _SHORTEST_VECTOR
    short = [axis for axis in loop.axes if isinstance(axis.extent, int) and axis.extent <= _LONGEST_LINE]
    for lines in [(axis,) for axis in short] if short and len(loop.axes) > 1 else [()]:
        unrolled = nest.rewritten({loop: _with_lines_unrolled(loop, lines)}.get)
        yield from ((unrolled, axis) for axis in reversed(nest.axes if is_across else nest.axes[:-1]))


def sharing_reads(nest: Nest, layouts: Layouts) -> Nest:
    loops = loops_in(nest)
    if len(nest.axes) < 2 or not loops or not all(isinstance(loop, Reduce | Contract) for loop in loops):
        return nest
    plain, axis = nest.rewritten(as_plain_loop), nest.axes[-2]
    if not loops_in(plain) and len(loads(plain.values())) <= _MOST_READS:
        is_shared = typical(axis.extent) >= min(_GROUP_SIZES) and _reads_of_pair(plain, axis) <= _WORTHWHILE
        return _grouped(plain, axis) if is_shared else nest
    loop = loops[0]
    if len(loops) > 1 or len(loop.dtypes) > 1 or not loop.free >= set(nest.axes):
        return nest
    if typical(points(nest.axes + loop.axes)) < _FEWEST_STEPS:
        return nest
    shares = {option: _reads_of_pair(*option) for option in _options(nest, loop, layouts)}
    best = min(shares, key=shares.__getitem__, default=None)
    return _in_one_loop(_grouped(*best)) if best and shares[best] <= _WORTHWHILE else nest
