"""Pooling and sampling over regions of interest. Images are [batch, channels, height, width]."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..ir.build import loop, scatter, tabulate
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.index import Shape, Size
from ..ir.loops import Scalars, fold, reduce
from ..ir.scalar import (
    TRUE,
    Operand,
    Scalar,
    apply,
    as_scalar,
    const,
    from_index,
    is_nan,
    maximum,
    minimum,
    pick,
    select,
)
from .activations import clip
from .elementwise import cast, full
from .functions import floor_divide, round_half_away

_WHOLE = DType.INT64
# Along one axis of one output. It bounds the time that a wild box can take.
MOST_SAMPLES = 1 << 12


def _over_grid(
    rows: Scalar, columns: Scalar, initial: Sequence[Scalar], step: Callable[..., Sequence[Operand]]
) -> Scalars:
    """Folds `step(row, column, *state)` over a grid whose size is in the data."""

    def advance(_: Size, row: Scalar, column: Scalar, *state: Scalar) -> Sequence[Operand]:
        wraps = column + 1 >= columns
        return select(wraps, row + 1, row), select(wraps, 0, column + 1), *step(row, column, *state)

    start = [const(0, _WHOLE), const(0, _WHOLE), *initial]
    return fold(DType.INT32.highest, start, advance, lambda row, *_: (row < rows) & (columns > 0))[2:]


def roi_max_pool(x: Tensor, boxes: Tensor, scale: float, bins: Shape) -> Tensor:
    """`boxes` has rows of (image, x1, y1, x2, y2), with both corners inside. An empty bin gives zero."""

    def element(box: Size, channel: Size, *position: Size) -> Scalar:
        starts, counts = [], []
        for entry, at, count, size in zip((2, 1), position, bins, x.shape[2:], strict=True):
            low, high = (
                round_half_away(boxes[box, entry + side].widened() * scale).to(DType.INT32).to(_WHOLE)
                for side in (0, 2)
            )
            length, parts = maximum(high - low + 1, 1), from_index(count)
            edges = (length * from_index(at) / parts, -floor_divide(-length * from_index(at + 1), parts))
            first, last = (clip(low + edge, 0, from_index(size)) for edge in edges)
            starts.append(first)
            counts.append(last - first)

        def step(row: Scalar, column: Scalar, best: Scalar) -> list[Scalar]:
            return [maximum(best, x[boxes[box, 0].to(_WHOLE), channel, starts[0] + row, starts[1] + column].widened())]

        (best,) = _over_grid(counts[0], counts[1], [const(-math.inf, x.dtype.widened)], step)
        return select((counts[0] > 0) & (counts[1] > 0), best, 0).to(x.dtype)

    return tabulate((boxes.shape[0], x.shape[1], *bins), element)


@dataclass(frozen=True)
class _Sample:
    """Where a sample falls along one axis."""

    pixels: Sequence[Scalar]
    weights: Sequence[Scalar]
    is_inside: Scalar
    # How far along the box it lies, and whether moving the box changes what it reads.
    progress: Scalar
    is_movable: Scalar


@dataclass(frozen=True)
class RoiAlign:
    """Samples `boxes`, rows of (x1, y1, x2, y2), from the images that `owners` names. Pairs are (y, x)."""

    boxes: Tensor
    owners: Tensor
    image_shape: Shape
    bins: Shape
    scales: tuple[float, float]
    input_offset: float
    output_offset: float
    samples: tuple[int, int]  # The fewest and the most, along one axis of one output. 0 lets a box be empty.
    aligns_corners: bool
    is_linear: bool
    takes_maximum: bool
    outside: float = 0.0
    shortest: float | None = None  # Boxes are stretched to this length.
    corner_combiner: str = "add"  # Joins the weighted pixels of one sample.

    @property
    def _real(self) -> DType:
        return self.boxes.dtype.widened

    def _span(self, box: Size, axis: int) -> tuple[Scalar, Scalar]:
        low, high = (self.boxes[box, 1 - axis + side].to(self._real) * self.scales[axis] for side in (0, 2))
        return low, high - low if self.shortest is None else maximum(high - low, self.shortest)

    def _count(self, box: Size, axis: int) -> Scalar:
        length = self._span(box, axis)[1]
        wanted = apply(
            "ceil", (abs(length) if self.samples[0] else length) / as_scalar(self.bins[axis], self._real)
        ).to(_WHOLE)
        return clip(wanted, self.samples[0], min(self.samples[1], MOST_SAMPLES))

    def _sample(self, at: Sequence[Size], axis: int, number: Scalar) -> _Sample:
        (low, length), count = self._span(at[0], axis), self._count(at[0], axis)
        steps = (count * from_index(self.bins[axis]) - int(self.aligns_corners)).to(self._real)
        offset = (count * from_index(at[2 + axis]) + number).to(self._real) - self.output_offset
        progress = select(steps > 0, offset / steps, 0.5)
        position = low + select(steps > 0, offset * (length / steps), length * 0.5) - self.input_offset
        last, margin = as_scalar(self.image_shape[2 + axis] - 1, self._real), 0 if self.aligns_corners else 1
        is_inside, clamped = (position >= -margin) & (position <= last + margin), clip(position, 0, last)
        below = apply("floor", clamped if self.is_linear else clamped + 0.5)
        pixels = [below.to(_WHOLE), minimum(below + 1, last).to(_WHOLE)][: 1 + self.is_linear]
        weights = [1 - (clamped - below), clamped - below] if self.is_linear else [const(1, self._real)]
        return _Sample(pixels, weights, is_inside, progress, clamped.equals(position))

    def _blend(
        self, x: Tensor, at: Sequence[Size], rows: _Sample, columns: _Sample, weights: Sequence[Sequence[Operand]]
    ) -> Scalar:
        corners = itertools.product(
            zip(rows.pixels, weights[0], strict=False), zip(columns.pixels, weights[1], strict=False)
        )
        terms = [x[self.owners[at[0]], at[1], row, column].to(self._real) * a * b for (row, a), (column, b) in corners]
        return functools.reduce(functools.partial(apply, self.corner_combiner), terms)

    def _value(self, x: Tensor, at: Sequence[Size], row: Scalar, column: Scalar) -> Scalar:
        rows, columns = self._sample(at, 0, row), self._sample(at, 1, column)
        value = self._blend(x, at, rows, columns, (rows.weights, columns.weights))
        return select(rows.is_inside & columns.is_inside, value, self.outside)

    def _average(self, at: Sequence[Size], term: Callable[[Scalar, Scalar], Scalar]) -> Scalar:
        rows, columns = self._count(at[0], 0), self._count(at[0], 1)
        (total,) = _over_grid(
            rows, columns, [const(0, self._real)], lambda row, column, total: [total + term(row, column)]
        )
        return total / maximum(rows * columns, 1).to(self._real)

    def _best(self, x: Tensor, at: Sequence[Size]) -> Scalars:
        """The first greatest sample, and its row and column."""

        def step(row: Scalar, column: Scalar, *best: Scalar) -> Sequence[Scalar]:
            value = self._value(x, at, row, column)
            wins = (value > best[0]) | is_nan(value)
            return [select(wins, new, old) for new, old in zip((value, row, column), best, strict=True)]

        start = [const(-math.inf, self._real), const(0, _WHOLE), const(0, _WHOLE)]
        return _over_grid(self._count(at[0], 0), self._count(at[0], 1), start, step)

    @property
    def shape(self) -> Shape:
        return self.boxes.shape[0], self.image_shape[1], *self.bins

    def __call__(self, x: Tensor) -> Tensor:
        def element(*at: Size) -> Scalar:
            if self.takes_maximum:
                is_empty = (self._count(at[0], 0) * self._count(at[0], 1)).equals(0)
                return select(is_empty, 0, self._best(x, at)[0]).to(x.dtype)
            return self._average(at, lambda row, column: self._value(x, at, row, column)).to(x.dtype)

        return tabulate(self.shape, element)

    def _spread(self, total: Tensor, gradient: Tensor, chosen: Callable[..., tuple[Scalar, Scalar, Scalar]]) -> Tensor:
        """Adds to `total` what one sample of each output contributes: `chosen` gives its row, column and share."""

        def samples(at: Sequence[Size]) -> list[_Sample]:
            return [self._sample(at, axis, chosen(*at)[axis]) for axis in (0, 1)]

        def update(*point: Size) -> tuple[Sequence[Size | Scalar], Scalar]:
            at, pairs = point[:4], list(zip(samples(point[:4]), point[4:], strict=True))
            value = gradient[at].to(self._real) * chosen(*at)[2]
            for sample, corner in pairs:
                value = value * pick(sample.weights, corner)
            return (self.owners[at[0]], at[1], *(pick(sample.pixels, corner) for sample, corner in pairs)), value

        def counts(*point: Size) -> Scalar:
            rows, columns = samples(point[:4])
            return rows.is_inside & columns.is_inside & (chosen(*point[:4])[2] > 0)

        return scatter(total, (*self.shape, *[1 + self.is_linear] * 2), update, when=counts, combine="add")

    def _winners(self, x: Tensor) -> Callable[..., tuple[Scalar, Scalar, Scalar]]:
        def packed(*at: Size) -> Scalar:
            _, row, column = self._best(x, at)
            return row * MOST_SAMPLES + column

        winners = tabulate(self.shape, packed)
        return lambda *at: (winners[at] / MOST_SAMPLES, apply("rem", winners[at], MOST_SAMPLES), const(1, self._real))

    def image_gradient(self, gradient: Tensor, x: Tensor | None) -> Tensor:
        """`x` is needed only for a maximum."""
        zeros = full(self.image_shape, 0, self._real)
        if x is not None and self.takes_maximum:
            return cast(self._spread(zeros, gradient, self._winners(x)), gradient.dtype)
        counts = tabulate(self.shape[:1], lambda box: self._count(box, 0) * self._count(box, 1))

        def one_sample(turn: Size, _: Tensor, total: Tensor) -> Sequence[Tensor]:
            def chosen(box: Size, *_: Size) -> tuple[Scalar, Scalar, Scalar]:
                number, columns = from_index(turn), self._count(box, 1)
                share = select(number < counts[box], 1 / counts[box].to(self._real), 0)
                return number / columns, apply("rem", number, columns), share

            has_more = tabulate((), lambda: reduce("or", counts.shape, lambda box: counts[box] > turn + 1))
            return has_more, self._spread(total, gradient, chosen)

        start = [tabulate((), lambda: TRUE), zeros]
        return cast(loop(MOST_SAMPLES**2, start, one_sample, conditional=True)[1], gradient.dtype)

    def box_gradient(self, gradient: Tensor, x: Tensor) -> Tensor:
        winner = self._winners(x)

        def by_corner(entry: Size, *at: Size) -> Scalar:
            def slope(row: Scalar, column: Scalar) -> Scalar:
                rows, columns = self._sample(at, 0, row), self._sample(at, 1, column)
                rise: Sequence[Operand] = [-1.0, 1.0] if self.is_linear else [0.0]
                by_y, by_x = (
                    select(sample.is_movable, self._blend(x, at, rows, columns, weights) * scale, 0)
                    for sample, weights, scale in zip(
                        (rows, columns), ((rise, columns.weights), (rows.weights, rise)), self.scales, strict=True
                    )
                )
                corners = [
                    by_x * (1 - columns.progress),
                    by_y * (1 - rows.progress),
                    by_x * columns.progress,
                    by_y * rows.progress,
                ]
                return select(rows.is_inside & columns.is_inside, pick(corners, entry), 0)

            return gradient[at].to(self._real) * (
                slope(*winner(*at)[:2]) if self.takes_maximum else self._average(at, slope)
            )

        terms = tabulate((4, *self.shape), by_corner)
        return tabulate(
            self.boxes.shape,
            lambda box, entry: reduce("add", self.shape[1:], lambda *at: terms[(entry, box, *at)]).to(gradient.dtype),
        )
