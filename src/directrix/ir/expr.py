"""What index and scalar expressions share: interning, free variables, traversal and rewriting.

Expressions are immutable and interned, so `a is b` is structural equality and common subexpressions merge by
themselves. They are also pure and total: any of them may be evaluated early, twice or needlessly.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar

serials = itertools.count()
Replace = Callable[[Any], Any]


class Identified:
    """An object that expressions may refer to. `serial` gives the order of creation."""

    serial: int
    token: object

    def __new__(cls, *_: Any, **__: Any) -> Any:
        self = super().__new__(cls)
        self.__dict__.update(serial=next(serials), token=object())
        return self


def _key(fields: tuple[Any, ...]) -> Any:
    # Tokens stand in for objects, so that the table keeps no graph alive.
    return tuple(
        [
            _key(field)
            if (kind := type(field)) is tuple
            else field.hex()
            if kind is float
            else getattr(field, "token", field)
            for field in fields
        ]
    )


class _Interning(type):
    _table: ClassVar[weakref.WeakValueDictionary[Any, Any]] = weakref.WeakValueDictionary()

    def __call__(cls: Any, *fields: Any, **named: Any) -> Any:
        if cls.is_variable:
            variable = super().__call__(*fields, **named)
            variable.__dict__.update(children=(), free=frozenset([variable]))
            return variable
        return cls.interned(_key(fields), fields)

    def interned(cls: Any, key: Any, fields: tuple[Any, ...]) -> Any:
        """The expression with these fields. `key` identifies them, and refers to no expression."""
        found = cls._table.get(key := (cls, key))
        if found is None:
            made = super().__call__(*fields)
            children = tuple([part for part in made.parts() if isinstance(part, Expr)])
            free = children[0].free if children else frozenset()
            for child in children[1:]:
                free = free if child.free <= free else free | child.free
            made.__dict__.update(children=children, free=free.difference(bound) if (bound := made.binds()) else free)
            found = cls._table.setdefault(key, made)
        return found


class Expr(Identified, metaclass=_Interning):
    is_variable: ClassVar[bool] = False
    children: tuple[Expr, ...]
    free: frozenset[Any]

    def parts(self) -> Iterable[Any]:
        """The operands: expressions and plain integers."""
        return ()

    def binds(self) -> tuple[Any, ...]:
        """The variables that this expression defines for its operands."""
        return ()

    def rebuild(self, new: Replace) -> Any:
        """This expression over replaced operands, simplified."""
        raise NotImplementedError


def free(*values: Any) -> frozenset[Any]:
    return frozenset().union(*[value.free for value in values if isinstance(value, Expr)])


def walk(roots: Iterable[Any], enter: Callable[[Any], bool] = lambda _: True) -> Iterator[Any]:
    """Each expression once, operands first. One that `enter` refuses is visited without its operands."""
    seen: set[Expr] = set()
    # None comes between an expression and its operands.
    stack: list[Any] = [root for root in roots if isinstance(root, Expr)][::-1]
    while stack:
        if (expr := stack.pop()) is None:
            yield stack.pop()
        elif expr not in seen:
            seen.add(expr)
            if expr.children and enter(expr):
                stack += expr, None, *expr.children[::-1]
            else:
                yield expr


def rewrite(roots: Iterable[Any], rule: Replace, enter: Callable[[Any], bool] = lambda _: True) -> tuple[Any, ...]:
    """Applies `rule` bottom-up, once to each expression. A rule returns None to keep its argument."""
    return _transform(tuple(roots), {}, rule, enter)


def substitute_all(roots: Iterable[Any], values: Mapping[Any, Any]) -> tuple[Any, ...]:
    """Replaces free variables, all at once."""
    return _transform(tuple(roots), dict(values), lambda _: None, lambda expr: not expr.free.isdisjoint(values))


def _transform(roots: tuple[Any, ...], changed: dict[Any, Any], rule: Replace, enter: Replace) -> tuple[Any, ...]:
    def new(expr: Any) -> Any:
        return changed.get(expr, expr)

    for expr in walk(roots, enter):
        result = expr.rebuild(new) if not changed.keys().isdisjoint(expr.children) and enter(expr) else expr
        if (replacement := rule(result)) is not None:
            result = replacement
        if result is not expr:
            changed[expr] = result
    return tuple(map(new, roots))


def substitute(root: Any, values: Mapping[Any, Any]) -> Any:
    return substitute_all([root], values)[0]
