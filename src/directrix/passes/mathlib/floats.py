"""Small tools on the representation of floats."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

from ...ir.dtypes import DType
from ...ir.index import Size
from ...ir.loops import fold
from ...ir.scalar import Operand, Scalar, apply, const, select


def fma(a: Operand, b: Operand, c: Operand) -> Scalar:
    return apply("fma", a, b, c)


def at_least(x: Scalar, bound: float) -> Scalar:
    """Keeps NaN, and is one instruction on x86."""
    return select(x < bound, bound, x)


def at_most(x: Scalar, bound: float) -> Scalar:
    return select(x > bound, bound, x)


def polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    result: Scalar = const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def with_sign_of(magnitude: Scalar, x: Scalar) -> Scalar:
    signed = x.dtype.signed
    bits = (magnitude.reinterpret(signed) & signed.highest) | (x.reinterpret(signed) & signed.lowest)
    return bits.reinterpret(x.dtype)


def round_to_even(x: Scalar) -> Scalar:
    """For back ends with no instruction for it. Adding a large number pushes the fraction out."""
    large = 2.0**x.dtype.mantissa
    return select(abs(x) < large, with_sign_of(abs(x) + large - large, x), x)


def bias(dtype: DType) -> int:
    return (1 << dtype.bits - dtype.mantissa - 2) - 1


def in_parts(number: Fraction, dtype: DType, count: int) -> list[float]:
    """Floats whose sum is `number`, to `count` times their precision."""
    parts: list[float] = []
    for _ in range(count):
        parts.append(const(float(number - sum(map(Fraction, parts))), dtype).value)
    return parts


def power_of_two(exponent: Scalar, dtype: DType) -> Scalar:
    return ((exponent + bias(dtype)) << dtype.mantissa).reinterpret(dtype)


def remainder(a: Scalar, b: Scalar) -> Scalar:
    """Exact, with the sign of `a`. What a rounded quotient leaves over is exact, so each round gains a mantissa."""
    divisor, lift = abs(b), 2.0 ** bias(a.dtype)

    def shrink(_: Size, rest: Scalar) -> list[Scalar]:
        step = divisor
        for _attempt in range(2):
            step = select(abs(rest / step) < math.inf, step, step * lift)
        return [fma(with_sign_of(apply("floor", abs(rest / step)), -rest), step, rest)]

    start = select((abs(a) < math.inf) & (divisor > 0), abs(a), math.nan)
    (rest,) = fold(64, [start], shrink, lambda rest: abs(rest) >= divisor)
    return with_sign_of(select(rest < 0, rest + divisor, rest), a)
