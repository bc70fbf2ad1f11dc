"""Element-wise operators on several tensors. None of them broadcasts; strides do that."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Annotated, ClassVar

from ...ir.graph import Tensor
from ...ir.scalar import Scalar, apply, maximum, minimum, select
from ...ops import functions
from ...ops.elementwise import cast, elementwise
from ..descs import OperatorDesc
from ..enums import TensorDataType
from ..fields import EVERY_TYPE, FLOATS, NUMBERS, SIGNED, TRUTHS, UNSET, UNSIGNED, Activation, Input, Output, Prescale
from .activations import activated
from .unary import prescaled


class _Binary(OperatorDesc, in_place=True, types=NUMBERS):
    ATensor: Input = UNSET
    BTensor: Input = UNSET
    OutputTensor: Output = UNSET

    formula: ClassVar[Callable[[Scalar, Scalar], Scalar]]

    def meaning(self, a: Tensor, b: Tensor) -> Tensor:
        self.require_sizes("BTensor", a.shape)
        return elementwise(type(self).formula, cast(a, a.dtype.widened), cast(b, b.dtype.widened))


class _Comparison(_Binary, in_place=False):
    OutputTensor: Annotated[Output, TRUTHS] = UNSET


def _on_truths(operation: str) -> Callable[[Scalar, Scalar], Scalar]:
    return lambda a, b: apply(operation, a.differs(0), b.differs(0))


# fmt: off
class ElementWiseAddDesc(_Binary, number=4, formula=partial(apply, "add")): ...
class ElementWiseSubtractDesc(_Binary, number=30, formula=partial(apply, "sub")): ...
class ElementWiseMultiplyDesc(_Binary, number=24, formula=partial(apply, "mul")): ...
class ElementWiseDivideDesc(_Binary, number=10, formula=partial(apply, "div")): ...
class ElementWiseMaxDesc(_Binary, number=21, formula=maximum): ...
class ElementWiseMinDesc(_Binary, number=23, formula=minimum): ...
class ElementWiseMeanDesc(_Binary, number=22, formula=functions.midpoint): ...
class ElementWiseModulusTruncateDesc(_Binary, number=101, formula=partial(apply, "rem")): ...
class ElementWiseModulusFloorDesc(_Binary, number=102, formula=functions.floor_remainder): ...
class ElementWiseDifferenceSquareDesc(_Binary, number=143, formula=lambda a, b: (a - b) * (a - b)): ...
class ElementWiseAtanYxDesc(_Binary, number=141, types=FLOATS, formula=partial(apply, "atan2")): ...
class ElementWiseLogicalAndDesc(_Binary, number=14, types=TRUTHS, formula=_on_truths("and")): ...
class ElementWiseLogicalOrDesc(_Binary, number=19, types=TRUTHS, formula=_on_truths("or")): ...
class ElementWiseLogicalXorDesc(_Binary, number=20, types=TRUTHS, formula=_on_truths("xor")): ...
class ElementWiseBitAndDesc(_Binary, number=121, types=UNSIGNED + SIGNED, formula=partial(apply, "and")): ...
class ElementWiseBitOrDesc(_Binary, number=122, types=UNSIGNED + SIGNED, formula=partial(apply, "or")): ...
class ElementWiseBitXorDesc(_Binary, number=123, types=UNSIGNED + SIGNED, formula=partial(apply, "xor")): ...
class ElementWiseBitShiftLeftDesc(_Binary, number=97, types=UNSIGNED, formula=partial(apply, "shl")): ...
class ElementWiseBitShiftRightDesc(_Binary, number=98, types=UNSIGNED, formula=partial(apply, "shr")): ...
class ElementWiseLogicalEqualsDesc(_Comparison, number=15, formula=Scalar.equals): ...
class ElementWiseLogicalGreaterThanDesc(_Comparison, number=16, formula=Scalar.__gt__): ...
class ElementWiseLogicalLessThanDesc(_Comparison, number=17, formula=Scalar.__lt__): ...
class ElementWiseLogicalGreaterThanOrEqualDesc(_Comparison, number=126, formula=Scalar.__ge__): ...
class ElementWiseLogicalLessThanOrEqualDesc(_Comparison, number=127, formula=Scalar.__le__): ...
# fmt: on


class ElementWiseAdd1Desc(ElementWiseAddDesc, number=89):
    FusedActivation: Activation = None

    def meaning(self, a: Tensor, b: Tensor) -> Tensor:
        return activated(self, super().meaning(a, b))


class ElementWisePowDesc(OperatorDesc, number=25, in_place=True, types=NUMBERS):
    InputTensor: Input = UNSET
    ExponentTensor: Annotated[Input, NUMBERS] = UNSET
    OutputTensor: Output = UNSET
    ScaleBias: Prescale = None

    def meaning(self, x: Tensor, exponent: Tensor) -> Tensor:
        self.require_sizes("ExponentTensor", x.shape)
        return elementwise(lambda a, b: functions.power(prescaled(a.widened(), self.ScaleBias), b), x, exponent)


class ElementWiseIfDesc(OperatorDesc, number=88, types=EVERY_TYPE):
    ConditionTensor: Annotated[Input, (TensorDataType.UINT8,)] = UNSET
    ATensor: Input = UNSET
    BTensor: Input = UNSET
    OutputTensor: Output = UNSET

    def meaning(self, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
        self.require_sizes("ATensor", condition.shape)
        self.require_sizes("BTensor", condition.shape)
        return elementwise(lambda flag, *pair: select(flag.differs(0), *pair), condition, a, b)
