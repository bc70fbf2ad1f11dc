"""Finding an element among many."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..ir.build import constant
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.index import Size, bounds
from ..ir.loops import fold
from ..ir.scalar import Scalar, const, from_index, is_nan, select
from .elementwise import elementwise

_ODD = 0x9E3779B97F4A7C15


def count_leading(length: Size, holds: Callable[[Scalar], Scalar]) -> Scalar:
    """By bisection, how many of `length` positions satisfy `holds`, which is true up to some point and false after."""

    def halve(_: Size, low: Scalar, high: Scalar) -> list[Scalar]:
        middle = (low + high) >> 1
        is_before = holds(middle)
        return [select(is_before, middle + 1, low), select(is_before, high, middle)]

    rounds = int(min(bounds(length)[1], DType.INT64.highest)).bit_length()
    return fold(rounds, [const(0, DType.INT64), from_index(length)], halve, lambda low, high: low < high)[0]


def positions_in(keys: np.ndarray, x: Tensor) -> Tensor:
    """Where in `keys` each element of `x` last occurs, or -1. NaN matches NaN, and zeros match whatever their sign.

    Multiplying by an odd number scrambles the keys without merging any. They are sorted, and the top bits of one
    say where to start looking, so a search takes a step or two however many there are.
    """
    if x.dtype.is_float:
        keys = np.where(np.isnan(keys), -1, (keys.astype(np.float64) + 0).view(np.int64))
        x = elementwise(lambda v: select(is_nan(v), -1, (v.to(DType.FLOAT64) + 0.0).reinterpret(DType.INT64)), x)
    hashes, from_end = np.unique(keys[::-1].astype(np.uint64) * np.uint64(_ODD), return_index=True)
    shift = 63 - len(hashes).bit_length()
    counts = np.bincount((hashes >> shift).astype(np.int64), minlength=1 << 64 - shift)
    longest, starts = int(counts.max()), constant(np.cumsum(counts) - counts, DType.INT32)
    table = constant(np.pad(hashes, (0, longest + 1), constant_values=np.uint64(DType.UINT64.highest)))
    places = constant(np.pad(len(keys) - 1 - from_end, (0, longest + 1), constant_values=-1), DType.INT32)

    def find(key: Scalar) -> Scalar:
        wanted = key.to(DType.UINT64) * _ODD
        start = starts[wanted >> shift].to(DType.INT64)
        at = start + count_leading(longest, lambda step: table[start + step] < wanted)
        return select(table[at].equals(wanted), places[at], -1).to(DType.INT64)

    return elementwise(find, x)
