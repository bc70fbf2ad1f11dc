"""ATen's resizing and sampling."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from ...ir.errors import Error
from ...ir.graph import Tensor
from ...ir.guards import at_least
from ...ir.index import Size, greatest
from ...ops.resampling import Grid, Ratio, resample
from ...ops.sampling import grid_sample
from ...ops.shapes import require_rank
from ..checks import entry
from .registry import operator

_FINEST_SCALE = 1 << 20


def _grid(
    size: Size, outputs: Size | None, scale: float | None, method: str, aligns_corners: bool, smooths: bool
) -> Grid:
    if scale is not None and not 1 / _FINEST_SCALE < scale < _FINEST_SCALE:
        raise Error(f"{scale} is not a usable scale")
    # How many outputs there are to how many inputs.
    made, read = Fraction(scale).limit_denominator(_FINEST_SCALE).as_integer_ratio() if scale else (outputs, size)
    assert made is not None
    if outputs is None:
        outputs = int(size * scale) if isinstance(size, int) and scale else size * made // read
    if not at_least(outputs, 1) or not at_least(size, 1):
        raise Error("neither the input nor the output may be empty")
    if aligns_corners:
        made, read = greatest(outputs - 1, 1), size - 1

    def centre(output: Size) -> Ratio:
        if aligns_corners or method == "floor":
            return output * read, made
        return (2 * output + 1) * read - made, 2 * made

    return Grid(size, outputs, centre, method, (read, made) if smooths else (1, 1), excludes_outside=smooths)


def _upsample(
    x: Tensor,
    shape: Sequence[Size] | None,
    scales: Sequence[float | None] | None,
    method: str,
    aligns_corners: bool,
    smooths: bool = False,
) -> Tensor:
    rank = len(shape or scales or ())
    require_rank(x, "the input", rank + 2, rank + 2)
    if not rank or len(scales or [None] * rank) != rank:
        raise Error("it needs a size or a scale for each spatial axis")
    unset: list[Any] = [None] * rank
    settings = zip(x.shape[2:], shape or unset, scales or unset, strict=True)
    grids = [_grid(*setting, method, aligns_corners, smooths) for setting in settings]
    return resample(x, [None, None, *grids])


@operator(*(f"upsample_nearest{rank}d.vec_out" for rank in (1, 2, 3)))
def _upsample_nearest(x: Tensor, shape: Sequence[Size] | None, scales: Sequence[float] | None) -> Tensor:
    return _upsample(x, shape, scales, "floor", False)


@operator("upsample_linear1d.vec_out", "upsample_bilinear2d.vec_out", "upsample_trilinear3d.vec_out")
def _upsample_linear(
    x: Tensor, shape: Sequence[Size] | None, aligns_corners: bool, scales: Sequence[float] | None
) -> Tensor:
    return _upsample(x, shape, scales, "linear", aligns_corners)


@operator("_upsample_bilinear2d_aa.out")
def _upsample_smoothly(
    x: Tensor, shape: Sequence[Size], aligns_corners: bool, down: float | None, across: float | None
) -> Tensor:
    return _upsample(x, shape, [down, across], "linear", aligns_corners, smooths=True)


@operator("grid_sampler_2d", "grid_sampler_3d")
def _grid_sampler(x: Tensor, grid: Tensor, interpolation: int, padding: int, aligns_corners: bool) -> Tensor:
    method = entry(("linear", "nearest", "cubic"), interpolation, "interpolation mode")
    mode = entry((None, "edge", "reflect"), padding, "padding mode")
    return grid_sample(x, grid, method, mode, aligns_corners)
