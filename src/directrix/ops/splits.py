"""The decisions of a forest, and their reduction, before compiling, to a single kind: `column <= threshold`.

The other orderings swap the branches or move the threshold by one place. NaN fails every comparison, so a split that
sends it with the low values tests the negated feature. A test for equality or membership becomes a search.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ..ir.errors import Error


class Test(IntEnum):
    LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(7)


@dataclass(frozen=True)
class Splits:
    """One entry in each array for every split. A branch is the number of a split, or the complement of a leaf's."""

    feature: np.ndarray
    test: np.ndarray
    threshold: np.ndarray
    nan_passes: np.ndarray
    if_true: np.ndarray
    if_false: np.ndarray
    members: Mapping[int, np.ndarray] = field(default_factory=dict)


class Comparisons(NamedTuple):
    """Column `2 * f` is feature `f`, and the next its negation. The first branch is taken up to the threshold."""

    column: np.ndarray
    threshold: np.ndarray
    branches: np.ndarray


def levels(branches: np.ndarray) -> list[np.ndarray]:
    """The splits, by the longest way to them from a root. Several splits may share a branch."""
    waiting = np.bincount(branches[branches >= 0], minlength=len(branches))
    found, ready = [], np.flatnonzero(waiting == 0)
    while ready.size:
        found.append(ready)
        following, counts = np.unique(branches[ready][branches[ready] >= 0], return_counts=True)
        waiting[following] -= counts
        ready = following[waiting[following] == 0]
    if waiting.any():
        raise Error("a branch leads back to a node above it")
    return found


def _last_within(bound: np.ndarray, is_open: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The greatest number of `dtype` up to `bound`, or below it if `is_open`. NaN if there is none."""
    with np.errstate(over="ignore"):
        nearest = bound.astype(dtype)
        last = np.where((nearest > bound) | (is_open & (nearest == bound)), np.nextafter(nearest, -np.inf), nearest)
    return np.where(is_open & (bound == -np.inf), np.nan, last)


def _orderings(splits: Splits, dtype: np.dtype) -> Comparisons:
    # Each split is turned so that NaN takes its second branch.
    is_turned = splits.nan_passes & ~np.isnan(splits.threshold)
    is_negated = np.isin(splits.test, (Test.GTE, Test.GT)) ^ is_turned
    is_open = np.isin(splits.test, (Test.LT, Test.GT)) ^ is_turned
    bound = np.where(is_negated, -splits.threshold, splits.threshold)
    # Against a threshold of NaN, every number fails.
    bound = np.where(splits.nan_passes & ~is_turned, np.inf, bound)
    is_open &= is_turned == splits.nan_passes
    branches = np.stack([splits.if_true, splits.if_false], 1)
    branches = np.where(splits.nan_passes[:, None], branches[:, ::-1], branches)
    return Comparisons(2 * splits.feature + is_negated, _last_within(bound, is_open, dtype), branches)


class _Set(NamedTuple):
    values: list[float]
    inside: int
    outside: int
    if_nan: int


def _sets(splits: Splits) -> dict[int, _Set]:
    """The splits that test membership. Converters spell a set as a chain of equalities, which is joined again."""
    sets = {}
    for at in np.flatnonzero(splits.test >= Test.EQ).tolist():
        sides = [int(splits.if_true[at]), int(splits.if_false[at])]
        inside, outside = sides[::-1] if splits.test[at] == Test.NEQ else sides
        values = splits.members[at].tolist() if splits.test[at] == Test.MEMBER else [splits.threshold[at]]
        sets[at] = _Set(values, inside, outside, sides[not splits.nan_passes[at]])
    branches = np.stack([splits.if_true, splits.if_false], 1)
    parents = np.bincount(branches[branches >= 0], minlength=len(branches))
    for at in (at for level in (levels(branches) if sets else ()) for at in level.tolist() if at in sets):
        values, inside, outside, if_nan = sets[at]
        while outside in sets and parents[outside] == 1:
            link = sets[outside]
            if link.inside != inside or splits.feature[outside] != splits.feature[at]:
                break
            sets[outside] = link._replace(values=[])
            values += link.values
            outside, if_nan = link.outside, link.if_nan if if_nan == outside else if_nan
        sets[at] = _Set(values, inside, outside, if_nan)
    return sets


def comparisons(splits: Splits, dtype: np.dtype) -> Comparisons:
    """Equivalent splits for features of `dtype`. Those that a search needs follow the ones given."""
    given = _orderings(splits, dtype)
    added: list[tuple[int, float, tuple[int, int]]] = []

    def search(column: int, edges: list[float], between: list[int]) -> int:
        if not edges:
            return between[0]
        half = len(edges) // 2
        sides = (
            search(column, edges[:half], between[: half + 1]),
            search(column, edges[half + 1 :], between[half + 1 :]),
        )
        added.append((column, edges[half], sides))
        return len(splits.test) + len(added) - 1

    for at, (values, inside, outside, if_nan) in _sets(splits).items():
        members = np.unique([value for value in values if value == value]).repeat(2)
        edges = _last_within(members, np.arange(len(members)) % 2 == 0, dtype).tolist()
        between = [outside, *[inside, outside] * (len(edges) // 2)]
        if if_nan != outside or not edges:
            edges, between = [*edges, np.inf], [*between, if_nan]
        search(2 * splits.feature[at], edges, between)
        given.column[at], given.threshold[at], given.branches[at] = added.pop()
    if not added:
        return given
    return Comparisons(
        *(
            np.concatenate([old, np.array(new, old.dtype)])
            for old, new in zip(given, zip(*added, strict=True), strict=True)
        )
    )
