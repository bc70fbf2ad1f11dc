"""Reductions, scans and selections."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, ClassVar

from ...ir.build import tabulate
from ...ir.dtypes import DType
from ...ir.graph import Tensor
from ...ir.index import Size
from ...ir.scalar import Scalar, pick
from ...ops import reductions, selection
from ...ops.elementwise import cast
from .. import enums
from ..descs import OperatorDesc
from ..enums import ReduceFunction, TensorDataType
from ..fields import INDICES, NUMBERS, POSITIONS, UNSET, Bool, Count, Input, Output, UInt, UInts
from .activations import UnaryDesc

_REDUCERS = {
    ReduceFunction.AVERAGE: reductions.mean,
    ReduceFunction.L1: reductions.l1_norm,
    ReduceFunction.L2: reductions.l2_norm,
    ReduceFunction.LOG_SUM: reductions.log_sum,
    ReduceFunction.LOG_SUM_EXP: reductions.log_sum_exp,
    ReduceFunction.MAX: reductions.largest,
    ReduceFunction.MIN: reductions.smallest,
    ReduceFunction.MULTIPLY: reductions.product,
    ReduceFunction.SUM: reductions.total,
    ReduceFunction.SUM_SQUARE: reductions.sum_of_squares,
}
_FOR_FLOATS = (ReduceFunction.AVERAGE, ReduceFunction.L2, ReduceFunction.LOG_SUM, ReduceFunction.LOG_SUM_EXP)


class ReduceDesc(OperatorDesc, number=55, types=NUMBERS):
    Function: ReduceFunction = UNSET
    InputTensor: Input = UNSET
    OutputTensor: Annotated[Output, NUMBERS] = UNSET
    AxisCount: Count = UNSET
    Axes: UInts = UNSET

    def meaning(self, x: Tensor) -> Tensor:
        is_position, given = self.Function not in _REDUCERS, self.InputTensor.data_type
        self.require(
            "InputTensor.DataType",
            x.dtype.is_float or self.Function not in _FOR_FLOATS,
            f"must be a float for {self.Function.name}",
            given,
        )
        if self.OutputTensor is not None:
            self.require_type("OutputTensor", self.OutputTensor, INDICES if is_position else [given])
        if is_position:
            positions = reductions.arg_extreme(x, self.axes(x.rank), True, self.Function is ReduceFunction.ARGMAX)
            return cast(positions, self.output_type(inferred=DType.UINT32))
        return reductions.along(x, self.axes(x.rank), True, _REDUCERS[self.Function])


class ArgminDesc(UnaryDesc, number=137, types=NUMBERS):
    OutputTensor: Annotated[Output, INDICES] = UNSET
    AxisCount: Count = UNSET
    Axes: UInts = UNSET
    AxisDirection: enums.AxisDirection = enums.AxisDirection.INCREASING

    is_largest: ClassVar[bool] = False

    def meaning(self, x: Tensor) -> Tensor:
        positions = reductions.arg_extreme(x, self.axes(x.rank), True, self.is_largest, bool(self.AxisDirection))
        return cast(positions, self.output_type(inferred=DType.UINT32))


class ArgmaxDesc(ArgminDesc, number=138, is_largest=True): ...


class _Cumulative(UnaryDesc, in_place=True, types=NUMBERS):
    Axis: UInt = UNSET
    AxisDirection: enums.AxisDirection = enums.AxisDirection.INCREASING


class CumulativeSummationDesc(_Cumulative, number=105):
    HasExclusiveSum: Bool = False

    def meaning(self, x: Tensor) -> Tensor:
        return reductions.cumulative(x, self.axis(x.rank), "add", self.HasExclusiveSum, bool(self.AxisDirection))


class CumulativeProductDesc(_Cumulative, number=145):
    HasExclusiveProduct: Bool = False

    def meaning(self, x: Tensor) -> Tensor:
        return reductions.cumulative(x, self.axis(x.rank), "mul", self.HasExclusiveProduct, bool(self.AxisDirection))


class TopKDesc(OperatorDesc, number=71, types=NUMBERS):
    InputTensor: Input = UNSET
    OutputValueTensor: Output = UNSET
    OutputIndexTensor: Annotated[Output, POSITIONS] = UNSET
    Axis: UInt = UNSET
    K: UInt = UNSET

    def meaning(self, x: Tensor) -> Sequence[Tensor]:
        length = self.InputTensor.sizes[self.axis(x.rank)]
        self.require("K", 1 <= self.K <= length, f"must be from 1 to the axis's size, {length}")
        return selection.top_k(x, self.K, self.Axis, bool(getattr(self, "AxisDirection", True)))


class TopK1Desc(TopKDesc, number=112):
    AxisDirection: enums.AxisDirection = enums.AxisDirection.DECREASING


class NonzeroCoordinatesDesc(OperatorDesc, number=133, types=NUMBERS, has_one_rank=False):
    InputTensor: Input = UNSET
    OutputCountTensor: Annotated[Output, (TensorDataType.UINT32,)] = UNSET
    OutputCoordinatesTensor: Annotated[Output, (TensorDataType.UINT32,)] = UNSET

    def meaning(self, x: Tensor) -> Sequence[Tensor]:
        *outer, width = self.output_sizes("OutputCoordinatesTensor", (*[1] * (x.rank - 2), x.size, x.rank))
        fewest = max(x.rank - next((axis for axis, size in enumerate(x.shape) if size != 1), x.rank), 1)
        self.require(
            "OutputCoordinatesTensor.Sizes",
            outer and fewest <= width <= x.rank,
            f"must end in {x.size}, then {fewest} to {x.rank}",
            [*outer, width],
        )
        positions, count = selection.compact_padded(cast(x, DType.BOOL))

        def coordinate(*at: Size) -> Scalar:
            return pick(selection.coordinates(positions[at[-2]], x.shape)[-width:], at[-1])

        count_rank = len(self.output_sizes("OutputCountTensor", x.shape))
        coordinates = tabulate((*[1] * (len(outer) - 1), x.size, width), coordinate)
        return tabulate([1] * count_rank, lambda *_: count), coordinates
