"""Softmax and the normalisations. Each is written as the steps of its definition, which fusion makes one kernel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..ir.build import tabulate
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import equal, shown
from ..ir.index import Size, volume
from ..ir.loops import monoid, reduce, reduce_tuples
from ..ir.scalar import Scalar, apply, as_scalar, maximum, select
from .elementwise import cast, elementwise
from .movement import regrouped
from .reductions import Row, along, l1_norm, l2_norm, largest, mean, total
from .shapes import replaced, require_rank, require_shape


def _shifted(x: Tensor, axes: Sequence[int]) -> Tensor:
    return elementwise(lambda value, peak: value.widened() - peak, x, along(x, axes, True, largest, x.dtype.widened))


def softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    powers = elementwise(lambda value: apply("exp", value), _shifted(x, axes))
    return elementwise(lambda power, whole: (power * (1 / whole)).to(x.dtype), powers, along(powers, axes, True, total))


def log_softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    shifted = _shifted(x, axes)

    def log_of_sum(extents: Sequence[Size], row: Row) -> Scalar:
        # The peak's own 1 is kept out of the sum, so that a dominant class keeps its small log-probability.
        def terms(*at: Size) -> Sequence[Scalar]:
            is_peak = row(*at).equals(0)
            return select(is_peak, 0, apply("exp", row(*at))), is_peak.to(shifted.dtype)

        rest, ties = reduce_tuples(extents, terms, monoid("add", shifted.dtype).repeated(2))
        return apply("log1p", rest + (ties - 1))

    wholes = along(shifted, axes, True, log_of_sum)
    return elementwise(lambda value, whole: (value - whole).to(x.dtype), shifted, wholes)


def moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The mean and the variance, widened and with their axes kept. Two passes, as one would cancel."""
    average = along(x, axes, True, mean, x.dtype.widened)
    squares = elementwise(lambda value, centre: (value.widened() - centre) * (value.widened() - centre), x, average)
    return average, along(squares, axes, True, mean)


def mean_square(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The variance about zero, widened and with its axes kept."""
    return along(elementwise(lambda value: value.widened() * value.widened(), x), axes, True, mean)


def inverse_deviation(variance: Tensor, epsilon: float) -> Tensor:
    return elementwise(lambda value: 1 / apply("sqrt", value.widened() + epsilon), variance)


def normalize(
    x: Tensor, centre: Tensor | None, factor: Tensor | None, scale: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    """`(x - centre) * factor * scale + bias`, all broadcast to `x`. The result is widened."""
    operands = zip(("sub", "mul", "mul", "add"), (centre, factor, scale, bias), strict=True)
    steps = [(operation, tensor) for operation, tensor in operands if tensor]

    def element(value: Scalar, *operands: Scalar) -> Scalar:
        value = value.widened()
        for (operation, _), operand in zip(steps, operands, strict=True):
            value = apply(operation, value, operand.to(value.dtype))
        return value

    return elementwise(element, x, *(tensor for _, tensor in steps))


def standardize(
    x: Tensor, axes: Sequence[int], epsilon: float, scale: Tensor | None = None, bias: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """`x` normalised by its own mean and inverse deviation along `axes`, and then those two. All are widened."""
    average, variance = moments(x, axes)
    factor = inverse_deviation(variance, epsilon)
    return normalize(x, average, factor, scale, bias), average, factor


def per_channel(x: Tensor, values: Tensor) -> Tensor:
    """A vector, shaped to broadcast along axis 1 of `x`. An `x` without that axis is one channel."""
    require_rank(x, "the input", 1)
    require_shape(values, "a per-channel operand", x.shape[1:2] or [1])
    return regrouped(values, (values.size, *[1] * (x.rank - 2)))


def in_groups(x: Tensor, groups: int) -> Tensor:
    """From [batch, channels, *spatial] to [batch, groups, channels per group, *spatial]."""
    require_rank(x, "the input", 2)
    if groups < 1 or not equal(x.shape[1] % groups, 0):
        raise Error(f"{groups} group(s) do not fit an input of {shown(x.shape)}")
    return regrouped(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))


def normalize_gradients(
    x: Tensor, gradient: Tensor, centre: Tensor, factor: Tensor, scale: Tensor, axes: Sequence[int], are_measured: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """By `x`, the scale and the bias, widened. With `are_measured`, the statistics are those of `x` along `axes`."""
    standard, gradient = normalize(x, centre, factor), cast(gradient, x.dtype.widened)
    by_bias = along(gradient, axes, True, total)
    by_scale = along(elementwise(Scalar.__mul__, gradient, standard), axes, True, total)
    if are_measured:
        count = as_scalar(volume(x.shape[axis] for axis in axes), gradient.dtype)
        gradient = elementwise(
            lambda g, h, a, b: g - a / count - h * (b / count), gradient, standard, by_bias, by_scale
        )
    return normalize(gradient, None, factor, scale), by_scale, by_bias


def lp_normalize(x: Tensor, axis: int, order: int, epsilon: float | None = None) -> Tensor:
    """Without a least divisor, `epsilon`, a row of zeros stays as it is."""
    norms = along(x, [axis], True, l1_norm if order == 1 else l2_norm, x.dtype.widened)
    divisors = elementwise(
        lambda norm: maximum(norm, epsilon) if epsilon is not None else select(norm.equals(0), 1, norm), norms
    )
    return elementwise(lambda value, divisor: (value.widened() / divisor).to(x.dtype), x, divisors)


@dataclass(frozen=True)
class LocalResponse:
    """Local response normalisation, with a window of `size` along each of `axes`."""

    axes: Sequence[int]
    size: int
    alpha: float
    beta: float
    bias: float

    def _window_sums(self, terms: Tensor, reach_back: int) -> Tensor:
        def term(at: Sequence[Size], taps: Sequence[Size]) -> Scalar:
            moved = (at[axis] + tap - reach_back for axis, tap in zip(self.axes, taps, strict=True))
            return terms[replaced(at, self.axes, *moved)]

        return tabulate(
            terms.shape, lambda *at: reduce("add", [self.size] * len(self.axes), lambda *taps: term(at, taps))
        )

    def _bases(self, x: Tensor) -> Tensor:
        sums = self._window_sums(elementwise(lambda value: value * value, x), (self.size - 1) // 2)
        return elementwise(lambda summed: self.bias + self.alpha / self.size * summed, sums)

    def __call__(self, x: Tensor) -> Tensor:
        wide = cast(x, x.dtype.widened)
        return elementwise(
            lambda value, base: (value * apply("pow", base, -self.beta)).to(x.dtype), wide, self._bases(wide)
        )

    def gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        wide = cast(x, x.dtype.widened)
        bases = self._bases(wide)
        direct = elementwise(lambda g, base: g.widened() * apply("pow", base, -self.beta), gradient, bases)
        shared = self._window_sums(
            elementwise(lambda g, value, base: g * value / base, direct, wide, bases), self.size // 2
        )
        factor = 2 * self.alpha * self.beta / self.size
        return elementwise(lambda g, value, summed: (g - factor * value * summed).to(x.dtype), direct, wide, shared)
