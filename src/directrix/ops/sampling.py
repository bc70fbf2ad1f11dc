"""Reading images between their pixels, at positions that are in the data. Images are [batch, channels, *spatial]."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..ir.build import tabulate
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import equal, shown
from ..ir.index import Shape, Size, greatest, unflatten, volume
from ..ir.loops import reduce
from ..ir.scalar import Scalar, apply, as_scalar, to_index
from .activations import clip
from .convolution import convolve
from .movement import folded_back, regrouped
from .resampling import RADII, blending_type, filter_height, weighted
from .shapes import require_rank, require_shape
from .windows import Window

_FARTHEST = 2.0**30  # Pixels. Positions beyond this have no fraction left, and must not overflow an index.


def sample(x: Tensor, plane: Sequence[Size], positions: Sequence[Scalar], method: str, padding: str | None) -> Scalar:
    """`method` is "nearest" (ties go to even), "linear" or "cubic". `padding` is a mode of `pad`, or None for zeros."""
    positions = [clip(position, -_FARTHEST, _FARTHEST) for position in positions]

    def read(pixels: Sequence[Size]) -> Scalar:
        pairs = zip(pixels, x.shape[2:], strict=True)
        return x[(*plane, *(folded_back(at, size, padding) if padding else at for at, size in pairs))]

    if method == "nearest":
        return read([to_index(apply("round", position)) for position in positions])
    radius, real = RADII[method], blending_type(x.dtype)
    below = [apply("floor", position) for position in positions]

    def term(*taps: Size) -> Scalar:
        columns = list(zip(positions, below, (tap + 1 - radius for tap in taps), strict=True))
        heights = [filter_height(method, position - floor - step).to(real) for position, floor, step in columns]
        value = read([to_index(floor) + step for _, floor, step in columns])
        return weighted(value.to(real), math.prod(heights[1:], start=heights[0]))

    return reduce("add", [2 * radius] * len(positions), term)


def grid_sample(x: Tensor, grid: Tensor, method: str, padding: str | None, aligns_corners: bool) -> Tensor:
    """`grid` is [batch, *spatial, axes]: positions from -1 to 1, the innermost axis first.

    The padding "reflect" mirrors about -1 and 1: the outer pixels' centres if `aligns_corners`, or else their edges.
    """
    padding = "symmetric" if padding == "reflect" and not aligns_corners else padding
    require_rank(x, "the input", 3)
    require_rank(grid, "the grid", x.rank, x.rank)
    require_shape(grid, "the grid", (x.shape[0], *grid.shape[1:-1], x.rank - 2))

    def element(image: Size, channel: Size, *at: Size) -> Scalar:
        positions = []
        for axis, size in enumerate(x.shape[2:]):
            shifted = grid[(image, *at, x.rank - 3 - axis)].widened() + 1
            positions.append(shifted / 2 * (size - 1) if aligns_corners else (shifted * size - 1) / 2)
        return sample(x, (image, channel), positions, method, padding).to(x.dtype)

    return tabulate((*x.shape[:2], *grid.shape[1:-1]), element)


def affine_grid(transforms: Tensor, spatial: Shape, aligns_corners: bool) -> Tensor:
    """The grid with which `grid_sample` applies `transforms`, [batch, axes, axes + 1]."""
    rank, real = len(spatial), transforms.dtype.widened

    def element(image: Size, *at: Size) -> Scalar:
        value = transforms[image, at[-1], rank].widened()
        for column, (here, size) in enumerate(zip(at[-2::-1], spatial[::-1], strict=True)):
            steps = greatest(size - 1, 1) if aligns_corners else size
            position = as_scalar(2 * here + (not aligns_corners) - steps, real) / steps
            value += transforms[image, at[-1], column].widened() * position
        return value.to(transforms.dtype)

    return tabulate((transforms.shape[0], *spatial, rank), element)


def convolve_deformed(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    window: Window,
    groups: int,
    offsets: Tensor,
    mask: Tensor | None,
    offset_groups: int,
) -> Tensor:
    """`convolve`, with each tap moved by `offsets` and scaled by `mask`. Both are [batch, group and tap, *output]."""
    (batch, channels), rank, taps = x.shape[:2], x.rank - 2, volume(window.sizes)
    spatial = window.output_shape(x.shape[2:])
    if offset_groups < 1 or not equal(channels % offset_groups, 0):
        raise Error(f"{offset_groups} offset group(s) do not fit an input of {shown(x.shape)}")
    require_rank(weights, "the weights", x.rank, x.rank)
    require_shape(weights, "the weights", (*weights.shape[:2], *window.sizes))
    require_shape(offsets, "the offsets", (batch, offset_groups * taps * rank, *spatial))
    if mask is not None:
        require_shape(mask, "the mask", (batch, offset_groups * taps, *spatial))
    depth = channels // offset_groups

    def element(image: Size, group: Size, channel: Size, tap: Size, *at: Size) -> Scalar:
        entry, sources = group * taps + tap, window.source(at, unflatten(tap, window.sizes))
        positions = [offsets[(image, entry * rank + axis, *at)].widened() + sources[axis] for axis in range(rank)]
        value = sample(x, (image, group * depth + channel), positions, "linear", None)
        return (value if mask is None else value * mask[(image, entry, *at)].widened()).to(x.dtype)

    columns = regrouped(
        tabulate((batch, offset_groups, depth, taps, *spatial), element), (batch, channels * taps, *spatial)
    )
    ones, zeros = [1] * rank, [0] * rank
    flat = regrouped(weights, (weights.shape[0], weights.shape[1] * taps, *ones))
    return convolve(columns, flat, bias, Window(ones, ones, ones, zeros, zeros), groups)
