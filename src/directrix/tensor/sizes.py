"""Sizes that differ from call to call, made to behave as integers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from ..ir.guards import at_least, concrete, equal
from ..ir.index import Index, Size


def _arithmetic(operation: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    def method(function: Callable[[Any, Any], Any]) -> Any:
        def apply(self: FreeSize, other: Any) -> Any:
            if isinstance(other, FreeSize | int) and operation not in (operator.truediv, operator.pow):
                return public(function(self.formula, formula(other)))
            return function(int(self), other) if isinstance(other, FreeSize | int | float) else NotImplemented

        return apply

    return method(operation), method(lambda own, other: operation(other, own))


class FreeSize:
    """Whole-number arithmetic and comparisons keep it free. Any other use compiles for this value alone."""

    def __init__(self, formula: Index) -> None:
        self.formula = formula

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __pow__, __rpow__ = _arithmetic(operator.pow)

    def __neg__(self) -> Any:
        return public(-self.formula)

    def __index__(self) -> int:
        return concrete(self.formula)

    def __hash__(self) -> int:
        return hash(int(self))

    def __bool__(self) -> bool:
        return self != 0

    def _compare(self, other: Any, decide: Callable[[Size, Size], bool], plain: Callable[[Any, Any], Any]) -> Any:
        return decide(self.formula, formula(other)) if isinstance(other, FreeSize | int) else plain(int(self), other)

    def __eq__(self, other: Any) -> Any:
        return self._compare(other, equal, operator.eq)

    def __ge__(self, other: Any) -> Any:
        return self._compare(other, at_least, operator.ge)

    def __gt__(self, other: Any) -> Any:
        return self._compare(other, lambda a, b: not at_least(b, a), operator.gt)

    def __le__(self, other: Any) -> Any:
        return self._compare(other, lambda a, b: at_least(b, a), operator.le)

    def __lt__(self, other: Any) -> Any:
        return self._compare(other, lambda a, b: not at_least(a, b), operator.lt)

    def __repr__(self) -> str:
        return repr(self.formula)


def public(size: Size) -> Any:
    return FreeSize(size) if isinstance(size, Index) else size


def formula(size: Any) -> Size:
    return size.formula if isinstance(size, FreeSize) else operator.index(size)


def formulas(shape: Any) -> list[Size]:
    return list(map(formula, shape if isinstance(shape, tuple | list) else [shape]))
