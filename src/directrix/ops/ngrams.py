"""Counting n-grams."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..ir.build import constant, scatter, tabulate
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.index import Size, least
from ..ir.scalar import Scalar, reaches, select
from .elementwise import full
from .search import positions_in


class Grams(NamedTuple):
    """N-grams of one length, as [count, n], with the column in which each is counted and its weight."""

    tokens: np.ndarray
    columns: np.ndarray
    weights: np.ndarray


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


def count_ngrams(x: Tensor, pools: Sequence[Grams], most_skipped: int, width: int, counts_repeats: bool) -> Tensor:
    """Weighted counts, as [rows, width], for `x` of [rows, tokens].

    An n-gram's tokens are evenly spaced, with up to `most_skipped` others between each two.
    """

    def tallied(counts: Tensor, pool: Grams) -> Tensor:
        strides = 1 if pool.tokens.shape[1] == 1 or not most_skipped else least(most_skipped + 1, x.shape[1])
        found = _occurrences(words, np.searchsorted(vocabulary, pool.tokens), len(vocabulary), strides)
        columns, weights = constant(pool.columns), constant(pool.weights)
        return scatter(
            counts,
            found.shape,
            lambda *at: ((at[0], columns[found[at]]), weights[found[at]]),
            when=lambda *at: found[at] >= 0,
            combine="add" if counts_repeats else None,
        )

    zeros = full((x.shape[0], width), 0, DType.FLOAT32)
    if not pools:
        return zeros
    vocabulary = np.unique(np.concatenate([pool.tokens.ravel() for pool in pools]))
    words = positions_in(vocabulary, x)
    return functools.reduce(tallied, pools, zeros)
