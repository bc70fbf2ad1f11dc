"""Kernels other than products. A program takes a block of the grid as rows; inner loops and reductions are columns."""

from __future__ import annotations

from ...ir.expr import substitute_all
from ...ir.index import Size, ceil_div, points, slope, typical
from ...ir.kernel import Kernel
from ...ir.loops import Reduce
from ...passes.nest import flatten_axes
from .expressions import Emitter, power_of_two

_BLOCK = 1024  # Elements.
_WIDEST = 4096
ENOUGH_PROGRAMS = 256


class NestKernel:
    stages = 1

    def __init__(self, kernel: Kernel, capability: int) -> None:
        self.kernel = kernel
        self.row, in_grid = flatten_axes(kernel.grid)
        self.column, in_inner = flatten_axes(kernel.inner)
        self.exprs = substitute_all(
            (*kernel.expressions(), *kernel.scans), in_grid | (in_inner if not kernel.scans else {})
        )
        if kernel.scans:
            (self.column,) = kernel.inner

        loops = [expr.axes for expr in kernel.subexpressions if isinstance(expr, Reduce)]
        loops += [kernel.inner] if kernel.inner and not kernel.ordered else []
        longest = max((power_of_two(points(axes)) for axes in loops), default=1)
        rows = power_of_two(self.row.extent)
        runs_along_memory = any(slope(read.offset, axes[-1]) == 1 for axes in loops for read in kernel.reads)
        # Loops across memory stay narrow, so that neighbouring threads read neighbouring rows.
        self.columns = min(longest, _WIDEST if runs_along_memory else max(_BLOCK // min(rows, 32), 1))
        fewest = min(max(128 // self.columns, 1 if runs_along_memory else 32), rows)
        self.rows = max(min(_BLOCK // self.columns, power_of_two(typical(self.row.extent) // ENOUGH_PROGRAMS)), fewest)
        self.warps = min(max(self.rows * self.columns // 256, 1 if self.columns > 1 else 4), 8)
        self.programs: Size = ceil_div(self.row.extent, self.rows)

    def emit(self, emitter: Emitter, program: str) -> None:
        kernel, count = self.kernel, len(self.kernel.expressions())
        emitter.widest = self.columns
        emitter.spread(self.row, program, rows=self.rows)
        if not kernel.inner:
            return self._store(emitter)
        emitter.hoist(self.exprs)
        scans = self.exprs[count:]
        states = [
            [emitter.filled(emitter(value), (self.rows, 1)) for value in scan.combiner.identity] for scan in scans
        ]
        columns = 1 if kernel.ordered else min(self.columns, power_of_two(self.column.extent))
        with emitter.loop(ceil_div(self.column.extent, columns)) as index:
            emitter.spread(self.column, index, columns=columns) if columns > 1 else emitter.place(self.column, index)
            for scan, state in zip(scans, states, strict=True):
                emitter.assign(state, emitter.combine(scan.combiner, state, [emitter(value) for value in scan.values]))
                emitter.known[scan] = state
            self._store(emitter)
            if kernel.ordered and not scans:
                emitter.do("tl.debug_barrier()")

    def _store(self, emitter: Emitter) -> None:
        for at, store in enumerate(self.kernel.stores):
            emitter.store(store, *self.exprs[3 * at : 3 * at + 3])
