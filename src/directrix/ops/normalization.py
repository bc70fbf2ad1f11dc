"""Softmax and the normalisations. Each is written as the steps of its definition, which fusion makes one kernel."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.graph import Tensor
from ..ir.scalar import Scalar, apply, select
from .elementwise import cast, elementwise
from .reductions import along, largest, mean, total


def _shifted(x: Tensor, axes: Sequence[int]) -> Tensor:
    return elementwise(lambda value, peak: value.widened() - peak, x, along(x, axes, True, largest, x.dtype.widened))


def softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    powers = elementwise(lambda value: apply("exp", value), _shifted(x, axes))
    return elementwise(lambda power, whole: (power * (1 / whole)).to(x.dtype), powers, along(powers, axes, True, total))


def log_softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    shifted = _shifted(x, axes)
    # The peak's own 1 is kept out of the sum, so that a dominant class keeps its small log-probability.
    others = elementwise(lambda value: select(value.equals(0), 0, apply("exp", value)), shifted)
    peaks = elementwise(lambda value: value.equals(0).to(value.dtype), shifted)
    sums = (along(terms, axes, True, total) for terms in (others, peaks))
    return elementwise(
        lambda value, rest, ties: (value - apply("log1p", rest + (ties - 1))).to(x.dtype), shifted, *sums
    )


def moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The mean and the variance, widened and with their axes kept. Two passes, as one would cancel."""
    average = along(x, axes, True, mean, x.dtype.widened)
    squares = elementwise(lambda value, centre: (value.widened() - centre) * (value.widened() - centre), x, average)
    return average, along(squares, axes, True, mean)


def inverse_deviation(variance: Tensor, epsilon: float) -> Tensor:
    return elementwise(lambda value: 1 / apply("sqrt", value.widened() + epsilon), variance)


def normalize(
    x: Tensor, centre: Tensor | None, factor: Tensor, scale: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    """`(x - centre) * factor * scale + bias`, all broadcast to `x`."""
    steps = [
        (operation, tensor)
        for operation, tensor in zip(("sub", "mul", "mul", "add"), (centre, factor, scale, bias), strict=True)
        if tensor
    ]

    def element(value: Scalar, *operands: Scalar) -> Scalar:
        value = value.widened()
        for (operation, _), operand in zip(steps, operands, strict=True):
            value = apply(operation, value, operand.to(value.dtype))
        return value

    return cast(elementwise(element, x, *(tensor for _, tensor in steps)), x.dtype)
