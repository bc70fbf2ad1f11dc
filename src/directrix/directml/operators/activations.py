"""Activations, on their own and fused into other operators."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar

from ...ir.graph import Tensor
from ...ir.scalar import Scalar
from ...ops import activations as functions
from ...ops import normalization, reductions
from ...ops.elementwise import arithmetic
from ..descs import OperatorDesc
from ..fields import FLOATS, NUMBERS, SIGNED, UNSET, Count, Float, Input, Output, UInts
from ..tensors import refusal


class UnaryDesc(OperatorDesc):
    InputTensor: Input = UNSET
    OutputTensor: Output = UNSET

    # The operators that may fuse this one, if not all of them; None if none may.
    fuses_into: ClassVar[Collection[str] | None] = None


class PointwiseDesc(UnaryDesc):
    def function(self, x: Scalar) -> Scalar:
        raise NotImplementedError

    def meaning(self, x: Tensor) -> Tensor:
        return arithmetic(self.function, x)


def checked_activation(owner: OperatorDesc, field: str, activation: Any) -> Any:
    hosts = getattr(activation, "fuses_into", None)
    if hosts is None or (hosts and owner.name not in hosts):
        raise refusal(
            field, "must be an activation that this operator can fuse", getattr(activation, "name", activation)
        )
    tensor = activation.InputTensor or activation.OutputTensor
    owner.require(f"each tensor of {field}", tensor is None, "must be left out", tensor)
    with activation.explaining():
        activation.require_complete(["attribute"])
    return activation


def activated(owner: Any, x: Tensor) -> Tensor:
    """`x` after the fused activation of `owner`."""
    if owner.FusedActivation is None:
        return x
    activation = checked_activation(owner, "FusedActivation", owner.FusedActivation)
    owner.require("FusedActivation", x.dtype.is_float, "must be left out for integers", activation.name)
    with activation.explaining():
        return activation.meaning(x)


class _Fusable(PointwiseDesc, in_place=True, fuses_into=()):
    pass


class ActivationIdentityDesc(_Fusable, number=38, types=NUMBERS):
    def function(self, x: Scalar) -> Scalar:
        return x


class ActivationLinearDesc(_Fusable, number=40):
    Alpha: Float = 1.0
    Beta: Float = 0.0

    def function(self, x: Scalar) -> Scalar:
        return functions.affine(x, self.Alpha, self.Beta)


class ActivationReluDesc(_Fusable, number=44, types=FLOATS + SIGNED):
    def function(self, x: Scalar) -> Scalar:
        return functions.relu(x)


class ActivationLeakyReluDesc(_Fusable, number=39):
    Alpha: Float = 0.01

    def function(self, x: Scalar) -> Scalar:
        return functions.leaky_relu(x, self.Alpha)


class ActivationThresholdedReluDesc(_Fusable, number=52):
    Alpha: Float = 1.0

    def function(self, x: Scalar) -> Scalar:
        return functions.thresholded_relu(x, self.Alpha)


class ActivationEluDesc(_Fusable, number=35):
    Alpha: Float = 1.0

    def function(self, x: Scalar) -> Scalar:
        return functions.elu(x, self.Alpha)


class ActivationCeluDesc(_Fusable, number=128):
    Alpha: Float = 1.0

    def function(self, x: Scalar) -> Scalar:
        self.require("Alpha", self.Alpha != 0, "must not be 0")
        return functions.celu(x, self.Alpha)


class ActivationScaledEluDesc(_Fusable, number=45):
    Alpha: Float = 1.6732632
    Gamma: Float = 1.0507010

    def function(self, x: Scalar) -> Scalar:
        return functions.selu(x, self.Alpha, self.Gamma)


class ActivationSigmoidDesc(_Fusable, number=47):
    def function(self, x: Scalar) -> Scalar:
        return functions.sigmoid(x)


class ActivationHardSigmoidDesc(_Fusable, number=37):
    Alpha: Float = 0.2
    Beta: Float = 0.5

    def function(self, x: Scalar) -> Scalar:
        return functions.hard_sigmoid(x, self.Alpha, self.Beta)


class ActivationTanhDesc(_Fusable, number=51):
    def function(self, x: Scalar) -> Scalar:
        return functions.tanh(x)


class ActivationScaledTanhDesc(_Fusable, number=46):
    Alpha: Float = 1.0
    Beta: Float = 0.5

    def function(self, x: Scalar) -> Scalar:
        return functions.scaled_tanh(x, self.Alpha, self.Beta)


class ActivationSoftplusDesc(_Fusable, number=49):
    Steepness: Float = 1.0

    def function(self, x: Scalar) -> Scalar:
        self.require("Steepness", self.Steepness != 0, "must not be 0")
        return functions.softplus(x * self.Steepness) / self.Steepness


class ActivationParametricSoftplusDesc(_Fusable, number=43):
    Alpha: Float = 1.0
    Beta: Float = 1.0

    def function(self, x: Scalar) -> Scalar:
        return self.Alpha * functions.softplus(self.Beta * x)


class ActivationSoftsignDesc(_Fusable, number=50):
    def function(self, x: Scalar) -> Scalar:
        return functions.softsign(x)


class ActivationShrinkDesc(_Fusable, number=90):
    Bias: Float = 0.0
    Threshold: Float = 0.5

    def function(self, x: Scalar) -> Scalar:
        return functions.shrink(x, self.Bias, self.Threshold)


class ActivationGeluDesc(_Fusable, number=157):
    def function(self, x: Scalar) -> Scalar:
        return functions.gelu(x)


class ActivationSwishDesc(PointwiseDesc, number=167, in_place=True):
    SigmoidInputScale: Float = 1.0

    def function(self, x: Scalar) -> Scalar:
        return functions.swish(x, self.SigmoidInputScale)


class ActivationHardSwishDesc(PointwiseDesc, number=168, in_place=True):
    Alpha: Float = 1 / 6
    Beta: Float = 0.5

    def function(self, x: Scalar) -> Scalar:
        return functions.hard_swish(x, self.Alpha, self.Beta)


class ActivationParameterizedReluDesc(OperatorDesc, number=42, in_place=True, types=FLOATS + SIGNED):
    InputTensor: Input = UNSET
    SlopeTensor: Input = UNSET
    OutputTensor: Output = UNSET

    def meaning(self, x: Tensor, slope: Tensor) -> Tensor:
        self.require_sizes("SlopeTensor", x.shape)
        return arithmetic(functions.leaky_relu, x, slope)


class _AlongLastAxis(UnaryDesc):
    formula: ClassVar[Callable[[Tensor, Sequence[int]], Tensor]]

    def along(self, x: Tensor) -> Sequence[int]:
        self.require_sizes("InputTensor", (*[1] * (x.rank - 2), *x.shape[-2:]))
        return [x.rank - 1]

    def meaning(self, x: Tensor) -> Tensor:
        return type(self).formula(x, self.along(x))


class _AlongAxes(_AlongLastAxis):
    AxisCount: Count = UNSET
    Axes: UInts = UNSET

    def along(self, x: Tensor) -> Sequence[int]:
        return self.axes(x.rank)


# fmt: off
class ActivationSoftmaxDesc(_AlongLastAxis, number=48, formula=normalization.softmax, fuses_into=["GEMM"]): ...
class ActivationSoftmax1Desc(_AlongAxes, number=158, formula=normalization.softmax, fuses_into=["GEMM"]): ...
class ActivationLogSoftmaxDesc(_AlongLastAxis, number=41, formula=normalization.log_softmax): ...
class ActivationLogSoftmax1Desc(_AlongAxes, number=159, formula=normalization.log_softmax): ...
class ActivationHardmaxDesc(_AlongLastAxis, number=36, formula=reductions.hardmax): ...
class ActivationHardmax1Desc(_AlongAxes, number=160, formula=reductions.hardmax): ...
# fmt: on
