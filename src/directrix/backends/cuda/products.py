"""Matrix products and convolutions, as implicit GEMM on the tensor cores with the epilogue on the accumulator."""

from __future__ import annotations

import itertools

from ...ir.dtypes import DType
from ...ir.index import Axis, Size, ceil_div, typical, unflatten
from ...ir.kernel import Kernel
from ...ir.loops import Looping, monoid
from ...passes.inline import contains
from .expressions import SMALLEST_DOT, Emitter, power_of_two, triton_type

_MULTIPROCESSORS = 128
_RUN_DEPTH = 4096
_SIDES = (16, 32, 64, 128)


def _tile(batch: int, rows: int, columns: int, largest: int) -> tuple[int, int]:
    """The tile that finishes soonest, supposing that a program's time goes to loading its operands."""

    def time(tile: tuple[int, int]) -> float:
        height, width = tile
        programs = batch * -(-rows // height) * -(-columns // width)
        return max(programs / _MULTIPROCESSORS, 1) * (height + width + 32)

    return min((tile for tile in itertools.product(_SIDES, _SIDES) if tile[0] * tile[1] <= largest), key=time)


class ProductKernel:
    def __init__(self, kernel: Kernel, capability: int) -> None:
        assert kernel.product is not None
        self.kernel, self.product = kernel, kernel.product
        operand = self.product.left.dtype
        batch, rows, columns = (axis.extent for axis in kernel.grid)
        largest = 64 * 128 if operand is DType.FLOAT32 else 128 * 128
        self.height, self.width = _tile(typical(batch), typical(rows), typical(columns), largest)
        depth = self.product.axes[1].extent
        row_bytes = 256 if self.height + self.width <= 96 else 128
        self.depth = max(min(power_of_two(depth), row_bytes // operand.bytes), 32 // min(operand.bytes, 2))
        while isinstance(depth, int) and self.depth * operand.bytes > 64 and -depth % self.depth > depth // 4:
            self.depth //= 2
        self.is_attention = is_attention = contains([self.product.left], Looping)
        if is_attention:
            # One tile across, or the scores would be computed again for each.
            self.width = max(power_of_two(columns), SMALLEST_DOT)
            is_crowded = typical(batch) * typical(rows) >= 64 * _MULTIPROCESSORS and operand.is_half
            self.height = 64 if is_crowded else SMALLEST_DOT
            # A row that fits in one block needs its scores only once.
            row_bytes = 512 if not is_crowded and self.width <= 64 and operand.is_half else 256
            self.depth = max(min(power_of_two(depth), row_bytes // operand.bytes), SMALLEST_DOT)
        self.warps = 8 if self.height * self.width > 64 * 128 else 4
        shared = 192 << 10 if capability in (90, 100) else 96 << 10
        self.stages = min(4, shared // 2 // ((self.height + self.width) * self.depth * operand.bytes) + 1)
        self.stages = 2 if is_attention else self.stages
        self.grid = (batch, ceil_div(rows, self.height), ceil_div(columns, self.width))
        self.programs: Size = self.grid[0] * self.grid[1] * self.grid[2]

    def emit(self, emitter: Emitter, program: str) -> None:
        product, (batch, row, column) = self.product, self.kernel.grid
        tap, depth = product.axes
        number = Axis(self.programs)
        emitter.place(number, program)
        positions = [emitter(position) for position in unflatten(number, self.grid)]
        emitter.place(batch, emitter.let(f"tl.cast({positions[0]}, {emitter.index_type})"))
        emitter.spread(row, positions[1], rows=self.height)
        emitter.spread(column, positions[2], columns=self.width)

        sums = emitter.let(f"tl.zeros({[self.height, self.width]}, {triton_type(product.dtype)})")
        emitter.widest = self.depth
        emitter.hoist((product.left, product.right))
        # One loop over taps and pieces together, so that Triton pipelines its loads throughout.
        pieces = ceil_div(depth.extent, self.depth)
        step = Axis(tap.extent * pieces)
        is_plain_sum = product.dtype.is_float and not self.is_attention
        run = _RUN_DEPTH // self.depth if is_plain_sum else None
        with emitter.accumulating(step.extent, [sums], monoid("add", product.dtype), run) as (index, (partial,)):
            emitter.place(step, index)
            emitter.place(tap, emitter.let(f"tl.cast({emitter(step // pieces)}, {emitter.index_type})"))
            emitter.dot(product, depth, emitter(step % pieces), (self.height, self.depth, self.width), partial)
        emitter.known[product] = [sums]
        for store in self.kernel.stores:
            emitter.store(store, store.offset, store.value, store.when, over=(row, column))
