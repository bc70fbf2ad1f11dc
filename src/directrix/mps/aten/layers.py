"""ATen's neural-network layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from ...ir.dtypes import DType
from ...ir.errors import Error
from ...ir.graph import Tensor
from ...ir.guards import at_least
from ...ir.index import Size, flatten, greatest, typical, volume
from ...ops import bins, convolution, linear, normalization, pooling
from ...ops.elementwise import cast, full
from ...ops.movement import reshape, with_rank
from ...ops.resampling import Grid, Ratio, resample
from ...ops.sampling import grid_sample
from ...ops.shapes import require_rank, require_shape
from ...ops.windows import Window
from ..checks import entry
from .registry import operator

_MOST_TAPS = 1 << 16  # In a pooling window that is larger than its input.
_FINEST_SCALE = 1 << 20


@operator("mm", "bmm")
def _matmul(a: Tensor, b: Tensor) -> Tensor:
    return linear.matmul(a, b)


@operator("addmm")
def addmm(addend: Tensor, a: Tensor, b: Tensor, beta: int | float, alpha: int | float) -> Tensor:
    if not a.dtype.is_float and not (math.isfinite(alpha) and math.isfinite(beta)):
        raise Error(f"integers cannot be scaled by {alpha} and {beta}")
    return cast(linear.gemm(a, b, addend, alpha, beta, False, False), a.dtype)


def each(values: Sequence[Any], rank: int) -> Sequence[Any]:
    """One value may stand for all the spatial axes."""
    return list(values) * rank if len(values) == 1 else values


def window_of(
    sizes: Sequence[Size], strides: Sequence[int], padding: Sequence[Size], dilations: Sequence[int]
) -> Window:
    strides, padding, dilations = (each(values, len(sizes)) for values in (strides, padding, dilations))
    return Window(sizes, strides, dilations, padding, padding)


@operator("convolution")
def _convolution(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    strides: Sequence[int],
    padding: Sequence[Size],
    dilations: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Tensor:
    require_rank(weights, "the weights", 3)
    require_rank(x, "the input", weights.rank, weights.rank)
    window = window_of(weights.shape[2:], strides, padding, dilations)
    if not transposed:
        return convolution.convolve(x, weights, bias, window, groups)
    if len(extra := each(output_padding, x.rank - 2)) not in (0, x.rank - 2):
        raise Error(f"the output padding must cover {x.rank - 2} spatial axes")
    return convolution.convolve_transposed(x, weights, bias, window, groups, window.input_shape(x.shape[2:], extra))


def _batched(x: Tensor, window: Window, pool: Callable[[Tensor], Sequence[Tensor]]) -> list[Tensor]:
    """Pooling also takes one image with no batch axis."""
    rank = len(window.sizes)
    require_rank(x, "the input", rank + 1, rank + 2)
    if typical(volume(window.sizes)) > _MOST_TAPS and not all(map(at_least, x.shape[-rank:], window.sizes)):
        raise Error(f"a window that is larger than its input may have {_MOST_TAPS} taps")
    if x.rank == rank + 2:
        return list(pool(x))
    return [with_rank(result, x.rank) for result in pool(with_rank(x, rank + 2))]


def max_pool(x: Tensor, window: Window, round_up: bool) -> list[Tensor]:
    def pool(x: Tensor) -> Sequence[Tensor]:
        positions = pooling.max_pool_positions(x, window, round_up, lambda at: flatten(at[2:], x.shape[2:]))
        return pooling.max_pool(x, window, round_up), positions

    return _batched(x, window, pool)


def average_pool(x: Tensor, window: Window, round_up: bool, counts_padding: bool, divisor: int | None) -> Tensor:
    if divisor:
        return _batched(x, window, lambda x: [bins.sum_pool(x, window, round_up, divisor)])[0]
    return _batched(x, window, lambda x: [pooling.average_pool(x, window, round_up, counts_padding)])[0]


def _register_spatial(rank: int) -> None:
    def window(
        sizes: Sequence[int], strides: Sequence[int], padding: Sequence[int], dilations: Sequence[int]
    ) -> Window:
        return window_of(each(sizes, rank), strides or sizes, padding, dilations)

    @operator(f"max_pool{rank}d_with_indices")
    def maximum(
        x: Tensor,
        sizes: Sequence[int],
        strides: Sequence[int],
        padding: Sequence[int],
        dilations: Sequence[int],
        round_up: bool,
    ) -> list[Tensor]:
        return max_pool(x, window(sizes, strides, padding, dilations), round_up)

    @operator(f"avg_pool{rank}d")
    def average(
        x: Tensor,
        sizes: Sequence[int],
        strides: Sequence[int],
        padding: Sequence[int],
        round_up: bool,
        counts_padding: bool,
        divisor: int | None = None,
    ) -> Tensor:
        return average_pool(x, window(sizes, strides, padding, [1]), round_up, counts_padding, divisor)

    @operator(f"_adaptive_avg_pool{rank}d", f"adaptive_avg_pool{rank}d")
    def adaptive(x: Tensor, shape: Sequence[Size]) -> Tensor:
        require_rank(x, "the input", len(shape := each(shape, rank)))
        if not all(at_least(size, 1) for size in shape):
            raise Error("there must be at least one bin along each axis")
        return bins.adaptive_average_pool(x, tuple(shape))


for _rank in (1, 2, 3):
    _register_spatial(_rank)


@operator("col2im")
def _col2im(
    x: Tensor,
    shape: Sequence[Size],
    sizes: Sequence[int],
    dilations: Sequence[int],
    padding: Sequence[int],
    strides: Sequence[int],
) -> Tensor:
    require_rank(x, "the input", 2, 3)
    window, columns = window_of(each(sizes, 2), strides, padding, dilations), with_rank(x, 3)
    images = convolution.fold(columns, window, (columns.shape[0], x.shape[-2] // volume(window.sizes), *shape))
    return with_rank(images, x.rank + 1)


def _per_channel(x: Tensor, values: Tensor | None) -> Tensor | None:
    if values is None:
        return None
    require_shape(values, "a per-channel operand", [x.shape[1]])
    return reshape(values, (x.shape[1], *[1] * (x.rank - 2)))


@operator("_native_batch_norm_legit_no_training")
def batch_norm(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    epsilon: float,
) -> Sequence[Tensor]:
    require_rank(x, "the input", 2)
    factor = normalization.inverse_deviation(variance, epsilon)
    # As in PyTorch, the four operands become a slope and an intercept, which are then folded at compile time.
    centre, *others = (_per_channel(x, values) for values in (mean, factor, scale, bias))
    slope = normalization.normalize(full((), 1, x.dtype), None, *others[:2])
    intercept = normalization.normalize(full((), 0, x.dtype), centre, *others)
    nothing = full([0], 0, x.dtype)
    return cast(normalization.normalize(x, None, slope, None, intercept), x.dtype), nothing, nothing


@operator("_native_batch_norm_legit.no_stats_out")
def _batch_norm_by_batch(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, training: bool, momentum: float, epsilon: float
) -> Sequence[Tensor]:
    require_rank(x, "the input", 2)
    mean, variance = (reshape(moment, [x.shape[1]]) for moment in normalization.moments(x, [0, *range(2, x.rank)]))
    result = batch_norm(x, scale, bias, mean, variance, momentum, epsilon)[0]
    return result, mean, normalization.inverse_deviation(variance, epsilon)


@operator("_native_batch_norm_legit.out")
def _batch_norm_in_either_mode(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    training: bool,
    momentum: float,
    epsilon: float,
) -> Sequence[Tensor]:
    if training:
        raise Error("training mode is not supported")
    return batch_norm(x, scale, bias, mean, variance, momentum, epsilon)


@operator("native_layer_norm")
def layer_norm(
    x: Tensor, shape: Sequence[Size], scale: Tensor | None, bias: Tensor | None, epsilon: float
) -> Sequence[Tensor]:
    kept = max(x.rank - len(shape), 0)
    require_shape(x, "the input", (*x.shape[:kept], *shape))
    for values in filter(None, (scale, bias)):
        require_shape(values, "the weight and the bias", shape)
    mean, variance = normalization.moments(x, range(kept, x.rank))
    factor = normalization.inverse_deviation(variance, epsilon)
    return cast(normalization.normalize(x, mean, factor, scale, bias), x.dtype), mean, factor


@operator("native_group_norm")
def _group_norm(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    images: Size,
    channels: int,
    pixels: Size,
    groups: int,
    epsilon: float,
) -> Sequence[Tensor]:
    require_rank(x, "the input", 2)
    if groups < 1:
        raise Error(f"there must be at least one group, not {groups}")
    grouped = reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    mean, variance = normalization.moments(grouped, range(2, grouped.rank))
    factor = normalization.inverse_deviation(variance, epsilon)
    standard = reshape(normalization.normalize(grouped, mean, factor), x.shape)
    result = normalization.normalize(standard, None, None, _per_channel(x, scale), _per_channel(x, bias))
    return result, *(reshape(statistic, (x.shape[0], groups)) for statistic in (mean, factor))


@operator("native_dropout")
def _dropout(x: Tensor, probability: float, training: bool | None) -> Sequence[Tensor]:
    if training is not False and probability:
        raise Error("training mode is not supported")
    return x, full(x.shape, True, DType.BOOL)


def _grid(
    size: Size, outputs: Size | None, scale: float | None, method: str, aligns_corners: bool, smooths: bool
) -> Grid:
    if scale is not None and not 1 / _FINEST_SCALE < scale < _FINEST_SCALE:
        raise Error(f"{scale} is not a usable scale")
    # How many outputs there are to how many inputs.
    made, read = Fraction(scale).limit_denominator(_FINEST_SCALE).as_integer_ratio() if scale else (outputs, size)
    assert made is not None
    if outputs is None:
        outputs = int(size * scale) if isinstance(size, int) and scale else size * made // read
    if not at_least(outputs, 1) or not at_least(size, 1):
        raise Error("neither the input nor the output may be empty")
    if aligns_corners:
        made, read = greatest(outputs - 1, 1), size - 1

    def centre(output: Size) -> Ratio:
        if aligns_corners or method == "floor":
            return output * read, made
        return (2 * output + 1) * read - made, 2 * made

    return Grid(size, outputs, centre, method, (read, made) if smooths else (1, 1), excludes_outside=smooths)


def _upsample(
    x: Tensor,
    shape: Sequence[Size] | None,
    scales: Sequence[float | None] | None,
    method: str,
    aligns_corners: bool,
    smooths: bool = False,
) -> Tensor:
    rank = len(shape or scales or ())
    require_rank(x, "the input", rank + 2, rank + 2)
    if not rank or len(scales or [None] * rank) != rank:
        raise Error("it needs a size or a scale for each spatial axis")
    unset: list[Any] = [None] * rank
    settings = zip(x.shape[2:], shape or unset, scales or unset, strict=True)
    grids = [_grid(*setting, method, aligns_corners, smooths) for setting in settings]
    return resample(x, [None, None, *grids])


@operator(*(f"upsample_nearest{rank}d.vec_out" for rank in (1, 2, 3)))
def _upsample_nearest(x: Tensor, shape: Sequence[Size] | None, scales: Sequence[float] | None) -> Tensor:
    return _upsample(x, shape, scales, "floor", False)


@operator("upsample_linear1d.vec_out", "upsample_bilinear2d.vec_out", "upsample_trilinear3d.vec_out")
def _upsample_linear(
    x: Tensor, shape: Sequence[Size] | None, aligns_corners: bool, scales: Sequence[float] | None
) -> Tensor:
    return _upsample(x, shape, scales, "linear", aligns_corners)


@operator("_upsample_bilinear2d_aa.out")
def _upsample_smoothly(
    x: Tensor, shape: Sequence[Size], aligns_corners: bool, down: float | None, across: float | None
) -> Tensor:
    return _upsample(x, shape, [down, across], "linear", aligns_corners, smooths=True)


@operator("grid_sampler_2d", "grid_sampler_3d")
def _grid_sampler(x: Tensor, grid: Tensor, interpolation: int, padding: int, aligns_corners: bool) -> Tensor:
    method = entry(("linear", "nearest", "cubic"), interpolation, "interpolation mode")
    mode = entry((None, "edge", "reflect" if aligns_corners else "symmetric"), padding, "padding mode")
    return grid_sample(x, grid, method, mode, aligns_corners)
