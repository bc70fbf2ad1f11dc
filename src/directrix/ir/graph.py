"""Tensor programs: tensors, the nodes that define them, and blocks of nodes in running order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .dtypes import Coding, DType, ElementType
from .errors import CompilerFault
from .expr import Identified, Replace, free, walk
from .index import Axis, Shape, Size, Symbol, volume
from .scalar import FALSE, Scalar, const, in_range, to_index


@dataclass(eq=False, repr=False)
class Tensor(Identified):
    """A value with a shape and a type. Indexing it gives the expression for one element."""

    shape: Shape
    dtype: DType
    # How the tensor was traced. Passes read a block's nodes, never these.
    source: Node | None = None
    checks: tuple[Check, ...] = ()
    known: dict[tuple[int, ...], Scalar | None] = field(default_factory=dict)
    peek: Callable[[int], Size] | None = None
    follows_peek: bool = False
    # What the integers stand for. Only front ends look at it.
    coding: Coding | None = None

    @staticmethod
    def of(shape: Shape, element_type: ElementType) -> Tensor:
        if isinstance(element_type, Coding):
            return Tensor(shape, element_type.storage, coding=element_type)
        return Tensor(shape, element_type)

    @property
    def element_type(self) -> ElementType:
        return self.coding or self.dtype

    @property
    def would_peek(self) -> bool:
        """Whether its values come from those of integer inputs, each of which would become part of the guard."""
        return self.follows_peek or self.peek is not None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return volume(self.shape)

    def __getitem__(self, positions: Size | Scalar | Sequence[Size | Scalar]) -> Scalar:
        listed = positions if isinstance(positions, Sequence) else (positions,)
        index = tuple(to_index(at) if isinstance(at, Scalar) else at for at in listed)
        if len(index) != self.rank:
            raise CompilerFault(f"{len(index)} positions given for {self}")
        return const(0, self.dtype) if in_range(index, self.shape) is FALSE else Load(self, index)

    # Without this, Python would iterate by indexing, for ever.
    __iter__ = None

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(frozen=True, eq=False)
class Load(Scalar):
    """An element of a tensor, or zero outside it. No data can therefore make a program read out of bounds."""

    tensor: Tensor
    index: Shape

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self.tensor.dtype

    @cached_property
    def inside(self) -> Scalar:
        return in_range(self.index, self.tensor.shape)

    def parts(self) -> Iterable[Any]:
        return self.index

    def rebuild(self, new: Replace) -> Scalar:
        return self.tensor[tuple(map(new, self.index))]


def loads(roots: Iterable[Any]) -> list[Load]:
    return [expr for expr in walk(roots) if isinstance(expr, Load)]


@dataclass(eq=False, repr=False)
class Node(Identified):
    """`origin` names the front end's operators that this node computes."""

    outputs: tuple[Tensor, ...]
    origin: tuple[str, ...] = field(default=(), kw_only=True)

    @property
    def output(self) -> Tensor:
        (only,) = self.outputs
        return only

    def expressions(self) -> tuple[Any, ...]:
        return ()

    def with_expressions(self, expressions: Sequence[Any]) -> Self:
        return self

    def operands(self) -> tuple[Tensor, ...]:
        """The tensors that this node takes whole, rather than through loads."""
        return ()

    def blocks(self) -> tuple[Block, ...]:
        return ()

    def with_blocks(self, change: Callable[[Block], Block]) -> Self:
        return self

    @cached_property
    def inputs(self) -> tuple[Tensor, ...]:
        captured = (tensor for block in self.blocks() for tensor in block.captured())
        loaded = (load.tensor for load in loads(self.expressions()))
        return tuple(dict.fromkeys((*self.operands(), *loaded, *captured)))

    def symbols(self) -> frozenset[Any]:
        """The sizes and loop counters that this node depends on."""
        sizes = [size for tensor in (*self.outputs, *self.inputs) for size in tensor.shape]
        axes = getattr(self, "axes", ())
        own = free(*self.expressions(), *sizes, *(axis.extent for axis in axes)).difference(axes)
        return own.union(*(node.symbols() for block in self.blocks() for node in block.nodes))


@dataclass(eq=False, repr=False)
class Constant(Node):
    value: np.ndarray


