"""Functions that follow from those in `functions` and `reductions`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..ir.dtypes import DType
from ..ir.index import Size
from ..ir.scalar import Scalar, apply, select
from .functions import floor_divide, floor_remainder, truncate
from .reductions import Reducer, Row, l2_norm, largest, total


def logarithm(x: Scalar, base: float) -> Scalar:
    """Taken in float64, so that a power of the base gives a whole number."""
    return (apply("log", x.to(DType.FLOAT64)) / math.log(base)).to(x.dtype)


def logit(x: Scalar) -> Scalar:
    return apply("log", x / (1 - x))


def truncated_quotient(a: Scalar, b: Scalar) -> Scalar:
    return truncate(a / b) if a.dtype.is_float else a / b


def floored_quotient(a: Scalar, b: Scalar) -> Scalar:
    """As Python's `//`. Flooring `a / b` would be wrong where the division rounds up to a whole number."""
    if not a.dtype.is_float:
        return floor_divide(a, b)
    rest = apply("rem", a, b)
    quotient = apply("round", (a - rest) / b) - floor_remainder(a, b).differs(rest).to(a.dtype)
    return select(b.equals(0), a / b, quotient)


def norm_of_order(order: float) -> Reducer:
    def norm(extents: Sequence[Size], row: Row) -> Scalar:
        if order == 0:
            return total(extents, lambda *at: row(*at).differs(0).to(row(*at).dtype))
        if order == math.inf:
            return largest(extents, lambda *at: abs(row(*at)))
        return apply("pow", total(extents, lambda *at: apply("pow", abs(row(*at)), order)), 1 / order)

    return l2_norm if order == 2 else norm
