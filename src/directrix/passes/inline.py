"""Replaces a load by the expression that computes it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ..ir.expr import rewrite, substitute, walk
from ..ir.graph import Load, Map, Node, loads
from ..ir.index import Quotient, Remainder, nonnegative
from ..ir.loops import Looping, is_no_loop
from ..ir.scalar import Apply, Lookup, NonNegative, Scalar, all_of, conjuncts, const, select
from .mathlib import LIBRARY
from .writes import Nest

_COSTLY = frozenset({"div", "sqrt", *LIBRARY})


def contains(roots: Iterable[Any], kind: Any) -> bool:
    return any(isinstance(expr, kind) for expr in walk(roots))


def loops_in(node: Node | Nest) -> list[Any]:
    return [expr for expr in walk(node.expressions()) if isinstance(expr, Looping)]


def outermost_loops(roots: Iterable[Any]) -> list[Any]:
    return [expr for expr in walk(roots, is_no_loop) if isinstance(expr, Looping)]


def divides(value: Scalar) -> bool:
    return contains([value], Quotient | Remainder)


def division_depth(load: Load) -> int:
    depths: dict[Any, int] = {}
    for expr in walk([load]):
        depths[expr] = max(map(depths.__getitem__, expr.children), default=0) + isinstance(expr, Quotient | Remainder)
    return depths[load]


def is_view(value: Scalar) -> bool:
    return isinstance(value, Load) and not contains([value], Lookup)


def is_cheap(value: Scalar) -> bool:
    """Whether computing `value` again costs about as little as reading it from memory."""
    exprs = list(walk([value]))
    operations = [expr.operation for expr in exprs if isinstance(expr, Apply)]
    reads = sum(isinstance(expr, Load) for expr in exprs)
    is_plain = not any(isinstance(expr, Looping | Lookup) for expr in exprs)
    return is_plain and len(operations) <= 4 and reads <= 2 and _COSTLY.isdisjoint(operations)


def unpacks(value: Scalar) -> bool:
    """Whether `value` picks a field out of a word by its position, and so is many times the size of what it reads."""
    shifts = (expr.operands for expr in walk([value]) if isinstance(expr, Apply) and expr.operation == "shr")
    picks = any(isinstance(word, Load) and amount.free and not loads([amount]) for word, amount in shifts)
    return picks and not contains([value], Looping)


def zero_outside(load: Load, value: Scalar) -> Scalar:
    """`value` where `load` is in range, and zero elsewhere."""
    own = [c.index for c in conjuncts(value.inside) if isinstance(c, NonNegative)] if isinstance(value, Load) else []
    # A load needs no help where it would be out of range itself.
    needed = (
        condition
        for condition in conjuncts(load.inside)
        if not (isinstance(condition, NonNegative) and any(nonnegative(condition.index - margin) for margin in own))
    )
    return select(all_of(needed), value, const(0, value.dtype))


def inlined(load: Load, producer: Map) -> Scalar:
    return zero_outside(load, substitute(producer.value, dict(zip(producer.axes, load.index, strict=True))))


def absorb(reader: Node, producer: Map) -> Node:
    def rule(expr: Any) -> Any:
        return inlined(expr, producer) if isinstance(expr, Load) and expr.tensor is producer.output else None

    origin = tuple(dict.fromkeys(producer.origin + reader.origin))
    return replace(reader.with_expressions(rewrite(reader.expressions(), rule)), origin=origin)
