"""Emits scalar expressions as Triton source."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from ...ir.dtypes import DType
from ...ir.errors import CompilerFault
from ...ir.expr import substitute_all
from ...ir.index import Axis, Binary, Greatest, Least, Quotient, Size, ceil_div, nonnegative
from ...ir.kernel import Buffer, Read, Store
from ...ir.loops import Combiner, Contract, Fold, Reduce
from ...ir.scalar import TRUE, Apply, Const, FromIndex, Lookup, NonNegative, Scalar, const
from ...passes.inline import contains
from ...passes.legalize import legalized
from ...passes.mathlib.floats import round_to_even
from ...passes.nest import flatten_axes
from .instructions import OPAQUE, Instruction
from .tiles import SMALLEST_DOT, dot_side, power_of_two
from .writer import Spread, Writer

_TEMPLATES = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} // {}",
    "rem": "{} % {}",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "shl": "{} << {}",
    "shr": "{} >> {}",
    "lt": "{} < {}",
    "le": "{} <= {}",
    "eq": "{} == {}",
    "ne": "{} != {}",
    "neg": "-{}",
    "min": "tl.minimum({}, {})",
    "max": "tl.maximum({}, {})",
    "abs": "tl.abs({})",
    "floor": "tl.floor({})",
    "ceil": "tl.ceil({})",
    "fma": "tl.fma({}, {}, {})",
    "select": "tl.where({}, {}, {})",
}
# Triton's own float32 division and root are approximate, and its negation loses the sign of zero.
_FLOAT_TEMPLATES = {
    DType.FLOAT32: {"div": "tl.div_rn({}, {})", "sqrt": "tl.sqrt_rn({})", "neg": "{} * -1.0"},
    DType.FLOAT64: {"div": "{} / {}", "sqrt": "tl.sqrt({})", "neg": "{} * -1.0"},
}

_RUN = 256


def triton_type(dtype: DType) -> str:
    return "tl.int1" if dtype is DType.BOOL else f"tl.{dtype}"


class Emitter(Writer):
    def __init__(self, is_narrow: bool) -> None:
        super().__init__(is_narrow)
        self.widest = 1  # The most columns that a reduction may spread over.
        self.helpers: dict[Combiner, list[str]] = {}
        self.names: dict[Any, str] = {}  # Of buffers and descriptors.

    def emit(self, expr: Any) -> Any:
        match expr:
            case Const():
                return self.let(self._constant(expr))
            case Apply("round", _, (operand,)):
                return self(round_to_even(operand))
            case Apply("cast" | "bitcast" as operation, dtype, (operand,)):
                return self.let(f"{self(operand)}.to({triton_type(dtype)}, bitcast={operation == 'bitcast'})")
            case Apply(operation, _, operands):
                template = (_TEMPLATES | _FLOAT_TEMPLATES.get(operands[-1].dtype, {}))[operation]
                return self.let(template.format(*map(self, operands)))
            case Instruction(template, operands):
                return self.let(template.format(*map(self, operands)))
            case Binary():
                return self._binary(expr)
            case FromIndex(index):
                return self.let(f"{self(index)}.to(tl.int64)")
            case Lookup(value):
                return self(value)
            case NonNegative(index):
                return self.let(f"{self(index)} >= 0")
            case Read(buffer, offset, when):
                return self._read(buffer, offset, when)
            case Reduce():
                return self._reduce(expr)
            case Contract():
                return self._inner_product(expr)
            case Fold():
                return self._fold(expr)
        raise CompilerFault(f"cannot emit {type(expr).__name__}")

    @staticmethod
    def _constant(constant: Const) -> str:
        dtype = constant.dtype
        if not dtype.is_float:
            return f"tl.full([], {int(constant.value)}, {triton_type(dtype)})"
        # By its bits, as a literal cannot spell every float.
        bits = int(constant.array.view(dtype.signed.numpy))
        return f"tl.full([], {bits}, {triton_type(dtype.signed)}).to({triton_type(dtype)}, bitcast=True)"

    def _binary(self, expr: Binary) -> str:
        a, b = self(expr.left), self(expr.right)
        if isinstance(expr, Least | Greatest):
            return self.let(f"tl.{'minimum' if isinstance(expr, Least) else 'maximum'}({a}, {b})")
        if not isinstance(expr.right, int):
            b = self.let(f"tl.maximum({b}, 1)")
        if nonnegative(expr.left):
            return self.let(f"{a} {'//' if isinstance(expr, Quotient) else '%'} {b}")
        quotient = self.let(f"tl.where({a} < 0, {a} - {b} + 1, {a}) // {b}")
        return quotient if isinstance(expr, Quotient) else self.let(f"{a} - {quotient} * {b}")

    def _pointer(self, buffer: Buffer, offset: Size, *others: Any) -> str:
        """A pointer for each position of the block that `offset` and `others` vary over."""
        pointer, shape = f"{self.names[buffer]} + {self(offset)}", self.shape(offset, *others)
        return pointer if others and shape == self.shape(offset) != (1, 1) else self.filled(pointer, shape)

    def _read(self, buffer: Buffer, offset: Size, when: Scalar) -> str:
        mask = self.mask(offset, when=when)
        pointer = self._pointer(buffer, offset, when)
        if buffer.contents is None:
            self.wait()
        value = self.let(f"tl.load({pointer}{f', {mask}, 0' if mask else ''})")
        return self.let(f"{value} != 0") if buffer.dtype is DType.BOOL else value

    def store(self, store: Store, offset: Size, value: Scalar, when: Scalar, over: Sequence[Axis] = ()) -> None:
        """Emits `store`, with the given forms of its expressions. `value` also spans the axes in `over`."""
        old = {} if store.previous is None else {store.previous: self._read(store.buffer, offset, when)}
        # Stores share their values, which a later one must not compute again from what an earlier one overwrote.
        with self.scope(old) if old else nullcontext():
            stored = self(value) + (".to(tl.uint8)" if value.dtype is DType.BOOL else "")
        pointer, mask = (
            self._pointer(store.buffer, offset, value, when, *over),
            self.mask(offset, value, *over, when=when),
        )
        self.wait()
        self.do(f"tl.store({pointer}, {stored}, {mask})")

    def _helper(self, combiner: Combiner) -> str:
        """The name of a function for `combiner`."""
        if combiner not in self.helpers:
            inner = Emitter(is_narrow=False)
            names = [f"a{at}" for at in range(2 * len(combiner.left))]
            results = inner.combine(combiner, names[: len(combiner.left)], names[len(combiner.left) :])
            head = f"def combine{len(self.helpers)}({', '.join(names)}):"
            self.helpers[combiner] = ["@triton.jit", head, *inner.lines, f"    return {', '.join(results)}"]
        return f"combine{list(self.helpers).index(combiner)}"

    def _reduce(self, loop: Reduce) -> list[str]:
        axis, positions = flatten_axes(loop.axes)
        values, (rows, outer_columns) = substitute_all(loop.values, positions), self.shape(loop)
        columns = min(power_of_two(axis.extent), self.widest) if outer_columns == 1 else 1
        columns = max(columns, SMALLEST_DOT) if outer_columns == 1 and contains(values, Contract) else columns
        shape = (rows, outer_columns * columns)
        state = [self.filled(self(value), shape) for value in loop.combiner.identity]
        self.hoist(values)
        run = _RUN if loop.combiner.is_float_sum else None
        with self.accumulating(ceil_div(axis.extent, columns), state, loop.combiner, run) as (index, partial):
            self.spread(axis, index, columns=columns) if columns > 1 else self.place(axis, index)
            following = self.combine(loop.combiner, partial, [self(value) for value in values])
            if mask := self.mask(axis):
                following = [f"tl.where({mask}, {new}, {old})" for new, old in zip(following, partial, strict=True)]
            self.assign(partial, following)
        if columns == 1:
            return state
        return [self.let(f"{value}[:, None]") for value in self.across_columns("reduce", loop.combiner, state)]

    def across_columns(self, function: str, combiner: Combiner, blocks: Sequence[str]) -> list[str]:
        """Triton's `reduce` or `associative_scan`."""
        operands = f"({', '.join(blocks)},)" if len(blocks) > 1 else blocks[0]
        result = self.let(f"tl.{function}({operands}, 1, {self._helper(combiner)})")
        return [f"{result}[{at}]" for at in range(len(blocks))] if len(blocks) > 1 else [result]

    def operand(self, value: Scalar, depth: Axis, piece: str, shape: tuple[int, int], side: str) -> str:
        """One piece of a product's operand, with `depth` along the rows or the columns of the block."""
        with self.scope({}):
            self.spread(depth, piece, **{side: shape[side == "columns"]})
            block = self(value)
            # A read gives zeros past the end of the contraction by itself.
            if not (isinstance(value, Read) and depth in value.free) and (mask := self.mask(depth)):
                block = self.let(f"tl.where({mask}, {block}, {self(const(0, value.dtype))})")
            return self.filled(block, shape)

    def dot(self, product: Contract, left: str, right: str, sums: str) -> None:
        # Three TF32 products of split operands have the accuracy of float32.
        precision = ', input_precision="tf32x3"' if product.left.dtype is DType.FLOAT32 else ""
        self.do(f"{sums} = tl.dot({left}, {right}, {sums}{precision}, out_dtype={triton_type(product.dtype)})")

    def finish_dot(self, product: Contract, sums: str) -> None:
        """Keeps a product whose left operand is computed from running on into its loop's next round.

        Hopper reads such an operand from registers while the program goes on, and the assembler then reuses them too
        early. A use of the sums makes Triton wait.
        """
        is_loaded = isinstance(product.left, Read) and product.axes[-1] in product.left.free
        if not is_loaded or self.shape(product.left)[0] == 1:
            self.do(f"{sums} = {OPAQUE.format(sums)}")

    def queries(self, scores: Contract) -> str:
        """The whole left operand of attention's first product."""
        if (key := (Contract, scores.left)) not in self.known:
            shape = self.shape(scores.left)[0], dot_side(scores.axes[0].extent)
            self.known[key] = self.operand(scores.left, scores.axes[0], "0", shape, "columns")
        return self.known[key]

    def _inner_product(self, product: Contract) -> list[str]:
        """The scores of fused attention."""
        (rows, left_columns), (right_rows, columns) = self.shape(product.left), self.shape(product.right)
        is_matrix = left_columns == right_rows == 1 and min(rows, columns) >= SMALLEST_DOT and len(product.axes) == 1
        if not is_matrix or product.left.dtype is not product.right.dtype or product.dtype is not DType.FLOAT32:
            return self(*legalized([product.as_reduce()]))
        (depth,), sums = product.axes, self.let(f"tl.zeros({[rows, columns]}, tl.float32)")
        keys = self.operand(product.right, depth, "0", (dot_side(depth.extent), columns), "rows")
        self.dot(product, self.queries(product), keys, sums)
        return [sums]

    def _fold(self, fold: Fold) -> list[str]:
        shape, mask = self.shape(fold), self.mask(fold)
        state = [self.filled(self(value), shape) for value in fold.initial]
        self.hoist((*fold.following, fold.proceed))
        turn, going = self.index("0"), self.let("tl.full([], 1, tl.int32)")
        with self.under(f"while ({turn} < {self(fold.axis.extent)}) & ({going} != 0):"):
            self.bind(dict(zip(fold.state, state, strict=True)))
            self.place(fold.axis, turn)
            self.known.update({(Spread, variable): Spread(*shape, mask) for variable in fold.state})
            following, goes_on = [self.filled(self(value), shape) for value in fold.following], going
            # Finding out whether any element is still active takes a barrier.
            if fold.proceed is not TRUE:
                active = self.filled(self(fold.proceed) + (f" & {mask}" if mask else ""), shape)
                following = [f"tl.where({active}, {new}, {old})" for new, old in zip(following, state, strict=True)]
                goes_on = f"tl.max({active}.to(tl.int32))"
            self.assign([*state, turn, going], [*following, f"{turn} + 1", goes_on])
        return state
