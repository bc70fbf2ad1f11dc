"""Sine, cosine and the arc tangent."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache

from ...ir.dtypes import DType
from ...ir.index import Size
from ...ir.loops import fold
from ...ir.scalar import Scalar, apply, const, pick, select
from .floats import fma, in_parts, polynomial, with_sign_of

_BITS = 1300
_LARGE = 2.0**45  # Up to here, three multiples of pi / 2 reduce an argument.
_LIFT = 300  # Keeps the last pieces of 2 / pi from underflowing.


@cache
def _half_pi() -> Fraction:
    def arc_cotangent(n: int) -> int:
        return sum((-1) ** k * (1 << _BITS) // ((2 * k + 1) * n ** (2 * k + 1)) for k in range(_BITS // 4))

    return Fraction(8 * arc_cotangent(5) - 2 * arc_cotangent(239), 1 << _BITS)


def _modulo_four(x: Scalar) -> Scalar:
    return fma(apply("round", x * 0.25), -4, x)


def _reduced_large(x: Scalar, count: int) -> Scalar:
    """A small angle that equals `x`. Whole turns drop out of its exact product with each piece of 2 / pi."""
    pieces, lowered = in_parts(2**_LIFT / _half_pi(), x.dtype, count), x * 2.0**-_LIFT

    def add_piece(turn: Size, total: Scalar) -> list[Scalar]:
        piece = pick([const(value, x.dtype) for value in pieces], turn)
        high = lowered * piece
        return [_modulo_four(total + _modulo_four(high) + _modulo_four(fma(lowered, piece, -high)))]

    (quarter_turns,) = fold(count, [const(0, x.dtype)], add_piece, lambda _: abs(x) > _LARGE)
    return select(abs(x) > _LARGE, quarter_turns * (math.pi / 2), x)


def _sine(x: Scalar, quarter_turns: int) -> Scalar:
    dtype, is_single = x.dtype, x.dtype is DType.FLOAT32
    rest, shifter = _reduced_large(x.to(DType.FLOAT64), 4 if is_single else 22), 1.5 * 2**52
    shifted = fma(rest, 2 / math.pi, shifter)
    for part in in_parts(_half_pi(), DType.FLOAT64, 2 if is_single else 3):
        rest = fma(shifted - shifter, -part, rest)
    quadrant, angle = shifted.reinterpret(DType.INT64).to(dtype.signed) + quarter_turns, rest.to(dtype)
    square, last = angle * angle, 12 if is_single else 20
    odd, even = ([(-1) ** (n // 2) / math.factorial(n) for n in range(first, last, 2)] for first in (3, 0))
    value = select(
        (quadrant & 1).equals(0), fma(angle * square, polynomial(square, odd), angle), polynomial(square, even)
    )
    return select((quadrant & 2).equals(0), value, -value)


def sin(x: Scalar) -> Scalar:
    return select(x.equals(0), x, _sine(x, 0))


def cos(x: Scalar) -> Scalar:
    return _sine(x, 1)


def atan2(y: Scalar, x: Scalar) -> Scalar:
    is_steep = abs(y) > abs(x)
    small, large = select(is_steep, abs(x), abs(y)), select(is_steep, abs(y), abs(x))
    ratio = select(small.equals(large), (large > 0).to(x.dtype), small / large)
    is_past_half = ratio > math.tan(math.pi / 8)
    tangent = select(is_past_half, (ratio - 1) / (ratio + 1), ratio)
    series = [(-1) ** n / (2 * n + 1) for n in range(1, 9 if x.dtype is DType.FLOAT32 else 21)]
    angle = fma(tangent * tangent * tangent, polynomial(tangent * tangent, series), tangent)
    angle = select(is_past_half, angle + math.pi / 4, angle)
    angle = select(is_steep, math.pi / 2 - angle, angle)
    return with_sign_of(select(x.reinterpret(x.dtype.signed) < 0, math.pi - angle, angle), y)
