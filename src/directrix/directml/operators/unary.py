"""Element-wise operators on one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Annotated, ClassVar

from ...ir.build import tabulate
from ...ir.dtypes import DType
from ...ir.graph import Tensor
from ...ir.scalar import Scalar, apply, const, is_nan, maximum, pick
from ...ops import functions
from ...ops.activations import clip
from ...ops.elementwise import arithmetic, cast
from .. import enums
from ..descs import as_float_attribute
from ..enums import IsInfinityMode, TensorDataType
from ..fields import (
    EVERY_TYPE,
    FLOATS,
    NUMBERS,
    SIGNED,
    TRUTHS,
    UNSET,
    UNSIGNED,
    Count,
    Float,
    Floats,
    Number,
    Output,
    Prescale,
)
from ..tensors import ScaleBias
from .activations import PointwiseDesc, UnaryDesc


def prescaled(x: Scalar, scale_bias: ScaleBias | None) -> Scalar:
    """An integer loses the fraction."""
    if scale_bias in (None, ScaleBias()):
        return x
    assert scale_bias is not None
    return (x.to(x.dtype if x.dtype.is_float else DType.FLOAT64) * scale_bias.Scale + scale_bias.Bias).to(x.dtype)


class _Prescaled(PointwiseDesc, in_place=True):
    ScaleBias: Prescale = None

    formula: ClassVar[Callable[[Scalar], Scalar]]

    def function(self, x: Scalar) -> Scalar:
        return type(self).formula(x)

    def meaning(self, x: Tensor) -> Tensor:
        return arithmetic(lambda value: self.function(prescaled(value, self.ScaleBias)), x)


class ElementWiseIdentityDesc(_Prescaled, number=1, types=EVERY_TYPE):
    def meaning(self, x: Tensor) -> Tensor:
        return x if self.ScaleBias is None else arithmetic(partial(prescaled, scale_bias=self.ScaleBias), x)


# fmt: off
class ElementWiseAbsDesc(_Prescaled, number=2, types=NUMBERS, formula=abs): ...
class ElementWiseAcosDesc(_Prescaled, number=3, formula=functions.acos): ...
class ElementWiseAsinDesc(_Prescaled, number=5, formula=functions.asin): ...
class ElementWiseAtanDesc(_Prescaled, number=6, formula=functions.atan): ...
class ElementWiseCeilDesc(_Prescaled, number=7, formula=partial(apply, "ceil")): ...
class ElementWiseCosDesc(_Prescaled, number=9, formula=partial(apply, "cos")): ...
class ElementWiseExpDesc(_Prescaled, number=11, formula=partial(apply, "exp")): ...
class ElementWiseFloorDesc(_Prescaled, number=12, formula=partial(apply, "floor")): ...
class ElementWiseLogDesc(_Prescaled, number=13, formula=partial(apply, "log")): ...
class ElementWiseRecipDesc(_Prescaled, number=27, formula=lambda x: 1 / x): ...
class ElementWiseSinDesc(_Prescaled, number=28, formula=partial(apply, "sin")): ...
class ElementWiseSqrtDesc(_Prescaled, number=29, formula=partial(apply, "sqrt")): ...
class ElementWiseTanDesc(_Prescaled, number=31, formula=functions.tan): ...
class ElementWiseErfDesc(_Prescaled, number=81, formula=partial(apply, "erf")): ...
class ElementWiseSinhDesc(_Prescaled, number=82, formula=functions.sinh): ...
class ElementWiseCoshDesc(_Prescaled, number=83, formula=functions.cosh): ...
class ElementWiseTanhDesc(_Prescaled, number=84, formula=partial(apply, "tanh")): ...
class ElementWiseAsinhDesc(_Prescaled, number=85, formula=functions.asinh): ...
class ElementWiseAcoshDesc(_Prescaled, number=86, formula=functions.acosh): ...
class ElementWiseAtanhDesc(_Prescaled, number=87, formula=functions.atanh): ...
# fmt: on


class ElementWiseConstantPowDesc(_Prescaled, number=26, types=NUMBERS):
    Exponent: Float = UNSET

    def function(self, x: Scalar) -> Scalar:
        return functions.power(x, const(self.Exponent, DType.FLOAT32))


class ElementWiseThresholdDesc(_Prescaled, number=32, types=NUMBERS):
    Min: Float = UNSET

    def function(self, x: Scalar) -> Scalar:
        return maximum(x, as_float_attribute(self.Min, x.dtype))


class ElementWiseClipDesc(_Prescaled, number=8, types=NUMBERS, fuses_into=["CONVOLUTION", "GEMM"]):
    Min: Float = UNSET
    Max: Float = UNSET

    def function(self, x: Scalar) -> Scalar:
        return clip(x, as_float_attribute(self.Min, x.dtype), as_float_attribute(self.Max, x.dtype))


class ElementWiseClip1Desc(_Prescaled, number=153, types=NUMBERS):
    MinMaxDataType: TensorDataType = UNSET
    Min: Number = UNSET
    Max: Number = UNSET

    def function(self, x: Scalar) -> Scalar:
        return clip(x, *(self.union(field, self.InputTensor.element_type).widened() for field in ("Min", "Max")))


class _Plain(PointwiseDesc, in_place=True):
    pass


class ElementWiseNegateDesc(_Plain, number=156, types=FLOATS + SIGNED):
    def function(self, x: Scalar) -> Scalar:
        return -x


class ElementWiseSignDesc(_Plain, number=79, types=NUMBERS):
    def function(self, x: Scalar) -> Scalar:
        return functions.sign_or_zero(x)


class ElementWiseRoundDesc(_Plain, number=99):
    RoundingMode: enums.RoundingMode = enums.RoundingMode.HALVES_TO_NEAREST_EVEN

    def function(self, x: Scalar) -> Scalar:
        return (apply("round", x), functions.truncate(x), functions.round_half_away(x))[self.RoundingMode]


class ElementWiseLogicalNotDesc(_Plain, number=18, types=TRUTHS):
    def function(self, x: Scalar) -> Scalar:
        return x.equals(0)


class ElementWiseBitNotDesc(_Plain, number=124, types=UNSIGNED + SIGNED):
    def function(self, x: Scalar) -> Scalar:
        return ~x


class ElementWiseBitCountDesc(PointwiseDesc, number=125, types=UNSIGNED + SIGNED):
    OutputTensor: Annotated[Output, TRUTHS] = UNSET

    def function(self, x: Scalar) -> Scalar:
        return functions.bit_count(x)


class ElementWiseIsNanDesc(PointwiseDesc, number=80):
    OutputTensor: Annotated[Output, TRUTHS] = UNSET

    def function(self, x: Scalar) -> Scalar:
        return is_nan(x)


class ElementWiseIsInfinityDesc(_Plain, number=100):
    OutputTensor: Annotated[Output, TRUTHS] = UNSET
    InfinityMode: IsInfinityMode = IsInfinityMode.EITHER

    def function(self, x: Scalar) -> Scalar:
        return (abs(x), x, -x)[self.InfinityMode].equals(math.inf)


class CastDesc(UnaryDesc, number=61, types=EVERY_TYPE):
    OutputTensor: Annotated[Output, EVERY_TYPE] = UNSET

    def meaning(self, x: Tensor) -> Tensor:
        return cast(x, self.output_type())


class ValueScale2DDesc(UnaryDesc, number=65, ranks=[4]):
    Scale: Float = UNSET
    ChannelCount: Count = UNSET
    Bias: Floats = UNSET

    def meaning(self, x: Tensor) -> Tensor:
        self.require(
            "Bias",
            len(self.Bias) in (1, 3) and len(self.Bias) == x.shape[1],
            "must have 1 or 3 entries, one for each channel",
        )
        biases = [const(bias, DType.FLOAT32) for bias in self.Bias]
        return tabulate(x.shape, lambda *at: x[at].widened() * self.Scale + pick(biases, at[1]))
