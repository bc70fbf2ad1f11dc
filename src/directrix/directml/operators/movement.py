"""Operators that rearrange or generate data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

from ...ir.graph import Tensor
from ...ir.scalar import Scalar
from ...ops import indexing, movement, random
from ...ops.elementwise import full, progression
from ...ops.shapes import replaced
from .. import enums
from ..descs import OperatorDesc, as_float_attribute
from ..enums import DepthSpaceOrder, RandomGeneratorType, TensorDataType
from ..fields import (
    EVERY_TYPE,
    POSITIONS,
    UNSET,
    Count,
    Float,
    Input,
    Inputs,
    Int,
    Ints,
    Number,
    OptionalInput,
    OptionalOutput,
    Output,
    Outputs,
    UInt,
    UInts,
)
from .activations import UnaryDesc


class _Moving(UnaryDesc, types=EVERY_TYPE):
    pass


class SliceDesc(_Moving, number=60, fillers={"Strides": 1}):
    DimensionCount: Count = UNSET
    Offsets: UInts = UNSET
    Sizes: UInts = UNSET
    Strides: UInts = ()

    def meaning(self, x: Tensor) -> Tensor:
        columns = (self.entries(field, x.rank) for field in ("Offsets", "Sizes", "Strides"))
        for axis, (start, count, step) in enumerate(zip(*columns, strict=True)):
            self.require("Strides", step > 0, "must be at least 1")
            fits = count > 0 and start + (count - 1) * step < self.InputTensor.sizes[axis]
            self.require(
                "Sizes",
                fits,
                f"must be positive and, from Offsets and by Strides, stay inside {self.InputTensor.sizes}",
            )
            x = movement.narrow(x, axis, start, count, step)
        return x


class SliceFields(OperatorDesc, fillers={"InputWindowStrides": 1}):
    DimensionCount: Count = UNSET
    InputWindowOffsets: UInts = UNSET
    InputWindowSizes: UInts = UNSET
    InputWindowStrides: Ints = ()

    def window(self, whole: Sequence[int], field: str) -> tuple[list[int], Sequence[int], tuple[int, ...]]:
        """The first positions, steps and counts in a tensor of sizes `whole`. `field` is the slice."""
        offsets, sizes, steps = (self.entries(f"InputWindow{x}", len(whole)) for x in ("Offsets", "Sizes", "Strides"))
        self.require("InputWindowStrides", all(steps), "must not hold 0")
        fits = all(0 < size <= limit - offset for offset, size, limit in zip(offsets, sizes, whole, strict=True))
        rule = f"must be positive and, from InputWindowOffsets, stay inside {list(whole)}"
        self.require("InputWindowSizes", fits, rule)
        most = [1 + (size - 1) // abs(step) for size, step in zip(sizes, steps, strict=True)]
        counts = self.output_sizes(field, most)
        self.require(f"{field}.Sizes", all(map(int.__le__, counts, most)), f"must be at most {most}", counts)
        starts = [offset + (size - 1) * (step < 0) for offset, size, step in zip(offsets, sizes, steps, strict=True)]
        return starts, steps, counts


class Slice1Desc(SliceFields, _Moving, number=111):
    def meaning(self, x: Tensor) -> Tensor:
        window = self.window(self.InputTensor.sizes, "OutputTensor")
        for axis, (start, step, count) in enumerate(zip(*window, strict=True)):
            x = movement.narrow(x, axis, start, count, step)
        return x


class SplitDesc(OperatorDesc, number=62, types=EVERY_TYPE):
    InputTensor: Input = UNSET
    OutputCount: Count = UNSET
    OutputTensors: Outputs = UNSET
    Axis: UInt = UNSET

    def meaning(self, x: Tensor) -> Sequence[Tensor]:
        axis = self.axis(x.rank)
        lengths = [desc.sizes[axis] for desc in self.OutputTensors]
        self.require(
            "OutputTensors",
            sum(lengths) == x.shape[axis],
            f"must have sizes along Axis that add up to {x.shape[axis]}",
            lengths,
        )
        return movement.split(x, axis, lengths)


class JoinDesc(OperatorDesc, number=63, types=EVERY_TYPE):
    InputCount: Count = UNSET
    InputTensors: Inputs = UNSET
    OutputTensor: Output = UNSET
    Axis: UInt = UNSET

    def meaning(self, *parts: Tensor) -> Tensor:
        self.require("InputTensors", parts, "must not be empty")
        axis = self.axis(parts[0].rank)
        for at, part in enumerate(parts):
            wanted = replaced(parts[0].shape, axis, part.shape[axis])
            self.require(f"InputTensors[{at}].Sizes", part.shape == wanted, f"must be {list(wanted)}", part.shape)
        return movement.concatenate(parts, axis)


def _padded(desc: Any, x: Tensor, fill: Scalar) -> Tensor:
    mode = ("constant", "edge", "reflect", "symmetric", "wrap")[desc.PaddingMode]
    return movement.pad(x, desc.entries("StartPadding", x.rank), desc.entries("EndPadding", x.rank), mode, fill)


class _Padding(_Moving, fillers={"StartPadding": 0, "EndPadding": 0}):
    PaddingMode: enums.PaddingMode = enums.PaddingMode.CONSTANT


class PaddingDesc(_Padding, number=64):
    PaddingValue: Float = 0.0
    DimensionCount: Count = UNSET
    StartPadding: UInts = ()
    EndPadding: UInts = ()

    def meaning(self, x: Tensor) -> Tensor:
        return _padded(self, x, as_float_attribute(self.PaddingValue, x.dtype))


class Padding1Desc(_Padding, number=155):
    PaddingValueDataType: TensorDataType = UNSET
    PaddingValue: Number = 0
    DimensionCount: Count = UNSET
    StartPadding: UInts = ()
    EndPadding: UInts = ()

    def meaning(self, x: Tensor) -> Tensor:
        return _padded(self, x, self.union("PaddingValue", x.dtype))


class TileDesc(_Moving, number=70):
    RepeatsCount: Count = UNSET
    Repeats: UInts = UNSET

    def meaning(self, x: Tensor) -> Tensor:
        self.require("Repeats", all(self.Repeats), "must not hold 0")
        return movement.tile(x, self.entries("Repeats", x.rank))


class _Blocks(_Moving, ranks=[4]):
    BlockSize: UInt = UNSET

    @property
    def is_depth_first(self) -> bool:
        return not getattr(self, "Order", 0)


class SpaceToDepthDesc(_Blocks, number=68):
    def meaning(self, x: Tensor) -> Tensor:
        divides = self.BlockSize and all(size % self.BlockSize == 0 for size in x.shape[2:])
        self.require("BlockSize", divides, f"must divide the height and width, {list(x.shape[2:])}")
        return movement.space_to_depth(x, self.BlockSize, self.is_depth_first)


class DepthToSpaceDesc(_Blocks, number=69):
    def meaning(self, x: Tensor) -> Tensor:
        divides = self.BlockSize and x.shape[1] % self.BlockSize**2 == 0
        self.require("BlockSize", divides, f"must have a square that divides the {x.shape[1]} channels")
        return movement.depth_to_space(x, self.BlockSize, self.is_depth_first)


class SpaceToDepth1Desc(SpaceToDepthDesc, number=114):
    Order: DepthSpaceOrder = DepthSpaceOrder.DEPTH_COLUMN_ROW


class DepthToSpace1Desc(DepthToSpaceDesc, number=113):
    Order: DepthSpaceOrder = DepthSpaceOrder.DEPTH_COLUMN_ROW


class ReverseSubsequencesDesc(OperatorDesc, number=106, types=EVERY_TYPE):
    InputTensor: Input = UNSET
    SequenceLengthsTensor: Annotated[Input, POSITIONS] = UNSET
    OutputTensor: Output = UNSET
    Axis: UInt = UNSET

    def meaning(self, x: Tensor, lengths: Tensor) -> Tensor:
        self.require_sizes("SequenceLengthsTensor", replaced(x.shape, self.axis(x.rank), 1))
        return indexing.reverse_subsequences(x, lengths, self.Axis)


class _Filling(OperatorDesc, in_place=True, types=EVERY_TYPE):
    OutputTensor: Output = UNSET
    ValueDataType: TensorDataType = UNSET


class FillValueConstantDesc(_Filling, number=103):
    Value: Number = UNSET

    def meaning(self) -> Tensor:
        return full(self.output_sizes(), self.union("Value", self.output_type()), self.output_type())


class FillValueSequenceDesc(_Filling, number=104):
    ValueStart: Number = UNSET
    ValueDelta: Number = UNSET

    def meaning(self) -> Tensor:
        start, step = (self.union(field, self.output_type()).widened() for field in ("ValueStart", "ValueDelta"))
        return progression(self.output_sizes(), start, step, start.dtype)


class DiagonalMatrixDesc(OperatorDesc, number=93, types=EVERY_TYPE, ranks=range(2, 5)):
    OutputTensor: Output = UNSET
    Offset: Int = 0
    Value: Float = 1.0

    def meaning(self) -> Tensor:
        zeros = full(self.output_sizes(), 0, self.output_type())
        return indexing.fill_diagonals(zeros, as_float_attribute(self.Value, zeros.dtype), self.Offset, self.Offset + 1)


class DiagonalMatrix1Desc(OperatorDesc, number=163, types=EVERY_TYPE, ranks=range(2, 5)):
    InputTensor: OptionalInput = None
    OutputTensor: Output = UNSET
    ValueDataType: TensorDataType = UNSET
    Value: Number = 1
    DiagonalFillBegin: Int = 0
    DiagonalFillEnd: Int = 1

    def meaning(self, x: Tensor | None) -> Tensor:
        x = x or full(self.output_sizes(), 0, self.output_type())
        return indexing.fill_diagonals(x, self.union("Value", x.dtype), self.DiagonalFillBegin, self.DiagonalFillEnd)


class RandomGeneratorDesc(OperatorDesc, number=132, types=(TensorDataType.UINT32,), has_one_rank=False):
    InputStateTensor: Input = UNSET
    OutputTensor: Output = UNSET
    OutputStateTensor: OptionalOutput = None
    Type: RandomGeneratorType = RandomGeneratorType.PHILOX_4X32_10

    def meaning(self, state: Tensor) -> Sequence[Tensor]:
        self.require_sizes("InputStateTensor", (*[1] * (state.rank - 1), 6))
        values, following = random.philox(movement.with_rank(state, 1), self.output_sizes())
        return values, movement.with_rank(following, len(self.output_sizes("OutputStateTensor", state.shape)))
