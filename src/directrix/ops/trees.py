"""Decision forests."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir.build import constant, loop, tabulate
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import at_least, shown
from ..ir.index import Size, typical
from ..ir.loops import reduce
from ..ir.scalar import Scalar, apply, select
from .descent import MOST_MASKED_LEAVES, Masks, Walk, leaf_counts
from .elementwise import cast, elementwise, full
from .movement import reshape
from .splits import Splits, comparisons, levels

_COMBINE = {"add": (np.add, 0), "min": (np.minimum, np.inf), "max": (np.maximum, -np.inf)}
_MOST_TARGETS, _MOST_VALUES = 1 << 20, 1 << 30
_LANES, _ENOUGH_ROWS = 16, 8
# Each pass goes over all the rows, with trees that fit in the cache, and few enough to note a leaf for each.
_PASS_BYTES, _PASS_TREES = 1 << 19, 128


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


def _in_passes(forest: Forest, group: np.ndarray, groups: int, passes: int, multiple: int) -> np.ndarray:
    """The roots as [groups, about `passes`, a `multiple` of trees], padded with the leaf after the last."""
    counts, order = np.bincount(group, minlength=groups), np.argsort(group, kind="stable")
    most = max(int(counts.max()), 1)
    trees = math.ceil(most / passes / multiple) * multiple
    roots = _filled((groups, math.ceil(most / trees) * trees), ~forest.leaves, np.int64)
    roots[group[order], np.arange(len(order)) - (np.cumsum(counts) - counts)[group[order]]] = forest.roots[order]
    return roots.reshape(groups, -1, trees)


def _filled(shape: tuple[int, int], value: float, dtype: Any) -> np.ndarray:
    if math.prod(shape) > _MOST_VALUES:
        raise Error(f"its targets are too many: they need a table of {shape[0]} by {shape[1]}")
    return np.full(shape, value, dtype)


def combine_votes(x: Tensor, forest: Forest, operation: str) -> Tensor:
    """For `x` of [rows, features], the "add", "min" or "max" of the votes, as [rows, targets]. No vote gives 0."""
    if not at_least(x.shape[1], needed := int(forest.splits.feature.max(initial=-1)) + 1):
        raise Error(f"the trees test {needed} features, but the input has the shape {shown(x.shape)}")
    if not 0 < forest.targets <= _MOST_TARGETS:
        raise Error(f"it has {forest.targets} targets, but 1 to {_MOST_TARGETS} are supported")
    dtype = DType.FLOAT64 if x.dtype is DType.FLOAT64 else DType.FLOAT32
    rows, (merge, identity) = x.shape[0], _COMBINE[operation]

    # Trees that serve one target each form a group for it, and their leaves hold one value instead of a row.
    group, groups, width = _target_of_each_tree(forest), forest.targets, 1
    if group is None:
        group, groups, width = np.zeros_like(forest.roots), 1, forest.targets
    values = _filled((forest.leaves + 1, width), identity, dtype.numpy)
    merge.at(values, (forest.leaf, forest.target % width), forest.weight.astype(dtype.numpy))
    values, row_of_leaf = _distinct_rows(values)
    splits, table = comparisons(forest.splits, dtype.numpy), constant(values)

    has_rows = typical(rows) >= _ENOUGH_ROWS
    leaves = leaf_counts(splits.branches, len(row_of_leaf))[forest.roots].max(initial=1)
    is_masked = has_rows and 1 < leaves <= MOST_MASKED_LEAVES
    notes_leaves = width > 1 or not is_masked
    shares = max(
        (splits.branches.nbytes + values.nbytes) / _PASS_BYTES, has_rows * notes_leaves * len(group) / _PASS_TREES
    )
    roots = _in_passes(forest, group, groups, math.ceil(shares), 1 if is_masked else _LANES)
    (passes, trees), reach = roots.shape[1:], (Masks if is_masked else Walk)(cast(x, dtype), splits, roots, row_of_leaf)

    def one_pass(turn: Size, so_far: Tensor) -> list[Tensor]:
        def reached(row: Size, group: Size, tree: Size) -> Scalar:
            return reach(row, group, turn, tree).to(DType.INT32)

        noted = tabulate((rows, groups, trees), reached)

        def element(row: Size, group: Size, at: Size) -> Scalar:
            def vote(tree: Size) -> Scalar:
                return table[noted[row, group, tree] if notes_leaves else reached(row, group, tree), at].to(
                    DType.FLOAT64
                )

            return apply(operation, so_far[row, group, at], reduce(operation, [trees], vote))

        return [tabulate(so_far.shape, element)]

    # Summed in float64, equal numbers of equal votes tie whatever their order.
    start = full((rows, groups, width), identity, DType.FLOAT64)
    (combined,) = one_pass(0, start) if passes == 1 else loop(passes, [start], one_pass)
    combined = reshape(combined, (rows, forest.targets))
    return elementwise(lambda value: select(value.equals(identity), 0, value).to(dtype), combined)
