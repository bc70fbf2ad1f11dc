"""Transcendental functions as expressions, for float32 and float64, accurate to a few ulp.

Every back end vectorises them like any other arithmetic. Coefficients are derived here, from series or by fitting.
"""

from collections.abc import Callable

from ...ir.scalar import Scalar
from .circular import atan2, cos, sin
from .exponential import erf, exp, expm1, log, log1p, power, tanh
from .floats import remainder

LIBRARY: dict[str, Callable[..., Scalar]] = {
    **{function.__name__: function for function in (exp, expm1, log, log1p, tanh, erf, sin, cos)},
    "atan2": atan2,
    "pow": power,
    "rem": remainder,
}
