"""Element-wise kernels that read along one axis and write along another. Programs take tiles that span both."""

from __future__ import annotations

from ...ir.index import Axis, ceil_div, slope, typical, unflatten, volume
from ...ir.kernel import Kernel
from ...ir.loops import Looping
from ...passes.inline import contains
from .expressions import Emitter
from .schedule import Schedule
from .tiles import power_of_two

_SIDE, _TILE = 64, 2048
_FEWEST_ELEMENTS = 1 << 16


def read_along(kernel: Kernel) -> Axis | None:
    """The axis that a large kernel's reads run along, if that is not its last."""
    if kernel.inner or len(kernel.grid) < 2 or contains(kernel.expressions(), Looping):
        return None
    if typical(volume(axis.extent for axis in kernel.grid)) < _FEWEST_ELEMENTS:
        return None
    *outer, last = kernel.grid
    strided = [read.offset for read in kernel.reads if slope(read.offset, last) not in (None, 0, 1)]
    return next((axis for offset in strided for axis in outer if slope(offset, axis) == 1), None)


class TransposingKernel(Schedule):
    warps = 4

    def __init__(self, kernel: Kernel, row: Axis) -> None:
        super().__init__(kernel)
        self.row, self.column = row, kernel.grid[-1]
        width = min(power_of_two(self.column.extent), max(_SIDE, _TILE // power_of_two(row.extent)))
        self.sides = {row: min(power_of_two(row.extent), _TILE // width), self.column: width}
        self.form = tuple(self.sides.values())
        self.counts = [ceil_div(axis.extent, self.sides.get(axis, 1)) for axis in kernel.grid]
        self.programs = volume(self.counts)

    def emit(self, emitter: Emitter, program: str) -> None:
        kernel, number = self.kernel.with_expressions(self.legal(self.kernel.expressions())), Axis(self.programs)
        emitter.place(number, program)
        for axis, position in zip(kernel.grid, map(emitter, unflatten(number, self.counts)), strict=True):
            if axis in self.sides:
                emitter.spread(axis, position, **{"rows" if axis is self.row else "columns": self.sides[axis]})
            else:
                emitter.place(axis, position)
        for store in kernel.stores:
            emitter.store(store, store.offset, store.value, store.when, over=(self.row, self.column))
