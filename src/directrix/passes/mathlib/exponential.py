"""Exponentials, logarithms, and the functions made of them."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache

import numpy as np

from ...ir.dtypes import DType
from ...ir.scalar import Apply, Const, Scalar, apply, const, select
from .floats import at_least, at_most, bias, fma, in_parts, polynomial, power_of_two, with_sign_of

_LN2 = sum((Fraction(2, n * 3**n) for n in range(1, 81, 2)), Fraction())


def _nodes(low: float, high: float, count: int) -> np.ndarray:
    """Chebyshev's, at which a least-squares fit is near the best for the worst case."""
    return low + (np.cos((np.arange(count) + 0.5) * np.pi / count) + 1) * (high - low) / 2


@cache
def _series(dtype: DType) -> list[float]:
    """The P for which e**x = 1 + x + x**2 * P(x), near 0. Fitting it saves float32 a term of Taylor's."""
    taylor = np.polynomial.Polynomial([1 / math.factorial(n) for n in range(2, 14)])
    if dtype is DType.FLOAT64:
        return list(map(float, taylor.coef))
    nodes = _nodes(-math.log(2) / 2, math.log(2) / 2, 40)
    return np.polynomial.polynomial.polyfit(nodes, taylor(nodes), 4, w=abs(nodes)).tolist()


def _shifter(dtype: DType) -> Scalar:
    """Adding this leaves the nearest integer in the low bits."""
    return const(1.5 * 2**dtype.mantissa, dtype)


def _split(x: Scalar) -> tuple[Scalar, Scalar]:
    """For e**x = 2**n * e**r, with r small: the shifter plus n, and r."""
    shifted, rest = fma(x, 1 / math.log(2), _shifter(x.dtype)), x
    for part in in_parts(_LN2, x.dtype, 2):
        rest = fma(shifted - _shifter(x.dtype), -part, rest)
    return shifted, rest


def _reduced_exp(x: Scalar) -> tuple[Scalar, Scalar]:
    """The integer n and the small p for which e**x = 2**n * (1 + p)."""
    (shifted, rest), dtype = _split(x), x.dtype
    exponent = shifted.reinterpret(dtype.signed) - _shifter(dtype).reinterpret(dtype.signed)
    return exponent, fma(rest * rest, polynomial(rest, _series(dtype)), rest)


def _within_range(x: Scalar) -> Scalar:
    """Beyond this, e**x is zero or infinite."""
    low, high = -(bias(x.dtype) + x.dtype.mantissa + 2), bias(x.dtype) + 1.25
    return at_most(at_least(x, low * math.log(2)), high * math.log(2))


def exp(x: Scalar) -> Scalar:
    exponent, small = _reduced_exp(_within_range(x))
    # Two factors, as one could not reach the subnormal numbers.
    half = power_of_two(exponent >> 1, x.dtype)
    return fma(small, half, half) * power_of_two(exponent - (exponent >> 1), x.dtype)


@cache
def _quintic(low: float, high: float, base: float) -> list[float]:
    """The polynomial that is `base**x` between `low` and `high`, to a relative 1e-7, and exactly 1 at 0."""
    xs = _nodes(low, high, 40)
    return [1, *np.polynomial.polynomial.polyfit(xs, (base**xs - 1) / xs, 4, w=abs(xs) / base**xs).tolist()]


def exp_in_parts(x: Scalar) -> tuple[Scalar, Scalar]:
    """The m and the whole n for which e**x = m * 2**n, in float32."""
    shifted, rest = _split(_within_range(x))
    return polynomial(rest, _quintic(-math.log(2) / 2, math.log(2) / 2, math.e)), shifted - _shifter(x.dtype)


def power_of_fraction(x: Scalar) -> Scalar:
    """2**x from 0 to 1, in float32."""
    return polynomial(x, _quintic(0, 1, 2))


def _saturation(dtype: DType) -> float:
    """Past this, e**-x vanishes beside 1."""
    return (dtype.mantissa + 3) * math.log(2)


def _moderate_expm1(x: Scalar) -> Scalar:
    exponent, small = _reduced_exp(x)
    scale = power_of_two(exponent, x.dtype)
    return fma(small, scale, scale - 1)


def expm1(x: Scalar) -> Scalar:
    limit = _saturation(x.dtype)
    return select(x > limit, exp(x), _moderate_expm1(at_most(at_least(x, -limit), limit)))


def tanh(x: Scalar) -> Scalar:
    below_one = _moderate_expm1(at_least(abs(x) * -2, -_saturation(x.dtype)))
    return with_sign_of(below_one / (below_one + 2), x)


@cache
def _erf_exponent(dtype: DType) -> tuple[float, list[float]]:
    """The end of erf's range, and the P for which erfc(x) = e**(x * P(2 * x / end - 1))."""
    end, degree = (4.0, 8) if dtype is DType.FLOAT32 else (6.0, 26)
    nodes = _nodes(-1, 1, 400)
    xs = (nodes + 1) * end / 2
    values = [(math.log1p(-math.erf(x)) if x < 1 else math.log(math.erfc(x))) / x for x in xs]
    sensitivity = np.array([x * math.erfc(x) / math.erf(x) for x in xs])
    weights = sensitivity + (1e-4 if dtype is DType.FLOAT32 else 1e-6)
    fitted = np.polynomial.chebyshev.chebfit(nodes, values, degree, w=weights)
    residual = values - np.polynomial.chebyshev.chebval(nodes, fitted)
    fitted += np.polynomial.chebyshev.chebfit(nodes, residual, degree, w=weights)
    return end, np.polynomial.chebyshev.cheb2poly(fitted).tolist()


