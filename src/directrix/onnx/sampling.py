"""ONNX's operators that read images at positions given in the data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..ir.build import require
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ops import regions, sampling
from ..ops.elementwise import cast
from ..ops.indexing import are_between
from ..ops.movement import narrow
from ..ops.shapes import require_rank, require_shape
from .layers import window_over
from .movement import counts_in
from .registry import choice, operator

_METHODS = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "cubic": "cubic", "bicubic": "cubic"}


@operator("GridSample")
def _grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    paddings = {"zeros": None, "border": "edge", "reflection": "reflect"}
    method, padding = choice("mode", mode, _METHODS), choice("padding_mode", padding_mode, paddings)
    return sampling.grid_sample(x, grid, method, padding, bool(align_corners))


@operator("AffineGrid")
def _affine_grid(theta: Tensor, size: Tensor, *, align_corners: int = 0) -> Tensor:
    shape = tuple(counts_in(size))
    if len(shape) not in (4, 5):
        raise Error(f"size must have 4 or 5 entries, but has {len(shape)}")
    require_shape(theta, "theta", (shape[0], len(shape) - 2, len(shape) - 1))
    return sampling.affine_grid(theta, shape[2:], bool(align_corners))


@operator("DeformConv")
def _deform_conv(
    x: Tensor,
    w: Tensor,
    offsets: Tensor,
    b: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    offset_group: int = 1,
    **geometry: Any,
) -> Tensor:
    window = window_over(x, kernel_shape or w.shape[2:], **geometry)
    return sampling.convolve_deformed(x, w, b, window, group, offsets, mask, offset_group)


def _require_regions(x: Tensor, rois: Tensor, width: int, bins: Sequence[int]) -> None:
    require_rank(x, "the input", 4, 4)
    require_rank(rois, "rois", 2, 2)
    require_shape(rois, "rois", (rois.shape[0], width))
    if len(bins) != 2 or min(bins) < 1:
        raise Error(f"the output's height and width must be positive, but are {list(bins)}")


def _with_valid_images(result: Tensor, x: Tensor, owners: Tensor) -> Tensor:
    is_valid = are_between(owners, 0, x.shape[0] - 1)
    return require(result, is_valid, "a region names an image that the batch does not have")


@operator("MaxRoiPool")
def _max_roi_pool(x: Tensor, rois: Tensor, *, pooled_shape: list[int], spatial_scale: float = 1.0) -> Tensor:
    _require_regions(x, rois, 5, pooled_shape)
    result = regions.roi_max_pool(x, rois, spatial_scale, tuple(pooled_shape))
    return _with_valid_images(result, x, cast(narrow(rois, 1, 0, 1), DType.INT64))


@operator("RoiAlign")
def _roi_align(
    x: Tensor,
    rois: Tensor,
    owners: Tensor,
    *,
    opset: int,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    _require_regions(x, rois, 4, (output_height, output_width))
    require_shape(owners, "batch_indices", rois.shape[:1])
    if not 0 <= sampling_ratio <= regions.MOST_SAMPLES:
        raise Error(f"sampling_ratio must be from 0 to {regions.MOST_SAMPLES}")
    modes = {"half_pixel": opset >= 16, "output_half_pixel": False}
    is_shifted = choice("coordinate_transformation_mode", coordinate_transformation_mode, modes)
    takes_maximum = choice("mode", mode.lower(), {"avg": False, "max": True})
    sampler = regions.RoiAlign(
        rois,
        owners,
        x.shape,
        (output_height, output_width),
        (spatial_scale, spatial_scale),
        input_offset=0.5 * is_shifted,
        output_offset=-0.5,
        samples=(sampling_ratio, sampling_ratio or regions.MOST_SAMPLES),
        aligns_corners=False,
        is_linear=True,
        takes_maximum=takes_maximum,
        shortest=None if is_shifted else 1.0,
        corner_combiner="max" if takes_maximum else "add",
    )
    return _with_valid_images(sampler(x), x, owners)
