"""Linear models and support vector machines, and the scores and labels that they share with forests."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..ir.build import coded, constant, tabulate
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.scalar import const, select
from ..ops import svm
from ..ops.activations import sigmoid
from ..ops.elementwise import cast, elementwise
from ..ops.linear import gemm
from ..ops.normalization import softmax
from ..ops.reductions import arg_extreme
from ..ops.scores import both_sides, probit, softmax_of_nonzero
from ..ops.shapes import require_shape
from .handles import as_tensor
from .listed import as_rows, matrix, required_list, sized
from .registry import ML, choice, operator

# In the order of their numbers.
TRANSFORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": lambda scores: softmax(scores, [1]),
    "LOGISTIC": partial(elementwise, sigmoid),
    "SOFTMAX_ZERO": softmax_of_nonzero,
    "PROBIT": partial(elementwise, probit),
}


def transformed(scores: Tensor, post_transform: str) -> Tensor:
    return cast(choice("post_transform", post_transform, TRANSFORMS)(scores), DType.FLOAT32)


def classified(
    scores: Tensor, labels: np.ndarray, post_transform: str, winners: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """A classifier's two outputs. Unless `winners` says otherwise, the first of the best scores wins."""
    best, table = winners or arg_extreme(scores, [1], False, True), as_tensor(labels)
    return coded(tabulate(best.shape, lambda row: table[best[row]]), table.coding), transformed(scores, post_transform)


def _features(x: Tensor, weights: np.ndarray) -> Tensor:
    rows = cast(as_rows(x), DType.FLOAT32)
    require_shape(rows, "the input", (rows.shape[0], weights.shape[1]))
    return rows


def _affine(x: Tensor, weights: np.ndarray, intercepts: Sequence[float]) -> Tensor:
    addend = constant(sized("intercepts", intercepts, len(weights))) if len(intercepts) else None
    return gemm(_features(x, weights), constant(weights), addend, 1, 1, False, True)


@operator("LinearRegressor", ML)
def _linear_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float] = (),
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Tensor:
    return transformed(_affine(x, matrix("coefficients", coefficients, targets), intercepts), post_transform)


@operator("LinearClassifier", ML)
def _linear_classifier(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    **rest: Any,
) -> tuple[Tensor, Tensor]:
    labels = required_list(rest, "classlabels")
    is_one_sided = len(labels) == 2 and (len(intercepts) == 1 or len(coefficients) == as_rows(x).shape[1])
    scores = _affine(x, matrix("coefficients", coefficients, 1 if is_one_sided else len(labels)), intercepts)
    return classified(both_sides(scores, 0) if is_one_sided else scores, labels, post_transform)


def _likeness(
    x: Tensor,
    count: int,
    support_vectors: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    **_: Any,
) -> Tensor:
    kind = choice("kernel_type", kernel_type, {name: name for name in ("LINEAR", "POLY", "RBF", "SIGMOID")})
    vectors = matrix("support_vectors", support_vectors, count)
    return svm.kernel(
        _features(x, vectors), vectors, kind, *sized("kernel_params", kernel_params or [0] * 3, 3).tolist()
    )


@operator("SVMRegressor", ML)
def _svm_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float] = (),
    rho: Sequence[float] = (),
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    **kernel: Any,
) -> Tensor:
    weights = matrix("coefficients", sized("coefficients", coefficients, n_supports or len(coefficients)), 1)
    scores = _affine(_likeness(x, n_supports, **kernel) if n_supports else x, weights, sized("rho", rho, 1).tolist())
    if one_class:
        scores = elementwise(lambda score: select(score > 0, const(1, score.dtype), -1), scores)
    return transformed(scores, post_transform)


@operator("SVMClassifier", ML)
def _svm_classifier(
    x: Tensor,
    *,
    coefficients: Sequence[float] = (),
    rho: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    post_transform: str = "NONE",
    **rest: Any,
) -> tuple[Tensor, Tensor]:
    labels = required_list(rest, "classlabels")
    classes, vectors, pairs = len(labels), sum(vectors_per_class), len(labels) * (len(labels) - 1) // 2
    if min(vectors_per_class, default=0) < 0:
        raise Error("vectors_per_class holds a negative count")
    if not vectors:
        scores = _affine(x, matrix("coefficients", coefficients, classes), [*rho[:1]] * classes)
        return classified(scores, labels, post_transform)
    counts = sized("vectors_per_class", vectors_per_class, classes, np.int64).tolist()
    weights = matrix("coefficients", sized("coefficients", coefficients, (classes - 1) * vectors), classes - 1)
    scores = margins = svm.margins(_likeness(x, vectors, **rest), counts, weights, sized("rho", rho, pairs))
    if prob_a or prob_b:
        scores = svm.probabilities(margins, classes, sized("prob_a", prob_a, pairs), sized("prob_b", prob_b, pairs))
    elif classes == 2:
        scores = both_sides(margins, 0)
    return classified(scores, labels, post_transform, svm.winners(margins, classes))
