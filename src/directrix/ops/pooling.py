"""Pooling over the spatial axes of [batch, channels, *spatial]."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..ir.build import scatter, tabulate
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.index import Shape, Size, ceil_div, clamp, flatten, least, volume
from ..ir.loops import reduce
from ..ir.scalar import Scalar, as_scalar, from_index, in_range, select
from .elementwise import full
from .movement import regrouped
from .reductions import extreme_with_position, lp_norm
from .shapes import require_rank
from .windows import Window

# The position in the input under each tap of one window.
Taps = Callable[..., Shape]


def _pool(x: Tensor, window: Window, round_up: bool, summarise: Callable[[Taps], Scalar]) -> Tensor:
    require_rank(x, "the input", 3)
    shape = (*x.shape[:2], *window.output_shape(x.shape[2:], round_up))
    return tabulate(shape, lambda *at: summarise(lambda *tap: (*at[:2], *window.source(at[2:], tap))))


def _or_lowest(x: Tensor, position: Shape) -> Scalar:
    return select(in_range(position, x.shape), x[position].widened(), x.dtype.lowest)


def max_pool(x: Tensor, window: Window, round_up: bool = False) -> Tensor:
    def summarise(taps: Taps) -> Scalar:
        return reduce("max", window.reaching(x.shape[2:]), lambda *tap: _or_lowest(x, taps(*tap))).to(x.dtype)

    return _pool(x, window, round_up, summarise)


def max_pool_positions(x: Tensor, window: Window, round_up: bool, number: Callable[[Sequence[Size]], Size]) -> Tensor:
    """`number` of the position of each window's first maximum."""

    def summarise(taps: Taps) -> Scalar:
        def candidate(*tap: Size) -> tuple[Scalar, Scalar]:
            position = taps(*tap)
            label = select(in_range(position, x.shape), from_index(number(position)), DType.INT64.highest)
            return _or_lowest(x, position), label

        return extreme_with_position(window.reaching(x.shape[2:]), candidate, x.dtype.widened)[1]

    return _pool(x, window, round_up, summarise)


def _taps_within(start: Size, count: Size, dilation: int, low: Size, high: Size) -> Size:
    first, last = (clamp(ceil_div(edge - start, dilation), 0, count) for edge in (low, high))
    return last - first


def _window_counts(window: Window, shape: Shape, starts: Shape, counts_padding: bool) -> Size:
    """How many taps of the window that begins at `starts` count towards an average."""
    columns = zip(starts, window.sizes, window.dilations, shape, window.before, window.after, strict=True)
    return volume(
        _taps_within(start, count, dilation, -before * counts_padding, size + after * counts_padding)
        for start, count, dilation, size, before, after in columns
    )


def average_pool(
    x: Tensor, window: Window, round_up: bool = False, counts_padding: bool = False, divisor: int | None = None
) -> Tensor:
    """A `divisor` takes the place of each window's count."""

    def summarise(taps: Taps) -> Scalar:
        summed = reduce("add", window.reaching(x.shape[2:]), lambda *tap: x[taps(*tap)])
        count = divisor or _window_counts(window, x.shape[2:], taps(*[0] * len(window.sizes))[2:], counts_padding)
        return (summed / as_scalar(count, summed.dtype)).to(x.dtype)

    return _pool(x, window, round_up, summarise)


def adaptive_average_pool(x: Tensor, bins: Shape) -> Tensor:
    """Along each of the last axes, bin `i` covers every element that the `i`th equal part touches."""
    kept = x.rank - len(bins)
    pairs = list(zip(x.shape[kept:], bins, strict=True))
    longest = [size // count if size % count == 0 else least(size // count + 2, size) for size, count in pairs]

    def element(*at: Size) -> Scalar:
        starts = [number * size // count for number, (size, count) in zip(at[kept:], pairs, strict=True)]
        stops = [ceil_div((number + 1) * size, count) for number, (size, count) in zip(at[kept:], pairs, strict=True)]
        lengths = [stop - start for start, stop in zip(starts, stops, strict=True)]

        def term(*tap: Size) -> Scalar:
            position = (start + step for start, step in zip(starts, tap, strict=True))
            return select(in_range(tap, lengths), x[(*at[:kept], *position)], 0)

        summed = reduce("add", longest, term)
        return (summed / as_scalar(volume(lengths), summed.dtype)).to(x.dtype)

    return tabulate((*x.shape[:kept], *bins), element)


def lp_pool(x: Tensor, window: Window, order: int, round_up: bool = False) -> Tensor:
    def summarise(taps: Taps) -> Scalar:
        return lp_norm(order, window.reaching(x.shape[2:]), lambda *tap: x[taps(*tap)].widened()).to(x.dtype)

    return _pool(x, window, round_up, summarise)


def max_unpool(values: Tensor, positions: Tensor, shape: Shape) -> Tensor:
    """Zeros, with each value at its row-major position in the whole result."""
    flat = scatter(full([volume(shape)], 0, values.dtype), values.shape, lambda *at: ([positions[at]], values[at]))
    return regrouped(flat, shape)


def average_pool_gradient(gradient: Tensor, window: Window, shape: Shape, counts_padding: bool) -> Tensor:
    def share(*at: Size) -> Scalar:
        count = _window_counts(window, shape[2:], window.source(at[2:], [0] * len(window.sizes)), counts_padding)
        return gradient[at].widened() / as_scalar(count, gradient.dtype.widened)

    shares = tabulate(gradient.shape, share)
    return tabulate(
        shape,
        lambda *at: window.sum_over_covering(at[2:], lambda number, _: shares[at[:2] + number]).to(gradient.dtype),
    )


def max_pool_gradient(x: Tensor, gradient: Tensor, window: Window) -> Tensor:
    winners = max_pool_positions(x, window, False, lambda at: flatten(at[2:], x.shape[2:]))

    def element(*at: Size) -> Scalar:
        def term(number: Shape, _: Shape) -> Scalar:
            is_winner = winners[at[:2] + number].equals(from_index(flatten(at[2:], x.shape[2:])))
            return select(is_winner, gradient[at[:2] + number], 0)

        return window.sum_over_covering(at[2:], term).to(gradient.dtype)

    return tabulate(x.shape, element)
