"""Pooling over windows with a given divisor, over bins that adapt to the result's size, and over bags of rows."""

from __future__ import annotations

from ..ir.build import scatter, tabulate
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.index import Shape, Size, ceil_div, least, volume
from ..ir.loops import reduce
from ..ir.scalar import Scalar, as_scalar, from_index, in_range, select
from .elementwise import full
from .search import count_leading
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


def pool_bags(rows: Tensor, is_counted: Tensor, starts: Tensor, count: Size, reduction: str) -> Tensor:
    """The "add", "mean" or "max" of each of `count` runs of rows, which begin at `starts`. An empty one gives zeros."""
    wide, combine = rows.dtype.widened, "max" if reduction == "max" else "add"

    def bag_of(row: Size) -> Scalar:
        return count_leading(starts.size, lambda at: starts[at].to(DType.INT64) <= from_index(row)) - 1

    bags = tabulate(rows.shape[:1], lambda row: select(is_counted[row], bag_of(row), -1))
    sizes = scatter(full([count], 0, wide), bags.shape, lambda row: ([bags[row]], as_scalar(1, wide)), combine="add")
    start = full((count, rows.shape[1]), wide.lowest if combine == "max" else 0, wide)
    pooled = scatter(start, rows.shape, lambda row, at: ((bags[row], at), rows[row, at].widened()), combine=combine)

    def element(bag: Size, at: Size) -> Scalar:
        value = pooled[bag, at] / sizes[bag] if reduction == "mean" else pooled[bag, at]
        return select(sizes[bag] > 0, value, 0).to(rows.dtype)

    return tabulate(pooled.shape, element)
