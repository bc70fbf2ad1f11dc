"""Decision forests."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..ir.build import constant, loop, tabulate
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import at_least, shown
from ..ir.index import Size, ceil_div, typical
from ..ir.loops import monoid, reduce
from ..ir.scalar import Scalar, apply, select
from .descent import MOST_MASKED_LEAVES, Masks, Walk, leaf_counts
from .elementwise import cast, elementwise, full
from .movement import reshape
from .splits import Splits, comparisons, levels

_COMBINE = {"add": np.add, "min": np.minimum, "max": np.maximum}
_MOST_VALUES = 1 << 31
_LANES, _CACHE_BYTES = 16, 1 << 19
_ENOUGH_ROWS = 8  # To fill lanes with.


@dataclass(frozen=True)
class Forest:
    """`roots` are branches, as in `Splits`. Each vote gives a `weight` to a `target` when its `leaf` is reached."""

    splits: Splits
    roots: np.ndarray
    leaf: np.ndarray
    target: np.ndarray
    weight: np.ndarray
    leaves: int
    targets: int


def _target_of_each_tree(forest: Forest) -> np.ndarray | None:
    """None unless every tree votes for one target only, as boosted trees do."""
    branches = np.stack([forest.splits.if_true, forest.splits.if_false], 1)
    # The least target beneath each branch, and the negated greatest.
    ends = np.full((len(branches) + forest.leaves, 2), forest.targets)
    np.minimum.at(ends, ~forest.leaf, np.stack([forest.target, -forest.target], 1))
    for level in reversed(levels(branches)):
        ends[level] = ends[branches[level]].min(1)
    least, negated = ends[forest.roots].T
    return None if (least < -negated).any() else least % forest.targets


def _distinct_rows(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows, numbers = np.unique(values.view(f"V{values.strides[0]}").ravel(), return_inverse=True)
    return rows.view(values.dtype).reshape(len(rows), -1), numbers


def _in_passes(groups: list[np.ndarray], padding: int, size: int) -> np.ndarray:
    """Roots as [groups, passes, trees]. Each pass goes over all the rows, with trees that fit in the cache."""
    vectors = max(ceil_div(max(map(len, groups)), _LANES), 1)
    trees = ceil_div(vectors, ceil_div(size, _CACHE_BYTES)) * _LANES
    passes = ceil_div(vectors * _LANES, trees)
    padded = [np.pad(roots, (0, passes * trees - len(roots)), constant_values=padding) for roots in groups]
    return np.reshape(padded, (len(groups), passes, trees))


def combine_votes(x: Tensor, forest: Forest, operation: str) -> Tensor:
    """For `x` of [rows, features], the "add", "min" or "max" of the votes, as [rows, targets]. No vote gives 0."""
    if not at_least(x.shape[1], needed := int(forest.splits.feature.max(initial=-1)) + 1):
        raise Error(f"the trees test {needed} features, but the input has the shape {shown(x.shape)}")
    dtype = DType.FLOAT64 if x.dtype is DType.FLOAT64 else DType.FLOAT32
    rows, identity = x.shape[0], monoid(operation, dtype).identity[0].value

    # Trees that serve one target each form a group for it, and their leaves hold one value instead of a row.
    group_of_tree = _target_of_each_tree(forest)
    groups, width = (1, forest.targets) if group_of_tree is None else (forest.targets, 1)
    if (forest.leaves + len(forest.roots)) * width + groups * len(forest.roots) > _MOST_VALUES:
        raise Error(f"{forest.targets} targets are too many for {forest.leaves} leaves")
    # One more leaf, without votes, pads the groups.
    values = np.full((forest.leaves + 1, width), identity, dtype.numpy)
    _COMBINE[operation].at(values, (forest.leaf, forest.target % width), forest.weight.astype(dtype.numpy))
    values, row_of_leaf = _distinct_rows(values)
    splits, table = comparisons(forest.splits, dtype.numpy), constant(values)
    members = [forest.roots] if group_of_tree is None else [forest.roots[group_of_tree == at] for at in range(groups)]
    roots = _in_passes(members, ~forest.leaves, splits.branches.nbytes + values.nbytes)
    passes, trees = roots.shape[1:]
    leaves = leaf_counts(splits.branches, len(row_of_leaf))[roots].max()
    method = Masks if 1 < leaves <= MOST_MASKED_LEAVES and typical(rows) >= _ENOUGH_ROWS else Walk
    reach = method(cast(x, dtype), splits, roots, row_of_leaf)

    def one_pass(turn: Size, so_far: Tensor) -> list[Tensor]:
        def reached(row: Size, group: Size, tree: Size) -> Scalar:
            return reach(row, group, turn, tree).to(DType.INT32)

        stored = tabulate((rows, groups, trees), reached)

        def element(row: Size, group: Size, at: Size) -> Scalar:
            def vote(tree: Size) -> Scalar:
                return table[
                    stored[row, group, tree] if width > 1 or method is Walk else reached(row, group, tree), at
                ].to(DType.FLOAT64)

            return apply(operation, so_far[row, group, at], reduce(operation, [trees], vote))

        return [tabulate(so_far.shape, element)]

    # Summed in float64, equal numbers of equal votes tie whatever their order.
    start = full((rows, groups, width), identity, DType.FLOAT64)
    (combined,) = one_pass(0, start) if passes == 1 else loop(passes, [start], one_pass)
    combined = reshape(combined, (rows, forest.targets))
    return elementwise(lambda value: select(value.equals(identity), 0, value).to(dtype), combined)
