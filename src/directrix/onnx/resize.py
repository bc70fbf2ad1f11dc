"""ONNX's Resize and Upsample. Scales are fractions of sizes, so that positions are exact and ties fall as specified."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial, reduce

import numpy as np

from ..ir.build import constant, measure, tabulate
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import concrete, equal, is_decidable
from ..ir.index import Size, clamp, greatest
from ..ir.known import constant_in, sizes_in
from ..ir.scalar import Scalar, as_scalar, reaches, select
from ..ops.movement import narrow
from ..ops.resampling import Grid, Ratio, resample
from ..ops.shapes import axes_in, replaced, require_shape
from .registry import choice, operator

_ROUNDINGS = {"round_prefer_floor": "round_down", "round_prefer_ceil": "nearest", "floor": "floor", "ceil": "ceil"}
# A scale that arrives at run time is measured in these parts, which hold any float32 from 1/128 exactly.
_PARTS = 1 << 30


@dataclass(frozen=True)
class _Axis:
    """Each method is a `coordinate_transformation_mode`: it gives the position that the output `at` reads."""

    inputs: Size
    outputs: Size
    grown: Size  # The scale is `grown / per`.
    per: Size
    roi: Sequence[Scalar] = ()

    def asymmetric(self, at: Size) -> Ratio:
        return at * self.per, self.grown

    def half_pixel(self, at: Size) -> Ratio:
        return (2 * at + 1) * self.per - self.grown, 2 * self.grown

    def half_pixel_symmetric(self, at: Size) -> Ratio:
        return self.half_pixel(at)[0] + self.inputs * self.grown - self.outputs * self.per, 2 * self.grown

    def pytorch_half_pixel(self, at: Size) -> Ratio:
        return self.half_pixel(at)[0] * clamp(self.outputs - 1, 0, 1), 2 * self.grown

    def tf_half_pixel_for_nn(self, at: Size) -> Ratio:
        return (2 * at + 1) * self.per, 2 * self.grown

    def align_corners(self, at: Size) -> Ratio:
        return at * (self.inputs - 1), greatest(self.outputs - 1, 1)

    def tf_crop_and_resize(self, at: Size) -> Scalar:
        start, end = self.roi
        steps, last = (as_scalar(size - 1, start.dtype) for size in (self.outputs, self.inputs))
        length = (end - start) * last
        return start * last + select(reaches(self.outputs, 2), length * at / steps, length / 2)

    def before_opset_11(self, at: Size) -> Ratio:
        """For the nearest pixel, which is the one below when growing and the one above when shrinking."""
        return at * self.per + (self.grown - 1) * clamp(self.per - self.grown, 0, 1), self.grown

    @property
    def is_unchanged(self) -> bool:
        change = self.grown - self.per
        return not self.roi and (change == 0 or (is_decidable(change) and equal(change, 0)))


_MODES = ("asymmetric", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn")
_TRANSFORMS: dict[str, Callable[[_Axis, Size], Ratio | Scalar]] = {
    name: getattr(_Axis, name) for name in (*_MODES, "align_corners", "tf_crop_and_resize")
}


def _intended(scale: np.float32) -> Ratio:
    """The simplest fraction that rounds to `scale`: ten pixels scaled by 0.7 are seven, though the float is less."""
    if not 0 < scale < math.inf:
        raise Error(f"a scale must be positive and finite, but is {scale}")
    candidates = (Fraction(float(scale)).limit_denominator(1 << bits) for bits in range(150))
    return next(each for each in candidates if np.float32(each) == scale).as_integer_ratio()


def _by_scales(lengths: Sequence[Size], scales: Tensor) -> list[_Axis]:
    require_shape(scales, "scales", [len(lengths)])
    axes = []
    for at, length in enumerate(lengths):
        if (scale := constant_in(narrow(scales, 0, at, 1))) is not None:
            grown, per = _intended(np.float32(scale))
            axes.append(_Axis(length, length * grown // per, grown, per))
        else:
            is_valid = (scales[at] * _PARTS >= 1) & (scales[at] < 1 << 18)
            outputs = measure(scales[at] * length, requires=(is_valid, "a scale must be from 2**-30 to 2**18"))
            axes.append(_Axis(length, outputs, measure(scales[at] * _PARTS), _PARTS))
    return axes


def _by_sizes(lengths: Sequence[Size], sizes: Tensor, policy: str) -> list[_Axis]:
    require_shape(sizes, "sizes", [len(lengths)])
    scales = list(zip(sizes_in(sizes), lengths, strict=True))
    if any(isinstance(size, int) and size < 0 for size, _ in scales):
        raise Error("a size is negative")
    direction = choice("keep_aspect_ratio_policy", policy, {"stretch": 0, "not_larger": -1, "not_smaller": 1})
    if not direction:
        return [_Axis(length, size, size, length) for size, length in scales]

    def better(a: Ratio, b: Ratio) -> Ratio:
        takes_b = clamp((b[0] * a[1] - a[0] * b[1]) * direction, 0, 1)
        return a[0] + takes_b * (b[0] - a[0]), a[1] + takes_b * (b[1] - a[1])

    grown, per = reduce(better, scales)
    return [_Axis(length, greatest((2 * length * grown + per) // (2 * per), 0), grown, per) for length in lengths]


@operator("Resize")
def _resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    opset: int,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    transform = choice("coordinate_transformation_mode", coordinate_transformation_mode, _TRANSFORMS)
    if opset < 11:
        scales, nearest_mode = roi, "floor"
        transform = _Axis.before_opset_11 if mode == "nearest" else _Axis.asymmetric
    rounding = choice("nearest_mode", nearest_mode, _ROUNDINGS)
    method = choice("mode", mode, {"nearest": rounding, "linear": "linear", "bilinear": "linear", "cubic": "cubic"})
    scales, sizes = (given if given and concrete(given.size) else None for given in (scales, sizes))
    axes = axes_in(axes or range(x.rank), x.rank)
    lengths = [x.shape[axis] for axis in axes]
    if scales and not sizes:
        changes = _by_scales(lengths, scales)
    elif sizes and not scales:
        changes = _by_sizes(lengths, sizes, keep_aspect_ratio_policy)
    else:
        raise Error("exactly one of scales and sizes must be given")

    if crops := transform is _Axis.tf_crop_and_resize:
        whole = roi if roi and concrete(roi.size) else tabulate([2 * len(axes)], lambda at: reaches(at, len(axes)))
        require_shape(whole, "roi", [2 * len(axes)])
        ends = [whole[at].to(DType.FLOAT64) for at in range(2 * len(axes))]
        changes = [replace(change, roi=ends[at :: len(axes)]) for at, change in enumerate(changes)]

    def grid(change: _Axis) -> Grid:
        return Grid(
            change.inputs,
            change.outputs,
            partial(transform, change),
            method,
            shrinkage=(change.per, change.grown) if antialias else (1, 1),
            sharpness=cubic_coeff_a,
            excludes_outside=bool(exclude_outside),
            beyond=extrapolation_value if crops else None,
        )

    grids = (None if change.is_unchanged else grid(change) for change in changes)
    return resample(x, replaced([None] * x.rank, axes, *grids))


@operator("Upsample")
def _upsample(x: Tensor, given: Tensor | None = None, *, mode: str = "nearest", scales: Sequence[float] = ()) -> Tensor:
    return _resize(x, given or constant(scales, DType.FLOAT32), opset=10, mode=mode)
