"""The part of emitting expressions that every back end shares: scopes, reuse, and hoisting out of loops."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from ..ir.expr import free, walk
from ..ir.index import Monomial, Polynomial
from ..ir.kernel import Read
from ..ir.loops import Combiner, Looping, Pick

V = TypeVar("V")


class Evaluator(Generic[V]):
    """Emits each expression once in each scope. `V` is the back end's handle on an emitted value."""

    def __init__(self) -> None:
        self.known: dict[Any, Any] = {}
        self._nesting = 0
        self._depths: dict[Any, int] = {}

    def integer(self, number: int) -> V:
        raise NotImplementedError

    def add(self, a: V, b: V) -> V:
        raise NotImplementedError

    def multiply(self, a: V, b: V) -> V:
        raise NotImplementedError

    def emit(self, expr: Any) -> Any:
        """The value of `expr`; for a loop, the list of its results."""
        raise NotImplementedError

    def bind(self, variables: Mapping[Any, V]) -> None:
        self.known.update(variables)
        self._depths.update(dict.fromkeys(variables, self._nesting))

    @contextmanager
    def scope(self, variables: Mapping[Any, V]) -> Iterator[None]:
        outer, self.known = self.known, dict(self.known)
        self._nesting += 1
        self.bind(variables)
        yield
        self.known = outer
        self._nesting -= 1

    def __call__(self, root: Any) -> Any:
        if isinstance(root, int):
            return self.integer(root)
        if root not in self.known:
            for expr in walk([root], lambda expr: expr not in self.known and not isinstance(expr, Looping | Read)):
                if expr in self.known:
                    continue
                if isinstance(expr, Polynomial):
                    self.known[expr] = self._sum(expr.items)
                else:
                    self.known[expr] = self(expr.source)[expr.position] if isinstance(expr, Pick) else self.emit(expr)
        return self.known[root]

    def _sum(self, terms: Sequence[tuple[Monomial, int]]) -> V:
        """Adds the terms of outer loops first, so that those partial sums are found already hoisted."""

        def depth(term: tuple[Monomial, int]) -> float:
            return max((self._depths[variable] for variable in free(*term[0])), default=math.inf)

        ordered = tuple(sorted(terms, key=depth))
        for count, (atoms, factor) in enumerate(ordered, 1):
            if ordered[:count] not in self.known:
                factors = [*map(self, atoms), *([self.integer(factor)] if factor != 1 or not atoms else [])]
                term = factors[0]
                for other in factors[1:]:
                    term = self.multiply(term, other)
                self.known[ordered[:count]] = self.add(self.known[ordered[: count - 1]], term) if count > 1 else term
        return self.known[ordered]

    def _is_ready(self, *exprs: Any) -> bool:
        return all(self.known.keys() >= expr.free for expr in exprs)

    def hoist(self, roots: Iterable[Any]) -> None:
        """Emits whatever in `roots` depends only on the loops that are open now. Call it before opening another."""
        for expr in walk(roots, lambda expr: not self._is_ready(expr)):
            if self._is_ready(expr):
                self(expr)
            elif isinstance(expr, Polynomial) and (ready := [t for t in expr.items if t[0] and self._is_ready(*t[0])]):
                self._sum(ready)

    def combine(self, combiner: Combiner, left: Sequence[V], right: Sequence[V]) -> list[V]:
        with self.scope(dict(zip(combiner.left + combiner.right, (*left, *right), strict=True))):
            return [self(result) for result in combiner.results]
