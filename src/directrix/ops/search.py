"""Finding an element among many."""

from __future__ import annotations

from collections.abc import Callable

from ..ir.dtypes import DType
from ..ir.index import Size, bounds
from ..ir.loops import fold
from ..ir.scalar import Scalar, const, from_index, select


def count_leading(length: Size, holds: Callable[[Scalar], Scalar]) -> Scalar:
    """By bisection, how many of `length` positions satisfy `holds`, which is true up to some point and false after."""

    def halve(_: Size, low: Scalar, high: Scalar) -> list[Scalar]:
        middle = (low + high) >> 1
        is_before = holds(middle)
        return [select(is_before, middle + 1, low), select(is_before, high, middle)]

    rounds = int(min(bounds(length)[1], DType.INT64.highest)).bit_length()
    return fold(rounds, [const(0, DType.INT64), from_index(length)], halve, lambda low, high: low < high)[0]
