"""Expressions that loop: reduce, contract, scan and fold.

As these are expressions, fusing one into its consumer is plain substitution. Back ends evaluate each expression
outside the loops that it does not depend on, so a softmax written as one expression finds its maximum once a row.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from .dtypes import DType
from .expr import Expr, Identified, Replace, free, substitute_all
from .index import Axis, Size, points
from .scalar import TRUE, Apply, Operand, Scalar, Variable, apply, as_scalar, const

Scalars = tuple[Scalar, ...]


@dataclass(frozen=True, eq=False)
class Combiner(Identified):
    """An associative and commutative function of two tuples."""

    identity: Scalars
    left: tuple[Variable, ...]
    right: tuple[Variable, ...]
    results: Scalars

    @staticmethod
    def of(identity: Sequence[Scalar], function: Callable[[Scalars, Scalars], Sequence[Scalar]]) -> Combiner:
        left, right = (tuple(Variable(value.dtype) for value in identity) for _ in range(2))
        return Combiner(tuple(identity), left, right, tuple(function(left, right)))

    @property
    def is_float_sum(self) -> bool:
        """Whether it only adds floats, so that a long chain of it loses accuracy."""
        return all(
            isinstance(value, Apply) and value.operation == "add" and value.dtype.is_float for value in self.results
        )

    def repeated(self, count: int) -> Combiner:
        """This combiner of single values, for each of `count` side by side."""
        return Combiner.of(
            self.identity * count, lambda *sides: [self([a], [b])[0] for a, b in zip(*sides, strict=True)]
        )

    def __call__(self, left: Sequence[Scalar], right: Sequence[Scalar]) -> Scalars:
        return substitute_all(self.results, dict(zip(self.left + self.right, (*left, *right), strict=True)))


@cache
def monoid(operation: str, dtype: DType) -> Combiner:
    identity = {"add": 0, "mul": 1, "max": dtype.lowest, "min": dtype.highest, "and": -1, "or": 0}[operation]
    return Combiner.of([const(identity, dtype)], lambda a, b: [apply(operation, a[0], b[0])])


class Looping(Expr):
    """An expression with a loop of its own."""

    @property
    def dtypes(self) -> list[DType]:
        raise NotImplementedError

    def results(self) -> Scalars:
        return tuple(Pick(self, position, dtype) for position, dtype in enumerate(self.dtypes))


def is_no_loop(expr: Any) -> bool:
    """For walks and rewrites that stay out of loops."""
    return not isinstance(expr, Looping)


@dataclass(frozen=True, eq=False)
class Pick(Scalar):
    """One result of a loop."""

    source: Looping
    position: int
    dtype: DType

    def parts(self) -> Iterable[Any]:
        return (self.source,)

    def rebuild(self, new: Replace) -> Scalar:
        # A rewrite may replace a loop by the tuple of its results.
        source = new(self.source)
        return (source if isinstance(source, tuple) else source.results())[self.position]


@dataclass(frozen=True, eq=False)
class Reduce(Looping):
    axes: tuple[Axis, ...]
    values: Scalars
    combiner: Combiner

    @property
    def dtypes(self) -> list[DType]:
        return [value.dtype for value in self.values]

    def parts(self) -> Iterable[Any]:
        return *self.values, *(axis.extent for axis in self.axes)

    def binds(self) -> tuple[Any, ...]:
        return self.axes

    def rebuild(self, new: Replace) -> Reduce:
        return Reduce(self.axes, tuple(map(new, self.values)), self.combiner)

    def unrolled(self) -> Scalars:
        state = None
        for values in _instances(self.axes, self.values):
            state = values if state is None else self.combiner(state, values)
        return state or self.combiner.identity


@dataclass(frozen=True, eq=False)
class Contract(Looping):
    """The sum of `left * right`, with products and sum taken in `dtype`."""

    axes: tuple[Axis, ...]
    left: Scalar
    right: Scalar
    dtype: DType

    @property
    def dtypes(self) -> list[DType]:
        return [self.dtype]

    def parts(self) -> Iterable[Any]:
        return self.left, self.right, *(axis.extent for axis in self.axes)

    def binds(self) -> tuple[Any, ...]:
        return self.axes

    def rebuild(self, new: Replace) -> Contract:
        return Contract(self.axes, new(self.left), new(self.right), self.dtype)

    def as_reduce(self) -> Reduce:
        return Reduce(self.axes, (self.left.to(self.dtype) * self.right.to(self.dtype),), monoid("add", self.dtype))

    def unrolled(self) -> Scalars:
        state = None
        for left, right in _instances(self.axes, (self.left.to(self.dtype), self.right.to(self.dtype))):
            state = left * right if state is None else apply("fma", left, right, state)
        return (const(0, self.dtype) if state is None else state,)


@dataclass(frozen=True, eq=False)
class Scan(Looping):
    """The combination of `values` at positions 0 to `axis`, which is an axis of the enclosing map."""

    axis: Axis
    values: Scalars
    combiner: Combiner

    @property
    def dtypes(self) -> list[DType]:
        return [value.dtype for value in self.values]

    def parts(self) -> Iterable[Any]:
        return self.axis, *self.values

    def rebuild(self, new: Replace) -> Scan:
        return Scan(new(self.axis), tuple(map(new, self.values)), self.combiner)


@dataclass(frozen=True, eq=False)
class Fold(Looping):
    """A sequential loop: `state` starts as `initial`, and becomes `following` for as long as `proceed` holds."""

    axis: Axis
    state: tuple[Variable, ...]
    initial: Scalars
    following: Scalars
    proceed: Scalar

    @property
    def dtypes(self) -> list[DType]:
        return [value.dtype for value in self.state]

    def parts(self) -> Iterable[Any]:
        return *self.initial, *self.following, self.proceed, self.axis.extent

    def binds(self) -> tuple[Any, ...]:
        return self.axis, *self.state

    def rebuild(self, new: Replace) -> Fold:
        initial, following = (tuple(map(new, values)) for values in (self.initial, self.following))
        return Fold(self.axis, self.state, initial, following, new(self.proceed))

    def state_that_varies(self, variables: Iterable[Any]) -> set[Variable]:
        """The part of the state that depends on any of `variables`, in any round."""
        varying = set(variables)
        for _ in self.state:
            for variable, first, later in zip(self.state, self.initial, self.following, strict=True):
                if not varying.isdisjoint(free(first, later, self.proceed)):
                    varying.add(variable)
        return varying.intersection(self.state)


def _instances(axes: Sequence[Axis], values: Scalars) -> Iterable[Scalars]:
    extents: list[Any] = [axis.extent for axis in axes]
    for positions in itertools.product(*map(range, extents)):
        yield substitute_all(values, dict(zip(axes, positions, strict=True)))


def positions_of(axes: Iterable[Axis]) -> tuple[Size, ...]:
    """The position that stands for each axis: 0 where there is only one."""
    return tuple(0 if axis.extent == 1 else axis for axis in axes)


def open_axes(extents: Iterable[Size]) -> tuple[tuple[Axis, ...], tuple[Size, ...]]:
    axes = tuple(map(Axis, extents))
    return axes, positions_of(axes)


def reduce_tuples(extents: Iterable[Size], values: Callable[..., Sequence[Scalar]], combiner: Combiner) -> Scalars:
    axes, positions = open_axes(extents)
    loop = Reduce(tuple(axis for axis in axes if axis.extent != 1), tuple(values(*positions)), combiner)
    return combiner.identity if points(axes) == 0 else loop.results() if loop.axes else loop.values


def reduce(operation: str, extents: Iterable[Size], value: Callable[..., Scalar]) -> Scalar:
    """Combines `value(*position)` over all positions. Halves are widened, and so is the result."""
    axes, positions = open_axes(extents)
    term = value(*positions).widened()
    loop = Reduce(tuple(axis for axis in axes if axis.extent != 1), (term,), monoid(operation, term.dtype))
    return loop.combiner.identity[0] if points(axes) == 0 else loop.results()[0] if loop.axes else term


def contract(extents: Iterable[Size], factors: Callable[..., tuple[Scalar, Scalar]], dtype: DType) -> Scalar:
    axes, positions = open_axes(extents)
    loop = Contract(tuple(axis for axis in axes if axis.extent != 1), *factors(*positions), dtype)
    return (loop.unrolled() if points(axes) in (0, 1) else loop.results())[0]


def scan(position: Size, values: Sequence[Scalar], combiner: Combiner) -> Scalars:
    """The inclusive scan of `values` along `position`, which `tabulate` supplied."""
    return Scan(position, tuple(values), combiner).results() if isinstance(position, Axis) else tuple(values)


def fold(
    limit: Size,
    initial: Sequence[Scalar],
    step: Callable[..., Sequence[Operand]],
    proceed: Callable[..., Scalar] = lambda *_: TRUE,
) -> Scalars:
    """Runs `state = step(round, *state)` while `proceed(*state)`, for at most `limit` rounds."""
    axis, state = Axis(limit), tuple(Variable(value.dtype) for value in initial)
    following = tuple(as_scalar(value, old.dtype) for value, old in zip(step(axis, *state), state, strict=True))
    return tuple(initial) if limit == 0 else Fold(axis, state, tuple(initial), following, proceed(*state)).results()
