"""Float arithmetic on sizes, such as exporters write for `ceil(width / 4)`, as long as no step of it rounds."""

from __future__ import annotations

import math
from typing import NamedTuple

from .guards import at_least
from .index import Size, ceil_div, greatest
from .scalar import Apply, Const, FromIndex, Scalar


class Ratio(NamedTuple):
    top: Size
    bottom: int

    def rounded(self, direction: str) -> Size:
        """`direction` is floor, ceil or trunc."""
        is_down = direction == "floor" or self.bottom == 1 or (direction == "trunc" and at_least(self.top, 0))
        return self.top // self.bottom if is_down else ceil_div(self.top, self.bottom)


def _applied(value: Apply, a: Ratio, b: Ratio | None = None) -> Ratio | None:
    match value.operation, b:
        case "cast", _:
            return a
        case "floor" | "ceil", _:
            return Ratio(a.rounded(value.operation), 1)
        case "add" | "sub", Ratio(top, bottom):
            return Ratio(a.top * bottom + (top if value.operation == "add" else -top) * a.bottom, a.bottom * bottom)
        case "mul", Ratio(top, bottom):
            return Ratio(a.top * top, a.bottom * bottom)
        case "div", Ratio(int(top), bottom) if top > 0:
            return Ratio(a.top * bottom, a.bottom * top)
    return None


def ratio_of(value: Scalar, may_round: bool = False) -> Ratio | None:
    """With `may_round`, the last step may be any quotient. With terms this small, it never rounds to an integer."""
    match value:
        case FromIndex(index):
            return Ratio(index, 1)
        case Const(_, number) if math.isfinite(number):
            return Ratio(*number.as_integer_ratio())
        case Apply("cast", dtype, (FromIndex(index),)) if dtype.is_integer and dtype.bits >= 32:
            return Ratio(index, 1)
        case Apply(operation, dtype, operands) if dtype.is_float and len(operands) <= 2:
            parts = [ratio_of(operand, operation in ("floor", "ceil")) for operand in operands]
            ratio = _applied(value, *filter(None, parts)) if all(parts) else None
            if ratio and (may_round or ratio.bottom.bit_count() == 1):
                largest = greatest(greatest(ratio.top, -ratio.top), ratio.bottom)
                return ratio if at_least(1 << dtype.mantissa, largest) else None
    return None
