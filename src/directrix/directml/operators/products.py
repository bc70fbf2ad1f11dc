"""GEMM and convolution in floats."""

from __future__ import annotations

from typing import Any

from ...ir.graph import Tensor
from ...ir.scalar import const
from ...ops import convolution, linear
from ...ops.movement import expand, flip, move_axis, pad, reshape
from ...ops.windows import Window
from ..descs import OperatorDesc
from ..enums import ConvolutionDirection, ConvolutionMode, MatrixTransform
from ..fields import UNSET, Activation, Count, Float, Input, OptionalInput, Output, UInt, UInts
from .activations import activated
from .windows import WindowedDesc


def product_shape(desc: Any, a: Tensor, b: Tensor, is_b_transposed: bool = False) -> tuple[Any, ...]:
    """Checks that BTensor fits `a`."""
    wanted = (b.shape[-2], a.shape[-1]) if is_b_transposed else (a.shape[-1], b.shape[-1])
    desc.require_sizes("BTensor", (*a.shape[:-2], *wanted))
    return *a.shape[:-1], wanted[0 if is_b_transposed else 1]


class GemmDesc(OperatorDesc, number=54, ranks=range(2, 5)):
    ATensor: Input = UNSET
    BTensor: Input = UNSET
    CTensor: OptionalInput = None
    OutputTensor: Output = UNSET
    TransA: MatrixTransform = MatrixTransform.NONE
    TransB: MatrixTransform = MatrixTransform.NONE
    Alpha: Float = 1.0
    Beta: Float = 1.0
    FusedActivation: Activation = None

    def meaning(self, a: Tensor, b: Tensor, c: Tensor | None) -> Tensor:
        a = move_axis(a, -1, -2) if self.TransA else a
        self.require_sizes("CTensor", product_shape(self, a, b, bool(self.TransB)))
        return activated(self, linear.gemm(a, b, c, self.Alpha, self.Beta, False, bool(self.TransB)))


class FilteringDesc(WindowedDesc):
    def groups(self, channels: Any, filters: Any) -> int:
        count = vars(self)["GroupCount"]
        divides = count and channels % count == 0 and filters % count == 0
        self.require(
            "GroupCount", divides, f"must divide the {channels} channels and the filter's first size, {filters}"
        )
        return count

    def forward_window(self, x: Tensor, weights: Tensor) -> Window:
        depth = x.shape[1] // self.groups(x.shape[1], weights.shape[0])
        self.require_sizes("FilterTensor", (weights.shape[0], depth, *weights.shape[2:]))
        return self.window(x.shape, weights.shape[2:], "FilterTensor.Sizes")

    def require_per_channel(self, field: str, channels: Any, rank: int) -> tuple[Any, ...]:
        shape = (1, channels, *[1] * (rank - 2))
        self.require_sizes(field, shape, stretches=True)
        return shape


class ConvolutionDesc(FilteringDesc, number=53, ranks=range(3, 6)):
    InputTensor: Input = UNSET
    FilterTensor: Input = UNSET
    BiasTensor: OptionalInput = None
    OutputTensor: Output = UNSET
    Mode: ConvolutionMode = ConvolutionMode.CROSS_CORRELATION
    Direction: ConvolutionDirection = ConvolutionDirection.FORWARD
    DimensionCount: Count = UNSET
    Strides: UInts = ()
    Dilations: UInts = ()
    StartPadding: UInts = ()
    EndPadding: UInts = ()
    OutputPadding: UInts = ()
    GroupCount: UInt = 1
    FusedActivation: Activation = None

    def meaning(self, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        if self.Mode is ConvolutionMode.CONVOLUTION:
            weights = flip(weights, range(2, x.rank))
        is_backward, extra = self.Direction is ConvolutionDirection.BACKWARD, self.entries("OutputPadding", x.rank - 2)
        channels = weights.shape[1] * self.groups(x.shape[1], weights.shape[0]) if is_backward else weights.shape[0]
        bias_shape = self.require_per_channel("BiasTensor", channels, x.rank)
        bias, wide = bias and reshape(expand(bias, bias_shape), [-1]), x.dtype.widened
        if not is_backward:
            result = convolution.convolve(x, weights, bias, self.forward_window(x, weights), self.GroupCount, wide)
            return activated(self, pad(result, [0] * x.rank, (0, 0, *extra), "constant", const(0, wide)))

        self.require_sizes("FilterTensor", (x.shape[1], *weights.shape[1:]))
        window = self.unchecked_window(x.rank - 2, weights.shape[2:], "FilterTensor.Sizes")
        least: Any = list(window.input_shape(x.shape[2:], extra))
        spatial = self.output_sizes(inferred=(1, 1, *least))[2:]
        # Like OutputPadding, a larger output picks among the inputs that the forward convolution would shrink alike.
        most = [
            size + max(stride, dilation) - 1
            for size, stride, dilation in zip(least, window.strides, window.dilations, strict=True)
        ]
        fits = all(max(low, 1) <= size <= high for low, size, high in zip(least, spatial, most, strict=True))
        self.require("OutputTensor.Sizes", fits, f"must end in positive sizes from {least} to {most}", spatial)
        return activated(
            self, convolution.convolve_transposed(x, weights, bias, window, self.GroupCount, spatial, wide)
        )
