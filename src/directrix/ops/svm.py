"""Support vector machines, as LIBSVM defines them. Many classes are told apart by a contest between each pair."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..ir.build import constant, loop, tabulate
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.index import Size
from ..ir.loops import contract, reduce
from ..ir.scalar import Scalar, apply, from_index, select
from .activations import clip, sigmoid
from .elementwise import elementwise, full
from .linear import matmul
from .reductions import arg_extreme, sum_of_squares

_MOST_SWEEPS, _TOLERANCE, _LEAST_CHANCE = 100, 0.005, 1e-7


def kernel(x: Tensor, vectors: np.ndarray, kind: str, gamma: float, offset: float, degree: float) -> Tensor:
    """The likeness of each row to each support vector."""
    columns = constant(vectors.T)
    if kind == "RBF":
        # From differences: expanding the square would cancel, for features far from zero.
        def closeness(row: Size, vector: Size) -> Scalar:
            return apply("exp", -gamma * sum_of_squares([x.shape[1]], lambda at: x[row, at] - columns[at, vector]))

        return tabulate((x.shape[0], len(vectors)), closeness)
    shaped = {
        "LINEAR": lambda dot: dot,
        "POLY": lambda dot: apply("pow", gamma * dot + offset, degree),
        "SIGMOID": lambda dot: apply("tanh", gamma * dot + offset),
    }
    return elementwise(shaped[kind], matmul(x, columns))


def margins(likeness: Tensor, counts: Sequence[int], coefficients: np.ndarray, offsets: np.ndarray) -> Tensor:
    """By how much the first class of each pair beats the second.

    The support vectors come class by class, `counts` of each, with a row of `coefficients` for each other class.
    """
    classes, ends = len(counts), np.cumsum(counts)
    weights = np.zeros((classes, max(counts), classes - 1), np.float32)
    for own, block in enumerate(np.split(coefficients.T, ends[:-1])):
        weights[own, : len(block)] = block
    padded, starts, rows = constant(weights), constant(ends - counts), likeness.shape[0]

    def share(row: Size, own: Size, other: Size) -> Scalar:
        return contract(
            [max(counts)], lambda at: (likeness[row, starts[own] + at], padded[own, at, other]), padded.dtype
        )

    shares, offset = tabulate((rows, classes, classes - 1), share), constant(offsets)
    first, second = map(constant, np.triu_indices(classes, 1))
    return tabulate(
        (rows, len(offsets)),
        lambda row, at: shares[row, first[at], second[at] - 1] + shares[row, second[at], first[at]] + offset[at],
    )


def _against(of_first: Tensor, classes: int) -> Tensor:
    """From the first class's share of each contest, [rows, class, opponent]. A class has none against itself."""
    pairs = np.full((classes, classes), -1)
    pairs[np.triu_indices(classes, 1)] = np.arange(classes * (classes - 1) // 2)
    pair = constant(np.maximum(pairs, pairs.T))

    def element(row: Size, own: Size, other: Size) -> Scalar:
        share = of_first[row, pair[own, other]]
        return select(from_index(own) > other, 1 - share, share)

    return tabulate((of_first.shape[0], classes, classes), element)


def winners(margin: Tensor, classes: int) -> Tensor:
    wins = _against(elementwise(lambda value: (value > 0).to(DType.INT32), margin), classes)
    votes = tabulate(wins.shape[:2], lambda *at: reduce("add", [classes], lambda other: wins[(*at, other)]))
    return arg_extreme(votes, [1], False, True)


def probabilities(margin: Tensor, classes: int, slopes: np.ndarray, shifts: np.ndarray) -> Tensor:
    """Platt's chance for each pair, coupled by Wu, Lin and Weng's second method: `p` minimises `p q p`."""

    def platt(value: Scalar, slope: Scalar, shift: Scalar) -> Scalar:
        return clip(sigmoid(-(value * slope + shift)), _LEAST_CHANCE, 1 - _LEAST_CHANCE)

    def over_classes(operation: str, value: Callable[[Size], Scalar]) -> Scalar:
        return reduce(operation, [classes], value)

    r, rows = _against(elementwise(platt, margin, constant(slopes), constant(shifts)), classes), margin.shape[0]
    own = tabulate((rows, classes), lambda row, i: over_classes("add", lambda j: r[row, j, i] * r[row, j, i]))
    q = tabulate(r.shape, lambda row, i, j: select(from_index(i).equals(j), own[row, i], -r[row, j, i] * r[row, i, j]))

    def level(p: Tensor, qp: Tensor) -> Tensor:
        return tabulate([rows], lambda row: over_classes("add", lambda i: p[row, i] * qp[row, i]))

    def sweep(_: Size, __: Tensor, p: Tensor) -> Sequence[Tensor]:
        qp = tabulate(p.shape, lambda row, i: over_classes("add", lambda j: q[row, i, j] * p[row, j]))
        pqp = level(p, qp)
        is_open = tabulate(
            [rows], lambda row: over_classes("max", lambda i: abs(qp[row, i] - pqp[row])) >= _TOLERANCE / classes
        )

        def improve(i: Size, p: Tensor, qp: Tensor) -> Sequence[Tensor]:
            pqp = level(p, qp)
            step = tabulate([rows], lambda row: select(is_open[row], (pqp[row] - qp[row, i]) / own[row, i], 0))
            return [
                tabulate(
                    p.shape,
                    lambda row, j: (p[row, j] + select(from_index(j).equals(i), step[row], 0)) / (1 + step[row]),
                ),
                tabulate(p.shape, lambda row, j: (qp[row, j] + step[row] * q[row, i, j]) / (1 + step[row])),
            ]

        return tabulate((), lambda: reduce("or", [rows], lambda row: is_open[row])), loop(classes, [p, qp], improve)[0]

    start = [full((), True, DType.BOOL), full((rows, classes), 1 / classes, margin.dtype)]
    return loop(_MOST_SWEEPS, start, sweep, conditional=True)[1]
