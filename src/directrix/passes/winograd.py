"""Convolutions with fewer multiplications.

Along each spatial axis, F(m, r) gives m outputs of an r-tap filter from m + r - 1 products, by evaluating and
interpolating polynomials. The inputs of a tile are transformed, one batched product sums over the channels, and its
results are transformed back. A longer filter is cut into groups of r taps, and a strided one into its phases; both
then count as more channels.

A transform mixes a tile's values, so one infinity would spoil its neighbours. The last nest therefore raises a flag
on any result that is not finite, and the convolution is then done again directly.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from ..ir.dtypes import DType
from ..ir.expr import rewrite, substitute, substitute_all
from ..ir.graph import Load, Tensor
from ..ir.index import Axis, Size, flatten, points, typical
from ..ir.loops import Contract, contract
from ..ir.scalar import TRUE, Scalar, Variable, in_range, select
from .interpolation import matrices, to_factors, to_outputs
from .layout import Layouts, Stage
from .nest import Axes
from .products import Product
from .slides import Slide, channels_of
from .tiling import box_of
from .writes import Nest, Write

_FEWEST_ROWS, _FEWEST_BLOCKS = 14, 3


def _transformed(grid: np.ndarray, slides: Sequence[Slide], transform: Callable[..., list[Scalar]]) -> np.ndarray:
    for axis, slide in enumerate(slides):
        lines = np.moveaxis(grid, axis, -1)
        done = np.array([transform(slide.taps, list(line)) for line in lines.reshape(-1, lines.shape[-1])], object)
        grid = np.moveaxis(done.reshape(*lines.shape[:-1], -1), -1, axis)
    return grid


def _grid(shape: Sequence[int], element: Callable[[tuple[int, ...]], Scalar]) -> np.ndarray:
    return np.array([element(at) for at in np.ndindex(*shape)], object).reshape(shape)


@dataclass
class Winograd:
    """`chain` computes the convolution, and sets `flag` if that must be redone. Its nests all loop over tiles."""

    chain: list[Nest]
    flag: Tensor
    tiles: Axes

    def block(self, cache_bytes: int) -> dict[Axis, int] | None:
        """How many tiles along each axis fit the cache together, if there are enough such blocks to share out."""
        count = typical(points(self.tiles))
        each = 4 * sum(typical(nest.output.size) for nest in self.chain[:2]) // count
        room = max(cache_bytes // each, _FEWEST_ROWS)
        return box_of(self.tiles, room) if count >= _FEWEST_BLOCKS * room else None


def _filters(product: Product, slides: Sequence[Slide], channels: Axes, layouts: Layouts, stage: Stage) -> Tensor:
    """As [batch, product, group and phase, channel, column]."""
    taps = [Axis(slide.groups * slide.taps * slide.stride) for slide in slides]
    value = substitute(product.right, {slide.tap: slide.at_tap(tap) for slide, tap in zip(slides, taps, strict=True)})
    inside = in_range(taps, [slide.tap.extent for slide in slides])
    order = (*taps, *product.batch, *channels, *product.columns)
    array = layouts.constants.pop(stage(order, select(inside, value.to(DType.FLOAT32), 0)))
    batch, *sizes = (typical(points(axes)) for axes in (product.batch, channels, product.columns))
    array = array.reshape(*(n for slide in slides for n in (slide.groups, slide.taps, slide.stride)), batch, -1)
    rank = 3 * len(slides)
    array = array.transpose(rank, *(at for at in range(rank) if at % 3 != 1), *range(1, rank, 3), rank + 1)
    matrix = reduce(np.kron, (matrices(slide.products, slide.taps)[1] for slide in slides))
    with np.errstate(all="ignore"):
        array = (matrix @ array.reshape(-1, matrix.shape[1], array.shape[-1])).astype(np.float32)
    array = array.reshape(batch, -1, len(matrix), *sizes).swapaxes(1, 2)
    tensor = Tensor(array.shape, DType.FLOAT32)
    layouts.constants[tensor] = array
    return tensor


def winograd(nest: Nest, product: Product, slides: Sequence[Slide], layouts: Layouts, stage: Stage) -> Winograd:
    sliding, channels = {axis for slide in slides for axis in slide[:2]}, channels_of(product, slides, layouts)
    left = layouts.contiguous_along(channels[-1], product.left, stage)
    filters = _filters(product, slides, channels, layouts, stage)

    rows = [axis for axis in product.rows if axis not in sliding]
    numbers = [Axis(count) for slide in slides for count in slide.tiles]
    tile = (*rows, *numbers)
    starts = [
        number * slide.outputs * slide.dilation + phase
        for slide, number, phase in zip(slides, numbers[::2], numbers[1::2], strict=True)
    ]
    shape = [slide.products for slide in slides]
    parts = [Axis(count) for slide in slides for count in (slide.groups, slide.stride)]

    def source(at: tuple[int, ...]) -> Scalar:
        position: dict[Axis, Size] = {}
        for slide, start, offset, group, phase in zip(slides, starts, at, parts[::2], parts[1::2], strict=True):
            position[slide.output] = start + (group * slide.taps + offset) * slide.dilation
            position[slide.tap] = slide.at_tap(phase)
        return substitute(left, position).to(DType.FLOAT32)

    def writing(axes: Axes, index: Callable[[int], Any], values: Sequence[Scalar]) -> Nest:
        sizes = tuple(len(values) if isinstance(at, int) else at.extent for at in index(0))
        tensor = Tensor(sizes, DType.FLOAT32)
        writes = tuple(Write(Load(tensor, index(at)), value) for at, value in enumerate(values))
        return Nest(axes, writes, nest.origin, is_arranged=True)

    batch, columns, depth = product.batch, product.columns, (*parts, *channels)
    shared = tuple(axis for axis in batch if axis in left.free)
    factors = _transformed(_grid(shape, source), slides, to_factors).ravel().tolist()
    inputs = writing((*tile, *shared, *depth), lambda at: (*tile, *shared, at, *depth), factors)

    def flat(axes: Sequence[Size], like: Axes) -> Size:
        return flatten(axes, [axis.extent for axis in like])

    number = Axis(len(factors))

    def terms(*at: Size) -> tuple[Scalar, Scalar]:
        position = (
            flat(batch, batch),
            number,
            flat(at[: len(parts)], depth[: len(parts)]),
            flat(at[len(parts) :], channels),
        )
        return inputs.output[(*tile, *shared, number, *at)], filters[(*position, flat(columns, columns))]

    summed = contract([axis.extent for axis in depth], terms, DType.FLOAT32)
    sums = writing((*batch, number, *tile, *columns), lambda _: (*tile, *batch, number, *columns), [summed])

    grid = _grid(shape, lambda at: sums.output[(*tile, *batch, flatten(at, shape), *columns)])
    results, writes = _transformed(grid, slides, to_outputs), []
    placeholder = Variable(DType.FLOAT32)
    epilogue = rewrite(nest.writes[0], lambda expr: (placeholder,) if isinstance(expr, Contract) else None)
    for at in np.ndindex(*results.shape):
        positions = [start + offset * slide.dilation for slide, start, offset in zip(slides, starts, at, strict=True)]
        values: dict[Any, Any] = {slide.output: position for slide, position in zip(slides, positions, strict=True)}
        target, value, when = substitute_all(epilogue, values | {placeholder: results[at]})
        writes += [target, value, when & in_range(positions, [slide.output.extent for slide in slides])]
    flag, everything = Tensor((), DType.BOOL), reduce(Scalar.__add__, results.ravel().tolist())
    writes += [Load(flag, ()), TRUE, (everything - everything).differs(0)]
    outputs = nest.over((*tile, *batch, *columns), writes)
    return Winograd([inputs, sums, outputs], flag, tile)
