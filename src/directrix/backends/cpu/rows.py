"""Keeps a row of costly values on the stack, where a reduction and the loop after it would both compute them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ...ir.dtypes import DType
from ...ir.expr import Replace, rewrite, substitute, walk
from ...ir.index import Axis, Size, slope
from ...ir.kernel import Buffer, Kernel, Read
from ...ir.loops import Looping, Reduce
from ...ir.scalar import TRUE, Apply, Scalar

_LONGEST, _COSTLY = 8192, 7


@dataclass(frozen=True, eq=False)
class Kept(Scalar):
    """`value`, which is also stored at `buffer[position]`. Meanwhile the places of `upcoming` are prefetched."""

    dtype: DType
    value: Scalar
    buffer: Buffer
    position: Size
    upcoming: tuple[Read, ...]

    def parts(self) -> Iterable[Any]:
        return self.value, self.position, *(read.offset for read in self.upcoming)

    def rebuild(self, new: Replace) -> Scalar:
        upcoming = tuple(Read(read.buffer, new(read.offset), TRUE) for read in self.upcoming)
        return Kept(self.dtype, new(self.value), self.buffer, new(self.position), upcoming)


@dataclass(frozen=True, eq=False)
class Recalled(Scalar):
    """What `loop` has kept at `buffer[position]`."""

    dtype: DType
    loop: Reduce
    buffer: Buffer
    position: Size

    def parts(self) -> Iterable[Any]:
        return self.loop, self.position

    def rebuild(self, new: Replace) -> Scalar:
        return Recalled(self.dtype, new(self.loop), self.buffer, new(self.position))


def _replaced(kernel: Kernel, changes: dict[Any, Any]) -> Kernel:
    return kernel.with_expressions(rewrite(kernel.expressions(), changes.get, lambda expr: expr not in changes))


def _upcoming(kernel: Kernel, axis: Axis) -> tuple[Read, ...]:
    """What this row will write and the next will read. The loops that do so compute too little to hide the wait."""
    (column,) = kernel.inner
    places = [(store.buffer, store.offset) for store in kernel.stores]
    following = {row: row + 1 for row in kernel.grid[-1:]}
    places += [(read.buffer, substitute(read.offset, following)) for read in kernel.reads]
    return tuple(Read(buffer, substitute(at, {column: axis}), TRUE) for buffer, at in places if slope(at, column) == 1)


def with_shared_rows(kernel: Kernel, vector_axis: Axis | None) -> Kernel:
    if kernel.inner != (vector_axis,) or vector_axis is None or kernel.ordered:
        return kernel
    if not isinstance(vector_axis.extent, int) or vector_axis.extent > _LONGEST:
        return kernel
    for loop in kernel.subexpressions:
        if isinstance(loop, Reduce) and len(loop.axes) == 1 and loop.free.isdisjoint(kernel.inner):
            (axis,), term = loop.axes, loop.values[0]
            twin = substitute(term, {axis: vector_axis}) if axis.extent == vector_axis.extent else None
            cost = sum(isinstance(expr, Apply) for expr in walk([term], lambda expr: not isinstance(expr, Looping)))
            if twin in kernel.subexpressions and twin is not term and cost >= _COSTLY:
                row = Buffer(term.dtype, axis.extent)
                kept = Kept(term.dtype, term, row, axis, _upcoming(kernel, axis))
                total = Reduce(loop.axes, (kept, *loop.values[1:]), loop.combiner)
                changes = {loop: total, twin: Recalled(term.dtype, total, row, vector_axis)}
                return _replaced(kernel, changes)
    return kernel
