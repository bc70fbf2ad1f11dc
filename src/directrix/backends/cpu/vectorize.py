"""Chooses which axis of a loop nest becomes the lanes of a vector, and how many lanes there are."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ...ir.expr import free, walk
from ...ir.index import Axis, Quotient, Remainder, Size, points, slope, typical
from ...ir.kernel import Kernel, Read, Store, reads_outside_loops
from ...ir.loops import Reduce
from ...ir.scalar import Apply, Const, Scalar
from .tiles import CpuMachine

_FAR, _MANY_STEPS = 1024, 64
# Strides that are accessed as whole vectors, and shuffled.
SHORT_STRIDES = (1, 2, 3, 4, -1)
# Costs, in units of one instruction on a scalar or a whole vector.
_SCATTERED_ELEMENT, _ACROSS_LANES = 2.0, 12.0


def _native_lanes(exprs: Iterable[Any], machine: CpuMachine) -> int:
    """Lanes in one register, going by the values computed rather than by their indices."""
    values = walk(exprs, lambda expr: isinstance(expr, Scalar | Reduce) and not isinstance(expr, Read))
    widths = [expr.dtype.bytes for expr in values if isinstance(expr, Read | Apply | Const)]
    return machine.traits.vector_bytes // (4 if 4 in widths else max([2, *widths]) if widths else 8)


def far_reads(exprs: Sequence[Any], axis: Axis) -> list[tuple[Read, Size]]:
    """Reads that cross a page every few steps along `axis`, each with its stride. The processor loses track of them."""
    reads = reads_outside_loops(exprs) if typical(axis.extent) >= _MANY_STEPS else []
    strides = ((read, slope(read.offset, axis)) for read in reads)
    return [(read, step) for read, step in strides if step is not None and typical(step) * read.dtype.bytes >= _FAR]


def lanes_for(axis: Axis, exprs: Sequence[Any], machine: CpuMachine) -> int:
    """Up to four registers' worth, where the body is short and the axis is long enough to fill them.

    A sum down a wide matrix takes more, so that it reads a long piece of each row.
    """
    native = _native_lanes(exprs, machine)
    varying = [expr for expr in walk(exprs) if axis in expr.free]
    is_scattered = any(isinstance(expr, Read) and slope(expr.offset, axis) not in (0, 1) for expr in varying)
    operations = sum(isinstance(expr, Apply | Read) for expr in varying)
    most = 1 if is_scattered or operations > 120 else 2 if operations > 40 else 4
    loops = [expr for expr in varying if isinstance(expr, Reduce)]
    accumulators = max((len(loop.values) for loop in loops), default=0)
    most = min(most, 4 if accumulators <= 2 else 2 if accumulators <= 4 else 1)
    extent = axis.extent
    if not isinstance(extent, int):
        return min(native * min(most, 2), 64)
    lanes = min(native * most, 64)
    if most == 4 and accumulators == 1 and any(far_reads(loop.values, loop.axes[-1]) for loop in loops):
        lanes = max(lanes, min(native * machine.traits.registers // 2, 1 << (extent // 4).bit_length() >> 1))
    while lanes > native and -extent % lanes > extent // 8:
        lanes //= 2
    return min(lanes, max(1 << (extent - 1).bit_length(), 4))


def _cost(parts: Sequence[Any], vector_axis: Axis | None, lanes: int) -> float:
    """Roughly the instructions that `parts`, a nest's expressions and stores, take to run."""
    inner = [part for part in parts if isinstance(part, Reduce) and vector_axis not in part.free]
    own_axes = {loop: own_vector_axis(loop) for loop in inner}
    cost = 0.0
    for part in parts:
        variables = free(*part.expressions()) if isinstance(part, Store) else part.free
        times = typical(points(variable for variable in variables if isinstance(variable, Axis)))
        if own_axes.get(part) is not None:
            cost += times * _ACROSS_LANES
        if not isinstance(part, Read | Store | Apply | Quotient | Remainder):
            continue
        axis = next(
            (axis for axis in (vector_axis, *own_axes.values()) if axis is not None and axis in variables), None
        )
        if axis is None:
            cost += times
        elif isinstance(part, Read | Store) and slope(part.offset, axis) not in SHORT_STRIDES:
            cost += times * _SCATTERED_ELEMENT
        else:
            extent = max(typical(axis.extent), 1)
            each = 1 if isinstance(part, Apply) else 8
            if isinstance(part, Read | Store):
                each = 1 if (step := slope(part.offset, axis)) == 1 else 2 * abs(typical(step or 0))
            cost += times * -(-extent // lanes) / extent * each
    return cost


def own_vector_axis(loop: Reduce) -> Axis | None:
    """For a reduction whose result is a scalar: the axis of its own to vectorise, if any."""
    axes = [axis for axis in loop.axes if typical(axis.extent) >= 8]
    # The combiner's chain of dependent operations is the cost that lanes relieve even when loads are scattered.
    reads = [expr for expr in walk(loop.values) if isinstance(expr, Read)]
    return max(reversed(axes), key=lambda axis: sum(slope(read.offset, axis) == 1 for read in reads), default=None)


def kernel_vector_axis(kernel: Kernel, machine: CpuMachine) -> Axis | None:
    axes = kernel.grid if kernel.ordered else kernel.grid + kernel.inner
    lanes = _native_lanes([store.value for store in kernel.stores], machine)
    parts = [*kernel.subexpressions, *kernel.stores]
    return min((*reversed(axes), None), key=lambda axis: _cost(parts, axis, lanes))


def work(kernel: Kernel) -> int:
    """Roughly the scalar operations that one point of the grid takes."""
    operations = [expr for expr in kernel.subexpressions if isinstance(expr, Read | Apply)]
    inner = [
        [v for v in expr.free if isinstance(v, Axis) and v not in kernel.grid + kernel.sizes] for expr in operations
    ]
    return typical(points(kernel.inner)) + sum(typical(points(axes)) for axes in inner)
