"""The operators of com.microsoft on weights that are quantized in blocks, to a few bits each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..ir.build import coded
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import shown
from ..ir.index import ceil_div
from ..ops import quantization
from ..ops.bits import Digits
from ..ops.codings import require_type
from ..ops.elementwise import cast, full
from ..ops.indexing import gather
from ..ops.linear import matmul
from ..ops.movement import move_axis, narrow, reshape
from ..ops.packed import matmul_nibbles
from ..ops.shapes import axis_in, require_one_type, require_rank, require_shape
from .quantization import (
    dequantize_linear,
)
from .registry import MICROSOFT, operator


def _codes(packed: Tensor, name: str, bits: int, shape: Sequence[Any]) -> Tensor:
    """A tensor of `shape`, from rows that are packed in bytes. They may come flattened."""
    require_type(packed, name, DType.UINT8)
    rows = (*shape[:-1], ceil_div(shape[-1] * bits, 8))
    return Digits(1 << bits).unpack(_shaped(packed, name, rows), len(shape) - 1, shape[-1])


def _shaped(x: Tensor, name: str, shape: Sequence[Any]) -> Tensor:
    try:
        return reshape(x, shape)
    except Error:
        raise Error(f"{name} must hold {shown(list(shape))} elements, but has the shape {shown(x.shape)}") from None


@operator("MatMulNBits", MICROSOFT)
def _matmul_nbits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    if weight_prepacked or not 2 <= bits <= 8 or block_size < 8 or block_size % 8 or min(K, N) < 1:
        raise Error(f"{K} by {N} weights of {bits} bits in blocks of {block_size} are not supported in this layout")
    require_rank(a, "A", 1)
    require_shape(a, "A", (*a.shape[:-1], K))
    require_one_type(a, scales, bias)
    require_type(b, "B", DType.UINT8)
    if b.size == 0:  # An omitted projection.
        return quantization.with_bias(full((*a.shape[:-1], N), 0, a.dtype), bias)
    blocks, middle = ceil_div(K, block_size), 1 << bits - 1
    scales = _shaped(scales, "scales", (N, blocks))
    if zeros is not None:
        zeros = (
            _shaped(zeros, "zeros", scales.shape)
            if zeros.dtype.is_float
            else _codes(zeros, "zeros", bits, scales.shape)
        )
    if bits == 4 and groups is None:
        data = _shaped(b, "B", (N, blocks * block_size // 2))
        return quantization.with_bias(matmul_nibbles(a, data, scales, zeros, block_size, False, middle), bias)

    def spread(parameter: Tensor) -> Tensor:
        if groups is None:
            return quantization.in_blocks(parameter, (N, K), (1, block_size))
        return gather(parameter, narrow(reshape(groups, [-1]), 0, 0, K), 1)

    levels = cast(narrow(_codes(b, "B", bits, (N, blocks * block_size)), 1, 0, K), DType.FLOAT32)
    weights = quantization.dequantize(levels, spread(scales), spread(zeros) if zeros else full((), middle, DType.UINT8))
    return quantization.with_bias(matmul(a, move_axis(cast(weights, a.dtype), 0, 1)), bias)


@operator("GatherBlockQuantized", MICROSOFT)
def _gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    require_rank(scales, "scales", data.rank, data.rank)
    require_type(zeros, "zero_points", data.element_type)
    along, across = axis_in(gather_axis, data.rank), axis_in(quantize_axis, data.rank)
    if along == across:
        return gather(_dequantized_blocks(data, scales, zeros, bits, block_size, across), indices, along)
    # Only what is picked is expanded.
    levels, steps, offsets = (x and coded(gather(x, indices, along), x.coding) for x in (data, scales, zeros))
    return _dequantized_blocks(levels, steps, offsets, bits, block_size, across + (indices.rank - 1) * (across > along))


def _dequantized_blocks(data: Any, scales: Any, zeros: Any, bits: int, block: int, axis: int) -> Tensor:
    if data.coding is None:
        if bits not in (2, 4, 8):
            raise Error(f"bits must be 2, 4 or 8, but is {bits}")
        data = _codes(data, "data", bits, (*data.shape[:-1], data.shape[-1] * (8 // bits)))
        middle = full(scales.shape, 1 << bits - 1, DType.UINT8)
        zeros = _codes(zeros, "zero_points", bits, scales.shape) if zeros else middle
    return dequantize_linear(data, scales, zeros, axis=axis, block_size=block or data.shape[axis])
