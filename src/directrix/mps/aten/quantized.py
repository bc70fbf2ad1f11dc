"""The operators that PyTorch's quantizers leave in a program."""

from __future__ import annotations

from typing import Any

from ...ir.dtypes import DType
from ...ir.errors import Error
from ...ir.graph import Tensor
from ...ir.guards import concrete
from ...ops import quantization
from ...ops.elementwise import cast, elementwise
from ...ops.indexing import gather
from ...ops.movement import reshape, unsqueeze
from ...ops.packed import dequantize_nibbles
from ...ops.shapes import axis_in, replaced, require_rank, require_shape
from .elementwise import as_tensor, clamp
from .registry import Operand, operator


@operator("quantized_decomposed::quantize_per_tensor", "quantized_decomposed::quantize_per_token")
def _quantize(x: Tensor, scale: Operand, zero: Operand, low: int, high: int, stored: Any, *, dtype: DType) -> Tensor:
    levels = quantization.quantize(
        x, cast(as_tensor(scale), DType.FLOAT32), cast(as_tensor(zero), DType.INT32), DType.INT32
    )
    return cast(clamp(levels, low, high, dtype=DType.INT32), dtype)


@operator("quantized_decomposed::dequantize_per_tensor", "quantized_decomposed::dequantize_per_token")
def _dequantize(
    x: Tensor,
    scale: Operand,
    zero: Operand | None,
    low: Any = None,
    high: Any = None,
    stored: Any = None,
    real: Any = None,
) -> Tensor:
    return quantization.dequantize(x, cast(as_tensor(scale), DType.FLOAT32), None if zero is None else as_tensor(zero))


def _along(x: Tensor, axis: int, values: Tensor) -> Tensor:
    axis = axis_in(axis, x.rank)
    return reshape(values, replaced([1] * x.rank, axis, x.shape[axis]))


@operator("quantized_decomposed::quantize_per_channel")
def _quantize_channels(
    x: Tensor, scales: Tensor, zeros: Tensor, axis: int, low: int, high: int, stored: Any, *, dtype: DType
) -> Tensor:
    return _quantize(x, _along(x, axis, scales), _along(x, axis, zeros), low, high, stored, dtype=dtype)


@operator("quantized_decomposed::dequantize_per_channel")
def _dequantize_channels(
    x: Tensor, scales: Tensor, zeros: Tensor | None, axis: int, low: Any, high: Any, stored: Any, real: Any
) -> Tensor:
    return _dequantize(x, _along(x, axis, scales), zeros and _along(x, axis, zeros))


def _by_group(rows: Tensor, values: Tensor) -> Tensor:
    """Scales or zero points as [rows, groups]."""
    require_rank(rows, "the weights", 2, 2)
    values = unsqueeze(values, [1]) if values.rank == 1 else values
    require_rank(values, "the scales and zero points", 2, 2)
    require_shape(values, "the scales and zero points", (rows.shape[0], values.shape[1]))
    if values.shape[1] == 0:
        raise Error("there must be at least one group")
    return values


def dequantize_groups(levels: Tensor, scales: Tensor, zeros: Tensor | None, dtype: DType) -> Tensor:
    def stretched(values: Tensor) -> Tensor:
        return quantization.in_blocks(_by_group(levels, cast(values, dtype.widened)), levels.shape)

    # As floats, since a zero point need not be whole.
    reals = quantization.dequantize(cast(levels, dtype.widened), stretched(scales), zeros and stretched(zeros))
    return cast(reals, dtype)


@operator("quantized_decomposed::embedding_byte")
def _embedding_byte(
    table: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    low: Any,
    high: Any,
    indices: Tensor,
    real: Any = None,
    *,
    dtype: DType,
) -> Tensor:
    flat = reshape(indices, [indices.size])
    levels, steps = gather(table, flat, 0), gather(_by_group(table, scales), flat, 0)
    rows = dequantize_groups(levels, steps, zeros and gather(_by_group(table, zeros), flat, 0), dtype)
    return reshape(rows, (*indices.shape, table.shape[1]))


@operator("quantized_decomposed::embedding_4bit")
def _embedding_4bit(
    table: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    low: Any,
    high: Any,
    indices: Tensor,
    real: Any = None,
    *,
    dtype: DType,
) -> Tensor:
    """This table has the high nibble first, and its levels raised by 8."""
    scales, zeros = _by_group(table, scales), zeros and _by_group(table, zeros)
    signed = elementwise(lambda byte: (byte << 4 | byte >> 4) ^ 0x88, table)
    group = concrete(2 * table.shape[1] // scales.shape[1])
    return gather(dequantize_nibbles(signed, scales, zeros, group, True, dtype), indices, 0)
