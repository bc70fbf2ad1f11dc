"""What products and attention share: a tile for each program, with the epilogue on its accumulator."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import islice
from typing import Any

from ...ir.expr import substitute
from ...ir.index import Axis, Size, ceil_div, points, typical, unflatten, volume
from ...ir.kernel import Kernel
from ...ir.loops import Contract
from .expressions import Emitter
from .schedule import Descriptor, Schedule, outer_reads
from .tiles import Problem, Tile

_SMALL_TILE = 128 * 64
_FEW_ROWS, _MANY_ROWS = 128, 4096
_CACHED_BYTES, _GROUP = 1 << 24, 8


def problem_of(kernel: Kernel, is_large: bool) -> Problem:
    """Symbolic sizes are guessed, for a small call or a large one."""
    assert kernel.product is not None
    batch, rows, columns, taps, depth = (axis.extent for axis in kernel.grid + kernel.product.axes)

    def guess(size: Size, fewest: int) -> int:
        if isinstance(size, int):
            return size
        return max(typical(size) if is_large else substitute(size, dict.fromkeys(size.free, 1)), fewest)

    many_rows = _MANY_ROWS if is_large and batch == 1 else _FEW_ROWS
    sizes = guess(batch, 1), guess(rows, many_rows), guess(columns, _FEW_ROWS), guess(taps, 1), guess(depth, _FEW_ROWS)
    return Problem(*sizes, kernel.product.left.dtype)


class TiledKernel(Schedule):
    """A program finds one tile of a product, and then runs the stores on it.

    `shares` divides the stores among several products. Each has programs of its own, next to the others'.
    """

    def __init__(self, kernel: Kernel, tile: Tile, shares: Sequence[int] = ()) -> None:
        super().__init__(kernel)
        assert kernel.product is not None
        self.tile, self.shares = tile, shares or [len(kernel.stores)]
        self.form = tile, *shares
        self.warps, self.stages = tile.warps, tile.stages
        batch, rows, columns = (axis.extent for axis in kernel.grid)
        down = ceil_div(rows, tile.height)
        # Where the right operand outgrows the cache, programs take several tiles down before moving across.
        is_long = typical(columns * points(kernel.product.axes)) * kernel.product.right.dtype.bytes > _CACHED_BYTES
        group = math.gcd(down, _GROUP) if is_long and isinstance(down, int) else 1
        self.grid = (batch, down // group, len(self.shares), ceil_div(columns, tile.width), group)
        self.programs = volume(self.grid)
        self.targets: list[Descriptor | None] = [None] * len(kernel.stores)
        # While emitting: where the program's block starts along each axis, and which of the products it is for.
        self.starts: dict[Axis, str] = {}
        self.member = "0"

    def sums(self, emitter: Emitter, product: Contract) -> str:
        raise NotImplementedError

    def corner(self, descriptor: Descriptor) -> str:
        return f"[{', '.join(f'tl.cast({self.starts[axis]}, tl.int32)' for axis in descriptor.axes)}]"

    def emit(self, emitter: Emitter, program: str) -> None:
        kernel = self.kernel.with_expressions(self.legal(self.kernel.expressions()))
        product: Any = kernel.product
        (batch, row, column), (height, width, *_) = kernel.grid, self.tile
        number = Axis(volume(self.grid))
        emitter.place(number, program)
        at = unflatten(number, self.grid)
        layer, down, self.member, across = map(emitter, (at[0], at[1] * self.grid[4] + at[4], at[2], at[3]))
        emitter.place(batch, layer)
        emitter.spread(row, down, rows=height)
        emitter.spread(column, across, columns=width)
        self.starts = {batch: layer, row: f"{down} * {height}", column: f"{across} * {width}"}
        # While there are registers to spare, what the stores need can arrive during the product.
        if height * width <= _SMALL_TILE:
            emitter.hoist(read.offset for read in outer_reads((product.left, product.right)))
            for read in outer_reads(kernel.expressions()):
                emitter(read)
        emitter.known[product] = [self.sums(emitter, product)]
        stores = zip(kernel.stores, self.targets, strict=True)
        for member, count in enumerate(self.shares):
            with emitter.under(f"if {self.member} == {member}:") if len(self.shares) > 1 else nullcontext():
                for store, target in islice(stores, count):
                    if target:
                        block = f"{emitter.filled(emitter(store.value), (height, width))}.reshape({list(target.block)})"
                        emitter.do(f"{emitter.names[target]}.store({self.corner(target)}, {block})")
                    else:
                        emitter.store(store, store.offset, store.value, store.when, over=(row, column))
