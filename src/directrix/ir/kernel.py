"""The kernel level, which every back end emits: loop nests over flat buffers, and the plan that runs them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from .dtypes import DType
from .expr import Identified, Replace, free, walk
from .index import Axis, Size, Symbol
from .loops import Contract, Scan, is_no_loop
from .scalar import FALSE, TRUE, Scalar, const


@dataclass(eq=False)
class Buffer(Identified):
    """`length` elements of memory. A constant's buffer has its `contents`."""

    dtype: DType
    length: Size
    contents: np.ndarray | None = field(default=None, repr=False)

    def read(self, offset: Size, when: Scalar = TRUE) -> Scalar:
        return const(0, self.dtype) if when is FALSE or self.length == 0 else Read(self, offset, when)


@dataclass(frozen=True, eq=False)
class Read(Scalar):
    """`buffer[offset]` where `when` holds. Elsewhere it is zero, and touches no memory."""

    buffer: Buffer
    offset: Size
    when: Scalar

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self.buffer.dtype

    def parts(self) -> Iterable[Any]:
        return self.offset, self.when

    def rebuild(self, new: Replace) -> Scalar:
        return self.buffer.read(new(self.offset), new(self.when))


def reads_outside_loops(exprs: Iterable[Any]) -> list[Read]:
    return [expr for expr in walk(exprs, is_no_loop) if isinstance(expr, Read)]


@dataclass(frozen=True, eq=False)
class Store:
    """Writes `value` to `buffer[offset]` where `when` holds. In `value`, `previous` stands for what was there."""

    buffer: Buffer
    offset: Size
    value: Scalar
    when: Scalar = TRUE
    previous: Scalar | None = None

    def expressions(self) -> tuple[Any, ...]:
        return self.offset, self.value, self.when


@dataclass(frozen=True, eq=False)
class Kernel:
    """Runs `stores` at every point of `grid` and `inner`.

    Points of the grid are independent. The `inner` axes loop within one, so they share what depends on the grid
    alone; if `ordered`, they must run in row-major order.

    A kernel with a `product` has the grid (batch, row, column), and contracts over (tap, depth), and for bytes
    then over the four in a word. Its left operand does not depend on the column, nor its right one on the row.
    """

    grid: tuple[Axis, ...]
    inner: tuple[Axis, ...]
    stores: tuple[Store, ...]
    ordered: bool = False
    origin: tuple[str, ...] = ()

    def expressions(self) -> tuple[Any, ...]:
        return tuple(expr for store in self.stores for expr in store.expressions())

    def with_expressions(self, expressions: Sequence[Any]) -> Kernel:
        triples = zip(self.stores, expressions[::3], expressions[1::3], expressions[2::3], strict=True)
        stores = tuple(replace(store, offset=at, value=value, when=when) for store, at, value, when in triples)
        return replace(self, stores=stores)

    @cached_property
    def subexpressions(self) -> list[Any]:
        return list(walk(self.expressions()))

    @cached_property
    def product(self) -> Contract | None:
        return next((expr for expr in reversed(self.subexpressions) if isinstance(expr, Contract)), None)

    @cached_property
    def scans(self) -> list[Scan]:
        return [expr for expr in self.subexpressions if isinstance(expr, Scan)]

    @cached_property
    def reads(self) -> list[Read]:
        return [expr for expr in self.subexpressions if isinstance(expr, Read)]

    @cached_property
    def buffers(self) -> tuple[Buffer, ...]:
        accesses: list[Read | Store] = [*self.stores, *self.reads]
        return tuple(dict.fromkeys(access.buffer for access in accesses))

    @cached_property
    def sizes(self) -> tuple[Symbol | Axis, ...]:
        """The symbols and loop counters that the kernel takes as arguments."""
        axes = self.grid + self.inner
        variables = free(*self.expressions(), *(axis.extent for axis in axes)).difference(axes)
        return tuple(sorted((v for v in variables if isinstance(v, Symbol | Axis)), key=lambda v: v.serial))


@dataclass(frozen=True, eq=False)
class Repeat:
    """Runs `steps` for each value of `counter`, while the flag in `proceed`, if there is one, is set."""

    counter: Axis
    proceed: Buffer | None
    steps: tuple[Step, ...]


@dataclass(frozen=True, eq=False)
class Choose:
    condition: Buffer
    if_true: tuple[Step, ...]
    if_false: tuple[Step, ...]


@dataclass(frozen=True, eq=False)
class Spread:
    """Runs `steps` for each value of `counter`, in any order. Each thread has `private` buffers of its own."""

    counter: Axis
    private: frozenset[Buffer]
    steps: tuple[Step, ...]
    # Holds the private buffers of all threads.
    scratch: Buffer = field(default_factory=lambda: Buffer(DType.UINT8, 0))


Step = Kernel | Repeat | Choose | Spread


def steps_in(step: Repeat | Choose | Spread) -> tuple[Step, ...]:
    return step.if_true + step.if_false if isinstance(step, Choose) else step.steps


def every_step(steps: Iterable[Step]) -> Iterator[Step]:
    """Each of `steps`, followed by those inside it."""
    for step in steps:
        yield step
        if not isinstance(step, Kernel):
            yield from every_step(steps_in(step))


def kernels_in(steps: Iterable[Step]) -> Iterator[Kernel]:
    return (step for step in every_step(steps) if isinstance(step, Kernel))


def buffers_in(step: Step) -> list[Buffer]:
    if isinstance(step, Kernel):
        return list(step.buffers)
    inner = [buffer for each in steps_in(step) for buffer in buffers_in(each)]
    if isinstance(step, Spread):
        return [step.scratch, *(buffer for buffer in inner if buffer not in step.private)]
    flag = step.proceed if isinstance(step, Repeat) else step.condition
    return [flag, *inner] if flag else inner


@dataclass(eq=False)
class Segment:
    """Steps that run without the host. Afterwards, `measures` holds a size that is found at status[1]."""

    steps: list[Step] = field(default_factory=list)
    measures: Symbol | None = None
    workspace: Buffer = field(default_factory=lambda: Buffer(DType.UINT8, 0))


@dataclass(eq=False)
class Plan:
    """A whole program as kernels. A check that fails writes its position in `messages`, plus one, to status[0]."""

    inputs: list[Buffer]
    outputs: list[Buffer]
    status: Buffer
    segments: list[Segment]
    messages: list[str]
    # Where each temporary lives: a workspace, and an offset in bytes.
    places: dict[Buffer, tuple[Buffer, Size]] = field(default_factory=dict)
    # How many threads there are, and which of them is running.
    threads: Symbol = field(default_factory=lambda: Symbol("threads"))
    thread: Symbol = field(default_factory=lambda: Symbol("thread"))

    def kernels(self) -> list[Kernel]:
        return [kernel for segment in self.segments for kernel in kernels_in(segment.steps)]

    def constants(self) -> list[Buffer]:
        used = (buffer for segment in self.segments for step in segment.steps for buffer in buffers_in(step))
        return [buffer for buffer in dict.fromkeys(used) if buffer.contents is not None]

    def place(self, buffer: Buffer) -> tuple[Buffer, Size]:
        return self.places.get(buffer, (buffer, 0))
