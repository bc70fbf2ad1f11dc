"""Reductions and scans along axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache

from ..ir.build import tabulate
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.index import Size, flatten, volume
from ..ir.loops import Combiner, Scalars, monoid, reduce, reduce_tuples, scan
from ..ir.scalar import Scalar, apply, as_scalar, const, from_index, is_nan, maximum, reaches, select
from .movement import flip
from .shapes import axes_in, axis_in, replaced

# The elements being reduced, by their position along the reduced axes.
Row = Callable[..., Scalar]
Reducer = Callable[[Sequence[Size], Row], Scalar]


def row_of(x: Tensor, axes: Sequence[int], at: Sequence[Size]) -> tuple[list[Size], Row]:
    """The extents and widened elements of the part of `x` that passes through `at` along `axes`."""
    return [x.shape[axis] for axis in axes], lambda *inner: x[replaced(at, axes, *inner)].widened()


def along(x: Tensor, axes: Sequence[int], keep: bool, reducer: Reducer, dtype: DType | None = None) -> Tensor:
    """Reduces `axes`, which stay with size 1 if `keep`."""
    axes = sorted(axes_in(axes, x.rank))
    kept = [axis for axis in range(x.rank) if keep or axis not in axes]

    def element(*at: Size) -> Scalar:
        return reducer(*row_of(x, axes, replaced([0] * x.rank, kept, *at))).to(dtype or x.dtype)

    return tabulate([1 if axis in axes else x.shape[axis] for axis in kept], element)


def total(extents: Sequence[Size], row: Row) -> Scalar:
    return reduce("add", extents, row)


def product(extents: Sequence[Size], row: Row) -> Scalar:
    return reduce("mul", extents, row)


def largest(extents: Sequence[Size], row: Row) -> Scalar:
    return reduce("max", extents, row)


def smallest(extents: Sequence[Size], row: Row) -> Scalar:
    return reduce("min", extents, row)


def mean(extents: Sequence[Size], row: Row) -> Scalar:
    def widest(*at: Size) -> Scalar:
        value = row(*at)
        return value.to(DType.INT64) if value.dtype.is_integer and value.dtype.bits < 64 else value

    summed = total(extents, widest)
    return summed / as_scalar(volume(extents), summed.dtype)


def sum_of_squares(extents: Sequence[Size], row: Row) -> Scalar:
    return total(extents, lambda *at: row(*at) * row(*at))


def l1_norm(extents: Sequence[Size], row: Row) -> Scalar:
    return total(extents, lambda *at: abs(row(*at)))


def _real(value: Scalar) -> Scalar:
    return value if value.dtype.is_float else value.to(DType.FLOAT64)


def l2_norm(extents: Sequence[Size], row: Row) -> Scalar:
    return apply("sqrt", sum_of_squares(extents, lambda *at: _real(row(*at))))


def lp_norm(order: float, extents: Sequence[Size], row: Row) -> Scalar:
    if order == 0:
        return total(extents, lambda *at: row(*at).differs(0).to(row(*at).dtype))
    if order == math.inf:
        return largest(extents, lambda *at: abs(row(*at)))
    summed = total(extents, lambda *at: apply("pow", abs(row(*at)), order))
    return apply("sqrt", summed) if order == 2 else apply("pow", summed, 1 / order)


def log_sum(extents: Sequence[Size], row: Row) -> Scalar:
    return apply("log", _real(total(extents, row)))


def log_sum_exp(extents: Sequence[Size], row: Row) -> Scalar:
    peak = _real(largest(extents, row))
    shift = select(abs(peak) < math.inf, peak, 0)
    return shift + apply("log", total(extents, lambda *at: apply("exp", _real(row(*at)) - shift)))


@cache
def _extreme_with_position(dtype: DType, is_largest: bool, prefers_last: bool) -> Combiner:
    def combine(a: Scalars, b: Scalars) -> Scalars:
        beats = (a[0] > b[0] if is_largest else a[0] < b[0]) | (is_nan(a[0]) & ~is_nan(b[0]))
        ties = a[0].equals(b[0]) | (is_nan(a[0]) & is_nan(b[0]))
        wins = beats | (ties & (a[1] > b[1] if prefers_last else a[1] < b[1]))
        return select(wins, a[0], b[0]), select(wins, a[1], b[1])

    worst = const(dtype.lowest if is_largest else dtype.highest, dtype)
    return Combiner.of([worst, const(-1 if prefers_last else DType.INT64.highest, DType.INT64)], combine)


def extreme_with_position(
    extents: Sequence[Size],
    candidate: Callable[..., tuple[Scalar, Scalar]],
    dtype: DType,
    is_largest: bool = True,
    prefers_last: bool = False,
) -> Scalars:
    """The best of the (value, int64 position) pairs. NaN beats every number."""
    return reduce_tuples(extents, candidate, _extreme_with_position(dtype, is_largest, prefers_last))


def arg_extreme(x: Tensor, axes: Sequence[int], keep: bool, is_largest: bool, prefers_last: bool = False) -> Tensor:
    """ArgMax or ArgMin. With several axes, the position is row-major within them."""

    def reducer(extents: Sequence[Size], row: Row) -> Scalar:
        def candidate(*at: Size) -> tuple[Scalar, Scalar]:
            return row(*at), from_index(flatten(at, extents))

        return extreme_with_position(extents, candidate, x.dtype.widened, is_largest, prefers_last)[1]

    return along(x, axes, keep, reducer, DType.INT64)


def cumulative(x: Tensor, axis: int, operation: str, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """The running "add" or "mul" along `axis`."""
    axis, combiner = axis_in(axis, x.rank), monoid(operation, x.dtype.widened)

    def oriented(at: Sequence[Size], position: Size) -> Sequence[Size]:
        return replaced(at, axis, x.shape[axis] - 1 - position if reverse else position)

    def element(*at: Size) -> Scalar:
        position = at[axis] - exclusive
        value = select(reaches(position, 0), x[oriented(at, position)].widened(), combiner.identity[0])
        return scan(at[axis], [value], combiner)[0].to(x.dtype)

    result = tabulate(x.shape, element)
    return flip(result, [axis]) if reverse else result


@cache
def _sum_of_powers() -> Combiner:
    """A pair (peak, rest) stands for `exp(peak) * (1 + rest)`, which neither overflows nor loses a small rest."""

    def combine(a: Scalars, b: Scalars) -> Scalars:
        ratio = apply("exp", select(a[0].equals(b[0]), 0, -abs(a[0] - b[0])))
        higher, lower = select(a[0] > b[0], a[1], b[1]), select(a[0] > b[0], b[1], a[1])
        return maximum(a[0], b[0]), higher + (1 + lower) * ratio

    return Combiner.of([const(DType.FLOAT64.lowest, DType.FLOAT64), const(-1, DType.FLOAT64)], combine)


def cumulative_log_sum_exp(x: Tensor, axis: int) -> Tensor:
    """The sum is in float64, as each step may rescale all of it."""
    axis = axis_in(axis, x.rank)

    def element(*at: Size) -> Scalar:
        peak, rest = scan(at[axis], [x[at].to(DType.FLOAT64), const(0, DType.FLOAT64)], _sum_of_powers())
        return (peak.to(x.dtype.widened) + apply("log1p", rest.to(x.dtype.widened))).to(x.dtype)

    return tabulate(x.shape, element)


def hardmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    """1 at the first maximum along `axes`, and 0 elsewhere."""
    axes = sorted(axes_in(axes, x.rank))
    best = arg_extreme(x, axes, True, True)

    def element(*at: Size) -> Scalar:
        here = flatten([at[axis] for axis in axes], [x.shape[axis] for axis in axes])
        return best[replaced(at, axes, *[0] * len(axes))].equals(from_index(here)).to(x.dtype)

    return tabulate(x.shape, element)
