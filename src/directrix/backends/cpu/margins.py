"""Finds the middle of a loop, where the tests that its margins need always come out the same."""

from __future__ import annotations

from functools import reduce
from typing import Any, NamedTuple

from ...ir.dtypes import DType
from ...ir.expr import free, rewrite, walk
from ...ir.index import Axis, Size, Symbol, ceil_div, greatest, least, slope, typical
from ...ir.scalar import NonNegative, const


class Middle(NamedTuple):
    """From `start` to `stop`, the loop may compute `exprs` instead."""

    exprs: tuple[Any, ...]
    start: Size
    stop: Size


def middle_of(axis: Axis, exprs: tuple[Any, ...], lanes: int) -> Middle | None:
    outcomes: dict[Any, Any] = {}
    starts: list[Size] = [0]
    stops: list[Size] = [axis.extent]
    for test in walk(exprs):
        if isinstance(test, NonNegative) and isinstance(step := slope(test.index, axis), int) and step:
            base = test.index - step * axis
            if all(isinstance(variable, Symbol) for variable in free(base)):
                holds = typical(base + step * (axis.extent // 2)) >= 0
                outcomes[test] = const(holds, DType.BOOL)
                base, step = (base, step) if holds else (-1 - base, -step)
                starts.append(ceil_div(-base, step)) if step > 0 else stops.append(base // -step + 1)
    start, stop = reduce(greatest, starts), reduce(least, stops)
    if not outcomes or typical(stop - start) < max(3 * lanes, typical(axis.extent) * 2 // 3):
        return None
    return Middle(rewrite(exprs, outcomes.get), start, stop)
