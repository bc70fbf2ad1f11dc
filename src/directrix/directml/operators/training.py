"""Gradients and the optimiser. InputGradient is the gradient by the forward result, and OutputGradient by its input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, ClassVar

from ...ir.graph import Tensor
from ...ir.index import Size
from ...ir.scalar import Scalar, select
from ...ops import normalization, pooling, training
from ...ops.elementwise import elementwise
from ...ops.movement import spread_slice, with_rank
from ...ops.resampling import resample_gradient
from ...ops.windows import Window
from ..descs import OperatorDesc, as_float_attribute
from ..enums import TensorDataType
from ..fields import (
    EVERY_TYPE,
    FLOATS,
    NUMBERS,
    UNSET,
    Bool,
    Float,
    Input,
    Number,
    OptionalFloat,
    Output,
)
from .movement import SliceFields
from .normalization import LocalResponseFields, statistics_axes
from .resampling import GridFields, ModeField, RoundingFields, SamplingDesc
from .windows import DilatedFields, PoolingFields


class _Transposed(OperatorDesc):
    InputGradientTensor: Input = UNSET
    OutputGradientTensor: Output = UNSET

    @property
    def forward_sizes(self) -> tuple[int, ...]:
        return self.output_sizes("OutputGradientTensor")


class _AtInput(OperatorDesc):
    InputTensor: Input = UNSET
    InputGradientTensor: Input = UNSET
    OutputGradientTensor: Output = UNSET


class _Gate(_AtInput, types=NUMBERS):
    def passes(self, x: Scalar) -> Scalar:
        raise NotImplementedError

    def meaning(self, x: Tensor, gradient: Tensor) -> Tensor:
        self.require_sizes("InputGradientTensor", x.shape)
        return elementwise(lambda value, g: select(self.passes(value), g, 0), x, gradient)


class ActivationReluGradDesc(_Gate, number=129):
    def passes(self, x: Scalar) -> Scalar:
        return x > 0


class ElementWiseClipGradDesc(_Gate, number=142, in_place=True):
    Min: Float = UNSET
    Max: Float = UNSET

    def passes(self, x: Scalar) -> Scalar:
        x = x.widened()
        return (x > as_float_attribute(self.Min, x.dtype)) & (x < as_float_attribute(self.Max, x.dtype))


class ElementWiseClipGrad1Desc(_Gate, number=154, in_place=True):
    MinMaxDataType: TensorDataType = UNSET
    Min: Number = UNSET
    Max: Number = UNSET

    def passes(self, x: Scalar) -> Scalar:
        return (x > self.union("Min", x.dtype)) & (x < self.union("Max", x.dtype))


def _pooled_window(desc: PoolingFields, shape: Sequence[Size]) -> Window:
    window = desc.window(shape)
    desc.require_sizes("InputGradientTensor", (*shape[:2], *window.output_shape(tuple(shape[2:]))))
    return window


class AveragePoolingGradDesc(PoolingFields, _Transposed, number=130):
    IncludePadding: Bool = False

    def meaning(self, gradient: Tensor) -> Tensor:
        shape = self.forward_sizes
        return pooling.average_pool_gradient(gradient, _pooled_window(self, shape), shape, self.IncludePadding)


class MaxPoolingGradDesc(DilatedFields, _AtInput, number=131):
    def meaning(self, x: Tensor, gradient: Tensor) -> Tensor:
        return pooling.max_pool_gradient(x, gradient, _pooled_window(self, x.shape))


class _ResamplingGradient(SamplingDesc, _Transposed):
    def meaning(self, gradient: Tensor) -> Tensor:
        return resample_gradient(gradient, self.grids(self.forward_sizes, gradient.shape))


class ResampleGradDesc(GridFields, ModeField, _ResamplingGradient, number=134): ...


class ResampleGrad1Desc(GridFields, RoundingFields, _ResamplingGradient, number=162): ...


class SliceGradDesc(SliceFields, _Transposed, number=135, types=EVERY_TYPE):
    def meaning(self, gradient: Tensor) -> Tensor:
        starts, steps, _ = self.window(self.forward_sizes, "InputGradientTensor")
        return spread_slice(gradient, self.forward_sizes, starts, steps)


class LocalResponseNormalizationGradDesc(LocalResponseFields, _AtInput, number=144):
    def meaning(self, x: Tensor, gradient: Tensor) -> Tensor:
        self.require_sizes("InputGradientTensor", x.shape)
        return self.response().gradient(x, gradient)


class BatchNormalizationGradDesc(OperatorDesc, number=146):
    InputTensor: Input = UNSET
    InputGradientTensor: Input = UNSET
    MeanTensor: Input = UNSET
    VarianceTensor: Input = UNSET
    ScaleTensor: Input = UNSET
    OutputGradientTensor: Output = UNSET
    OutputScaleGradientTensor: Output = UNSET
    OutputBiasGradientTensor: Output = UNSET
    Epsilon: OptionalFloat = 0.0

    is_training: ClassVar[bool] = False

    def meaning(self, x: Tensor, gradient: Tensor, mean: Tensor, variance: Tensor, scale: Tensor) -> Sequence[Tensor]:
        self.require_sizes("InputGradientTensor", x.shape)
        axes = statistics_axes(self, x, scale, "Mean", "Variance")
        factor = normalization.inverse_deviation(variance, self.Epsilon)
        return normalization.normalize_gradients(x, gradient, mean, factor, scale, axes, self.is_training)


class BatchNormalizationTrainingGradDesc(BatchNormalizationGradDesc, number=152, is_training=True):
    Epsilon: Float = 1e-5


class AdamOptimizerDesc(OperatorDesc, number=136, in_place=True, has_one_rank=False):
    InputParametersTensor: Input = UNSET
    InputFirstMomentTensor: Input = UNSET
    InputSecondMomentTensor: Input = UNSET
    GradientTensor: Input = UNSET
    TrainingStepTensor: Annotated[Input, (TensorDataType.UINT32, *FLOATS)] = UNSET
    OutputParametersTensor: Output = UNSET
    OutputFirstMomentTensor: Output = UNSET
    OutputSecondMomentTensor: Output = UNSET
    LearningRate: Float = 1e-3
    Beta1: Float = 0.9
    Beta2: Float = 0.999
    Epsilon: Float = 1e-8

    def meaning(self, x: Tensor, first: Tensor, second: Tensor, gradient: Tensor, step: Tensor) -> Sequence[Tensor]:
        for field in ("InputFirstMomentTensor", "InputSecondMomentTensor", "GradientTensor"):
            self.require_sizes(field, x.shape)
        self.require_sizes("TrainingStepTensor", [1] * step.rank)
        return training.adam(
            x, first, second, gradient, with_rank(step, 0), self.LearningRate, (self.Beta1, self.Beta2), self.Epsilon
        )
