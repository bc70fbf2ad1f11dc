"""Pooling by sums: over windows with a given divisor, and over bins that adapt to the size of the result."""

from __future__ import annotations

from ..ir.build import tabulate
from ..ir.graph import Tensor
from ..ir.index import Shape, Size, ceil_div, least, volume
from ..ir.loops import reduce
from ..ir.scalar import Scalar, as_scalar, in_range, select
from .windows import Window


def sum_pool(x: Tensor, window: Window, round_up: bool, divisor: int) -> Tensor:
    def element(*at: Size) -> Scalar:
        summed = reduce("add", window.sizes, lambda *tap: x[(*at[:2], *window.source(at[2:], tap))])
        return (summed / divisor).to(x.dtype)

    return tabulate((*x.shape[:2], *window.output_shape(x.shape[2:], round_up)), element)


def adaptive_average_pool(x: Tensor, bins: Shape) -> Tensor:
    """Along each of the last axes, bin `i` covers every element that the `i`th equal part touches."""
    kept = x.rank - len(bins)
    pairs = list(zip(x.shape[kept:], bins, strict=True))
    longest = [size // count if size % count == 0 else least(size // count + 2, size) for size, count in pairs]

    def element(*at: Size) -> Scalar:
        starts = [number * size // count for number, (size, count) in zip(at[kept:], pairs, strict=True)]
        stops = [ceil_div((number + 1) * size, count) for number, (size, count) in zip(at[kept:], pairs, strict=True)]
        lengths = [stop - start for start, stop in zip(starts, stops, strict=True)]

        def term(*tap: Size) -> Scalar:
            position = (start + step for start, step in zip(starts, tap, strict=True))
            return select(in_range(tap, lengths), x[(*at[:kept], *position)], 0)

        summed = reduce("add", longest, term)
        return (summed / as_scalar(volume(lengths), summed.dtype)).to(x.dtype)

    return tabulate((*x.shape[:kept], *bins), element)
