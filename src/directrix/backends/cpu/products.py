"""Matrix products and convolutions.

A tile of the output stays in registers while a block of the contraction runs. The right operand is packed in panels
as wide as the tile, and streams from the L2 cache while the next block is prefetched behind it. The left operand is
read where it lies, one pointer for each row and tap; a tap that falls in the padding points at zeros instead.
Weights of a few bits stay packed in their panels, and are expanded on their way into the registers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ...ir.expr import free, substitute, substitute_all, walk
from ...ir.index import Axis, Least, Size, ceil_div, greatest, least, points, slope, typical, unflatten
from ...ir.kernel import Kernel, Read
from ...ir.scalar import TRUE, Apply, Scalar, all_of, conjuncts, const, reaches, to_index
from .assembler import Value, literal, memory_type
from .expressions import ZEROS, Emitter, Exprs
from .tiles import CpuMachine

_BLOCK_DEPTH = 512
_MOST_TILES = 32  # In one item. Their partial sums live on the stack.
_RESIDENT_BYTES = 1 << 17  # A right operand this small stays in the cache.
_ITEMS_PER_THREAD = 8
_PREFETCHING_TILES = 4
_SHALLOW, _SHORT_EPILOGUE, _MANY_OUTPUTS = 128, 12, 1 << 13
_SHORT_TILE = 2  # Rows, for what is left over when their number is symbolic.


def _main_read(operand: Scalar) -> Read:
    reads = (expr for expr in walk([operand], lambda expr: not isinstance(expr, Read)) if isinstance(expr, Read))
    return max(reads, key=lambda read: typical(read.buffer.length))


class ProductKernel:
    """An item of work is one panel of columns, for a run of tiles."""

    def __init__(self, kernel: Kernel, machine: CpuMachine, threads: Size) -> None:
        assert kernel.product is not None
        self.kernel, self.product = kernel, kernel.product
        self.batch, self.row, self.column = kernel.grid
        self.tap, self.depth, *in_word = self.product.axes
        # With narrow operands or packed weights, the depth counts words. A word is loaded from its first element.
        self.fields = in_word if self.product.left.dtype is self.product.dtype else []
        self.per_word = 1 if self.fields else typical(points(in_word))
        self.left, self.right = (
            _main_read(substitute(side, dict.fromkeys(in_word, 0))) for side in (self.product.left, self.product.right)
        )
        self.stored = memory_type(self.right.dtype)
        dtype = self.product.dtype
        self.element, self.width = memory_type(dtype), machine.panel_width(dtype, self.column.extent)
        self.lanes = math.gcd(machine.lanes(dtype), self.width if self.fields else 0)
        # Where each vector of a row starts, and its lanes. The last may be half a register.
        self.vectors = [(start, min(self.lanes, self.width - start)) for start in range(0, self.width, self.lanes)]
        self.height = machine.tile_height(len(self.vectors), self.row.extent, bool(self.fields))
        self.short_height = 1 if self.fields else _SHORT_TILE
        self.panel = Axis(ceil_div(self.column.extent, self.width))

        # A step is one tap or, of a long one, one piece. A block is as many steps as fill _BLOCK_DEPTH.
        depth, block_depth = self.depth.extent, _BLOCK_DEPTH // typical(points(self.fields))
        self.pieces = ceil_div(depth, block_depth)
        self.piece_depth = ceil_div(depth, self.pieces) if isinstance(depth, int) else block_depth
        self.steps = self.tap.extent * self.pieces
        self.block_steps = block_depth // self.piece_depth
        if isinstance(self.steps, int):
            self.block_steps = ceil_div(self.steps, ceil_div(self.steps, self.block_steps))
        self.block = Axis(greatest(ceil_div(self.steps, self.block_steps), 1))

        in_use = (self.column, self.tap, self.depth, *([] if self.right.buffer.contents is None else [self.batch]))
        self.is_resident = typical(points(in_use)) * dtype.bytes <= _RESIDENT_BYTES
        # A trip through the stack would be a good part of a shallow product's time, so a short epilogue is unrolled.
        epilogue = walk(kernel.expressions(), lambda expr: expr is not self.product)
        is_short = sum(isinstance(expr, Apply) for expr in epilogue) <= _SHORT_EPILOGUE
        is_tall = typical(points(kernel.grid)) >= _MANY_OUTPUTS or kernel.sizes
        self.is_shallow = (
            self.block.extent == 1 and typical(self.tap.extent * depth) <= _SHALLOW and is_short and is_tall
        )
        self.tiles = ceil_div(self.row.extent, self.height)
        panels = self.batch.extent * self.panel.extent
        # More runs balance the threads better, but a short one cannot hide the fetching of its panel.
        most_runs = least(greatest(self.tiles // _PREFETCHING_TILES, ceil_div(threads, panels)), self.tiles)
        for_balance = least(ceil_div(_ITEMS_PER_THREAD * (threads - 1), panels), most_runs)
        self.run = Axis(greatest(ceil_div(self.tiles, 4 if self.is_resident else _MOST_TILES), for_balance))
        self.items = panels * self.run.extent
        products = points((*kernel.grid, self.tap, self.depth, *self.fields))
        self.instructions = products // self.lanes + points(kernel.grid) // 4

    def emit(self, emitter: Emitter, first: Size, last: Size) -> None:
        self.emitter, code = emitter, emitter.code
        self.tile_bytes = self.height * self.width * self.product.dtype.bytes
        self.sums = code.stack_memory(self.tile_bytes * (1 if self.block.extent == 1 else _MOST_TILES))
        item = Axis(self.items)

        def one_item(exprs: Exprs, _: Any) -> Sequence[Value]:
            # Threads split the larger operand between them, and share the smaller.
            is_tall = emitter(reaches(self.row.extent, self.column.extent + 1))
            runs, panels = self.run.extent, self.panel.extent
            batch, number = unflatten(item, (self.batch.extent, runs * panels))
            run = code.select(is_tall, emitter(number // panels), emitter(number % runs))
            panel = code.select(is_tall, emitter(number % panels), emitter(number // runs))
            emitter.bind({self.batch: emitter(batch), self.run: run, self.panel: panel})
            return emitter.loop(self.block, exprs, lambda exprs, _: self._tiles(exprs))

        emitter.loop(item, self.kernel.expressions(), one_item, span=(first, last))

    def _tiles(self, exprs: Exprs) -> Sequence[Value]:
        emitter, rows, height = self.emitter, self.row.extent, self.height
        start, stop = ((self.run + edge) * self.tiles // self.run.extent for edge in (0, 1))
        tile = Axis(self.tiles)

        def one_tile(exprs: Exprs, _: Any) -> Sequence[Value]:
            top, number = tile * height, tile - start
            place: Size = 0 if self.block.extent == 1 else number * self.tile_bytes
            sums = emitter.code.address(self.sums, "i8", emitter(place))
            is_whole = reaches(rows, top + height)
            self._prefetch_epilogue(top)
            with emitter.when(is_whole):
                totals = self._multiply([top + at for at in range(height)], number)
                self._finish(top, height, totals) if self.is_shallow else self._keep(totals, sums)
            if is_whole is not TRUE:
                with emitter.when(~is_whole):
                    self._remainder(top, sums, number)
            if not (self.is_shallow and is_whole is TRUE):
                with emitter.when(~is_whole if self.is_shallow else reaches(self.block, self.block.extent - 1)):
                    self._finish(top, least(rows - top, height), sums)
            return []

        return emitter.loop(tile, exprs, one_tile, span=(start, stop))

    def _remainder(self, top: Size, sums: Value, number: Size) -> None:
        emitter, rows = self.emitter, self.row.extent
        if isinstance(rows, int):
            return self._keep(self._multiply(range(rows - rows % self.height, rows), number), sums)
        pair = Axis(self.height)

        def short_tile(*_: Any) -> Sequence[Value]:
            first = pair * self.short_height
            place = emitter.code.address(sums, self.element, emitter(first * self.width))
            lines = [Least(top + first + at, rows - 1) for at in range(self.short_height)]
            self._keep(self._multiply(lines, number + pair), place)
            return []

        emitter.loop(pair, (), short_tile, span=(0, ceil_div(rows - top, self.short_height)))

    def _multiply(self, rows: Sequence[Size], number: Size) -> list[Value]:
        """The current block's share of `rows`. `number` counts the tiles that used this block."""
        emitter, code, element = self.emitter, self.emitter.code, self.element
        left, right, stored = self.left, self.right, self.stored
        step, k = Axis(self.steps), Axis(self.piece_depth)
        start = step % self.pieces * self.piece_depth
        at_step = {self.tap: step // self.pieces, self.depth: start, self.column: self.panel * self.width}
        sources = [substitute_all((left.offset, left.when), {**at_step, self.row: row}) for row in rows]
        stride, panel_offset = slope(left.offset, self.depth), substitute(right.offset, at_step)
        first_step = self.block * self.block_steps
        length = least(self.depth.extent - start, self.piece_depth)

        # Some phases of a transposed convolution have fewer taps.
        shared = all_of(part for part in conjuncts(left.when) if self.row not in part.free)
        is_needed = to_index(substitute(shared, at_step))

        def prefetch() -> None:
            self._prefetch(substitute(panel_offset, {step: first_step}), step - first_step, k, number)

        def packed_step(_: Exprs, totals: list[Value]) -> Sequence[Value]:
            return self._add_packed(totals, rows, at_step | {self.depth: start + k}, k, length, prefetch)

        def one_step(_: Exprs, totals: list[Value]) -> Sequence[Value]:
            assert stride is not None
            pointers = []
            for offset, when in sources:
                pointer = code.address(emitter.buffers[left.buffer], stored, emitter(offset))
                pointers.append(pointer if when is TRUE else code.select(emitter(when), pointer, ZEROS))
            panel = code.address(emitter.buffers[right.buffer], stored, emitter(panel_offset))

            def one_element(_: Exprs, totals: list[Value]) -> Sequence[Value]:
                prefetch()
                columns = [
                    code.load(code.address(panel, element, emitter(k * self.width + at)), element, lanes)
                    for at, lanes in self.vectors
                ]
                following: list[Value] = []
                for pointer in pointers:
                    factor = code.load(code.address(pointer, stored, emitter(k * stride)), element)
                    for column in columns:
                        following.append(self._multiply_add(factor, column, totals[len(following)]))
                return following

            hoisted = (k + substitute(panel_offset, {step: first_step}),)
            return emitter.loop(k, hoisted, one_element, totals, span=(0, length * is_needed))

        zeros = [Value("zeroinitializer", element, lanes) for _, lanes in self.vectors] * len(rows)
        span = (first_step, least(first_step + self.block_steps, self.steps)) if self.block.extent != 1 else None
        hoisted = tuple(part for source in sources for part in source)
        return emitter.loop(step, hoisted, packed_step if self.fields else one_step, zeros, span)

    def _keep(self, totals: Sequence[Value], sums: Value) -> None:
        """Adds a block's `totals` to those of earlier blocks, on the stack."""
        code, element = self.emitter.code, self.element
        earlier = code.select(self.emitter(reaches(self.block, 1)), sums, ZEROS)
        at = 0
        for total in totals:
            if self.block.extent != 1:
                before = code.load(code.address(earlier, element, at), element, total.lanes)
                total = code.binary("fadd" if self.product.dtype.is_float else "add", total, before)
            code.store(total, code.address(sums, element, at))
            at += total.lanes

    def _add_packed(
        self,
        totals: list[Value],
        rows: Sequence[Size],
        position: dict[Axis, Size],
        word: Axis,
        length: Size,
        prefetch: Callable[[], None],
    ) -> list[Value]:
        """Adds `length` words of packed weights to `totals`. A scale that they share is applied once, to their sum."""
        emitter, (field,), lane = self.emitter, self.fields, Axis(self.lanes)
        match self.product.right:
            case Apply("mul", _, (level, scale)) if scale.free.isdisjoint((self.depth, field)):
                pass
            case level:
                scale = const(1, level.dtype)
        columns = [position | {self.column: position[self.column] + at + lane} for at, _ in self.vectors]
        operands = [
            (
                [substitute(self.product.left, position | {self.row: row, field: at}) for row in rows],
                [substitute(level, column | {field: at}) for column in columns],
            )
            for at in range(typical(field.extent))
        ]

        def one_word(_: Exprs, sums: list[Value]) -> Sequence[Value]:
            prefetch()
            for factors, levels in operands:
                expanded = [emitter(value) for value in levels]
                pairs = ((emitter(factor), b) for factor in factors for b in expanded)
                sums = [self._multiply_add(*pair, partial) for pair, partial in zip(pairs, sums, strict=True)]
            return sums

        with emitter.in_lanes(lane):
            zeros = [Value("zeroinitializer", self.element, self.lanes)] * len(totals)
            hoisted = tuple(value for factors, levels in operands for value in factors + levels)
            sums = emitter.loop(word, hoisted, one_word, zeros, span=(0, length))
            scales = [emitter(substitute(scale, column)) for column in columns]
        return [self._multiply_add(*triple) for triple in zip(sums, scales * len(rows), totals, strict=True)]

    def _multiply_add(self, a: Value, b: Value, total: Value) -> Value:
        code, lanes = self.emitter.code, total.lanes
        a, b, total = code.aligned(a, b, total)

        def parts(word: Value, element: str) -> Value:
            return code.make(f"bitcast {word} to <{self.per_word * lanes} x {element}>", element, self.per_word * lanes)

        if self.per_word == 2 and self.left.dtype.is_integer:
            name = "avx2.pmadd.wd" if lanes == 8 else "avx512.pmaddw.d.512"
            return code.binary("add", total, code.call(f"llvm.x86.{name}", [parts(a, "i16"), parts(b, "i16")], total))
        if self.per_word == 2:
            operands = [total, parts(a, "bfloat"), parts(b, "bfloat")]
            return code.call(f"llvm.x86.avx512bf16.dpbf16ps.{32 * lanes}", operands, total)
        if self.per_word == 4:
            unsigned, signed = (a, b) if self.left.dtype.kind == "u" else (b, a)
            operands = [total, parts(unsigned, "i8"), parts(signed, "i8")]
            return code.call(f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", operands, total)
        if self.product.dtype.is_float:
            return code.intrinsic("fma", a, b, total)
        return code.binary("add", total, code.binary("mul", a, b))

    def _prefetch(self, block_offset: Size, step: Size, k: Size, number: Size) -> None:
        """Each of the first tiles that use a block fetches a share of the next one."""
        if self.is_resident:
            return
        emitter, right = self.emitter, self.right
        shares = (
            max(count for count in (1, 2, _PREFETCHING_TILES) if count <= self.tiles)
            if isinstance(self.tiles, int)
            else 2
        )
        width = self.width * self.per_word
        share, depth = width // shares, self.block_steps * self.piece_depth
        offset = block_offset + depth * width + (number % shares * depth + step * self.piece_depth + k) * share
        for line in range(0, share, 64 // right.dtype.bytes):
            emitter.prefetch(right.buffer, offset + line)

    def _prefetch_epilogue(self, top: Size) -> None:
        """Fetches what a tile will write, and add to its sums, while it multiplies."""
        emitter, line = self.emitter, Axis(self.height)
        reads = (expr for expr in walk(self.kernel.expressions(), lambda expr: expr is not self.product))
        accesses: list[Any] = [*self.kernel.stores, *(read for read in reads if isinstance(read, Read))]
        position = {self.row: top + line, self.column: self.panel * self.width}
        places = [
            (access.buffer, substitute(access.offset, position) + column)
            for access in accesses
            if typical(access.buffer.length) * access.buffer.dtype.bytes > _RESIDENT_BYTES * 4
            and slope(access.offset, self.column) == 1
            and free(access.offset) <= {*self.kernel.grid, *self.kernel.sizes}
            for column in range(0, self.width, 64 // access.buffer.dtype.bytes)
        ]

        def one_row(*_: Any) -> Sequence[Value]:
            for buffer, offset in places:
                emitter.prefetch(buffer, offset)
            return []

        if places:
            with emitter.when(reaches(self.block, self.block.extent - 1)):
                emitter.loop(line, (), one_row)

    def _finish(self, top: Size, count: Size, sums: Value | list[Value]) -> None:
        """Runs the epilogue on `count` rows of complete sums, which are on the stack or in registers."""
        emitter, code, kernel = self.emitter, self.emitter.code, self.kernel
        line, columns = Axis(self.height), self.column.extent
        vectors = []
        for at, lanes in self.vectors:
            start, lane = self.panel * self.width + at, Axis(lanes)
            position = {self.row: top + line, self.column: start + lane}
            *exprs, product = substitute_all((*kernel.expressions(), self.product), position)
            vectors.append((start, lane, exprs, product))

        def one_row(totals: Sequence[Value] = ()) -> Sequence[Value]:
            for vector, (start, lane, exprs, product) in enumerate(vectors):
                first, lanes = self.vectors[vector]
                is_aligned = columns % lanes == 0 and self.width % lanes == 0
                is_whole = is_aligned or reaches(columns, start + lanes) is TRUE
                with (
                    emitter.when(reaches(columns - 1, start)),
                    emitter.in_lanes(lane, None if is_whole else columns - start),
                ):
                    if isinstance(sums, Value):
                        place = code.address(sums, self.element, emitter(line * self.width + first))
                    emitter.known[product] = [totals[vector] if totals else code.load(place, self.element, lanes)]
                    for at, store in enumerate(kernel.stores):
                        emitter.store(store, *exprs[3 * at : 3 * at + 3])
            return []

        if isinstance(sums, Value):
            emitter.loop(line, (), lambda *_: one_row(), span=(0, count))
            return
        for at in range(self.height):
            with emitter.scope({line: literal(at)}):
                one_row(sums[at * len(self.vectors) :])
