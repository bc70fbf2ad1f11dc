"""ONNX's products, convolutions and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..ir.build import require
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.index import Size, flatten, greatest, volume
from ..ops import linear, pooling, reductions
from ..ops.convolution import convolve, convolve_transposed, fold
from ..ops.einsum import einsum
from ..ops.elementwise import cast, full
from ..ops.indexing import are_between
from ..ops.shapes import require_rank, require_shape
from ..ops.windows import Window
from .movement import counts_in
from .registry import choice, operator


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


def window_over(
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
    return convolve(x, w, b, window_over(x, kernel_shape or w.shape[2:], **geometry), group)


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
    window, rank = window_over(x, kernel_shape or w.shape[2:], auto_pad, **geometry), x.rank - 2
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


@operator("Col2Im")
def _col2im(columns: Tensor, image_shape: Tensor, block_shape: Tensor, **geometry: Any) -> Tensor:
    require_rank(columns, "the input", 3, 3)
    block, spatial = counts_in(block_shape), counts_in(image_shape)
    shape = (columns.shape[0], columns.shape[1] // greatest(volume(block), 1), *spatial)
    return fold(columns, window_over(full(shape, 0, columns.dtype), block, **geometry), shape)


def _rounds_up(ceil_mode: int, geometry: dict[str, Any]) -> bool:
    """With automatic padding, the specification gives the same shape in both modes."""
    return bool(ceil_mode) and geometry.get("auto_pad", "NOTSET") == "NOTSET"


@operator("MaxPool")
def _max_pool(
    x: Tensor, *, outputs: int, kernel_shape: list[int], ceil_mode: int = 0, storage_order: int = 0, **geometry: Any
) -> list[Tensor]:
    window, rounds_up = window_over(x, kernel_shape, **geometry), _rounds_up(ceil_mode, geometry)
    results = [pooling.max_pool(x, window, rounds_up)]
    if outputs > 1:
        order = [0, 1, *range(2, x.rank)[:: -1 if storage_order else 1]]
        shape = [x.shape[axis] for axis in order]
        results.append(
            pooling.max_pool_positions(x, window, rounds_up, lambda at: flatten([at[axis] for axis in order], shape))
        )
    return results


@operator("AveragePool")
def _average_pool(
    x: Tensor, *, kernel_shape: list[int], ceil_mode: int = 0, count_include_pad: int = 0, **geometry: Any
) -> Tensor:
    return pooling.average_pool(
        x, window_over(x, kernel_shape, **geometry), _rounds_up(ceil_mode, geometry), bool(count_include_pad)
    )


def _order(p: int) -> int:
    if p < 1:
        raise Error(f"p must be at least 1, but is {p}")
    return p


@operator("LpPool")
def _lp_pool(x: Tensor, *, kernel_shape: list[int], ceil_mode: int = 0, p: int = 2, **geometry: Any) -> Tensor:
    return pooling.lp_pool(x, window_over(x, kernel_shape, **geometry), _order(p), _rounds_up(ceil_mode, geometry))


@operator("MaxUnpool")
def _max_unpool(
    x: Tensor, indices: Tensor, output_shape: Tensor | None = None, *, kernel_shape: list[int], **geometry: Any
) -> Tensor:
    require_shape(indices, "the indices", x.shape)
    spatial = window_over(x, kernel_shape, **geometry).input_shape(x.shape[2:])
    shape = counts_in(output_shape) if output_shape else [*x.shape[:2], *(greatest(size, 0) for size in spatial)]
    if len(shape) != x.rank:
        raise Error(f"output_shape must have {x.rank} entries, but has {len(shape)}")
    fits = are_between(indices, 0, volume(shape) - 1)
    return require(pooling.max_unpool(x, indices, tuple(shape)), fits, "an index is out of range")


@operator("GlobalLpPool")
def _global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return reductions.along(x, range(2, x.rank), True, partial(reductions.lp_norm, _order(p)))


@operator("GlobalAveragePool")
def _global_average_pool(x: Tensor) -> Tensor:
    return reductions.along(x, range(2, x.rank), True, reductions.mean)


@operator("GlobalMaxPool")
def _global_max_pool(x: Tensor) -> Tensor:
    return reductions.along(x, range(2, x.rank), True, reductions.largest)
