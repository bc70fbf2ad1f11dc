"""Convolution over any number of spatial axes. Shapes are [batch, channels, *spatial]; layout is the compiler's."""

from __future__ import annotations

from ..ir.build import tabulate
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import equal, shown
from ..ir.index import Size
from ..ir.loops import contract
from ..ir.scalar import Scalar
from .linear import accumulator
from .shapes import require_one_type, require_rank, require_shape
from .windows import Window


def convolve(
    x: Tensor, weights: Tensor, bias: Tensor | None, window: Window, groups: int = 1, dtype: DType | None = None
) -> Tensor:
    """Cross-correlation with `weights` of [filters, channels per group, *window]. Padding is zeros."""
    require_one_type(x, weights)
    require_rank(x, "the input", 3)
    require_rank(weights, "the weights", x.rank, x.rank)
    filters, depth = weights.shape[:2]
    if groups < 1 or not equal(depth * groups, x.shape[1]) or not equal(filters % groups, 0):
        raise Error(f"weights of {shown(weights.shape)} in {groups} group(s) do not fit an input of {shown(x.shape)}")
    require_shape(weights, "the weights", (filters, depth, *window.sizes))
    if bias is not None:
        require_shape(bias, "the bias", [filters])
    wide = accumulator(x.dtype)

    def element(image: Size, output: Size, *position: Size) -> Scalar:
        first = output // (filters // groups) * depth

        def factors(channel: Size, *tap: Size) -> tuple[Scalar, Scalar]:
            return x[(image, first + channel, *window.source(position, tap))], weights[(output, channel, *tap)]

        summed = contract(weights.shape[1:], factors, wide)
        return (summed if bias is None else summed + bias[output].to(wide)).to(dtype or x.dtype)

    return tabulate((x.shape[0], filters, *window.output_shape(x.shape[2:])), element)
