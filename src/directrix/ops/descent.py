"""Two ways to find the leaf that a row reaches in a tree. Neither branches, so both run in vector lanes.

Each is made from the features, the comparisons, the roots as [groups, passes, trees], and a label for every leaf. It
is then called with a row and the position of a root, and gives the label.
"""

from __future__ import annotations

import numpy as np

from ..ir.build import constant, tabulate
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.index import Size
from ..ir.loops import fold
from ..ir.scalar import Scalar, const, select
from .splits import Comparisons, levels

MOST_MASKED_LEAVES = 64


def leaf_counts(branches: np.ndarray, leaves: int) -> np.ndarray:
    """By branch, the ways to a leaf; or one more than masks can hold. Negative branches count from the end."""
    counts = np.ones(len(branches) + leaves, np.int64)
    for level in reversed(levels(branches)):
        counts[level] = np.minimum(counts[branches[level]].sum(1), MOST_MASKED_LEAVES + 1)
    return counts


def _column_value(x: Tensor, row: Size, column: Scalar) -> Scalar:
    value = x[row, column >> 1]
    return select((column & 1).equals(0), value, -value)


class Walk:
    """Steps from node to node. Lanes take different trees.

    A node is one 64-bit word and its two children lie side by side, so a step is two loads. A split's word holds,
    from the top: a clear bit, its number, its column and, if there is room, its threshold. A leaf's is the complement
    of its label.
    """

    def __init__(self, x: Tensor, splits: Comparisons, roots: np.ndarray, labels: np.ndarray) -> None:
        self._x, column = x, splits.column // 2
        if (splits.column % 2).any():
            used, column = np.unique(splits.column, return_inverse=True)
            columns = constant(used)
            self._x = tabulate((x.shape[0], len(used)), lambda row, at: _column_value(x, row, columns[at]))
        self._depth, self._column_bits = len(levels(splits.branches)), int(column.max(initial=0)).bit_length()
        is_roomy = x.dtype is DType.FLOAT32 and len(column).bit_length() + self._column_bits < 32
        self._shift = 32 if is_roomy else 0
        self._thresholds = None if is_roomy else constant(splits.threshold)
        words = (np.arange(len(column)) << self._column_bits | column) << self._shift
        words = np.concatenate([words | splits.threshold.view(np.uint32) if is_roomy else words, ~labels[::-1]])
        self._roots, self._children = constant(words[roots]), constant(words[splits.branches].ravel())

    def __call__(self, row: Size, *root: Size) -> Scalar:
        def step(_: Size, word: Scalar) -> list[Scalar]:
            number = word >> self._shift + self._column_bits
            value = self._x[row, (word >> self._shift) & (1 << self._column_bits) - 1]
            threshold = self._thresholds[number] if self._thresholds else word.to(DType.INT32).reinterpret(value.dtype)
            return [self._children[number + number + (~(value <= threshold)).to(DType.INT64)]]

        return ~fold(self._depth, [self._roots[root]], step, lambda word: word >= 0)[0]


class Masks:
    """For small trees, makes every comparison, as Lucchese and others' QuickScorer does. Lanes take different rows.

    A word has a bit for each leaf, from left to right. A comparison that fails clears those under its first branch, and
    the lowest bit left is the leaf reached. No load depends on the data, so none is a gather.
    """

    def __init__(self, x: Tensor, splits: Comparisons, roots: np.ndarray, labels: np.ndarray) -> None:
        counts = leaf_counts(splits.branches, len(labels))
        leaves = int(counts[roots].max())
        self._dtype = DType.INT32 if leaves <= 32 else DType.INT64
        used, column = np.unique(splits.column, return_inverse=True)
        # Smaller trees are padded with comparisons that clear nothing.
        columns, label_at = np.zeros((roots.size, leaves - 1), np.int32), np.zeros((roots.size, leaves), np.int32)
        thresholds, kept = np.zeros(columns.shape, x.dtype.numpy), np.full(columns.shape, -1)
        tree, branch, first = np.arange(roots.size), roots.ravel(), np.zeros(roots.size, np.int64)
        while branch.size:
            label_at[tree[branch < 0], first[branch < 0]] = labels[~branch[branch < 0]]
            tree, branch, first = (each[branch >= 0] for each in (tree, branch, first))
            middle = first + counts[splits.branches[branch, 0]]
            at = tree, middle - 1
            columns[at], thresholds[at], kept[at] = (
                column[branch],
                splits.threshold[branch],
                ~((1 << middle) - (1 << first)),
            )
            tree, branch, first = np.tile(tree, 2), splits.branches[branch].T.ravel(), np.concatenate([first, middle])
        self._columns, self._thresholds, self._kept, self._labels = (
            constant(table.reshape(*roots.shape, -1))
            for table in (columns, thresholds, kept.astype(self._dtype.numpy), label_at)
        )
        chosen = constant(used)
        self._x = tabulate((len(used), x.shape[0]), lambda at, row: _column_value(x, row, chosen[at]))

    def __call__(self, row: Size, *root: Size) -> Scalar:
        def step(split: Size, word: Scalar) -> list[Scalar]:
            at = (*root, split)
            return [select(self._x[self._columns[at], row] <= self._thresholds[at], word, word & self._kept[at])]

        (word,) = fold(self._kept.shape[-1], [const(-1, self._dtype)], step)
        # A power of two's exponent is its bit's number.
        lowest = ((word & -word).to(DType.FLOAT32).reinterpret(DType.INT32) >> 23 & 0xFF) - 127
        return self._labels[(*root, lowest)]
