"""Normalisations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...ir.graph import Tensor
from ...ir.scalar import Scalar
from ...ops import normalization
from ...ops.elementwise import cast, elementwise
from ...ops.normalization import inverse_deviation, normalize
from ..descs import OperatorDesc
from ..fields import UNSET, Activation, Bool, Count, Float, Input, OptionalInput, Output, UInt, UInts
from .activations import UnaryDesc, activated


def require_stretching(desc: OperatorDesc, x: Tensor, *names: str) -> None:
    for name in names:
        desc.require_sizes(f"{name}Tensor", x.shape, stretches=True)


def statistics_axes(desc: OperatorDesc, x: Tensor, scale: Tensor, *others: str) -> list[int]:
    """The axes along which ScaleTensor, and the `others` that must be like it, have size 1."""
    require_stretching(desc, x, "Scale")
    for name in others:
        desc.require_sizes(f"{name}Tensor", scale.shape)
    return [axis for axis, size in enumerate(scale.shape) if size == 1]


class BatchNormalizationDesc(OperatorDesc, number=72):
    InputTensor: Input = UNSET
    MeanTensor: Input = UNSET
    VarianceTensor: Input = UNSET
    ScaleTensor: Input = UNSET
    BiasTensor: Input = UNSET
    OutputTensor: Output = UNSET
    Spatial: Bool = True
    Epsilon: Float = 1e-5
    FusedActivation: Activation = None

    def meaning(self, x: Tensor, mean: Tensor, variance: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        require_stretching(self, x, "Mean", "Variance", "Scale", "Bias")
        return activated(self, normalize(x, mean, inverse_deviation(variance, self.Epsilon), scale, bias))


class BatchNormalizationTrainingDesc(OperatorDesc, number=151):
    InputTensor: Input = UNSET
    ScaleTensor: Input = UNSET
    BiasTensor: Input = UNSET
    FusedAddTensor: OptionalInput = None
    OutputTensor: Output = UNSET
    OutputMeanTensor: Output = UNSET
    OutputVarianceTensor: Output = UNSET
    Epsilon: Float = 1e-5
    FusedActivation: Activation = None

    def meaning(self, x: Tensor, scale: Tensor, bias: Tensor, addend: Tensor | None) -> Sequence[Tensor]:
        self.require_sizes("FusedAddTensor", x.shape)
        mean, variance = normalization.moments(x, statistics_axes(self, x, scale, "Bias"))
        result = normalize(x, mean, inverse_deviation(variance, self.Epsilon), scale, bias)
        result = elementwise(Scalar.__add__, result, cast(addend, result.dtype)) if addend else result
        return activated(self, result), mean, variance


class _MeanVariance(OperatorDesc):
    InputTensor: Input = UNSET
    ScaleTensor: OptionalInput = None
    BiasTensor: OptionalInput = None
    OutputTensor: Output = UNSET

    def normalized(
        self: Any, inputs: Sequence[Any], axes: Sequence[int], uses_mean: bool, uses_variance: bool
    ) -> Tensor:
        x, scale, bias = inputs
        require_stretching(self, x, "Scale", "Bias")
        mean, variance = normalization.moments(x, axes)
        if not uses_mean:
            variance = normalization.mean_square(x, axes)
        factor = inverse_deviation(variance, self.Epsilon) if uses_variance else None
        return activated(self, normalize(x, mean if uses_mean else None, factor, scale, bias))


class MeanVarianceNormalizationDesc(_MeanVariance, number=73, ranks=[4]):
    CrossChannel: Bool = False
    NormalizeVariance: Bool = True
    Epsilon: Float = 1e-5
    FusedActivation: Activation = None

    def meaning(self, *inputs: Any) -> Tensor:
        return self.normalized(inputs, range(1 if self.CrossChannel else 2, 4), True, self.NormalizeVariance)


class MeanVarianceNormalization1Desc(_MeanVariance, number=115):
    AxisCount: Count = UNSET
    Axes: UInts = UNSET
    NormalizeVariance: Bool = True
    Epsilon: Float = 1e-5
    FusedActivation: Activation = None

    def meaning(self, *inputs: Any) -> Tensor:
        return self.normalized(inputs, self.axes(inputs[0].rank), True, self.NormalizeVariance)


class MeanVarianceNormalization2Desc(_MeanVariance, number=171):
    AxisCount: Count = UNSET
    Axes: UInts = UNSET
    UseMean: Bool = True
    UseVariance: Bool = True
    Epsilon: Float = 1e-5
    FusedActivation: Activation = None

    def meaning(self, *inputs: Any) -> Tensor:
        return self.normalized(inputs, self.axes(inputs[0].rank), self.UseMean, self.UseVariance)


class LocalResponseFields(OperatorDesc, ranks=[4]):
    CrossChannel: Bool = True
    LocalSize: UInt = UNSET
    Alpha: Float = 1e-4
    Beta: Float = 0.75
    Bias: Float = 1.0

    def response(self) -> normalization.LocalResponse:
        self.require("LocalSize", self.LocalSize, "must be at least 1")
        return normalization.LocalResponse(
            [1] if self.CrossChannel else [2, 3], self.LocalSize, self.Alpha, self.Beta, self.Bias
        )


class LocalResponseNormalizationDesc(LocalResponseFields, UnaryDesc, number=74):
    def meaning(self, x: Tensor) -> Tensor:
        return self.response()(x)


class LpNormalizationDesc(UnaryDesc, number=75):
    Axis: UInt = UNSET
    Epsilon: Float = 1e-12
    P: UInt = 2

    def meaning(self, x: Tensor) -> Tensor:
        self.require("P", self.P in (1, 2), "must be 1 or 2")
        return normalization.lp_normalize(x, self.axis(x.rank), self.P, self.Epsilon)
