"""Matrix products and convolutions, as implicit GEMM on the tensor cores with the epilogue on the accumulator."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from typing import Any

from ...ir.expr import rewrite, substitute, substitute_all, walk
from ...ir.index import Axis, Size, ceil_div, points, typical, unflatten, volume
from ...ir.kernel import Kernel, Read, Store
from ...ir.loops import Contract, monoid
from ...ir.scalar import TRUE
from ...passes.nest import flatten_axes
from .expressions import Emitter, triton_type
from .schedule import Descriptor, Schedule, outer_reads
from .tiles import Problem, Tile, product_tile, rows_in_full_rounds

_RUN_DEPTH = 4096
_SMALL_TILE = 128 * 64
_FEW_ROWS, _MANY_ROWS = 128, 4096
_CACHED_BYTES, _GROUP = 1 << 24, 8
_SHORT_RUN = 128  # Bytes.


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


def _without_taps(kernel: Kernel) -> Kernel:
    """Short runs along the depth are taken several at a time."""
    product: Any = kernel.product
    tap, depth = product.axes
    if tap.extent == 1 or not isinstance(depth.extent, int) or depth.extent * product.left.dtype.bytes >= _SHORT_RUN:
        return kernel
    flat, positions = flatten_axes(product.axes)
    left, right = substitute_all((product.left, product.right), positions)
    whole = Contract((Axis(1), flat), left, right, product.dtype)
    return kernel.with_expressions(rewrite(kernel.expressions(), {product: whole}.get))


def without_idle_round(kernels: list[Kernel]) -> list[list[Kernel]]:
    """Sibling products, whole or as their upper and lower rows."""
    if any(kernel.sizes for kernel in kernels):
        return [kernels]
    problem = problem_of(_without_taps(kernels[0]), is_large=True)
    upper = rows_in_full_rounds(problem._replace(batch=problem.batch * len(kernels)))

    def part(kernel: Kernel, start: int, count: int) -> Kernel:
        (batch, row, column), own = kernel.grid, Axis(count)
        moved = kernel.with_expressions(substitute_all(kernel.expressions(), {row: own + start}))
        return replace(moved, grid=(batch, own, column))

    spans = (0, upper), (upper, problem.rows - upper)
    return [kernels] if upper == problem.rows else [[part(kernel, *span) for kernel in kernels] for span in spans]


def as_sibling(first: Kernel, other: Kernel) -> tuple[Store, ...] | None:
    """The stores of `other` in terms of `first`, if their products differ only in the buffer of the right operand."""
    a, b = first.product, other.product
    if not (a and b and isinstance(a.right, Read) and isinstance(b.right, Read)):
        return None
    axes = dict(zip(other.grid + b.axes, first.grid + a.axes, strict=True))
    if any(theirs.extent != ours.extent for theirs, ours in axes.items()):
        return None
    if len({(each.dtype, read.dtype, read.buffer.contents is None) for each, read in ((a, a.right), (b, b.right))}) > 1:
        return None
    if any(isinstance(read, Read) and read.buffer is a.right.buffer for read in walk([a.left])):
        return None
    if substitute_all((b.left, a.right.buffer.read(b.right.offset, b.right.when)), axes) != (a.left, a.right):
        return None
    return other.with_expressions(substitute_all(rewrite(other.expressions(), {b: a}.get), axes)).stores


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
        emitter.place(batch, emitter.let(f"tl.cast({layer}, {emitter.index_type})"))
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


class ProductKernel(TiledKernel):
    """One product, or several siblings, such as the projections of attention. They share the code of the main loop."""

    def __init__(self, kernels: Sequence[Any], capability: int, is_large: bool) -> None:
        first, *others = kernels
        stores = first.stores + tuple(store for other in others for store in as_sibling(first, other) or ())
        kernel = _without_taps(replace(first, stores=stores))
        problem = problem_of(kernel, is_large)
        tile = product_tile(problem._replace(batch=problem.batch * len(kernels)))
        super().__init__(kernel, tile, [len(each.stores) for each in kernels])
        product: Any = kernel.product
        (batch, row, column), (tap, depth) = kernel.grid, product.axes

        # With the copy engine, Triton 3.6 gave wrong results when the other operand was computed in registers.
        is_direct = isinstance(product.left, Read) and isinstance(product.right, Read)
        # The engine takes no empty array, and a product over no depth still runs.
        has_depth = isinstance(points(product.axes), int)
        copies = tile.copies and capability == 90 and problem.operand.is_half and is_direct and has_depth

        def described(access: Any, block: dict[Axis, int]) -> Descriptor | None:
            is_plain = copies and access.when is TRUE and getattr(access, "previous", None) is None
            if not is_plain or not access.buffer.dtype.is_float:
                return None
            return Descriptor.of(access.buffer, access.offset, block)

        self.left = described(product.left, {batch: 1, tap: 1, row: tile.height, depth: tile.depth})
        self.right = described(product.right, {batch: 1, tap: 1, column: tile.width, depth: tile.depth})
        self.targets = [described(store, {batch: 1, row: tile.height, column: tile.width}) for store in kernel.stores]
        self.other_rights: list[Any] = [other.product.right.buffer for other in others if other.product]
        if self.right:
            self.other_rights = [replace(self.right, buffer=buffer) for buffer in self.other_rights]
        self.arguments += filter(None, (self.left, self.right, *self.targets, *self.other_rights))

    def _block(self, emitter: Emitter, descriptor: Descriptor) -> str:
        emitter.wait()
        block = f"{emitter.names[descriptor]}.load({self.corner(descriptor)})"
        return emitter.let(f"{block}.reshape({list(descriptor.block[-2:])})")

    def sums(self, emitter: Emitter, product: Any) -> str:
        (tap, depth), (height, width, span, *_) = product.axes, self.tile
        names = emitter.names
        if self.other_rights:
            right = self.right or product.right.buffer
            emitter.names = names | {right: emitter.let(names[right])}
            for member, other in enumerate(self.other_rights, 1):
                emitter.do(f"if {self.member} == {member}: {emitter.names[right]} = {names[other]}")
        sums = emitter.let(f"tl.zeros({[height, width]}, {triton_type(product.dtype)})")
        emitter.widest = span
        emitter.hoist((product.left, product.right))
        # One loop over taps and pieces together, so that Triton pipelines its loads throughout.
        pieces = ceil_div(depth.extent, span)
        step = Axis(tap.extent * pieces)
        run = _RUN_DEPTH * (4 if product.left.dtype.is_half else 1) // span if product.dtype.is_float else None
        with emitter.accumulating(step.extent, [sums], monoid("add", product.dtype), run) as (index, (partial,)):
            emitter.place(step, index)
            emitter.place(tap, emitter.let(f"tl.cast({emitter(step // pieces)}, {emitter.index_type})"))
            piece = emitter(step % pieces)
            self.starts |= {tap: emitter(tap), depth: f"{piece} * {span}"}
            if self.left:
                a = self._block(emitter, self.left)
            else:
                a = emitter.operand(product.left, depth, piece, (height, span), "columns")
            if self.right:
                b = f"{self._block(emitter, self.right)}.T"
            else:
                b = emitter.operand(product.right, depth, piece, (span, width), "rows")
            emitter.dot(product, a, b, partial)
        emitter.names = names
        return sums
