"""Emits scalar expressions as LLVM IR.

A loop is vectorised by substituting `block * lanes + lane` for its axis, with `lane` bound to the vector 0, 1, 2...
Whatever depends on `lane` then comes out as a vector, and the index algebra shows which accesses are contiguous. A
vector may be several registers wide, which unrolls the loop.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

from ...ir.dtypes import DType
from ...ir.errors import CompilerFault
from ...ir.expr import free, substitute_all
from ...ir.index import Axis, Binary, Greatest, Least, Quotient, Size, ceil_div, clamp, nonnegative, slope, typical
from ...ir.kernel import Buffer, Read, Store
from ...ir.loops import Fold, Reduce
from ...ir.scalar import TRUE, Apply, Const, FromIndex, Lookup, NonNegative, Scalar, conjuncts
from ..evaluator import Evaluator
from .assembler import Function, Value, lane_numbers, literal, memory_type, register_type
from .exponentials import Fraction, Scaled, emit_instruction
from .operations import emit_operation
from .rows import Kept, Recalled
from .tiles import CpuMachine
from .vectorize import SHORT_STRIDES, far_reads, lanes_for, own_vector_axis

ZEROS = Value("@zeros", "ptr")  # Where a read goes when its guard is false.
ZEROS_BYTES = 1 << 14
_AHEAD = 4  # Rounds of a loop down the rows of a matrix.
_RUN = 256  # Additions into one accumulator, before it is emptied into the next level.

Exprs = tuple[Any, ...]
# Emits one round over the given expressions, and returns the next carried values.
Body = Callable[[Exprs, list[Value]], Sequence[Value]]


class _Access(NamedTuple):
    address: Value
    # The condition that all lanes share, and the one for each.
    shared: Value | None
    mask: Value | None
    # For a short stride, where each lane lies in the wider vector that is accessed.
    places: list[int] | None


def _spread(code: Function, value: Value, places: Sequence[int]) -> Value:
    """The lanes of `value` at `places` in a wider vector, with zeros between."""
    picks = [places.index(at) if at in places else len(places) for at in range(1 << max(places).bit_length())]
    return code.shuffle(value, picks, Value("zeroinitializer", value.element, value.lanes))


class Emitter(Evaluator[Value]):
    def __init__(self, code: Function, machine: CpuMachine) -> None:
        super().__init__()
        self.code, self.machine = code, machine
        self.buffers: dict[Buffer, Value] = {}
        self._lane: Axis | None = None
        self._mask: Value | None = None

    def integer(self, number: int) -> Value:
        return literal(number)

    def add(self, a: Value, b: Value) -> Value:
        return self.code.binary("add", a, b)

    def multiply(self, a: Value, b: Value) -> Value:
        return self.code.binary("mul", a, b)

    def emit(self, expr: Any) -> Any:
        match expr:
            case Const(dtype, value):
                return literal(expr.array.view("u2") if dtype.is_half else value, register_type(dtype))
            case Apply():
                return emit_operation(self.code, expr, [self(operand) for operand in expr.operands])
            case Scaled() | Fraction():
                return emit_instruction(self.code, expr, map(self, expr.children))
            case Binary():
                return self._index(expr)
            case FromIndex(value) | Lookup(value):
                return self(value)
            case NonNegative(index):
                return self._is_nonnegative(index)
            case Read(buffer, offset, when):
                return self._read(buffer, offset, when)
            case Reduce():
                return self._reduce(expr)
            case Kept():
                return self._keep(expr)
            case Recalled(_, _, place):
                return self._read(place.buffer, place.offset, place.when)
            case Fold():
                return self._fold(expr)
        raise CompilerFault(f"cannot emit {type(expr).__name__}")

    def _index(self, expr: Binary) -> Value:
        code, a, b = self.code, self(expr.left), self(expr.right)
        if isinstance(expr, Least | Greatest):
            return code.intrinsic("smin" if isinstance(expr, Least) else "smax", a, b)
        if not isinstance(expr, Quotient):
            return code.binary("sub", a, code.binary("mul", self(Quotient(expr.left, expr.right)), b))
        if not isinstance(expr.right, int):
            b = code.intrinsic("smax", b, literal(1))
        if not nonnegative(expr.left):
            # Flipping the bits of a negative dividend, and of its quotient, rounds down.
            sign = code.binary("ashr", a, 63)
            return code.binary("xor", code.binary("udiv", code.binary("xor", a, sign), b), sign)
        if a.lanes > 1 and isinstance(expr.right, int) and expr.bounds[1] * expr.right < 1 << 31:
            narrow = code.binary("udiv", code.convert("trunc", a, "i32"), expr.right)
            return code.convert("zext", narrow, "i64")
        return code.binary("udiv", a, b)

    def is_vector(self, *exprs: Any) -> bool:
        return self.lanes(*exprs) > 1

    def _all(self, conditions: Sequence[Value | None]) -> Any:
        result = None
        for condition in filter(None, conditions):
            result = self.code.binary("and", result, condition) if result else condition
        return result

    def _along_lanes(self, index: Size) -> tuple[Size, int] | None:
        """`index` in the first lane and its step from each lane to the next, if that is a constant."""
        step = None if self._lane is None else slope(index, self._lane)
        if self._lane is None or not isinstance(step, int) or self.is_vector(index - step * self._lane):
            return None
        return index - step * self._lane, step

    def _is_nonnegative(self, index: Size) -> Value:
        code, lanes = self.code, self.lanes(index)
        if lanes == 1 or (line := self._along_lanes(index)) is None or abs(line[1]) > 1 << 20:
            return code.binary("icmp sge", self(index), 0)
        # One comparison of 32-bit lanes with a scalar.
        start = code.convert("trunc", self(clamp(line[0], -1 << 30, 1 << 30)), "i32")
        return code.binary("icmp sge", start, lane_numbers([-line[1] * lane for lane in range(lanes)], "i32"))

    def _locate(self, buffer: Buffer, offset: Size, when: Scalar, lanes: int) -> _Access:
        code, base, element = self.code, self.buffers[buffer], memory_type(buffer.dtype)
        shared = self._all([self(part) for part in conjuncts(when) if not self.is_vector(part)])
        if lanes == 1:
            return _Access(code.address(base, element, self(offset)), shared, None, None)
        mask = self._all([self._mask, *(self(part) for part in conjuncts(when) if self.is_vector(part))])
        start, step = self._along_lanes(offset) or (offset, 0)
        if step not in SHORT_STRIDES:
            return _Access(code.address(base, element, code.splat(self(offset), lanes)), shared, mask, None)
        if step == 1:
            return _Access(code.address(base, element, self(start)), shared, mask, None)
        lowest = min(step * (lanes - 1), 0)
        places = [step * lane - lowest for lane in range(lanes)]
        mask = _spread(code, code.splat(mask or literal(1, "i1"), lanes), places)
        return _Access(code.address(base, element, self(start + lowest)), shared, mask, places)

    def lanes(self, *exprs: Any) -> int:
        return max((self.known[variable].lanes for variable in free(*exprs)), default=1)

    def _read(self, buffer: Buffer, offset: Size, when: Scalar) -> Value:
        lanes = self.lanes(offset, when)
        address, shared, mask, places = self._locate(buffer, offset, when, lanes)
        if address.lanes > 1:
            mask = self._all([mask, shared])
        elif shared:
            address = self.code.select(shared, address, ZEROS)
        value = self.code.load(address, memory_type(buffer.dtype), mask.lanes if mask and places else lanes, mask)
        value = self.code.shuffle(value, places) if places else value
        return self.code.binary("icmp ne", value, 0) if buffer.dtype is DType.BOOL else value

    def store(self, store: Store, offset: Size, value: Scalar, when: Scalar) -> None:
        """Emits `store`, with the given forms of its expressions."""
        if store.previous is None and self.is_vector(when) and not self.is_vector(offset, value):
            with self.code.when(self.code.any_lane(self._all([self(when), self._mask]))), self.scope({}):
                return self.store(store, offset, value, TRUE)
        old = {} if store.previous is None else {store.previous: self._read(store.buffer, offset, when)}
        with self.scope(old) if old else nullcontext():
            lanes = self.lanes(offset, value, when)
            stored = self.code.convert("zext", self(value), memory_type(value.dtype))
        address, shared, mask, places = self._locate(store.buffer, offset, when, lanes)
        stored = self.code.splat(stored, lanes)
        stored = _spread(self.code, stored, places) if places else stored
        with self.code.when(shared) if shared else nullcontext():
            self.code.store(stored, address, mask)

    def store_interleaved(self, buffer: Buffer, offset: Size, values: Sequence[Scalar]) -> None:
        """Each lane's `values` go side by side, from its `offset` on. The lanes' runs must follow one another."""
        code, count, lanes = self.code, len(values), self.lanes(offset)
        start, _ = self._along_lanes(offset) or (offset, 0)
        vectors = [code.splat(code.convert("zext", self(value), memory_type(value.dtype)), lanes) for value in values]
        joined = code.concatenate([*vectors, vectors[0]][: count + count % 2])
        for first in range(0, count * lanes, lanes):
            sources = [divmod(place, count) for place in range(first, first + lanes)]
            value = code.shuffle(joined, [number * lanes + lane for lane, number in sources])
            mask = self._mask and code.shuffle(self._mask, [lane for lane, _ in sources])
            code.store(value, code.address(self.buffers[buffer], value.element, self(start + first)), mask)

    def prefetch(self, buffer: Buffer, offset: Size) -> None:
        """Into the second level of the cache. Any offset is harmless."""
        address = self.code.address(self.buffers[buffer], memory_type(buffer.dtype), self(offset))
        self.code.call("llvm.prefetch.p0", [address, *(literal(flag, "i32") for flag in (0, 2, 1))])

    @contextmanager
    def when(self, condition: Scalar) -> Iterator[None]:
        with nullcontext() if condition is TRUE else self.code.when(self(condition)), self.scope({}):
            yield

    @contextmanager
    def in_lanes(self, lane: Axis, count: Size | None = None) -> Iterator[None]:
        """Binds `lane` to the lanes of a vector, of which the first `count` are in use."""
        lanes: Any = lane.extent
        outer = self._lane, self._mask
        self._lane, self._mask = lane, None
        if count is not None:
            in_use = self.code.convert("trunc", self.code.intrinsic("smin", self(count), literal(lanes)), "i32")
            self._mask = self.code.binary("icmp slt", lane_numbers(range(lanes), "i32"), in_use)
        with self.scope({lane: lane_numbers(range(lanes))}):
            yield
        self._lane, self._mask = outer

    def loop(
        self, axis: Axis, exprs: Exprs, body: Body, carried: Sequence[Value] = (), span: tuple[Size, Size] | None = None
    ) -> list[Value]:
        self.hoist(exprs)
        start, stop = span or (0, axis.extent)
        with self.code.loop(self(start), self(stop), carried) as loop, self.scope({axis: loop.index}):
            loop.following = body(exprs, loop.values)
        return loop.values

    def vector_loop(
        self,
        axis: Axis,
        lanes: int,
        exprs: Exprs,
        body: Body,
        carried: Sequence[Value] = (),
        span: tuple[Size, Size] | None = None,
    ) -> list[Value]:
        """Like `loop`, `lanes` points at a time. `span` counts vectors. A partial one comes last, under a mask."""
        if lanes == 1:
            return self.loop(axis, exprs, body, carried, span)
        block, lane = Axis(ceil_div(axis.extent, lanes)), Axis(lanes)
        start, stop = span or (0, block.extent)
        whole, exprs = axis.extent // lanes, substitute_all(exprs, {axis: block * lanes + lane})
        parts: list[tuple[Size, Size, Size | None]] = []
        if whole != 0:
            parts.append((start, Least(stop, whole) if span else whole, None))
        if whole != block.extent:
            parts.append((Greatest(start, whole) if span else whole, stop, axis.extent - whole * lanes))
        for first, last, count in parts:

            def masked(exprs: Exprs, values: list[Value], count: Size | None = count) -> Sequence[Value]:
                with self.in_lanes(lane, count):
                    following = body(exprs, values)
                    mask = self._mask
                return [self.code.select(mask, a, b) if mask else a for a, b in zip(following, values, strict=True)]

            carried = self.loop(block, exprs, masked, carried, (first, last))
        return list(carried)

    def _reduce(self, loop: Reduce) -> list[Value]:
        combiner, outer_lanes = loop.combiner, self.lanes(loop)
        own_axis = own_vector_axis(loop) if outer_lanes == 1 else None
        own_lanes = 1 if own_axis is None else lanes_for(own_axis, loop.values, self.machine)
        identity = [self.code.splat(self(value), outer_lanes * own_lanes) for value in combiner.identity]
        order = sorted(loop.axes, key=lambda axis: axis is own_axis)

        def accumulate(depth: int, exprs: Exprs) -> list[Value]:
            """Each loop sums from zero, so that rounding errors do not pile up in one accumulator."""
            if depth == len(order):
                return [self(expr) for expr in exprs]
            axis = order[depth]
            lanes = own_lanes if axis is own_axis else 1

            def step(exprs: Exprs, state: list[Value]) -> list[Value]:
                for read, stride in far_reads(exprs, axis) if depth == len(order) - 1 and outer_lanes > 1 else []:
                    self._prefetch_lanes(read.buffer, read.offset + _AHEAD * stride)
                return self.combine(combiner, state, accumulate(depth + 1, exprs))

            count = ceil_div(axis.extent, lanes)
            if not combiner.is_float_sum or nonnegative(2 * _RUN - count):
                return self.vector_loop(axis, lanes, exprs, step, identity)
            run = Axis(ceil_div(count, _RUN))
            span = (run * _RUN, Least(run * _RUN + _RUN, count))

            def add_run(exprs: Exprs, state: list[Value]) -> list[Value]:
                return self.combine(combiner, state, self.vector_loop(axis, lanes, exprs, step, identity, span))

            return self.loop(run, exprs, add_run, identity)

        state = accumulate(0, loop.values)
        while (own_lanes := own_lanes // 2) > 0:
            low, high = (
                [self.code.shuffle(value, range(first, first + own_lanes)) for value in state]
                for first in (0, own_lanes)
            )
            state = self.combine(combiner, low, high)
        return state

    def _prefetch_lanes(self, buffer: Buffer, offset: Size) -> None:
        start, step = self._along_lanes(offset) or (offset, 0)
        for line in range(0, self.lanes(offset) if step == 1 else 0, 64 // buffer.dtype.bytes):
            self.prefetch(buffer, start + line)

    def _keep(self, kept: Kept) -> Value:
        for place in kept.places:
            if place.buffer not in self.buffers:
                self.buffers[place.buffer] = self.code.stack_memory(typical(place.buffer.length) * kept.dtype.bytes)
            self.store(Store(place.buffer, place.offset, kept.value), place.offset, kept.value, place.when)
        for read in kept.upcoming:
            self._prefetch_lanes(read.buffer, read.offset)
        return self(kept.value)

    def _fold(self, fold: Fold) -> list[Value]:
        def variables(turn: Value, state: Sequence[Value]) -> dict[Any, Value]:
            return dict(zip(fold.binds(), (turn, *state), strict=True))

        code, lanes = self.code, self.lanes(fold)
        # State that is the same in every lane stays scalar, and so do the positions computed from it.
        varying = fold.state_that_varies(variable for variable in fold.free if self.known[variable].lanes > 1)
        pairs = zip(fold.state, fold.initial, strict=True)
        initial = [code.splat(self(value), lanes if variable in varying else 1) for variable, value in pairs]
        self.hoist((*fold.following, fold.proceed))
        count = self(fold.axis.extent)
        if fold.proceed is not TRUE:
            with self.scope(variables(literal(0), initial)):
                count = code.select(code.any_lane(self(fold.proceed)), count, literal(0))
        with code.loop(literal(0), count, initial) as loop, self.scope(variables(loop.index, loop.values)):
            loop.following = [self(value) for value in fold.following]
            if fold.proceed is not TRUE:
                active: Any = self._all([self(fold.proceed), self._mask if self.is_vector(fold.proceed) else None])
                loop.following = [code.select(active, *pair) for pair in zip(loop.following, loop.values, strict=True)]
                loop.proceed = code.any_lane(active)
        return [code.splat(value, lanes) for value in loop.values]
