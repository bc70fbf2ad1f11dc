"""Kernels that pass over a row several times, as softmax does.

The costly pass prefetches the next row, for which the others compute too little. If the last pass needs the same
values, they are kept in the row of the output, or else on the stack.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ...ir.dtypes import DType
from ...ir.expr import Replace, rewrite, substitute, walk
from ...ir.index import Axis, slope
from ...ir.kernel import Buffer, Kernel, Read
from ...ir.loops import Reduce, is_no_loop
from ...ir.scalar import TRUE, Apply, Scalar
from ...passes.inline import contains

_LONGEST, _COSTLY = 8192, 7


def _moved(place: Read, new: Replace) -> Read:
    return Read(place.buffer, new(place.offset), new(place.when))


@dataclass(frozen=True, eq=False)
class Kept(Scalar):
    """`value`, which is also stored at each of `places`. Meanwhile `upcoming` is prefetched."""

    dtype: DType
    value: Scalar
    places: tuple[Read, ...]
    upcoming: tuple[Read, ...]

    def parts(self) -> Iterable[Any]:
        return self.value, *(part for place in self.places + self.upcoming for part in place.parts())

    def rebuild(self, new: Replace) -> Scalar:
        places, upcoming = (tuple(_moved(place, new) for place in each) for each in (self.places, self.upcoming))
        return Kept(self.dtype, new(self.value), places, upcoming)


@dataclass(frozen=True, eq=False)
class Recalled(Scalar):
    """What `loop` has kept at `place`."""

    dtype: DType
    loop: Reduce
    place: Read

    def parts(self) -> Iterable[Any]:
        return self.loop, *self.place.parts()

    def rebuild(self, new: Replace) -> Scalar:
        return Recalled(self.dtype, new(self.loop), _moved(self.place, new))


def _room(kernel: Kernel, column: Axis, dtype: DType) -> list[Read]:
    """A place for each value of a row, if there is one."""
    store = kernel.stores[0]
    is_unread = store.previous is None and all(read.buffer is not store.buffer for read in kernel.reads)
    is_dense = slope(store.offset, column) == 1 and not contains([store.offset, store.when], Read)
    if is_unread and is_dense and store.buffer.dtype is dtype:
        return [Read(store.buffer, store.offset, store.when)]
    fits = isinstance(column.extent, int) and column.extent <= _LONGEST
    return [Read(Buffer(dtype, column.extent), column, TRUE)] if fits else []


def _next_row(kernel: Kernel, column: Axis) -> list[Read]:
    accesses: list[Any] = [*kernel.reads, *kernel.stores]
    following = {row: row + 1 for row in kernel.grid[-1:]}
    dense = (each for each in accesses if slope(each.offset, column) == 1 and not contains([each.offset], Read))
    return [Read(each.buffer, substitute(each.offset, following), TRUE) for each in dense]


def _is_costly_pass(loop: Any, column: Axis) -> bool:
    if not isinstance(loop, Reduce) or [axis.extent for axis in loop.axes] != [column.extent] or column in loop.free:
        return False
    operations = walk(loop.values[:1], is_no_loop)
    return sum(isinstance(expr, Apply) and loop.axes[0] in expr.free for expr in operations) >= _COSTLY


def with_shared_rows(kernel: Kernel, column: Axis | None) -> Kernel:
    if column is None or kernel.inner != (column,) or kernel.ordered:
        return kernel
    if (loop := next((expr for expr in kernel.subexpressions if _is_costly_pass(expr, column)), None)) is None:
        return kernel
    (axis,), (term, *others) = loop.axes, loop.values
    twin = substitute(term, {axis: column})
    room = _room(kernel, column, term.dtype) if twin in kernel.subexpressions else []
    kept = substitute(Kept(term.dtype, term, tuple(room), tuple(_next_row(kernel, column))), {column: axis})
    total = Reduce(loop.axes, (kept, *others), loop.combiner)
    changes = {loop: total} | ({twin: Recalled(term.dtype, total, *room)} if room else {})
    return kernel.with_expressions(rewrite(kernel.expressions(), changes.get, lambda expr: expr not in changes))
