"""Transcendental functions as branch-free expressions, for float32 and float64, accurate to a few ulp.

Every back end vectorises them like any other arithmetic. Coefficients are derived here, from series or by fitting.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache

import numpy as np

from ..ir.dtypes import DType
from ..ir.scalar import Operand, Scalar, apply, const, select

_LN2 = 2 * sum(Fraction(1, n * 3**n) for n in range(1, 81, 2))


def _fma(a: Operand, b: Operand, c: Operand) -> Scalar:
    return apply("fma", a, b, c)


def at_least(x: Scalar, bound: float) -> Scalar:
    """Keeps NaN, and is one instruction on x86."""
    return select(x < bound, bound, x)


def at_most(x: Scalar, bound: float) -> Scalar:
    return select(x > bound, bound, x)


def _polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    result: Scalar = const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = _fma(result, x, coefficient)
    return result


def _with_sign_of(magnitude: Scalar, x: Scalar) -> Scalar:
    signed = x.dtype.signed
    bits = (magnitude.reinterpret(signed) & signed.highest) | (x.reinterpret(signed) & signed.lowest)
    return bits.reinterpret(x.dtype)


def round_to_even(x: Scalar) -> Scalar:
    """For back ends with no instruction for it. Adding a large number pushes the fraction out."""
    large = 2.0**x.dtype.mantissa
    return select(abs(x) < large, _with_sign_of(abs(x) + large - large, x), x)


def _bias(dtype: DType) -> int:
    return (1 << dtype.bits - dtype.mantissa - 2) - 1


def _in_two_parts(number: Fraction, dtype: DType) -> tuple[float, float]:
    high = const(float(number), dtype).value
    return high, float(number - Fraction(high))


def _power_of_two(exponent: Scalar, dtype: DType) -> Scalar:
    return ((exponent + _bias(dtype)) << dtype.mantissa).reinterpret(dtype)


def _reduced_exp(x: Scalar) -> tuple[Scalar, Scalar]:
    """The integer n and the small p for which e**x = 2**n * (1 + p)."""
    dtype = x.dtype
    # Adding this leaves the nearest integer in the low bits.
    shifter = const(1.5 * 2**dtype.mantissa, dtype)
    shifted = _fma(x, 1 / math.log(2), shifter)
    rest = x
    for part in _in_two_parts(_LN2, dtype):
        rest = _fma(shifted - shifter, -part, rest)
    series = [1 / math.factorial(n) for n in range(2, 8 if dtype is DType.FLOAT32 else 14)]
    exponent = shifted.reinterpret(dtype.signed) - shifter.reinterpret(dtype.signed)
    return exponent, _fma(rest * rest, _polynomial(rest, series), rest)


def _overflow(dtype: DType) -> float:
    return (_bias(dtype) + 1.25) * math.log(2)


def _exp(x: Scalar) -> Scalar:
    dtype = x.dtype
    underflow = -(_bias(dtype) + dtype.mantissa + 2) * math.log(2)
    exponent, small = _reduced_exp(at_most(at_least(x, underflow), _overflow(dtype)))
    # Two factors, as one could not reach the subnormal numbers.
    half = _power_of_two(exponent >> 1, dtype)
    return _fma(small, half, half) * _power_of_two(exponent - (exponent >> 1), dtype)


def _saturation(dtype: DType) -> float:
    """Past this, e**-x vanishes beside 1."""
    return (dtype.mantissa + 3) * math.log(2)


def _moderate_expm1(x: Scalar) -> Scalar:
    exponent, small = _reduced_exp(x)
    scale = _power_of_two(exponent, x.dtype)
    return _fma(small, scale, scale - 1)


def _expm1(x: Scalar) -> Scalar:
    limit = _saturation(x.dtype)
    return select(x > limit, _exp(x), _moderate_expm1(at_most(at_least(x, -limit), limit)))


def _tanh(x: Scalar) -> Scalar:
    below_one = _moderate_expm1(at_least(abs(x) * -2, -_saturation(x.dtype)))
    return _with_sign_of(below_one / (below_one + 2), x)


@cache
def _erf_exponent(dtype: DType) -> tuple[float, list[float]]:
    """The end of erf's range, and the P for which erfc(x) = e**(x * P(2 * x / end - 1))."""
    end, degree = (4.0, 8) if dtype is DType.FLOAT32 else (6.0, 26)
    nodes = np.cos((np.arange(400) + 0.5) * np.pi / 400)
    xs = (nodes + 1) * end / 2
    values = [(math.log1p(-math.erf(x)) if x < 1 else math.log(math.erfc(x))) / x for x in xs]
    sensitivity = np.array([x * math.erfc(x) / math.erf(x) for x in xs])
    weights = sensitivity + (1e-4 if dtype is DType.FLOAT32 else 1e-6)
    fitted = np.polynomial.chebyshev.chebfit(nodes, values, degree, w=weights)
    residual = values - np.polynomial.chebyshev.chebval(nodes, fitted)
    fitted += np.polynomial.chebyshev.chebfit(nodes, residual, degree, w=weights)
    return end, np.polynomial.chebyshev.cheb2poly(fitted).tolist()


def _erf(x: Scalar) -> Scalar:
    end, coefficients = _erf_exponent(x.dtype)
    size = at_most(abs(x), end)
    return _with_sign_of(_moderate_expm1(size * _polynomial(_fma(size, 2 / end, -1), coefficients)), x)


def _log(x: Scalar) -> Scalar:
    dtype, signed = x.dtype, x.dtype.signed
    is_subnormal = x < 2.0 ** (1 - _bias(dtype))
    bits = select(is_subnormal, x * 2.0**dtype.mantissa, x).reinterpret(signed)
    exponent = (bits - const(math.sqrt(0.5), dtype).reinterpret(signed)) >> dtype.mantissa
    excess = (bits - (exponent << dtype.mantissa)).reinterpret(dtype) - 1
    # log(1 + f) = 2 atanh(s) = f - s * (f - 2 s**2 / 3 - ...), where s = f / (2 + f).
    s = excess / (excess + 2)
    series = _polynomial(s * s, [2 / n for n in range(3, 11 if dtype is DType.FLOAT32 else 23, 2)])
    result = _fma(s, _fma(s * s, series, -excess), excess)
    power = select(is_subnormal, exponent - dtype.mantissa, exponent).to(DType.INT32).to(dtype)
    for part in reversed(_in_two_parts(_LN2, dtype)):
        result = _fma(power, part, result)
    special = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, special)


def _log1p(x: Scalar) -> Scalar:
    rounded = x + 1
    return _log(rounded) + select((rounded > 0) & (rounded < math.inf), (x - (rounded - 1)) / rounded, 0)


def _pow(x: Scalar, y: Scalar) -> Scalar:
    # The logarithm's error grows with the exponent, so float32 takes the detour through float64.
    magnitude = _exp(y.to(DType.FLOAT64) * _log(abs(x).to(DType.FLOAT64))).to(x.dtype)
    is_whole = apply("floor", y).equals(y)
    is_odd = is_whole & apply("floor", y * 0.5).differs(y * 0.5)
    result = select(is_odd, _with_sign_of(magnitude, x), magnitude)
    result = select((x < 0) & (x > -math.inf) & ~is_whole, math.nan, result)
    return select(y.equals(0) | x.equals(1) | (x.equals(-1) & abs(y).equals(math.inf)), 1, result)


LIBRARY: dict[str, Callable[..., Scalar]] = {
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "tanh": _tanh,
    "erf": _erf,
    "pow": _pow,
}
