"""Optimisers."""

from __future__ import annotations

from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.scalar import Scalar, apply, const
from .elementwise import cast, elementwise


def adam(
    x: Tensor,
    first: Tensor,
    second: Tensor,
    gradient: Tensor,
    step: Tensor,
    rate: float,
    betas: tuple[float, float],
    epsilon: float,
) -> list[Tensor]:
    """The next parameters and moments. `epsilon` meets the uncorrected second moment, and the first `step` is 1."""

    def corrected_rate(count: Scalar) -> Scalar:
        shortfalls = [1 - apply("pow", const(beta, DType.FLOAT64), count.to(DType.FLOAT64)) for beta in betas]
        return (rate * apply("sqrt", shortfalls[1]) / shortfalls[0]).to(x.dtype.widened)

    gradient = cast(gradient, x.dtype.widened)
    first = elementwise(lambda old, g: betas[0] * old.widened() + (1 - betas[0]) * g, first, gradient)
    second = elementwise(lambda old, g: betas[1] * old.widened() + (1 - betas[1]) * g * g, second, gradient)
    moved = elementwise(
        lambda old, size, m, v: old.widened() - size * m / (apply("sqrt", v) + epsilon),
        x,
        elementwise(corrected_rate, step),
        first,
        second,
    )
    return [cast(result, x.dtype) for result in (moved, first, second)]
