"""Regions of interest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

from ...ir.graph import Tensor
from ...ops import regions
from ...ops.movement import with_rank
from .. import enums
from ..descs import OperatorDesc
from ..enums import ReduceFunction
from ..fields import POSITIONS, UNSET, Bool, Extent, Float, Input, OptionalInput, OptionalOutput, Output, UInt


class _Regions(OperatorDesc, has_one_rank=False):
    def image(self, field: str, sizes: Sequence[Any]) -> tuple[Any, ...]:
        self.require(f"{field}.Sizes", len(sizes) == 4, "must have 4 dimensions", sizes)
        return tuple(sizes)

    def rows(self, boxes: Tensor, width: int) -> Tensor:
        self.require_sizes("ROITensor", (*[1] * (boxes.rank - 2), *(boxes.shape[-2:-1] or [1]), width))
        return with_rank(boxes, 2)


class RoiPoolingDesc(_Regions, number=59):
    InputTensor: Input = UNSET
    ROITensor: Input = UNSET
    OutputTensor: Output = UNSET
    SpatialScale: Float = 1.0
    PooledSize: Extent = UNSET

    def meaning(self, x: Tensor, boxes: Tensor) -> Tensor:
        self.image("InputTensor", x.shape)
        pooled = (self.PooledSize.height, self.PooledSize.width)
        bins = self.image("OutputTensor", self.output_sizes(inferred=(1, 1, *pooled)))[2:]
        # Callers disagree on whether the width comes first.
        self.require("PooledSize", all(pooled) and sorted(bins) == sorted(pooled), f"must be the output's {list(bins)}")
        return regions.roi_max_pool(x, self.rows(boxes, 5), self.SpatialScale, bins)


class _Sampling(_Regions):
    ReductionFunction: ReduceFunction = ReduceFunction.AVERAGE
    InterpolationMode: enums.InterpolationMode = enums.InterpolationMode.LINEAR
    SpatialScaleX: Float = 1.0
    SpatialScaleY: Float = 1.0

    def sampler(
        self: Any, boxes: Tensor, owners: Tensor, image: Sequence[Any], bins: Sequence[Any]
    ) -> regions.RoiAlign:
        self.require("ReductionFunction", self.ReductionFunction.name in ("AVERAGE", "MAX"), "must be AVERAGE or MAX")
        fewest, most = self.MinimumSamplesPerOutput, self.MaximumSamplesPerOutput
        self.require(
            "MinimumSamplesPerOutput", fewest <= regions.MOST_SAMPLES, f"must be at most {regions.MOST_SAMPLES}"
        )
        self.require("MaximumSamplesPerOutput", most >= max(fewest, 1), "must be positive, and at least the minimum")
        boxes = self.rows(boxes, 4)
        self.require_sizes("BatchIndicesTensor", (*[1] * (owners.rank - 1), boxes.shape[0]))
        return regions.RoiAlign(
            boxes,
            with_rank(owners, 1),
            tuple(image),
            tuple(bins),
            (self.SpatialScaleY, self.SpatialScaleX),
            getattr(self, "InputPixelOffset", 0.5),
            getattr(self, "OutputPixelOffset", -0.5),
            (max(fewest, 1), most),
            getattr(self, "AlignRegionsToCorners", False),
            bool(self.InterpolationMode),
            self.ReductionFunction is ReduceFunction.MAX,
            getattr(self, "OutOfBoundsInputValue", 0.0),
        )


class _Offsets(_Sampling):
    InputPixelOffset: Float = 0.5
    OutputPixelOffset: Float = -0.5


class _SampleCounts(OperatorDesc):
    MinimumSamplesPerOutput: UInt = 1
    MaximumSamplesPerOutput: UInt = 0xFFFFFFFF


class _Outside(OperatorDesc):
    OutOfBoundsInputValue: Float = 0.0


class _Aligning(_Regions):
    InputTensor: Input = UNSET
    ROITensor: Input = UNSET
    BatchIndicesTensor: Annotated[Input, POSITIONS] = UNSET
    OutputTensor: Output = UNSET

    def meaning(self: Any, x: Tensor, boxes: Tensor, owners: Tensor) -> Tensor:
        bins = self.image("OutputTensor", self.output_sizes())[2:]
        return self.sampler(boxes, owners, self.image("InputTensor", x.shape), bins)(x)


class RoiAlignDesc(_SampleCounts, _Outside, _Sampling, _Aligning, number=139): ...


class RoiAlign1Desc(_SampleCounts, _Outside, _Offsets, _Aligning, number=149):
    AlignRegionsToCorners: Bool = False


class _AligningGradient(_Regions):
    InputTensor: OptionalInput = None
    InputGradientTensor: Input = UNSET
    ROITensor: Input = UNSET
    BatchIndicesTensor: Annotated[Input, POSITIONS] = UNSET
    OutputGradientTensor: OptionalOutput = None
    OutputROIGradientTensor: OptionalOutput = None


class RoiAlignGradDesc(_SampleCounts, _Offsets, _AligningGradient, number=150):
    AlignRegionsToCorners: Bool = False

    def meaning(self, x: Tensor | None, gradient: Tensor, boxes: Tensor, owners: Tensor) -> Sequence[Tensor | None]:
        needs_input = self.OutputROIGradientTensor or self.ReductionFunction is ReduceFunction.MAX
        self.require("InputTensor", x or not needs_input, "is required for MAX and for the ROI gradient", "missing")
        image = (
            self.image("InputTensor", x.shape)
            if x
            else self.image("OutputGradientTensor", self.output_sizes("OutputGradientTensor"))
        )
        sampler = self.sampler(boxes, owners, image, self.image("InputGradientTensor", gradient.shape)[2:])
        self.require_sizes("InputGradientTensor", sampler.shape)
        rank = max(len(self.output_sizes("OutputROIGradientTensor", boxes.shape)), 2)
        return sampler.image_gradient(gradient, x), x and with_rank(sampler.box_gradient(gradient, x), rank)
