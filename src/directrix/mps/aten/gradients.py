"""The backward operators of Core ATen, which programs exported for training call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...ir.build import copy
from ...ir.errors import Error
from ...ir.graph import Tensor
from ...ir.index import volume
from ...ops.elementwise import arithmetic
from ...ops.gradients import gradients
from ...ops.indexing import scatter_elements
from ...ops.movement import reshape
from ...ops.shapes import require_rank, require_shape
from .creation import full
from .registry import OPERATORS, operator


def _backward(name: str, gradient: Tensor, operands: Sequence[Tensor], *settings: Any) -> list[Tensor]:
    if not all(x.dtype.is_float for x in operands):
        raise Error("only floats have gradients")
    sources = [copy(x) for x in operands]

    def weighted() -> Tensor:
        result = OPERATORS[f"aten::{name}"]([*sources, *settings])[0]
        require_shape(gradient, "the gradient", result.shape)
        return arithmetic(lambda a, b: a * b, result, gradient)

    return gradients(weighted, sources)


@operator("convolution_backward")
def _convolution(
    gradient: Tensor,
    x: Tensor,
    weights: Tensor,
    bias_shape: Any,
    strides: Any,
    padding: Any,
    dilations: Any,
    transposed: Any,
    output_padding: Any,
    groups: Any,
    wanted: Sequence[bool],
) -> Sequence[Tensor | None]:
    require_rank(gradient, "the gradient", 3)
    operands = x, weights, full(gradient.shape[1:2], 0, dtype=x.dtype)
    results = _backward(
        "convolution", gradient, operands, strides, padding, dilations, transposed, output_padding, groups
    )
    return [result if is_wanted else None for result, is_wanted in zip(results, wanted, strict=False)]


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
    sizes: Any,
    strides: Any,
    padding: Any,
    round_up: Any,
    counts_padding: Any,
    divisor: Any,
) -> Sequence[Tensor]:
    return _backward("avg_pool2d", gradient, [x], sizes, strides, padding, round_up, counts_padding, divisor)


@operator("_adaptive_avg_pool2d_backward")
def _adaptive_average_pool(gradient: Tensor, x: Tensor) -> Sequence[Tensor]:
    require_rank(gradient, "the gradient", 3)
    return _backward("_adaptive_avg_pool2d", gradient, [x], gradient.shape[-2:])
