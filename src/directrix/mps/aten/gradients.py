"""The backward operators of Core ATen, which programs exported for training call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...ir.errors import Error
from ...ir.graph import Tensor
from ...ir.index import Size, volume
from ...ops import convolution, pooling
from ...ops.filters import filter_gradient
from ...ops.indexing import scatter_elements
from ...ops.movement import reshape, with_rank
from ...ops.reductions import along, total
from ...ops.shapes import require_rank, require_shape
from .layers import each, window_of
from .movement import full
from .registry import operator


@operator("convolution_backward")
def _convolution(
    gradient: Tensor,
    x: Tensor,
    weights: Tensor,
    bias_shape: Any,
    strides: Sequence[int],
    padding: Sequence[Size],
    dilations: Sequence[int],
    transposed: bool,
    output_padding: Any,
    groups: int,
    wanted: Sequence[bool],
) -> Sequence[Tensor | None]:
    require_rank(weights, "the weights", 3)
    window = window_of(weights.shape[2:], strides, padding, dilations)
    source, result = (gradient, x) if transposed else (x, gradient)
    forward = convolution.convolve(source, weights, None, window, groups)
    require_shape(result, "the smaller side", forward.shape)
    by_input = (
        forward if transposed else convolution.convolve_transposed(gradient, weights, None, window, groups, x.shape[2:])
    )
    by_bias = along(gradient, [0, *range(2, x.rank)], False, total)
    results = by_input, filter_gradient(source, result, window, groups), by_bias
    return [value if is_wanted else None for value, is_wanted in zip(results, wanted, strict=False)]


@operator("max_pool2d_with_indices_backward")
def _max_pool(
    gradient: Tensor, x: Tensor, sizes: Any, strides: Any, padding: Any, dilations: Any, round_up: Any, places: Tensor
) -> Tensor:
    require_rank(x, "the input", 3)
    zeros = full((*x.shape[:-2], volume(x.shape[-2:])), 0, dtype=gradient.dtype)
    places, gradient = (reshape(planes, (*x.shape[:-2], -1)) for planes in (places, gradient))
    return reshape(scatter_elements(zeros, places, gradient, -1, "add"), x.shape)


@operator("avg_pool2d_backward")
def _average_pool(
    gradient: Tensor,
    x: Tensor,
    sizes: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[int],
    round_up: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Tensor:
    require_rank(x, "the input", 3, 4)
    if divisor:
        raise Error("divisor_override is not supported")
    window, shape = window_of(each(sizes, 2), strides or sizes, padding, [1]), with_rank(x, 4).shape
    require_shape(gradient, "the gradient", (*x.shape[:-2], *window.output_shape(x.shape[-2:], round_up)))
    return with_rank(pooling.average_pool_gradient(with_rank(gradient, 4), window, shape, counts_padding), x.rank)
