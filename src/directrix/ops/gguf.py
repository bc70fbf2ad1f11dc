"""The block formats of GGUF files. Each is a function from a block and a position in it to a float32."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ..ir.build import constant, tabulate
from ..ir.dtypes import Coding, DType
from ..ir.graph import Tensor
from ..ir.index import Size, ceil_div
from ..ir.scalar import Scalar, as_scalar, const, reaches, select
from .codings import FORMATS as CODINGS

_WORD, _REAL = DType.INT32, DType.FLOAT32
_NONLINEAR_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)

# The table of points, one to a row, that a format of this name picks from.
Grids = Callable[[str], Tensor]


def _bits(word: Scalar, first: Size, count: int) -> Scalar:
    return (word >> as_scalar(first, _WORD)) & (1 << count) - 1


@dataclass(frozen=True)
class Block:
    data: Tensor
    start: Size
    grids: Grids

    def word(self, at: Size, length: int = 1) -> Scalar:
        value: Scalar = const(0, _WORD)
        for byte in range(length):
            value |= self.data[self.start + at + byte].to(_WORD) << 8 * byte
        return value

    def half(self, at: Size) -> Scalar:
        return _as_half(self.word(at, 2))

    def signed(self, at: Size) -> Scalar:
        return self.data[self.start + at].to(DType.INT8).to(_REAL)

    def field(self, at: Size, number: Size, bits: int, run: int = 1) -> Scalar:
        """One of the fields that begin at `at`. They fill the lowest bits of `run` bytes, then the next, and so on."""
        per_byte = 8 // bits
        return _bits(
            self.word(at + number // (run * per_byte) * run + number % run), number // run % per_byte * bits, bits
        )

    def point(self, grid: str, index: Scalar, at: Size) -> Scalar:
        table = self.grids(grid)
        return table[index, at % table.shape[1]]


def _as_half(word: Scalar) -> Scalar:
    return word.to(DType.UINT16).reinterpret(DType.FLOAT16).to(_REAL)


def _real(level: Scalar, offset: float = 0) -> Scalar:
    return level.to(_REAL) - offset


def _five_bits(b: Block, at: int, j: Size) -> Scalar:
    return b.field(at + 4, j, 4, 16) | b.field(at, j, 1) << 4


def _nonlinear(level: Scalar) -> Scalar:
    return constant(_NONLINEAR_LEVELS, _REAL)[level]


def _q2_k(b: Block, j: Size) -> Scalar:
    scale, floor = (b.half(80 + 2 * part) * _real(_bits(b.word(j // 16), 4 * part, 4)) for part in range(2))
    return scale * _real(b.field(16, j, 2, 32)) - floor


def _q3_k(b: Block, j: Size) -> Scalar:
    scale = b.field(96, j // 16, 4, 8) | b.field(104, j // 16, 2, 4) << 4
    return b.half(108) * _real(scale, 32) * _real(b.field(32, j, 2, 32) | b.field(0, j, 1, 32) << 2, 4)


def _with_six_bit_scales(b: Block, j: Size, level: Scalar) -> Scalar:
    def factor(part: int) -> Scalar:
        shared = b.word(4 + 4 * part + j // 32 % 4)
        later = _bits(b.word(12 + j // 32 % 4), 4 * part, 4) | (shared >> 6) << 4
        return b.half(2 * part) * _real(select(reaches(j, 128), later, shared & 63))

    return factor(0) * _real(level) - factor(1)


def _q6_k(b: Block, j: Size) -> Scalar:
    return b.half(208) * b.signed(192 + j // 16) * _real(b.field(0, j, 4, 64) | b.field(128, j, 2, 32) << 4, 32)


def _iq4_xs(b: Block, j: Size) -> Scalar:
    scale = b.field(4, j // 32, 4) | b.field(2, j // 32, 2) << 4
    return b.half(0) * _real(scale, 32) * _nonlinear(b.field(8, j, 4, 16))


def _negated_if(bit: Scalar, value: Scalar) -> Scalar:
    return select(bit.equals(0), value, -value)


def _even_signs(seven: Scalar, j: Size, value: Scalar) -> Scalar:
    """Seven of eight signs are stored. The last makes the number of negative values even."""
    parity = seven
    for shift in (4, 2, 1):
        parity ^= parity >> shift
    return _negated_if(_bits(seven | (parity & 1) << 7, j % 8, 1), value)


def _with_signs_and_scale(b: Block, word: Scalar, j: Size, unit: float, point: Scalar) -> Scalar:
    scale = b.half(0) * _real(_bits(word, 28, 4), -0.5) * unit
    return _even_signs(_bits(word, j // 8 % 4 * 7, 7), j, scale * point)


def _iq2_xxs(b: Block, j: Size) -> Scalar:
    point = b.point("iq2xxs", b.word(2 + j // 32 * 8 + j // 8 % 4), j)
    return _with_signs_and_scale(b, b.word(6 + j // 32 * 8, 4), j, 0.25, point)


def _iq3_xxs(b: Block, j: Size) -> Scalar:
    return _with_signs_and_scale(b, b.word(66 + j // 32 * 4, 4), j, 0.5, b.point("iq3xxs", b.word(2 + j // 4), j))


def _iq2_xs(b: Block, j: Size) -> Scalar:
    word, scale = b.word(2 + j // 8 * 2, 2), b.half(0) * _real(b.field(66, j // 16, 4), -0.5) * 0.25
    return _even_signs(word >> 9, j, scale * b.point("iq2xs", word & 511, j))


def _iq2_s(b: Block, j: Size) -> Scalar:
    point = b.point("iq2s", b.word(2 + j // 8) | b.field(66, j // 8, 2) << 8, j)
    return _negated_if(b.field(34, j, 1), b.half(0) * _real(b.field(74, j // 16, 4), -0.5) * 0.25 * point)


def _odd(number: Scalar) -> Scalar:
    return _real(2 * number + 1)


def _iq3_s(b: Block, j: Size) -> Scalar:
    point = b.point("iq3s", b.word(2 + j // 4) | b.field(66, j // 4, 1) << 8, j)
    return _negated_if(b.field(74, j, 1), b.half(0) * _odd(b.field(106, j // 32, 4)) * point)


def _shifted_point(b: Block, index: Scalar, j: Size, sign: Scalar) -> Scalar:
    return b.point("iq1s", index, j) + _negated_if(sign, const(0.125, _REAL))


def _iq1_s(b: Block, j: Size) -> Scalar:
    word = b.word(34 + j // 32 * 2, 2)
    index = b.word(2 + j // 8) | _bits(word, j // 8 % 4 * 3, 3) << 8
    return b.half(0) * _odd(_bits(word, 12, 3)) * _shifted_point(b, index, j, word >> 15)


def _iq1_m(b: Block, j: Size) -> Scalar:
    # The block's scale is spread over the top nibbles of the four words that hold the groups' scales.
    nibbles = [(b.word(49 + 2 * part) >> 4) << 4 * part for part in range(4)]
    scale = _as_half(nibbles[0] | nibbles[1] | nibbles[2] | nibbles[3])
    high, group = b.field(32, j // 8, 4), _bits(b.word(48 + j // 64 * 2, 2), j // 16 % 4 * 3, 3)
    return scale * _odd(group) * _shifted_point(b, b.word(j // 8) | (high & 7) << 8, j, high >> 3)


def _tq1_0(b: Block, j: Size) -> Scalar:
    """A byte is a fraction of 256, whose first ternary digits are the values."""
    runs = ((0, 32, 5), (32, 16, 5), (48, 4, 4))
    places = [(start + at, 3**digit) for start, run, digits in runs for digit in range(digits) for at in range(run)]
    table = constant(places, _WORD)
    byte = b.data[table[j, 0].to(DType.INT64) + b.start].to(_WORD)
    return b.half(52) * _real((byte * table[j, 1] & 255) * 3 >> 8, 1)


def _twice_float4(code: Scalar) -> Scalar:
    """Negative zero is plain zero here."""
    return CODINGS[Coding.FLOAT4E2M1].decode(code) * 2 + 0.0


def _mxfp4(b: Block, j: Size) -> Scalar:
    exponent = b.word(0)
    half_scale = select(exponent < 2, const(1 << 21, _WORD) << exponent, exponent - 1 << 23).reinterpret(_REAL)
    return half_scale * _twice_float4(b.field(1, j, 4, 16))


def _nvfp4(b: Block, j: Size) -> Scalar:
    code = b.word(j // 16)
    scale = CODINGS[Coding.FLOAT8E4M3FN].decode(code & 127)
    scale = select(code.equals(127), 0, select(code.equals(255), 480, scale))
    return scale * 0.5 * _twice_float4(b.field(4, j, 4, 8))


class Format(NamedTuple):
    elements: int
    bytes: int
    element: Callable[[Block, Size], Scalar]

    def dequantize(self, data: Tensor, grids: Grids) -> Tensor:
        """Flat bytes to [blocks, elements]."""
        shape = (ceil_div(data.size, self.bytes), self.elements)
        return tabulate(shape, lambda block, at: self.element(Block(data, block * self.bytes, grids), at))


FORMATS = {
    "q1_0": Format(128, 18, lambda b, j: _negated_if(b.field(2, j, 1), -b.half(0))),
    "q2_0": Format(64, 18, lambda b, j: b.half(0) * _real(b.field(2, j, 2), 1)),
    "q4_0": Format(32, 18, lambda b, j: b.half(0) * _real(b.field(2, j, 4, 16), 8)),
    "q4_1": Format(32, 20, lambda b, j: b.half(0) * _real(b.field(4, j, 4, 16)) + b.half(2)),
    "q5_0": Format(32, 22, lambda b, j: b.half(0) * _real(_five_bits(b, 2, j), 16)),
    "q5_1": Format(32, 24, lambda b, j: b.half(0) * _real(_five_bits(b, 4, j)) + b.half(2)),
    "q8_0": Format(32, 34, lambda b, j: b.half(0) * b.signed(2 + j)),
    "q8_1": Format(32, 36, lambda b, j: b.half(0) * b.signed(4 + j)),
    "q2_k": Format(256, 84, _q2_k),
    "q3_k": Format(256, 110, _q3_k),
    "q4_k": Format(256, 144, lambda b, j: _with_six_bit_scales(b, j, b.field(16, j, 4, 32))),
    "q5_k": Format(
        256, 176, lambda b, j: _with_six_bit_scales(b, j, b.field(48, j, 4, 32) | b.field(16, j, 1, 32) << 4)
    ),
    "q6_k": Format(256, 210, _q6_k),
    "q8_k": Format(256, 292, lambda b, j: b.word(0, 4).reinterpret(_REAL) * b.signed(4 + j)),
    "iq1_s": Format(256, 50, _iq1_s),
    "iq1_m": Format(256, 56, _iq1_m),
    "iq2_xxs": Format(256, 66, _iq2_xxs),
    "iq2_xs": Format(256, 74, _iq2_xs),
    "iq2_s": Format(256, 82, _iq2_s),
    "iq3_xxs": Format(256, 98, _iq3_xxs),
    "iq3_s": Format(256, 110, _iq3_s),
    "iq4_nl": Format(32, 18, lambda b, j: b.half(0) * _nonlinear(b.field(2, j, 4, 16))),
    "iq4_xs": Format(256, 136, _iq4_xs),
    "tq1_0": Format(256, 54, _tq1_0),
    "tq2_0": Format(256, 66, lambda b, j: b.half(64) * _real(b.field(0, j, 2, 32), 1)),
    "mxfp4": Format(32, 17, _mxfp4),
    "nvfp4": Format(64, 36, _nvfp4),
}
