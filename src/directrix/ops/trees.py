"""Decision trees."""

from __future__ import annotations

from dataclasses import dataclass

from ..ir.build import tabulate
from ..ir.graph import Tensor
from ..ir.index import Size
from ..ir.loops import fold, reduce
from ..ir.scalar import Scalar, select


@dataclass(frozen=True)
class Forest:
    """All trees' nodes in shared tables. A node whose `feature` is negative is a leaf, with a row in `values`."""

    roots: Tensor
    feature: Tensor
    threshold: Tensor
    below: Tensor  # The child for values up to the threshold.
    above: Tensor  # The child for the rest, and for NaN.
    values: Tensor


def leaves(x: Tensor, forest: Forest) -> Tensor:
    """For `x` of [rows, features], the leaf that each row reaches in each tree."""

    def descend(row: Size, tree: Size) -> Scalar:
        def step(_: Size, node: Scalar) -> list[Scalar]:
            value = x[row, forest.feature[node]].to(forest.threshold.dtype)
            return [select(value <= forest.threshold[node], forest.below[node], forest.above[node])]

        return fold(forest.feature.size, [forest.roots[tree]], step, lambda node: forest.feature[node] >= 0)[0]

    return tabulate((x.shape[0], forest.roots.size), descend)


def forest_sum(x: Tensor, forest: Forest) -> Tensor:
    """The sum over the trees of their leaves' values, as [rows, outputs]."""
    reached = leaves(x, forest)

    def element(row: Size, output: Size) -> Scalar:
        summed = reduce("add", [forest.roots.size], lambda tree: forest.values[reached[row, tree], output])
        return summed.to(forest.values.dtype)

    return tabulate((x.shape[0], forest.values.shape[1]), element)
