"""Finds the windows that slide through a reduction, and the Winograd transforms that would make it cheapest."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..ir.dtypes import DType
from ..ir.index import Axis, Size, ceil_div, points, slope, typical, volume
from ..ir.loops import Contract
from ..ir.scalar import Scalar
from .layout import Layouts
from .nest import Axes, indices
from .products import Product

# Errors multiply across axes, so several of them allow fewer products each.
_MOST_PRODUCTS = {1: 8, 2: 6, 3: 4}
_FEWEST_CHANNELS, _DEEP = 16, 128
# In the time of one multiply-add, of which a vector does 16: to transform a value, and to fetch a weight from memory.
_TRANSFORM_COST, _FETCH_COST = 9, 14
_WORTHWHILE = 0.8


def is_dense_window(loop: Any) -> bool:
    """Whether it is a sum over taps and enough channels to be worth transforming."""
    if not (isinstance(loop, Contract) and loop.dtype is DType.FLOAT32 and len(loop.axes) > 1):
        return False
    return max(typical(axis.extent) for axis in loop.axes) >= _FEWEST_CHANNELS


class Slide(NamedTuple):
    """A value depends on these two axes only through `stride * output + dilation * tap`."""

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


def slide_of(value: Scalar, outputs: Sequence[Axis], tap: Axis) -> Slide | None:
    if not isinstance(tap.extent, int):
        return None
    for output in outputs:
        steps: set[Any] = {(slope(at, output), slope(at, tap)) for at in indices([value]) if {output, tap} & at.free}
        if steps and all(isinstance(a, int) and isinstance(b, int) and a and b for a, b in steps):
            pairs = {(abs(a), b if a > 0 else -b) for a, b in steps}
            (stride, dilation), *others = pairs
            if not others and 1 in (stride, abs(dilation)):
                return Slide(output, tap, stride, abs(dilation), dilation < 0)
    return None


def _cost(product: Product, slides: Sequence[Slide]) -> float:
    sliding = {axis for slide in slides for axis in slide[:2]}
    tiles = typical(points(axis for axis in product.rows if axis not in sliding))
    depth = typical(points(axis for axis in product.contraction.axes if axis not in sliding))
    columns, products = typical(points(product.columns)), math.prod(slide.products for slide in slides)
    for slide in slides:
        tiles, depth = tiles * typical(volume(slide.tiles)), depth * slide.groups * slide.stride
    multiplying, fetching = tiles * depth * columns, _FETCH_COST * depth * columns
    transforming = _TRANSFORM_COST * tiles * (depth + columns) * (products > 1)
    return products * (max(multiplying, fetching) + min(multiplying, fetching) / 4 + transforming)


def _best_slides(product: Product) -> list[Slide] | None:
    slides = (slide_of(product.left, product.rows, tap) for tap in product.contraction.axes)
    found = {slide.output: slide for slide in slides if slide}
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


def channels_of(product: Product, slides: Sequence[Slide], layouts: Layouts) -> Axes:
    """The summed axes that do not slide, with the longest innermost."""
    taps = [slide.tap for slide in slides]
    axes = layouts.by_stride([axis for axis in product.contraction.axes if axis not in taps], [product.left])
    longest = max(axes, key=lambda axis: typical(axis.extent), default=None)
    return tuple(sorted(axes, key=lambda axis: axis is longest))


def slides_for(product: Product, layouts: Layouts) -> list[Slide] | None:
    """The transforms that make a product cheaper, if any do."""
    axes = (*product.batch, *product.columns, *product.contraction.axes)
    is_fixed = layouts.is_constant(product.right) and product.right.free <= set(axes) and isinstance(points(axes), int)
    if not is_dense_window(product.contraction) or not is_fixed or not (slides := _best_slides(product)):
        return None
    vectors = [axes[-1].extent if axes else 0 for axes in (channels_of(product, slides, layouts), product.columns)]
    return slides if min(map(typical, vectors)) >= _FEWEST_CHANNELS else None
