"""Nests that write along one axis and read along another. Square tiles are transposed in registers, not gathered."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...ir.dtypes import DType
from ...ir.expr import free, substitute, substitute_all
from ...ir.index import Axis, Size, ceil_div, exact_quotient, least, points, slope, typical, unflatten
from ...ir.kernel import Buffer, Kernel, Read, Store
from ...ir.loops import Looping
from .assembler import Function, Value, register_type
from .expressions import Emitter, Exprs
from .tiles import CpuMachine
from .vectorize import SHORT_STRIDES, work

_SHORTEST, _WORD = 8, DType.UINT32


def _crossing(kernel: Kernel, read_axis: Axis, write_axis: Axis) -> list[Read]:
    return [
        read
        for read in kernel.reads
        if slope(read.offset, read_axis) == 1 and slope(read.offset, write_axis) not in (0, None, *SHORT_STRIDES)
    ]


def transposed_axes(kernel: Kernel) -> tuple[Axis, Axis] | None:
    """The axis that the kernel reads along and the one that it writes along, if it suits tiles."""
    if kernel.inner or len(kernel.stores) > 1 or any(isinstance(expr, Looping) for expr in kernel.subexpressions):
        return None
    long = [axis for axis in kernel.grid if typical(axis.extent) >= _SHORTEST]
    pairs = ((a, b) for b in long if slope(kernel.stores[0].offset, b) == 1 for a in long if a is not b)
    return next((pair for pair in pairs if 1 <= len(_crossing(kernel, *pair)) <= 2), None)


def in_words(kernel: Kernel) -> Kernel:
    """A copy that moves narrow elements a word at a time, over buffers of words in place of its own."""
    (store, *others), read = kernel.stores, kernel.stores[0].value
    if others or kernel.inner or not kernel.grid or not isinstance(read, Read) or kernel.reads != [read]:
        return kernel
    *grid, last = kernel.grid
    if last.extent * read.dtype.bytes != _WORD.bytes or last in free(read.when, store.when):
        return kernel
    source, target = (exact_quotient(access.offset - last, last.extent) for access in (read, store))
    if source is None or target is None or last in free(source, target) or read.buffer is store.buffer:
        return kernel
    words = Buffer(_WORD, read.buffer.length).read(source, read.when)
    copy = Store(Buffer(_WORD, store.buffer.length), target, words, store.when)
    return replace(kernel, grid=tuple(grid), stores=(copy,))


def _transposed(code: Function, rows: list[Value]) -> list[Value]:
    """Each round swaps one bit of the row's number with that bit of the lane's."""
    count, bit = len(rows), 1
    while bit < count:
        low = [lane if not lane & bit else count + lane - bit for lane in range(count)]
        high = [lane + bit if not lane & bit else count + lane for lane in range(count)]
        rows = [code.shuffle(rows[at & ~bit], high if at & bit else low, rows[at | bit]) for at in range(count)]
        bit *= 2
    return rows


class TransposingKernel:
    """An item of work is one tile."""

    def __init__(self, kernel: Kernel, machine: CpuMachine, threads: Size) -> None:
        self.kernel, axes = kernel, transposed_axes(kernel)
        assert axes is not None
        self.read_axis, self.write_axis = axes
        self.reads = _crossing(kernel, *axes)
        self.side = machine.traits.vector_bytes // max(4, *(read.dtype.bytes for read in self.reads))
        self.read_block, self.write_block = (Axis(ceil_div(axis.extent, self.side)) for axis in axes)
        # With the shorter side innermost, few rows are open at once.
        blocks = sorted((self.read_block, self.write_block), key=lambda block: -typical(block.extent))
        self.order = (*(axis for axis in kernel.grid if axis not in axes), *blocks)
        self.items = points(self.order)
        self.instructions = points(kernel.grid) * (work(kernel) + 4) // 8

    def emit(self, emitter: Emitter, first: Size, last: Size) -> None:
        code, side, item = emitter.code, self.side, Axis(self.items)
        line, lane, tiles = Axis(side), Axis(side), [code.stack_memory(side * side * 8) for _ in self.reads]
        read_start, write_start = self.read_block * side, self.write_block * side

        def in_use(axis: Axis, start: Size) -> Size | None:
            return None if axis.extent % side == 0 else axis.extent - start

        def write_line(exprs: Exprs, _: Any) -> Sequence[Value]:
            with emitter.in_lanes(lane, in_use(self.write_axis, write_start)):
                for read, tile in zip(exprs[3:], tiles, strict=True):
                    place = code.address(tile, "i64", emitter(line * side))
                    emitter.known[read] = code.load(place, register_type(read.dtype), side)
                emitter.store(self.kernel.stores[0], *exprs[:3])
            return []

        def one_tile(*_: Any) -> Sequence[Value]:
            emitter.bind(
                dict(zip(self.order, map(emitter, unflatten(item, [axis.extent for axis in self.order])), strict=True))
            )
            with emitter.in_lanes(lane, in_use(self.read_axis, read_start)):
                for read, tile in zip(self.reads, tiles, strict=True):
                    across = (least(write_start + at, self.write_axis.extent - 1) for at in range(side))
                    rows = [substitute(read, {self.read_axis: read_start + lane, self.write_axis: at}) for at in across]
                    for at, row in enumerate(_transposed(code, [code.splat(emitter(row), side) for row in rows])):
                        code.store(row, code.address(tile, "i64", at * side))
            position = {self.read_axis: read_start + line, self.write_axis: write_start + lane}
            exprs = substitute_all((*self.kernel.expressions(), *self.reads), position)
            return emitter.loop(line, exprs, write_line, span=(0, least(self.read_axis.extent - read_start, side)))

        emitter.loop(item, (), one_tile, span=(first, last))
