"""The derivatives of scalar operations."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ..ir.scalar import Apply, Operand, Scalar, apply, is_nan, select
from .functions import sign, truncate


def _share(wins: Scalar, a: Scalar, b: Scalar) -> list[Operand]:
    """A tie is split evenly."""
    first = select(a.equals(b), 0.5, wins.to(a.dtype))
    return [first, 1 - first]


# By each operand, from the result and the operands. An operation that is flat, such as floor, has none.
_PARTIALS: dict[str, Callable[..., Sequence[Operand]]] = {
    "add": lambda y, a, b: (1, 1),
    "sub": lambda y, a, b: (1, -1),
    "mul": lambda y, a, b: (b, a),
    "div": lambda y, a, b: (1 / b, -y / b),
    "rem": lambda y, a, b: (1, -truncate(a / b)),
    "fma": lambda y, a, b, c: (b, a, 1),
    "neg": lambda y, a: (-1,),
    "abs": lambda y, a: (sign(a),),
    "min": lambda y, a, b: _share(a < b, a, b),
    "max": lambda y, a, b: _share(a > b, a, b),
    "sqrt": lambda y, a: (0.5 / y,),
    "exp": lambda y, a: (y,),
    "expm1": lambda y, a: (y + 1,),
    "log": lambda y, a: (1 / a,),
    "log1p": lambda y, a: (1 / (1 + a),),
    "tanh": lambda y, a: (1 - y * y,),
    "erf": lambda y, a: (2 / math.sqrt(math.pi) * apply("exp", -a * a),),
    "sin": lambda y, a: (apply("cos", a),),
    "cos": lambda y, a: (-apply("sin", a),),
    "atan2": lambda y, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "pow": lambda y, a, b: (
        select(b.equals(0), 0, b * apply("pow", a, b - 1)),
        select(y.equals(0), 0, y * apply("log", a)),
    ),
}


def _chained(gradient: Scalar, partial: Operand) -> Scalar:
    """No gradient stays none, even where the slope is infinite, as it may be on the side of a select not taken."""
    product = gradient * partial
    return select(gradient.equals(0) & is_nan(product), 0, product) if isinstance(partial, Scalar) else product


def to_operands(expr: Apply, gradient: Scalar) -> list[tuple[Scalar, Scalar]]:
    """Operands with their gradients, given that of `expr`. Gradients are never in half precision."""
    match expr.operation, expr.operands:
        case "cast", (source,):
            return [(source, gradient.to(source.dtype.widened))]
        case "select", (condition, a, b):
            return [(a, select(condition, gradient, 0)), (b, select(condition, 0, gradient))]
    partials = _PARTIALS[expr.operation](expr, *expr.operands) if expr.operation in _PARTIALS else ()
    return [(operand, _chained(gradient, partial)) for operand, partial in zip(expr.operands, partials, strict=False)]
