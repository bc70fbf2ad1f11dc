"""Resampling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.dtypes import DType
from ...ir.graph import Tensor
from ...ir.index import Size
from ...ir.scalar import Scalar, as_scalar
from ...ops.resampling import Grid, resample
from .. import enums
from ..descs import OperatorDesc
from ..fields import NUMBERS, UNSET, Bool, Count, Extent, Floats
from .activations import UnaryDesc

_HALF_PIXEL = {"InputPixelOffsets": 0.5, "OutputPixelOffsets": -0.5}
_LEAST_ANTIALIASED_SCALE = 2.0**-16


def _grid(
    method: str, antialiases: bool, inputs: int, outputs: int, scale: float, input_offset: float, output_offset: float
) -> Grid | None:
    if inputs == outputs and scale == 1 and input_offset == -output_offset:
        return None

    def centre(output: Size) -> Scalar:
        return (as_scalar(output, DType.FLOAT32) - output_offset) / scale - input_offset

    grown, per = float(scale).as_integer_ratio() if antialiases and scale < 0.5 else (1, 1)
    return Grid(inputs, outputs, centre, method, (per, grown))


class SamplingDesc(OperatorDesc, ranks=range(1, 5), fillers=_HALF_PIXEL):
    def scales(self, rank: int) -> Sequence[float]:
        scales = self.entries("Scales", rank)
        self.require("Scales", all(0 < scale < math.inf for scale in scales), "must be positive and finite")
        return scales

    def grids(self: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Grid | None]:
        rank = len(inputs)
        offsets = (
            self.entries(field, rank) if hasattr(self, field) else [offset] * rank
            for field, offset in _HALF_PIXEL.items()
        )
        method = {None: "nearest", 0: "ceil", 1: "floor"}[getattr(self, "RoundingDirection", None)]
        method = "linear" if self.InterpolationMode else method
        columns: Any = zip(inputs, outputs, self.scales(rank), *offsets, strict=True)
        if antialiases := method == "linear" and getattr(self, "Antialiased", False):
            self.require("Scales", min(self.Scales) >= _LEAST_ANTIALIASED_SCALE, "must be at least 2**-16 to antialias")
        return [_grid(method, antialiases, *column) for column in columns]


class _Resampling(SamplingDesc, UnaryDesc, types=NUMBERS):
    def meaning(self, x: Tensor) -> Tensor:
        scaled = [
            int(np.float32(size) * np.float32(scale)) if scale < 1 << 32 else 1
            for size, scale in zip(self.InputTensor.sizes, self.scales(x.rank), strict=True)
        ]
        return resample(x, self.grids(x.shape, self.output_sizes(inferred=[max(size, 1) for size in scaled])))


class ModeField(OperatorDesc):
    InterpolationMode: enums.InterpolationMode = enums.InterpolationMode.NEAREST_NEIGHBOR


class RoundingFields(ModeField):
    RoundingDirection: enums.AxisDirection = enums.AxisDirection.DECREASING


class GridFields(OperatorDesc):
    DimensionCount: Count = UNSET
    Scales: Floats = UNSET
    InputPixelOffsets: Floats = ()
    OutputPixelOffsets: Floats = ()


class ResampleDesc(ModeField, _Resampling, number=96):
    ScaleCount: Count = UNSET
    Scales: Floats = UNSET


class Resample1Desc(GridFields, ModeField, _Resampling, number=116): ...


class Resample2Desc(GridFields, RoundingFields, _Resampling, number=161): ...


class Resample3Desc(Resample2Desc, number=175):
    Antialiased: Bool = False


class Upsample2DDesc(_Resampling, number=66, ranks=range(4, 6)):
    ScaleSize: Extent = UNSET
    InterpolationMode: enums.InterpolationMode = enums.InterpolationMode.NEAREST_NEIGHBOR

    def scales(self, rank: int) -> Sequence[float]:
        self.require("ScaleSize", self.ScaleSize.width and self.ScaleSize.height, "must not hold 0")
        return [*[1] * (rank - 2), self.ScaleSize.height, self.ScaleSize.width]

    def meaning(self, x: Tensor) -> Tensor:
        sizes = [size * int(scale) for size, scale in zip(self.InputTensor.sizes, self.scales(x.rank), strict=True)]
        return resample(x, self.grids(x.shape, sizes))
