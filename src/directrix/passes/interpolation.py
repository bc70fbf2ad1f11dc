"""Toom and Cook's way to filter with few products: evaluate two polynomials at some points, multiply, interpolate."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, reduce

import numpy as np

from ..ir.scalar import Scalar, apply

# The finite points for each number of products; one more is at infinity. Points near 1 keep rounding errors small,
# opposite ones share their sums, and short binary fractions make the transforms' factors exact.
_POINTS = {
    4: (1, -1, 0),
    5: (0.375, -0.375, 1.25, -1.25),
    6: (0.625, -0.625, 1.5, -1.5, 0),
    7: (0.25, -0.25, 0.875, -0.875, 1.75, -1.75),
    8: (0.5, -0.5, 1, -1, 2, -2, 0),
}


@cache
def matrices(count: int, taps: int) -> tuple[np.ndarray, np.ndarray]:
    """What turns a tile's inputs, and what turns a filter, into `count` factors."""
    at = np.array(_POINTS[count], np.float64)
    others = [np.delete(at, number) for number in range(count - 1)]
    inputs = [np.append(np.poly(roots)[::-1], 0) for roots in others] + [np.poly(at)[::-1]]
    filters = [point ** np.arange(taps) / np.prod(point - roots) for point, roots in zip(at, others, strict=True)]
    return np.array(inputs), np.array([*filters, np.eye(taps)[-1]])


def _weighted_sum(factors: Sequence[float], values: Sequence[Scalar]) -> Scalar:
    # Starting from a factor of one saves a multiplication.
    terms = sorted(((float(f), v) for f, v in zip(factors, values, strict=True) if f), key=lambda term: term[0] != 1)
    return reduce(
        lambda partial, term: partial + term[1] if term[0] == 1 else apply("fma", term[1], term[0], partial),
        terms[1:],
        terms[0][1] * terms[0][0],
    )


def to_factors(taps: int, values: Sequence[Scalar]) -> list[Scalar]:
    rows, factors = matrices(len(values), taps)[0], []
    paired = len(_POINTS[len(values)]) // 2 * 2
    for row in rows[:paired:2]:
        # The row of the opposite point differs only in the sign of every other entry.
        parity = int(np.flatnonzero(row)[-1]) % 2
        same, opposed = (_weighted_sum(row[first::2], values[first::2]) for first in (parity, 1 - parity))
        factors += [same + opposed, same - opposed]
    return factors + [_weighted_sum(row, values) for row in rows[paired:]]


def to_outputs(taps: int, values: Sequence[Scalar]) -> list[Scalar]:
    at = _POINTS[len(values)]
    pairs = [(values[number], values[number + 1]) for number in range(0, len(at) - 1, 2)]
    outputs, count = [], len(values) - taps + 1
    for power in range(count):
        terms = [a - b if power % 2 else a + b for a, b in pairs] + list(values[2 * len(pairs) :])
        factors = [point**power for point in at[::2]] + [power == count - 1]
        outputs.append(_weighted_sum(factors, terms))
    return outputs
