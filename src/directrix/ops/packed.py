"""Weights of four bits. They stay packed in memory, and a product expands them in its registers."""

from __future__ import annotations

from ..ir.build import tabulate
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import at_least, equal, shown
from ..ir.index import Size, ceil_div
from ..ir.scalar import Operand, Scalar, as_scalar, const
from .bits import join_bits
from .linear import matmul
from .movement import move_axis, pad, reshape
from .shapes import require_rank, require_shape

_WORD, _REAL, _PER_WORD = DType.UINT32, DType.FLOAT32, 8
_SIGNS = 0x88888888
_TWO_TO_THE_23 = 0x4B000000  # As float32: the number whose lowest mantissa bit counts ones.


def _words(data: Tensor, is_signed: bool) -> Tensor:
    """Each row in words of eight unsigned nibbles. Signed ones are raised by 8."""
    rows, length = data.shape
    data = pad(data, (0, 0), (0, -length % 4), "constant", const(0, data.dtype)) if length % 4 != 0 else data
    words = reshape(join_bits(reshape(data, [data.size]), 8, _WORD), (rows, ceil_div(length, 4)))
    return tabulate(words.shape, lambda *at: words[at] ^ _SIGNS * is_signed)


def _level(word: Scalar, position: Size, zero: Operand) -> Scalar:
    """A nibble minus the whole number `zero`, exactly.

    The nibble is masked where it lies, under the exponent that makes its lowest bit count ones. That takes the place of
    a shift and a conversion.
    """
    bit = as_scalar(4 * position, _WORD)
    half, offset = word >> (bit & 16), bit & 15
    leading = _TWO_TO_THE_23 - (offset << 23)
    return (half & const(15, _WORD) << offset | leading).reinterpret(_REAL) - (leading.reinterpret(_REAL) + zero)


def dequantize_nibbles(
    data: Tensor, scales: Tensor, zeros: Tensor | None, group: int, is_signed: bool, dtype: DType, zero: int = 0
) -> Tensor:
    """`(nibble - zero point) * scale`, as [rows, groups * group].

    `data` is uint8 [rows, bytes], low nibbles first. `scales` and `zeros` are [rows, groups]; without `zeros`, every
    group has the zero point `zero`.
    """
    require_rank(scales, "the scales", 2, 2)
    rows, groups = scales.shape
    if group < 1:
        raise Error(f"a group must hold at least one weight, not {group}")
    if data.dtype is not DType.UINT8 or data.rank != 2 or not equal(data.shape[0], rows):
        raise Error(f"weights of {data.dtype}{shown(data.shape)} do not suit scales of {shown(scales.shape)}")
    require_shape(data, f"weights in groups of {group}", (rows, ceil_div(groups * group, 2)))
    if zeros is not None:
        require_shape(zeros, "the zero points", scales.shape)
    words, raised = _words(data, is_signed), 8 * is_signed

    def element(row: Size, column: Size) -> Scalar:
        word, position, at = words[row, column // _PER_WORD], column % _PER_WORD, (row, column // group)
        if zeros is None:
            level = _level(word, position, zero + raised)
        elif zeros.dtype.bits == 8:
            level = _level(word, position, zeros[at].to(_REAL) + raised)
        else:
            level = _level(word, position, raised) - zeros[at].to(_REAL)
        return (level * scales[at].to(_REAL)).to(dtype)

    return tabulate((rows, groups * group), element)


def matmul_nibbles(
    x: Tensor, data: Tensor, scales: Tensor, zeros: Tensor | None, group: int, is_signed: bool, zero: int = 0
) -> Tensor:
    """`x` times the transpose of `dequantize_nibbles`. The last group may reach past the end of `x`."""
    require_rank(x, "the input", 1)
    weights = dequantize_nibbles(data, scales, zeros, group, is_signed, x.dtype, zero)
    spare = weights.shape[1] - x.shape[-1]
    if not at_least(spare, 0) or at_least(spare, group):
        raise Error(f"cannot multiply {shown(x.shape)} by {shown(scales.shape[1:])} groups of {group} weights")
    if not equal(spare, 0):
        x = pad(x, [0] * x.rank, [*[0] * (x.rank - 1), spare], "constant", const(0, x.dtype))
    return matmul(x, move_axis(weights, 0, 1))
