"""Convolutions with fewer multiplications.

Along each spatial axis, F(m, r) gives m outputs of an r-tap filter from m + r - 1 products, by evaluating and
interpolating polynomials. The inputs of a tile are transformed, one batched product sums over the channels, and its
results are transformed back. A longer filter is cut into groups of r taps, and a strided one into its phases; both
then count as more channels.

A transform mixes a tile's values, so one infinity would spoil its neighbours. The last nest therefore raises a flag
on any result that is not finite, and the convolution is then done again directly.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ..ir.dtypes import DType
from ..ir.expr import rewrite, substitute, substitute_all
from ..ir.graph import Load, Tensor
from ..ir.index import Axis, Size, ceil_div, flatten, points, slope, typical, volume
from ..ir.loops import Contract, contract
from ..ir.scalar import TRUE, Scalar, Variable, in_range, select
from .interpolation import matrices, to_factors, to_outputs
from .layout import Layouts
from .nest import Axes, indices
from .products import Product, Stage
from .tiling import box_of
from .writes import Nest, Write

# Errors multiply across axes, so several of them allow fewer products each.
_MOST_PRODUCTS = {1: 8, 2: 6, 3: 4}
_FEWEST_CHANNELS, _DEEP = 16, 128
# In the time of one multiply-add, of which a vector does 16: to transform a value, and to fetch a weight from memory.
_TRANSFORM_COST, _FETCH_COST = 9, 14
_WORTHWHILE = 0.8
_FEWEST_ROWS, _FEWEST_BLOCKS = 14, 3


def is_dense_window(loop: Any) -> bool:
    """Whether it is a sum over taps and enough channels to be worth transforming."""
    if not (isinstance(loop, Contract) and loop.dtype is DType.FLOAT32 and len(loop.axes) > 1):
        return False
    return max(typical(axis.extent) for axis in loop.axes) >= _FEWEST_CHANNELS


class _Slide(NamedTuple):
    """The left operand depends on these two axes only through `stride * output + dilation * tap`."""

    output: Axis
    tap: Axis
    stride: int
    dilation: int
    is_flipped: bool
    outputs: int = 1
    taps: int = 1

    @property
    def products(self) -> int:
        return self.outputs + self.taps - 1

    @property
    def tiles(self) -> tuple[Size, int]:
        """Tiles that are `dilation` apart interleave."""
        return ceil_div(self.output.extent, self.outputs * self.dilation), self.dilation

    @property
    def groups(self) -> int:
        return -(-typical(self.tap.extent) // (self.taps * self.stride))

    def at_tap(self, position: Size) -> Size:
        return self.tap.extent - 1 - position if self.is_flipped else position


def _slide(product: Product, tap: Axis) -> _Slide | None:
    if not isinstance(tap.extent, int):
        return None
    for output in product.rows:
        steps: set[Any] = {
            (slope(at, output), slope(at, tap)) for at in indices([product.left]) if {output, tap} & at.free
        }
        if steps and all(isinstance(a, int) and isinstance(b, int) and a and b for a, b in steps):
            pairs = {(abs(a), b if a > 0 else -b) for a, b in steps}
            (stride, dilation), *others = pairs
            if not others and 1 in (stride, abs(dilation)):
                return _Slide(output, tap, stride, abs(dilation), dilation < 0)
    return None


def _cost(product: Product, slides: Sequence[_Slide]) -> float:
    sliding = {axis for slide in slides for axis in slide[:2]}
    tiles = typical(points(axis for axis in product.rows if axis not in sliding))
    depth = typical(points(axis for axis in product.contraction.axes if axis not in sliding))
    columns, products = typical(points(product.columns)), math.prod(slide.products for slide in slides)
    for slide in slides:
        tiles, depth = tiles * typical(volume(slide.tiles)), depth * slide.groups * slide.stride
    multiplying, fetching = tiles * depth * columns, _FETCH_COST * depth * columns
    transforming = _TRANSFORM_COST * tiles * (depth + columns) * (products > 1)
    return products * (max(multiplying, fetching) + min(multiplying, fetching) / 4 + transforming)


def _best_slides(product: Product) -> list[_Slide] | None:
    found = {slide.output: slide for tap in product.contraction.axes if (slide := _slide(product, tap))}
    if len(found) not in _MOST_PRODUCTS:
        return None
    # Errors also grow with the length of the sums, which takes up what a single axis has to spare.
    is_deep = typical(points(product.contraction.axes)) > _DEEP * typical(points(each.tap for each in found.values()))
    most = _MOST_PRODUCTS[max(len(found), 1 + is_deep)]
    options = (
        [
            slide._replace(outputs=count - taps + 1, taps=taps)
            for count in range(4, most + 1)
            for taps in range(2, min(count, -(-typical(slide.tap.extent) // slide.stride) + 1))
        ]
        + [None]
        for slide in found.values()
    )
    choices = ([slide for slide in choice if slide] for choice in itertools.product(*options))
    best = min(choices, key=lambda slides: _cost(product, slides))
    # The transforms need float32, while a direct product of bfloat16 takes half the time.
    direct = _cost(product, []) / (2 if product.left.dtype is DType.BFLOAT16 else 1)
    return best if _cost(product, best) < _WORTHWHILE * direct else None


def _transformed(grid: np.ndarray, slides: Sequence[_Slide], transform: Callable[..., list[Scalar]]) -> np.ndarray:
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


def _filters(product: Product, slides: Sequence[_Slide], channels: Axes, layouts: Layouts, stage: Stage) -> Tensor:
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


def _channels(product: Product, slides: Sequence[_Slide], layouts: Layouts) -> Axes:
    """The summed axes that do not slide, with the longest innermost."""
    taps = [slide.tap for slide in slides]
    axes = layouts.by_stride([axis for axis in product.contraction.axes if axis not in taps], [product.left])
    longest = max(axes, key=lambda axis: typical(axis.extent), default=None)
    return tuple(sorted(axes, key=lambda axis: axis is longest))


def slides_for(product: Product, layouts: Layouts) -> list[_Slide] | None:
    """The transforms that make a product cheaper, if any do."""
    axes = (*product.batch, *product.columns, *product.contraction.axes)
    is_fixed = layouts.is_constant(product.right) and product.right.free <= set(axes) and isinstance(points(axes), int)
    if not is_dense_window(product.contraction) or not is_fixed or not (slides := _best_slides(product)):
        return None
    vectors = [axes[-1].extent if axes else 0 for axes in (_channels(product, slides, layouts), product.columns)]
    return slides if min(map(typical, vectors)) >= _FEWEST_CHANNELS else None


def winograd(nest: Nest, product: Product, slides: Sequence[_Slide], layouts: Layouts, stage: Stage) -> Winograd:
    sliding, channels = {axis for slide in slides for axis in slide[:2]}, _channels(product, slides, layouts)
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
