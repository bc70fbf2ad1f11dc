"""Kernels other than products. A program takes a block of the grid as rows; inner loops and reductions are columns."""

from __future__ import annotations

from typing import NamedTuple

from ...ir.expr import substitute_all
from ...ir.index import Size, ceil_div, nonnegative, points, slope, typical
from ...ir.kernel import Kernel
from ...ir.loops import Fold, Reduce, Scan
from ...passes.nest import flatten_axes
from .expressions import Emitter
from .schedule import Schedule, outer_reads
from .tiles import power_of_two

_BLOCK = 1024  # Elements.
_WIDEST = 4096
_ENOUGH_PROGRAMS = 256
_LARGEST_WINDOW, _SIMPLE = 81, 64  # Points, and expressions.
_LONG_LOOP = 1024
_LARGE_GRID = 1 << 21
_WARP_ROWS = 512, 1024
_LONGEST_HELD = 1 << 15  # Half of a multiprocessor's registers.


class _Block(NamedTuple):
    rows: int
    columns: int
    warps: int
    unrolls: bool = False


def _block(kernel: Kernel) -> _Block:
    loops = [expr.axes for expr in kernel.subexpressions if isinstance(expr, Reduce)]
    loops += [kernel.inner] if kernel.inner and (kernel.scans or not kernel.ordered) else []
    longest = max((power_of_two(points(axes)) for axes in loops), default=1)
    count = typical(points(kernel.grid))
    runs_along_memory = any(slope(read.offset, axes[-1]) == 1 for axes in loops for read in kernel.reads)
    if not loops and any(isinstance(expr, Fold) for expr in kernel.subexpressions):
        # Each round waits for memory, and the block for its slowest point.
        return _Block(128, 1, 4)
    if not loops and count >= _LARGE_GRID:
        return _Block(2 * _BLOCK, 1, 4)
    if runs_along_memory and longest in _WARP_ROWS:
        # Among many rows, a warp that has one to itself reduces it with no barrier.
        return _Block(2, longest, 2) if count >= 8 * _ENOUGH_PROGRAMS else _Block(1, longest, 4)
    if runs_along_memory and longest > _WIDEST and kernel.inner and not kernel.ordered:
        # A row that stays in registers is read once, however many reductions it takes.
        return _Block(1, longest if longest <= _LONGEST_HELD else 2 * _WIDEST, min(longest // 512, 32))

    # Over many rows, a window is best unrolled, with vectors along the rows.
    is_window = len(loops) == 1 and not kernel.inner and nonnegative(_LARGEST_WINDOW - points(loops[0]))
    unrolls = is_window and not runs_along_memory and count > _WIDEST and len(kernel.subexpressions) <= _SIMPLE
    # Loops across memory stay narrow, so that neighbouring threads read neighbouring rows.
    across = (_WIDEST if longest >= _LONG_LOOP else _BLOCK) // min(power_of_two(count), 32)
    columns = 1 if unrolls else min(longest, _WIDEST if runs_along_memory else across)
    fewest = min(max(128 // columns, 1 if runs_along_memory else 32), power_of_two(count))
    rows = max(min(_BLOCK // columns, power_of_two(count // _ENOUGH_PROGRAMS)), fewest)
    return _Block(rows, columns, min(max(rows * columns // 256, 1 if columns > 1 else 4), 8), unrolls)


class NestKernel(Schedule):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.row, in_grid = flatten_axes(kernel.grid)
        self.column, in_inner = flatten_axes(kernel.inner)
        self.positions = in_grid | (in_inner if not kernel.scans else {})
        if kernel.scans:
            (self.column,) = kernel.inner

        self.rows, self.columns, self.warps, self.unrolls = self.form = _block(kernel)
        self.programs: Size = ceil_div(self.row.extent, self.rows)

    def emit(self, emitter: Emitter, program: str) -> None:
        kernel, count = self.kernel, len(self.kernel.expressions())
        self.exprs = self.legal(substitute_all((*kernel.expressions(), *kernel.scans), self.positions))
        emitter.widest, emitter.unrolls = self.columns, self.unrolls
        emitter.spread(self.row, program, rows=self.rows)
        length = self.column.extent
        if not kernel.inner or (not kernel.ordered and isinstance(length, int) and length <= self.columns):
            # The whole row is one block. Its reads start first, and arrive while the reductions run.
            if kernel.inner:
                emitter.spread(self.column, "0", columns=power_of_two(length))
            for read in outer_reads(self.exprs) if kernel.inner or self.rows <= _BLOCK else ():
                emitter(read)
            return self._store(emitter)
        emitter.hoist(self.exprs)
        scans = self.exprs[count:]
        states = [
            [emitter.filled(emitter(value), (self.rows, 1)) for value in scan.combiner.identity] for scan in scans
        ]
        columns = 1 if kernel.ordered and not scans else min(self.columns, power_of_two(self.column.extent))
        with emitter.loop(ceil_div(self.column.extent, columns)) as index:
            emitter.spread(self.column, index, columns=columns) if columns > 1 else emitter.place(self.column, index)
            for scan, state in zip(scans, states, strict=True):
                self._scan(emitter, scan, state, columns)
            self._store(emitter)
            if kernel.ordered and not scans:
                emitter.do("tl.debug_barrier()")

    def _scan(self, emitter: Emitter, scan: Scan, state: list[str], columns: int) -> None:
        """Scans a block, continuing from `state`, which then moves past it."""
        combiner, values = scan.combiner, [emitter(value) for value in scan.values]
        if mask := emitter.mask(self.column):
            values = [
                f"tl.where({mask}, {value}, {emitter(rest)})"
                for value, rest in zip(values, combiner.identity, strict=True)
            ]
        running = totals = [emitter.filled(value, (self.rows, columns)) for value in values]
        if columns > 1:
            running = emitter.across_columns("associative_scan", combiner, totals)
            totals = [emitter.let(f"{total}[:, None]") for total in emitter.across_columns("reduce", combiner, totals)]
        emitter.known[scan] = [emitter.let(value) for value in emitter.combine(combiner, state, running)]
        emitter.assign(state, emitter.combine(combiner, state, totals))

    def _store(self, emitter: Emitter) -> None:
        for at, store in enumerate(self.kernel.stores):
            emitter.store(store, *self.exprs[3 * at : 3 * at + 3])
