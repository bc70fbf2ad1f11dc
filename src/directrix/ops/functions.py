"""Mathematical functions of one or two elements, beyond those that the IR has. Floats are float32 or float64."""

from __future__ import annotations

import math

from ..ir.dtypes import DType
from ..ir.loops import fold
from ..ir.scalar import Scalar, apply, const, is_nan, select

_LARGE = 1e9  # Beside this squared, 1 vanishes in every type.


def sign(x: Scalar) -> Scalar:
    """NaN stays NaN. The product with zero keeps that, and has no slope."""
    return select(x > 0, 1, select(x < 0, -1, x * 0))


def sign_or_zero(x: Scalar) -> Scalar:
    """`sign`, but NaN gives zero."""
    return select(is_nan(x), 0, sign(x))


def _odd(magnitude: Scalar, x: Scalar) -> Scalar:
    return select(x < 0, -magnitude, select(x.equals(0), x, magnitude))


def truncate(x: Scalar) -> Scalar:
    return _odd(apply("floor", abs(x)), x)


def round_half_away(x: Scalar) -> Scalar:
    whole = apply("floor", abs(x))
    return _odd(select(abs(x) - whole >= 0.5, whole + 1, whole), x)


def _remainder_crosses_zero(a: Scalar, b: Scalar) -> Scalar:
    rest = apply("rem", a, b)
    return rest.differs(0) & ((rest < 0) ^ (b < 0))


def floor_remainder(a: Scalar, b: Scalar) -> Scalar:
    """With the sign of `b`, as Python's `%`."""
    rest = apply("rem", a, b)
    rest = select(_remainder_crosses_zero(a, b), rest + b, rest)
    return select(rest.equals(0), select(b < 0, -0.0, const(0, b.dtype)), rest) if a.dtype.is_float else rest


def floor_divide(a: Scalar, b: Scalar) -> Scalar:
    """As Python's `//`. Flooring `a / b` would be wrong where the division rounds up to a whole number."""
    is_lower = _remainder_crosses_zero(a, b).to(a.dtype)
    if not a.dtype.is_float:
        return a / b - is_lower
    return select(b.equals(0), a / b, apply("round", (a - apply("rem", a, b)) / b) - is_lower)


def truncate_divide(a: Scalar, b: Scalar) -> Scalar:
    return truncate(a / b) if a.dtype.is_float else a / b


def midpoint(a: Scalar, b: Scalar) -> Scalar:
    """Never overflows. Integers round toward zero."""
    if a.dtype.is_float:
        return select(abs(a + b) < math.inf, (a + b) * 0.5, a * 0.5 + b * 0.5)
    below = (a & b) + ((a ^ b) >> 1)
    return below + select(below < 0, (a ^ b) & 1, 0)


def bit_count(x: Scalar) -> Scalar:
    bits, ones = x.to(x.dtype.unsigned), x.dtype.unsigned.highest
    bits = bits - ((bits >> 1) & ones // 3)
    bits = (bits & ones // 5) + ((bits >> 2) & ones // 5)
    return (((bits + (bits >> 4)) & ones // 17) * (ones // 255)) >> x.dtype.bits - 8


def power(base: Scalar, exponent: Scalar) -> Scalar:
    """In the type of `base`. A power of integers is exact."""
    if base.dtype.is_float:
        return apply("pow", base.widened(), exponent.to(base.dtype.widened)).to(base.dtype)
    if exponent.dtype.is_float:
        is_whole = apply("floor", exponent).equals(exponent)
        rounded = apply("pow", base.to(DType.FLOAT64), exponent.to(DType.FLOAT64)).to(base.dtype)
        return select(is_whole, power(base, exponent.to(DType.INT64)), rounded)

    def square(_: object, result: Scalar, factor: Scalar, rest: Scalar) -> tuple[Scalar, ...]:
        return select((rest & 1).differs(0), result * factor, result), factor * factor, rest >> 1

    start = [const(1, base.dtype), base, abs(exponent)]
    result = fold(exponent.dtype.bits, start, square, lambda result, factor, rest: rest > 0)[0]
    return select((exponent < 0) & abs(base).differs(1), 0, result)


def logarithm(x: Scalar, base: float) -> Scalar:
    """Taken in float64, so that a power of the base gives a whole number."""
    return (apply("log", x.to(DType.FLOAT64)) / math.log(base)).to(x.dtype)


def logit(x: Scalar) -> Scalar:
    return apply("log", x / (1 - x))


def tan(x: Scalar) -> Scalar:
    return apply("sin", x) / apply("cos", x)


def atan(x: Scalar) -> Scalar:
    return apply("atan2", x, 1)


def asin(x: Scalar) -> Scalar:
    return apply("atan2", x, apply("sqrt", (1 - x) * (1 + x)))


def acos(x: Scalar) -> Scalar:
    return apply("atan2", apply("sqrt", (1 - x) * (1 + x)), x)


def sinh(x: Scalar) -> Scalar:
    # From half the argument, as e**x overflows before sinh x does.
    grown = apply("expm1", abs(x) * 0.5)
    ratio = select(grown < _LARGE, grown / (grown + 1), 1)
    return _odd(0.5 * (grown + ratio) * (grown + 2 - ratio), x)


def cosh(x: Scalar) -> Scalar:
    root = apply("exp", abs(x) * 0.5)
    return 0.5 * root * root + 0.5 / root / root


def asinh(x: Scalar) -> Scalar:
    size = abs(x)
    argument = select(size > _LARGE, size - 1, size + size * size / (1 + apply("sqrt", 1 + size * size)))
    return _odd(apply("log1p", argument) + select(size > _LARGE, const(math.log(2), x.dtype), 0), x)


def acosh(x: Scalar) -> Scalar:
    argument = select(x > _LARGE, x - 1, x - 1 + apply("sqrt", x - 1) * apply("sqrt", x + 1))
    return apply("log1p", argument) + select(x > _LARGE, const(math.log(2), x.dtype), 0)


def atanh(x: Scalar) -> Scalar:
    return _odd(0.5 * apply("log1p", 2 * abs(x) / (1 - abs(x))), x)
