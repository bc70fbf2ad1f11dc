"""What classical models do to their scores, which are [rows, classes]."""

from __future__ import annotations

import math

from ..ir.build import tabulate
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.scalar import Scalar, apply, pick, select
from .elementwise import elementwise
from .normalization import softmax
from .reductions import along, l1_norm

_NEGLIGIBLE = 1e-7


def both_sides(scores: Tensor, whole: float) -> Tensor:
    """From the one column that scores the second of two classes, two that add up to `whole`."""
    return tabulate((scores.shape[0], 2), lambda row, at: pick([whole - scores[row, 0], scores[row, 0]], at))


def softmax_of_nonzero(scores: Tensor) -> Tensor:
    """Zeros stay zero. In a row of nothing else, all are equally likely."""

    def logit(score: Scalar, nonzero: Scalar) -> Scalar:
        return select((abs(score) <= _NEGLIGIBLE) & (nonzero > 0), -math.inf, score)

    is_nonzero = elementwise(lambda score: (abs(score) > _NEGLIGIBLE).to(score.dtype), scores)
    return softmax(elementwise(logit, scores, along(is_nonzero, [1], True, l1_norm)), [1])


def probit(chance: Scalar) -> Scalar:
    """The inverse of the normal distribution function."""
    p = chance.to(DType.FLOAT64)
    # Winitzki's approximation of the inverse error function is good to three digits, and Newton's method does the rest.
    logarithm, shape = apply("log", 4 * p * (1 - p)), 0.147
    shift = 2 / (math.pi * shape) + logarithm / 2
    root = apply("sqrt", apply("sqrt", shift * shift - logarithm / shape) - shift)
    root = select(abs(p - 0.5) < 1e-4, math.sqrt(math.pi) * abs(p - 0.5), root)
    for _ in range(3):
        error = apply("erf", root) - abs(2 * p - 1)
        # In the far tails, the error function has no digits left to improve on.
        root = select(root < 5, root - error * (math.sqrt(math.pi) / 2) * apply("exp", root * root), root)
    root = select(logarithm.equals(-math.inf), math.inf, root)
    return (math.sqrt(2) * select(p < 0.5, -root, root)).to(chance.dtype)
