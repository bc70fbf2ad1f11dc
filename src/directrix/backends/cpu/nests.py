"""Kernels other than products: maps, reductions, scans and scatters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...ir.expr import substitute, substitute_all
from ...ir.index import Axis, Greatest, Least, Size, ceil_div, points, slope, typical
from ...ir.kernel import Kernel
from ...ir.loops import Scan
from ...ir.scalar import TRUE, Apply, NonNegative, reaches
from ...passes.nest import flatten_axes
from .assembler import Value
from .expressions import Emitter, Exprs
from .margins import Middle, middle_of
from .rows import with_shared_rows
from .tiles import CpuMachine
from .vectorize import kernel_vector_axis, lanes_for, work

_LONG_SCAN = 32


def _scans_along_memory(kernel: Kernel) -> bool:
    if not kernel.scans or typical(kernel.inner[0].extent) < _LONG_SCAN:
        return False
    accesses: list[Any] = [*kernel.reads, *kernel.stores]
    return all(slope(access.offset, kernel.inner[0]) in (0, 1, -1) for access in accesses)


def _interleaved_axis(kernel: Kernel, vector_axis: Axis | None) -> Axis | None:
    """A short axis, like a picture's colours, that fills the gaps between the lanes that the kernel writes."""
    (store, *others), last = kernel.stores, kernel.grid[-1:]
    if others or kernel.inner or vector_axis is None or store.when is not TRUE or store.previous is not None:
        return None
    count = slope(store.offset, vector_axis)
    return next((a for a in last if count in (2, 3, 4) and a.extent == count and slope(store.offset, a) == 1), None)


class NestKernel:
    """An item of work is one point of the grid, or one vector of them."""

    def __init__(self, kernel: Kernel, machine: CpuMachine, threads: Size) -> None:
        self.vector_axis = kernel_vector_axis(kernel, machine)
        self.short = _interleaved_axis(kernel, self.vector_axis)
        self.kernel = with_shared_rows(kernel, self.vector_axis)
        values = [store.value for store in self.kernel.stores]
        self.lanes = 1 if self.vector_axis is None else lanes_for(self.vector_axis, values, machine)
        looped = [axis for axis in kernel.grid if axis is not self.short]
        *outer, self.last = sorted(looped, key=self._is_vector) or [Axis(1)]
        self.inner = sorted(kernel.inner, key=self._is_vector)
        self.scan_lanes = 1
        if self.vector_axis is None and _scans_along_memory(kernel):
            self.scan_lanes = machine.traits.vector_bytes // max(4, *(value.dtype.bytes for value in values))
        self.row, self.positions = flatten_axes(outer)
        self.length = ceil_div(self.last.extent, self._lanes_of(self.last))
        self.items = self.row.extent * self.length
        self.instructions = points(kernel.grid) * work(kernel) // min(self.lanes, 8)

    def _is_vector(self, axis: Axis) -> bool:
        return axis is self.vector_axis

    def _lanes_of(self, axis: Axis) -> int:
        return self.lanes if self._is_vector(axis) else 1

    def _running(self, emitter: Emitter, scan: Scan, values: list[Value]) -> list[Value]:
        """The scan within a vector, in as many steps as its lanes have bits."""
        code, lanes = emitter.code, self.scan_lanes
        values = [code.splat(value, lanes) for value in values]
        identity = [code.splat(emitter(value), lanes) for value in scan.combiner.identity]
        for step in range(lanes.bit_length() - 1):
            picks = [lane - (1 << step) if lane >> step else lanes for lane in range(lanes)]
            earlier = [code.shuffle(value, picks, rest) for value, rest in zip(values, identity, strict=True)]
            values = emitter.combine(scan.combiner, earlier, values)
        return values

    def _with_margins(self, emitter: Emitter, exprs: Exprs, middle: Middle, span: Any, body: Any) -> list[Value]:
        block, lane = Axis(self.length), Axis(self.lanes)
        start = block * self.lanes
        general, plain = (substitute_all(each, {self.last: start + lane}) for each in (exprs, middle.exprs))
        is_inside = reaches(start, middle.start) & reaches(middle.stop, start + self.lanes)

        def one_block(*_: Any) -> Sequence[Value]:
            with emitter.when(is_inside), emitter.in_lanes(lane):
                body(plain)
            with emitter.when(~is_inside), emitter.in_lanes(lane, self.last.extent - start):
                body(general)
            return []

        return emitter.loop(block, general + plain, one_block, span=span)

    def emit(self, emitter: Emitter, first: Size, last: Size) -> None:
        kernel, row, length = self.kernel, self.row, self.length
        count, in_row = len(kernel.expressions()), {self.last, self.short, *self.inner}

        def point(exprs: Exprs, state: list[Value]) -> Sequence[Value]:
            following: list[Value] = []
            for scan in exprs[count:]:
                own = state[len(following) :][: len(scan.values)]
                values = [emitter(value) for value in scan.values]
                if self.scan_lanes > 1:
                    values = self._running(emitter, scan, values)
                emitter.known[scan] = results = emitter.combine(scan.combiner, own, values)
                last = [self.scan_lanes - 1] * self.scan_lanes
                following += (emitter.code.shuffle(each, last) if self.scan_lanes > 1 else each for each in results)
            if self.short is not None:
                values = [substitute(exprs[1], {self.short: at}) for at in range(typical(self.short.extent))]
                emitter.store_interleaved(kernel.stores[0].buffer, substitute(exprs[0], {self.short: 0}), values)
                return []
            for at, store in enumerate(kernel.stores):
                emitter.store(store, *exprs[3 * at : 3 * at + 3])
            return following

        def inner_loops(exprs: Exprs, depth: int = 0) -> Sequence[Value]:
            if depth == len(self.inner):
                return point(exprs, [])
            axis = self.inner[depth]
            if kernel.scans:
                start = [
                    emitter.code.splat(emitter(value), self.scan_lanes * emitter.lanes(*scan.free - {axis}))
                    for scan in exprs[count:]
                    for value in scan.combiner.identity
                ]
                emitter.vector_loop(axis, self.scan_lanes, exprs, point, start)
            else:
                emitter.vector_loop(axis, self._lanes_of(axis), exprs, lambda exprs, _: inner_loops(exprs, depth + 1))
            return []

        def along_row(exprs: Exprs, _: Any) -> Sequence[Value]:
            match exprs:
                # A whole row of a concatenation comes from one part, so it need not read the others.
                case offset, Apply("select", _, (NonNegative() as test, a, b)), when if test.free.isdisjoint(in_row):
                    for condition, value in (test, a), (~test, b):
                        with emitter.when(condition):
                            along_row((offset, value, when), [])
                    return []
            span = (Greatest(first - row * length, 0), Least(last - row * length, length))
            lanes = self._lanes_of(self.last)
            if lanes > 1 and not self.inner and (middle := middle_of(self.last, exprs, lanes)):
                return self._with_margins(emitter, exprs, middle, span, inner_loops)
            return emitter.vector_loop(self.last, lanes, exprs, lambda exprs, _: inner_loops(exprs), span=span)

        exprs = substitute_all((*kernel.expressions(), *kernel.scans), self.positions)
        emitter.loop(row, exprs, along_row, span=(first // length, ceil_div(last, length)))
