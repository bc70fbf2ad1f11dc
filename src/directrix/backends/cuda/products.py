"""Matrix products and convolutions, as implicit GEMM on the tensor cores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...ir.expr import rewrite, substitute_all, walk
from ...ir.index import Axis, ceil_div, points
from ...ir.kernel import Kernel, Read, Store
from ...ir.loops import Contract, monoid
from ...ir.scalar import TRUE
from ...passes.nest import flatten_axes
from .expressions import Emitter, triton_type
from .schedule import Descriptor
from .target import HOPPER
from .tiled import TiledKernel, problem_of
from .tiles import Problem, product_tile, rows_in_full_rounds, widened

_RUN_DEPTH = 4096
_SHORT_RUN = 128  # Bytes.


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


def _together(kernel: Kernel, siblings: int, is_large: bool) -> Problem:
    problem = problem_of(kernel, is_large)
    return problem._replace(batch=problem.batch * siblings)


def without_idle_round(kernels: list[Kernel]) -> list[list[Kernel]]:
    """Sibling products, whole or as their upper and lower rows."""
    if any(kernel.sizes for kernel in kernels):
        return [kernels]
    problem = _together(_without_taps(kernels[0]), len(kernels), is_large=True)
    upper = rows_in_full_rounds(problem)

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


class ProductKernel(TiledKernel):
    """One product, or several siblings, such as the projections of attention. They share the code of the main loop."""

    def __init__(self, kernels: Sequence[Any], capability: int, is_large: bool) -> None:
        first, *others = kernels
        stores = first.stores + tuple(store for other in others for store in as_sibling(first, other) or ())
        kernel = _without_taps(replace(first, stores=stores))
        product: Any = kernel.product
        (batch, row, column), (tap, depth) = kernel.grid, product.axes
        problem = _together(kernel, len(kernels), is_large)
        tile = product_tile(problem)
        # The engine takes no empty array, and a product over no depth still runs.
        has_depth = isinstance(points(product.axes), int)
        copies = tile.copies and capability == HOPPER and problem.operand.is_half and has_depth
        if copies and not kernel.sizes and isinstance(product.left, Read) and isinstance(product.right, Read):
            tile = widened(tile, problem)
        super().__init__(kernel, tile, [len(each.stores) for each in kernels])

        def described(access: Any, block: dict[Axis, int]) -> Descriptor | None:
            is_plain = isinstance(access, Read) or (isinstance(access, Store) and access.previous is None)
            if not (copies and is_plain and access.when is TRUE and access.buffer.dtype.is_float):
                return None
            return Descriptor.of(access.buffer, access.offset, block)

        self.left = described(product.left, {batch: 1, tap: 1, row: tile.height, depth: tile.depth})
        # Weights are packed along their depth. Another matrix may lie either way.
        sides = (column, tile.width), (depth, tile.depth)
        rights = (described(product.right, {batch: 1, tap: 1, **dict(order)}) for order in (sides, sides[::-1]))
        self.right = next(filter(None, rights), None)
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
            emitter.place(tap, emitter(step // pieces))
            piece = emitter(step % pieces)
            self.starts |= {tap: emitter(tap), depth: f"{piece} * {span}"}
            if self.left:
                a = self._block(emitter, self.left)
            else:
                a = emitter.operand(product.left, depth, piece, (height, span), "columns")
            if self.right:
                b = self._block(emitter, self.right) + (".T" if self.right.axes[-1] is depth else "")
            else:
                b = emitter.operand(product.right, depth, piece, (span, width), "rows")
            emitter.dot(product, a, b, partial)
            emitter.finish_dot(product, partial)
        emitter.names = names
        return sums
