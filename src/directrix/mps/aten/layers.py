"""ATen's products, convolutions and pooling."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ...ir.errors import Error
from ...ir.graph import Tensor
from ...ir.guards import at_least
from ...ir.index import Size, flatten, typical, volume
from ...ops import convolution, linear, pooling
from ...ops.elementwise import cast
from ...ops.movement import with_rank
from ...ops.shapes import require_rank
from ...ops.windows import Window
from .registry import operator

_MOST_TAPS = 1 << 16  # In a pooling window that is larger than its input.


@operator("mm", "bmm")
def _matmul(a: Tensor, b: Tensor) -> Tensor:
    return linear.matmul(a, b)


@operator("addmm")
def addmm(addend: Tensor, a: Tensor, b: Tensor, beta: int | float, alpha: int | float) -> Tensor:
    if not a.dtype.is_float and not (math.isfinite(alpha) and math.isfinite(beta)):
        raise Error(f"integers cannot be scaled by {alpha} and {beta}")
    return cast(linear.gemm(a, b, addend, alpha, beta, False, False), a.dtype)


def _each(values: Sequence[Any], rank: int) -> Sequence[Any]:
    """One value may stand for all the spatial axes."""
    return list(values) * rank if len(values) == 1 else values


def _window(sizes: Sequence[Size], strides: Sequence[int], padding: Sequence[Size], dilations: Sequence[int]) -> Window:
    strides, padding, dilations = (_each(values, len(sizes)) for values in (strides, padding, dilations))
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
    window = _window(weights.shape[2:], strides, padding, dilations)
    if not transposed:
        return convolution.convolve(x, weights, bias, window, groups)
    if len(extra := _each(output_padding, x.rank - 2)) not in (0, x.rank - 2):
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
    return _batched(x, window, lambda x: [pooling.average_pool(x, window, round_up, counts_padding, divisor)])[0]


def _register_spatial(rank: int) -> None:
    def window(
        sizes: Sequence[int], strides: Sequence[int], padding: Sequence[int], dilations: Sequence[int]
    ) -> Window:
        return _window(_each(sizes, rank), strides or sizes, padding, dilations)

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
        require_rank(x, "the input", len(shape := _each(shape, rank)))
        if not all(at_least(size, 1) for size in shape):
            raise Error("there must be at least one bin along each axis")
        return pooling.adaptive_average_pool(x, tuple(shape))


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
    window, columns = _window(_each(sizes, 2), strides, padding, dilations), with_rank(x, 3)
    images = convolution.fold(columns, window, (columns.shape[0], x.shape[-2] // volume(window.sizes), *shape))
    return with_rank(images, x.rank + 1)
