"""Optimisers."""

from __future__ import annotations

from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.scalar import TRUE, Operand, Scalar, apply, as_scalar, const, select
from .elementwise import cast, elementwise


def _regularised(gradient: Tensor, x: Tensor, decay: float) -> Tensor:
    """With the gradient of `decay / 2` times the squared norm of `x` added."""
    gradient = cast(gradient, x.dtype.widened)
    return elementwise(lambda g, value: g + decay * value.widened(), gradient, x) if decay else gradient


def adam(
    x: Tensor,
    first: Tensor,
    second: Tensor,
    gradient: Tensor,
    step: Tensor,
    rate: Operand,
    betas: tuple[float, float],
    epsilon: float,
    decay: float = 0,
    shrinkage: float = 0,
    is_corrected: Scalar = TRUE,
) -> list[Tensor]:
    """The next parameters and moments. `epsilon` meets the uncorrected second moment, and the first `step` is 1."""

    def corrected_rate(count: Scalar) -> Scalar:
        shortfalls = [1 - apply("pow", const(beta, DType.FLOAT64), count.to(DType.FLOAT64)) for beta in betas]
        correction = select(is_corrected, apply("sqrt", shortfalls[1]) / shortfalls[0], 1)
        return (as_scalar(rate, DType.FLOAT64).to(DType.FLOAT64) * correction).to(x.dtype.widened)

    # First, so that nothing comes between the updates, which then share one loop.
    step_size = elementwise(corrected_rate, step)
    gradient = _regularised(gradient, x, decay)
    first = elementwise(lambda old, g: betas[0] * old.widened() + (1 - betas[0]) * g, first, gradient)
    second = elementwise(lambda old, g: betas[1] * old.widened() + (1 - betas[1]) * g * g, second, gradient)
    moved = elementwise(
        lambda old, size, m, v: (old.widened() - size * m / (apply("sqrt", v) + epsilon)) * (1 - shrinkage),
        x,
        step_size,
        first,
        second,
    )
    return [cast(result, x.dtype) for result in (moved, first, second)]


def adagrad(x: Tensor, squares: Tensor, gradient: Tensor, rate: Scalar, epsilon: float, decay: float) -> list[Tensor]:
    """The next parameters and sum of squared gradients."""
    gradient = _regularised(gradient, x, decay)
    squares = elementwise(lambda old, g: old + g * g, squares, gradient)
    return [elementwise(lambda old, g, h: old - rate * g / (apply("sqrt", h) + epsilon), x, gradient, squares), squares]


def momentum(
    x: Tensor,
    velocity: Tensor,
    gradient: Tensor,
    rate: Scalar,
    kept: float,
    added: Scalar,
    decay: float,
    looks_ahead: bool,
) -> list[Tensor]:
    """The next parameters and velocity. Nesterov's form `looks_ahead`."""
    gradient = _regularised(gradient, x, decay)
    velocity = elementwise(lambda old, g: kept * old + added * g, velocity, gradient)
    return [
        elementwise(lambda old, g, v: old - rate * (g + kept * v if looks_ahead else v), x, gradient, velocity),
        velocity,
    ]
