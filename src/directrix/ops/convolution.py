"""Convolution over any number of spatial axes. Shapes are [batch, channels, *spatial]; layout is the compiler's."""

from __future__ import annotations

from dataclasses import replace
from operator import add, mul

from ..ir.build import tabulate
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import at_least, equal, is_decidable, shown
from ..ir.index import Shape, Size, ceil_div, greatest, volume
from ..ir.loops import contract
from ..ir.scalar import Scalar, select
from .linear import accumulator
from .movement import regrouped, reshape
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


def convolve_transposed(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    window: Window,
    groups: int,
    spatial: Shape,
    dtype: DType | None = None,
) -> Tensor:
    """The transpose of `convolve` on a `spatial` input. `weights` is [channels, filters per group, *window]."""
    require_one_type(x, weights)
    require_rank(weights, "the weights", x.rank, x.rank)
    if groups < 1 or not equal(x.shape[1] % groups, 0):
        raise Error(f"{groups} group(s) do not fit an input of {shown(x.shape)}")
    wide, depth, filters = accumulator(x.dtype), weights.shape[0] // groups, weights.shape[1]
    require_shape(weights, "the weights", (x.shape[1], filters, *window.sizes))
    if bias is not None:
        require_shape(bias, "the bias", [filters * groups])
    if not all(at_least(size, 0) for size in spatial if is_decidable(size)):
        raise Error(f"padding crops more than there is: the output's spatial shape would be {shown(spatial)}")
    spatial = tuple(greatest(size, 0) for size in spatial)

    # Counted from the start of the padding, each phase of a stride is a plain convolution with its own taps.
    unpadded = replace(window, before=[0] * len(spatial))
    counts = [
        ceil_div(size + start, stride)
        for size, start, stride in zip(spatial, window.before, window.strides, strict=True)
    ]

    def element(image: Size, output: Size, *at: Size) -> Scalar:
        position = [at[2 * axis] * stride + at[2 * axis + 1] for axis, stride in enumerate(window.strides)]

        def factors(channel: Size, *number: Size) -> tuple[Scalar, Scalar]:
            source, tap, exists = unpadded.covering(position, number)
            channel += output // filters * depth
            value, weight = x[(image, channel, *source)], weights[(channel, output % filters, *tap)]
            return select(exists, value, 0), select(exists, weight, 0)

        summed = contract((depth, *window.most_covering), factors, wide)
        return (summed if bias is None else summed + bias[output].to(wide)).to(dtype or x.dtype)

    split = [size for pair in zip(counts, window.strides, strict=True) for size in pair]
    phases = tabulate((x.shape[0], filters * groups, *split), element)
    whole = regrouped(phases, (*phases.shape[:2], *map(mul, counts, window.strides)))
    return tabulate((*whole.shape[:2], *spatial), lambda *at: whole[(*at[:2], *map(add, at[2:], window.before))])


def unfold(x: Tensor, window: Window) -> Tensor:
    """Every window as a column: [batch, channels * taps, windows]."""
    rank, counts = len(window.sizes), window.output_shape(x.shape[2:])
    blocks = tabulate(
        (*x.shape[:2], *window.sizes, *counts), lambda *at: x[(*at[:2], *window.source(at[2 + rank :], at[2:][:rank]))]
    )
    return reshape(blocks, (x.shape[0], x.shape[1] * volume(window.sizes), volume(counts)))


def fold(columns: Tensor, window: Window, shape: Shape) -> Tensor:
    """The transpose of `unfold` on an input of `shape`."""
    blocks = reshape(columns, (*shape[:2], *window.sizes, *window.output_shape(shape[2:])))

    def element(*at: Size) -> Scalar:
        return window.sum_over_covering(at[2:], lambda number, tap: blocks[(*at[:2], *tap, *number)]).to(columns.dtype)

    return tabulate(shape, element)