@dataclass(eq=False, repr=False)
class Map(Node):
    """`output[axes] = value`."""

    axes: tuple[Axis, ...]
    value: Scalar

    def expressions(self) -> tuple[Any, ...]:
        return (self.value,)

    def with_expressions(self, expressions: Sequence[Any]) -> Self:
        return replace(self, value=expressions[0])


@dataclass(eq=False, repr=False)
class Scatter(Node):
    """`base`, with `value` written at `index` for each point of `axes`, in row-major order.

    Nothing is written outside the tensor, or where `when` is false. `combine` names an operation that merges the old
    element with the new one. `distinct` promises that no two points write the same element.
    """

    base: Tensor
    axes: tuple[Axis, ...]
    index: Shape
    value: Scalar
    when: Scalar
    combine: str | None = None
    distinct: bool = False

    def expressions(self) -> tuple[Any, ...]:
        return self.value, self.when, *self.index

    def with_expressions(self, expressions: Sequence[Any]) -> Self:
        return replace(self, value=expressions[0], when=expressions[1], index=tuple(expressions[2:]))

    def operands(self) -> tuple[Tensor, ...]:
        return (self.base,)


@dataclass(eq=False, repr=False)
class Sort(Node):
    """The first positions, as many as the output holds, that order the last axis of `keys`. Stable; NaN is greatest."""

    keys: Tensor
    descending: bool

    def operands(self) -> tuple[Tensor, ...]:
        return (self.keys,)


@dataclass(eq=False, repr=False)
class Report(Node):
    """A node that hands one value to the runtime."""

    value: Scalar

    def expressions(self) -> tuple[Any, ...]:
        return (self.value,)

    def with_expressions(self, expressions: Sequence[Any]) -> Self:
        return replace(self, value=expressions[0])


@dataclass(eq=False, repr=False)
class Measure(Report):
    """Defines a size that depends on data. What follows runs in a new segment."""

    symbol: Symbol


@dataclass(eq=False, repr=False)
class Check(Report):
    """Fails the call, after it has run, unless `value` holds."""

    message: str


@dataclass(eq=False, repr=False)
class Loop(Node):
    """Runs `body` for each value of `counter`. Its results are its next parameters, and at last the outputs.

    With `conditional`, the first carried tensor is a scalar that ends the loop once it is false.
    """

    initial: tuple[Tensor, ...]
    counter: Axis
    body: Block
    conditional: bool

    def operands(self) -> tuple[Tensor, ...]:
        return self.initial

    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)

    def with_blocks(self, change: Callable[[Block], Block]) -> Self:
        return replace(self, body=change(self.body))

    def symbols(self) -> frozenset[Any]:
        return super().symbols() - {self.counter} | free(self.counter.extent)


@dataclass(eq=False, repr=False)
class Branch(Node):
    condition: Tensor
    if_true: Block
    if_false: Block

    def operands(self) -> tuple[Tensor, ...]:
        return (self.condition,)

    def blocks(self) -> tuple[Block, ...]:
        return self.if_true, self.if_false

    def with_blocks(self, change: Callable[[Block], Block]) -> Self:
        return replace(self, if_true=change(self.if_true), if_false=change(self.if_false))


@dataclass(frozen=True, eq=False)
class Block:
    """Nodes in running order. They may also read the tensors of enclosing blocks.

    `updates` maps a result's position to the parameter whose storage receives it. It expresses a loop's carried
    values, and a program's state and in-place outputs.
    """

    parameters: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    results: tuple[Tensor, ...]
    updates: Mapping[int, int] = field(default_factory=dict)

    def uses(self) -> Counter[Tensor]:
        """How many nodes and results read each tensor, in order of first use."""
        return Counter([*(tensor for node in self.nodes for tensor in node.inputs), *self.results])

    def captured(self) -> list[Tensor]:
        defined = {*self.parameters, *(tensor for node in self.nodes for tensor in node.outputs)}
        return [tensor for tensor in self.uses() if tensor not in defined]

    def every_node(self) -> Iterator[Node]:
        for node in self.nodes:
            for block in node.blocks():
                yield from block.every_node()
            yield node

    def with_nodes(self, nodes: Iterable[Node]) -> Block:
        return replace(self, nodes=tuple(nodes))