def erf(x: Scalar) -> Scalar:
    end, coefficients = _erf_exponent(x.dtype)
    size = at_most(abs(x), end)
    fitted = with_sign_of(_moderate_expm1(size * polynomial(fma(size, 2 / end, -1), coefficients)), x)
    if x.dtype is DType.FLOAT32:
        return fitted
    # A fit made in float64 cannot reach float64's last bits where erf is small.
    series = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(19)]
    return select(size < 1, x * polynomial(x * x, series), fitted)


@cache
def _erfc_exponent(degree: int) -> list[float]:
    """The P for which erfc(x) = 2**(x * P(x)). At degrees 4 and 7 it keeps falling past its range."""
    xs = _nodes(0, 4, 200)
    values = np.array([math.erfc(x) for x in xs])
    return np.polynomial.polynomial.polyfit(xs, np.log2(values) / xs, degree, w=xs * values**0.5).tolist()


def one_plus_erf(x: Scalar, exp2: Callable[[Scalar], Scalar], degree: int) -> Scalar:
    """For a machine with a quick `exp2`. The error is absolute: 1e-5 at degree 4, and 3e-7 at 7."""
    scale = 1.0
    match x:
        case Apply("mul" | "div" as operation, _, (unscaled, Const(_, factor))) if 0.25 <= factor <= 4:
            x, scale = unscaled, factor if operation == "mul" else 1 / factor
    coefficients = [each * scale**power for power, each in enumerate(_erfc_exponent(degree), 1)]
    tail = exp2(abs(x) * polynomial(abs(x), coefficients))
    return select(x < 0, tail, 2 - tail)


def _reduced_log(x: Scalar) -> tuple[Scalar, Scalar, Scalar, Scalar]:
    """With x = 2**n * (1 + f) and s = f / (2 + f): n, f, s, and the t for which log(1 + f) = s * (2 + s**2 * t)."""
    dtype, signed = x.dtype, x.dtype.signed
    is_subnormal = x < 2.0 ** (1 - bias(dtype))
    bits = select(is_subnormal, x * 2.0**dtype.mantissa, x).reinterpret(signed)
    exponent = (bits - const(math.sqrt(0.5), dtype).reinterpret(signed)) >> dtype.mantissa
    excess = (bits - (exponent << dtype.mantissa)).reinterpret(dtype) - 1
    s = excess / (excess + 2)
    series = polynomial(s * s, [2 / n for n in range(3, 11 if dtype is DType.FLOAT32 else 25, 2)])
    return select(is_subnormal, exponent - dtype.mantissa, exponent).to(DType.INT32).to(dtype), excess, s, series


def log(x: Scalar) -> Scalar:
    exponent, excess, s, series = _reduced_log(x)
    # 2s is f - s * f, which keeps the exact f as the leading term.
    result = fma(s, fma(s * s, series, -excess), excess)
    for part in reversed(in_parts(_LN2, x.dtype, 2)):
        result = fma(exponent, part, result)
    special = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, special)


def log1p(x: Scalar) -> Scalar:
    rounded = x + 1
    return log(rounded) + select((rounded > 0) & (rounded < math.inf), (x - (rounded - 1)) / rounded, 0)


# The exponents that normalisations use, as functions of the base and its square root.
_ROOTS: dict[float, Callable[[Scalar, Scalar], Scalar]] = {
    0.5: lambda _, root: root,
    -0.5: lambda _, root: 1 / root,
    0.75: lambda _, root: root * apply("sqrt", root),
    -0.75: lambda _, root: 1 / (root * apply("sqrt", root)),
    1.5: lambda x, root: x * root,
    -1: lambda x, _: 1 / x,
}


def _positive_power(x: Scalar, y: Scalar) -> Scalar:
    """The logarithm's rounding error grows with the result's exponent, so it needs more bits than the result has."""
    if isinstance(y, Const) and y.value in _ROOTS:
        return _ROOTS[y.value](x, apply("sqrt", x))
    if x.dtype is DType.FLOAT32:
        return exp(y.to(DType.FLOAT64) * log(x.to(DType.FLOAT64))).to(x.dtype)
    exponent, excess, s, series = _reduced_log(x)
    high, low = in_parts(_LN2, x.dtype, 2)
    logarithm = log(x)
    lost_in_s = fma(-s, excess, excess - 2 * s) / (excess + 2)
    lost = fma(s * s * s, series, fma(exponent, high, -logarithm) + 2 * s) + fma(exponent, low, 2 * lost_in_s)
    product = y * logarithm
    correction = fma(y, lost, fma(y, logarithm, -product))
    result = exp(product)
    return select((result > 0) & (result < math.inf), fma(result, correction, result), result)


def power(x: Scalar, y: Scalar) -> Scalar:
    magnitude = _positive_power(abs(x), y)
    is_whole = apply("floor", y).equals(y)
    is_odd = is_whole & apply("floor", y * 0.5).differs(y * 0.5)
    result = select(is_odd, with_sign_of(magnitude, x), magnitude)
    result = select((x < 0) & (x > -math.inf) & ~is_whole, math.nan, result)
    return select(y.equals(0) | x.equals(1) | (x.equals(-1) & abs(y).equals(math.inf)), 1, result)
