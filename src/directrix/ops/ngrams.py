"""Counting n-grams."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..ir.build import constant, scatter, tabulate
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.index import Size, least
from ..ir.scalar import Scalar, const, reaches, select
from .elementwise import full
from .search import positions_in


class Grams(NamedTuple):
    """N-grams of one length, as [count, n], and the column in which each is counted."""

    tokens: np.ndarray
    columns: np.ndarray


def _occurrences(words: Tensor, grams: np.ndarray, vocabulary: int, strides: Size) -> Tensor:
    """Which of `grams` starts at each place, or -1, as [rows, strides, places]. Words are numbered, or -1."""
    rows, length = words.shape
    found, prefixes = full((rows, strides, length), 0, DType.INT64), np.zeros(len(grams), np.int64)
    # A prefix's number and the next word make the key of a longer prefix.
    for depth, following in enumerate(grams.T):

        def key(row: Size, skip: Size, place: Size, found: Tensor = found, depth: int = depth) -> Scalar:
            at, prefix = place + depth * (skip + 1), found[row, skip, place]
            is_known = reaches(length - 1, at) & (prefix >= 0) & (words[row, at] >= 0)
            return select(is_known, prefix * vocabulary + words[row, at], -1)

        keys = prefixes * vocabulary + following
        if depth < grams.shape[1] - 1:
            keys, prefixes = np.unique(keys, return_inverse=True)
        found = positions_in(keys, tabulate(found.shape, key))
    return found


def count_ngrams(x: Tensor, pools: Sequence[Grams], most_skipped: int, width: int) -> Tensor:
    """[rows, width] counts for `x` of [rows, tokens]. An n-gram's tokens may lie any equal distance apart, up to
    `most_skipped` with others between."""
    counts = full((x.shape[0], width), 0, DType.FLOAT32)
    if not pools:
        return counts
    vocabulary = np.unique(np.concatenate([pool.tokens.ravel() for pool in pools]))
    words = positions_in(vocabulary, x)
    for tokens, columns in pools:
        strides = 1 if tokens.shape[1] == 1 or not most_skipped else least(most_skipped + 1, x.shape[1])
        found = _occurrences(words, np.searchsorted(vocabulary, tokens), len(vocabulary), strides)
        counts = _tallied(counts, found, constant(columns))
    return counts


def _tallied(counts: Tensor, found: Tensor, columns: Tensor) -> Tensor:
    one = const(1, counts.dtype)
    return scatter(
        counts,
        found.shape,
        lambda *at: ((at[0], columns[found[at]]), one),
        when=lambda *at: found[at] >= 0,
        combine="add",
    )
