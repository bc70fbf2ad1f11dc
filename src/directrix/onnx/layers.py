"""ONNX's neural-network layers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.index import Size, flatten, greatest
from ..ops import linear, normalization, pooling, reductions
from ..ops.convolution import convolve, convolve_transposed
from ..ops.einsum import einsum
from ..ops.elementwise import cast
from ..ops.movement import reshape
from ..ops.shapes import axis_in, require_rank, require_shape
from ..ops.windows import Window
from . import casts, random, resize, sequences  # noqa: F401 (they fill the table)
from .registry import choice, operator
from .tensors import element_type


@operator("MatMul")
def _matmul(a: Tensor, b: Tensor) -> Tensor:
    return linear.matmul(a, b)


@operator("Gemm")
def _gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require_rank(a, "A", 1)
    require_rank(b, "B", 2, 2)
    return cast(linear.gemm(a, b, c, alpha, beta, bool(transA) and a.rank > 1, bool(transB)), a.dtype)


@operator("Einsum")
def _einsum(first: Tensor, *rest: Tensor, equation: str) -> Tensor:
    return einsum(equation, first, *rest)


def _window(
    x: Tensor,
    kernel_shape: Sequence[Size],
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Window:
    rank = len(kernel_shape)
    require_rank(x, "the input", rank + 2, rank + 2)
    extra_first = choice("auto_pad", auto_pad, {"NOTSET": None, "VALID": None, "SAME_UPPER": False, "SAME_LOWER": True})
    pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
    window = Window(kernel_shape, strides or [1] * rank, dilations or [1] * rank, pads[:rank], pads[rank:])
    return window if extra_first is None else window.padded_to_same(x.shape[2:], extra_first)


@operator("Conv")
def _conv(
    x: Tensor, w: Tensor, b: Tensor | None = None, *, group: int = 1, kernel_shape: Sequence[int] = (), **geometry: Any
) -> Tensor:
    return convolve(x, w, b, _window(x, kernel_shape or w.shape[2:], **geometry), group)


@operator("ConvTranspose")
def _conv_transpose(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[Size] = (),
    **geometry: Any,
) -> Tensor:
    window, rank = _window(x, kernel_shape or w.shape[2:], auto_pad, **geometry), x.rank - 2
    if len(output_padding) not in (0, rank) or len(output_shape) not in (0, rank, x.rank):
        raise Error(f"output_padding and output_shape must each cover {rank} spatial axes")
    if auto_pad.startswith("SAME") and not output_shape:
        output_shape = [size * stride for size, stride in zip(x.shape[2:], window.strides, strict=True)]
    if not output_shape:
        return convolve_transposed(x, w, b, window, group, window.input_shape(x.shape[2:], output_padding))
    spatial = tuple(output_shape[-rank:])
    unpadded = replace(window, before=[0] * rank, after=[0] * rank).input_shape(x.shape[2:], output_padding)
    totals = [greatest(whole - size, 0) for whole, size in zip(unpadded, spatial, strict=True)]
    return convolve_transposed(x, w, b, window.padded_by(totals, auto_pad != "SAME_UPPER"), group, spatial)


@operator("MaxPool")
def _max_pool(
    x: Tensor, *, outputs: int, kernel_shape: list[int], ceil_mode: int = 0, storage_order: int = 0, **geometry: Any
) -> list[Tensor]:
    window = _window(x, kernel_shape, **geometry)
    results = [pooling.max_pool(x, window, bool(ceil_mode))]
    if outputs > 1:
        order = [0, 1, *range(2, x.rank)[:: -1 if storage_order else 1]]
        shape = [x.shape[axis] for axis in order]
        results.append(
            pooling.max_pool_positions(
                x, window, bool(ceil_mode), lambda at: flatten([at[axis] for axis in order], shape)
            )
        )
    return results


@operator("AveragePool")
def _average_pool(
    x: Tensor, *, kernel_shape: list[int], ceil_mode: int = 0, count_include_pad: int = 0, **geometry: Any
) -> Tensor:
    return pooling.average_pool(x, _window(x, kernel_shape, **geometry), bool(ceil_mode), bool(count_include_pad))


@operator("GlobalAveragePool")
def _global_average_pool(x: Tensor) -> Tensor:
    return reductions.along(x, range(2, x.rank), True, reductions.mean)


@operator("GlobalMaxPool")
def _global_max_pool(x: Tensor) -> Tensor:
    return reductions.along(x, range(2, x.rank), True, reductions.largest)


def _softmax_axes(x: Tensor, axis: int | None, opset: int) -> Sequence[int]:
    if opset >= 13:
        return [-1 if axis is None else axis]
    return range(axis_in(1 if axis is None else axis, x.rank), x.rank)


@operator("Softmax")
def _softmax(x: Tensor, *, opset: int, axis: int | None = None) -> Tensor:
    return normalization.softmax(x, _softmax_axes(x, axis, opset))


@operator("LogSoftmax")
def _log_softmax(x: Tensor, *, opset: int, axis: int | None = None) -> Tensor:
    return normalization.log_softmax(x, _softmax_axes(x, axis, opset))


def _per_channel(x: Tensor, values: Tensor) -> Tensor:
    require_rank(x, "the input", 2)
    require_shape(values, "a per-channel operand", [x.shape[1]])
    return reshape(values, (x.shape[1], *[1] * (x.rank - 2)))


@operator("BatchNormalization")
def _batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Tensor:
    if training_mode:
        raise Error("training mode is not supported")
    if spatial:
        scale, bias, mean, variance = (_per_channel(x, values) for values in (scale, bias, mean, variance))
    factor = normalization.inverse_deviation(variance, epsilon)
    return cast(normalization.normalize(x, mean, factor, scale, bias), x.dtype)


@operator("InstanceNormalization")
def _instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    mean, variance = normalization.moments(x, range(2, x.rank))
    factor = normalization.inverse_deviation(variance, epsilon)
    return cast(normalization.normalize(x, mean, factor, _per_channel(x, scale), _per_channel(x, bias)), x.dtype)


@operator("LayerNormalization")
def _layer_normalization(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Sequence[Tensor]:
    mean, variance = normalization.moments(x, range(axis_in(axis, x.rank), x.rank))
    factor, stash = normalization.inverse_deviation(variance, epsilon), element_type(stash_type)
    return cast(normalization.normalize(x, mean, factor, scale, bias), x.dtype), cast(mean, stash), cast(factor, stash)
