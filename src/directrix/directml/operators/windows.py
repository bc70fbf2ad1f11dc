"""Pooling, and the other operators that slide a window without multiplying."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

from ...ir.graph import Tensor
from ...ir.index import flatten, volume
from ...ops import convolution, pooling
from ...ops.movement import with_rank
from ...ops.windows import Window
from ..descs import OperatorDesc
from ..fields import EVERY_TYPE, NUMBERS, POSITIONS, UNSET, Bool, Count, Input, OptionalOutput, Output, UInt, UInts
from .activations import UnaryDesc

_FILLERS = {"Strides": 1, "Dilations": 1, "StartPadding": 0, "EndPadding": 0, "OutputPadding": 0}


class WindowedDesc(OperatorDesc, ranks=range(4, 6), fillers=_FILLERS):
    def window(self, image: Sequence[Any], sizes: Sequence[Any] | None = None, field: str = "WindowSize") -> Window:
        """The window, which must fit an image of these sizes. Its own are `sizes`, or those in `field`."""
        window = self.unchecked_window(len(image) - 2, sizes, field)
        room = [size + a + b for size, a, b in zip(image[2:], window.before, window.after, strict=True)]
        fits = all(map(int.__le__, window.spans, room))  # type: ignore[arg-type]
        self.require(field, fits, f"must, once dilated, fit the padded input, {room}", tuple(window.sizes))
        return window

    def unchecked_window(self, count: int, sizes: Sequence[Any] | None, field: str) -> Window:
        sizes = self.entries(field, count) if sizes is None else sizes
        strides, before, after = (self.entries(name, count) for name in ("Strides", "StartPadding", "EndPadding"))
        dilations = self.entries("Dilations", count) if hasattr(self, "Dilations") else [1] * count
        for name, values in ((field, sizes), ("Strides", strides), ("Dilations", dilations)):
            self.require(name, all(values), "must not hold 0", tuple(values))
        return Window(sizes, strides, dilations, before, after)


class PoolingFields(WindowedDesc):
    """The fields that follow the tensors. Dataclasses order fields by base class from last to first."""

    DimensionCount: Count = UNSET
    Strides: UInts = ()
    WindowSize: UInts = UNSET
    StartPadding: UInts = ()
    EndPadding: UInts = ()


class DilatedFields(PoolingFields):
    Dilations: UInts = ()


class AveragePoolingDesc(PoolingFields, UnaryDesc, number=56):
    IncludePadding: Bool = False

    def meaning(self, x: Tensor) -> Tensor:
        return pooling.average_pool(x, self.window(x.shape), counts_padding=self.IncludePadding)


class AveragePooling1Desc(DilatedFields, UnaryDesc, number=166):
    IncludePadding: Bool = False

    meaning = AveragePoolingDesc.meaning


class LpPoolingDesc(PoolingFields, UnaryDesc, number=57):
    P: UInt = 2

    def meaning(self, x: Tensor) -> Tensor:
        self.require("P", self.P, "must be at least 1")
        return pooling.lp_pool(x, self.window(x.shape), self.P)


class LpPooling1Desc(DilatedFields, UnaryDesc, number=165):
    P: UInt = 2

    meaning = LpPoolingDesc.meaning


class MaxPoolingDesc(PoolingFields, UnaryDesc, number=58, types=NUMBERS):
    def meaning(self, x: Tensor) -> Tensor:
        return pooling.max_pool(x, self.window(x.shape))


class _WithIndices(UnaryDesc):
    OutputIndicesTensor: Annotated[OptionalOutput, POSITIONS] = None


class MaxPooling1Desc(PoolingFields, _WithIndices, number=91, types=NUMBERS):
    def meaning(self, x: Tensor) -> Sequence[Tensor]:
        window = self.window(x.shape)
        positions = pooling.max_pool_positions(x, window, False, lambda at: flatten(at, x.shape))
        return pooling.max_pool(x, window), positions


class MaxPooling2Desc(MaxPooling1Desc, number=110):
    Dilations: UInts = ()


class MaxUnpoolingDesc(OperatorDesc, number=92, types=NUMBERS, ranks=[4]):
    InputTensor: Input = UNSET
    IndicesTensor: Annotated[Input, POSITIONS] = UNSET
    OutputTensor: Output = UNSET

    def meaning(self, x: Tensor, indices: Tensor) -> Tensor:
        self.require_sizes("IndicesTensor", x.shape)
        return pooling.max_unpool(x, indices, self.output_sizes())


class _Folding(WindowedDesc, UnaryDesc, has_one_rank=False):
    DimensionCount: Count = UNSET
    WindowSizes: UInts = UNSET
    Strides: UInts = ()
    Dilations: UInts = ()
    StartPadding: UInts = ()
    EndPadding: UInts = ()

    def image_window(self, field: str, image: Sequence[Any]) -> Window:
        count = len(self.WindowSizes)
        self.require(
            f"{field}.Sizes",
            count and len(image) == count + 2,
            f"must have {count + 2} dimensions, and 3 or more",
            image,
        )
        return self.window(image, field="WindowSizes")


class FoldDesc(_Folding, number=176, types=NUMBERS):
    def meaning(self, columns: Tensor) -> Tensor:
        shape = self.output_sizes()
        window = self.image_window("OutputTensor", shape)
        wanted = (shape[0], shape[1] * volume(window.sizes), volume(window.output_shape(shape[2:])))
        self.require_sizes("InputTensor", (*[1] * (columns.rank - 3), *wanted))
        return convolution.fold(with_rank(columns, 3), window, shape)


class UnfoldDesc(_Folding, number=177, types=EVERY_TYPE):
    def meaning(self, x: Tensor) -> Tensor:
        columns = convolution.unfold(x, self.image_window("InputTensor", x.shape))
        return with_rank(columns, max(len(self.output_sizes(inferred=columns.shape)), 3))
