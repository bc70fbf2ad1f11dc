"""Writes the body of a Triton function.

Every value is a scalar or a two-dimensional block. An axis that runs along a block's rows is bound to a column of
positions, and one along its columns to a row, so broadcasting gives each expression the shape it needs.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from ...ir.expr import free
from ...ir.index import Axis, Size, ceil_div, least, nonnegative
from ...ir.loops import Combiner
from ...ir.scalar import TRUE, Scalar
from ..evaluator import Evaluator


class Spread(NamedTuple):
    """How a variable lies in a block, and which of its positions are real."""

    rows: int = 1
    columns: int = 1
    mask: str | None = None


class Writer(Evaluator[str]):
    def __init__(self, is_narrow: bool) -> None:
        super().__init__()
        self._index_type = "tl.int32" if is_narrow else "tl.int64"
        self.lines: list[str] = []
        self.unrolls = False
        self.is_early = False  # Whether the kernel before this one may still be running.
        self._numbers, self._indent = itertools.count(), 1

    def do(self, statement: str) -> None:
        self.lines.append("    " * self._indent + statement)

    def let(self, text: str) -> str:
        name = f"v{next(self._numbers)}"
        self.do(f"{name} = {text}")
        return name

    def index(self, text: str) -> str:
        return self.let(f"tl.cast({text}, {self._index_type})")

    def assign(self, names: Sequence[str], values: Sequence[str]) -> None:
        for name, value in zip(names, [self.let(value) for value in values], strict=True):
            self.do(f"{name} = {value}")

    def wait(self) -> None:
        """From here on, the kernel may touch what earlier kernels touch."""
        if self.is_early:
            self.do("take_turn()")
        self.is_early = False

    @contextmanager
    def under(self, heading: str) -> Iterator[None]:
        self.wait()
        self.do(heading)
        self._indent += 1
        with self.scope({}):
            yield
        self._indent -= 1

    @contextmanager
    def loop(self, count: Size) -> Iterator[str]:
        if count == 1:
            with self.scope({}):
                yield self.index("0")
            return
        index = f"v{next(self._numbers)}"
        function = "tl.static_range" if self.unrolls and isinstance(count, int) else "range"
        with self.under(f"for {index} in {function}({self(count)}):"):
            yield self.index(index)

    @contextmanager
    def accumulating(
        self, count: Size, state: list[str], combiner: Combiner, run: int | None
    ) -> Iterator[tuple[str, list[str]]]:
        """A loop, and what its body adds to. Every `run` rounds that is emptied into `state`, so errors stay small."""
        if run is None or nonnegative(2 * run - count):
            with self.loop(count) as index:
                yield index, state
            return
        outer = Axis(ceil_div(count, run))
        with self.loop(outer.extent) as number:
            self.place(outer, number)
            partial = [self.let(f"tl.zeros_like({value})") for value in state]
            with self.loop(least(count - outer * run, run)) as index:
                yield self.let(f"{number} * {run} + {index}"), partial
            self.assign(state, self.combine(combiner, state, partial))

    def spread(self, axis: Axis, block: str, rows: int = 1, columns: int = 1) -> None:
        """Binds `axis` to its positions in the block with that number."""
        length = rows * columns
        shape = "[:, None]" if columns == 1 else "[None, :]"
        positions = self.let(f"{block} * {length} + tl.arange(0, {length}){shape}.to({self._index_type})")
        mask = None if axis.extent % length == 0 else self.let(f"{positions} < {self(axis.extent)}")
        self.bind({axis: positions})
        self.known[Spread, axis] = Spread(rows, columns, mask)

    def place(self, axis: Axis, position: str) -> None:
        """Binds `axis` to one position."""
        self.bind({axis: self.index(position)})

    def _spreads_of(self, *exprs: Any) -> list[Spread]:
        variables = sorted(free(*exprs), key=lambda variable: variable.serial)
        return [self.known[Spread, variable] for variable in variables if (Spread, variable) in self.known]

    def shape(self, *exprs: Any) -> tuple[int, int]:
        spreads = [Spread(), *self._spreads_of(*exprs)]
        return max(spread.rows for spread in spreads), max(spread.columns for spread in spreads)

    def mask(self, *exprs: Any, when: Scalar = TRUE) -> str | None:
        parts = [spread.mask for spread in self._spreads_of(*exprs, when)] + [None if when is TRUE else self(when)]
        return " & ".join(dict.fromkeys(filter(None, parts))) or None

    def filled(self, value: str, shape: tuple[int, int]) -> str:
        return self.let(f"tl.broadcast_to({value}, {list(shape)})")

    def integer(self, number: int) -> str:
        return f"({number})" if number < 0 else str(number)

    def add(self, a: str, b: str) -> str:
        return self.let(f"{a} + {b}")

    def multiply(self, a: str, b: str) -> str:
        return self.let(f"{a} * {b}")
