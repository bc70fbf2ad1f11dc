"""Pooling over bags: runs of rows, whose bounds are in the data."""

from __future__ import annotations

from ..ir.build import scatter, tabulate
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.index import Size
from ..ir.scalar import Scalar, as_scalar, from_index, select
from .elementwise import full
from .search import count_leading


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
