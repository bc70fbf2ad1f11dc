"""Arithmetic on complex64 tensors, which are held as uint64: the real part's bits, and above them the imaginary's."""

from __future__ import annotations

from collections.abc import Callable

from ..ir.build import tabulate
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.scalar import Scalar, apply, const
from .elementwise import elementwise
from .linear import matmul

Pair = tuple[Scalar, Scalar]

_PART, _WORD, _BOTH = DType.FLOAT32, DType.UINT32, DType.UINT64
_WIDE = DType.FLOAT64  # The squares of float32 parts cannot overflow in it.


def _joined(real: Scalar, imaginary: Scalar) -> Scalar:
    low, high = (part.to(_PART).reinterpret(_WORD).to(_BOTH) for part in (real, imaginary))
    return low | high << 32


def _parts(bits: Scalar) -> Pair:
    return bits.to(_WORD).reinterpret(_PART).to(_WIDE), (bits >> 32).to(_WORD).reinterpret(_PART).to(_WIDE)


def from_pairs(x: Tensor) -> Tensor:
    return tabulate(x.shape[:-1], lambda *at: _joined(x[(*at, 0)], x[(*at, 1)]))


def from_real(x: Tensor) -> Tensor:
    return elementwise(lambda value: _joined(value, const(0, _PART)), x)


def combine(function: Callable[..., Pair | Scalar], *operands: Tensor) -> Tensor:
    """`function` takes a (real, imaginary) pair for each operand, and returns such a pair or one value."""

    def element(*values: Scalar) -> Scalar:
        result = function(*map(_parts, values))
        return result if isinstance(result, Scalar) else _joined(*result)

    return elementwise(element, *operands)


def rounded(x: Tensor, dtype: DType) -> Tensor:
    return x if dtype is _PART else combine(lambda z: (z[0].to(dtype), z[1].to(dtype)), x)


def add(a: Pair, b: Pair, factor: float = 1) -> Pair:
    return a[0] + b[0] * factor, a[1] + b[1] * factor


def multiply(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def divide(a: Pair, b: Pair) -> Pair:
    (real, imaginary), norm = multiply(a, (b[0], -b[1])), b[0] * b[0] + b[1] * b[1]
    return real / norm, imaginary / norm


def modulus(z: Pair) -> Scalar:
    return apply("sqrt", z[0] * z[0] + z[1] * z[1])


def exponential(z: Pair) -> Pair:
    return apply("exp", z[0]) * apply("cos", z[1]), apply("exp", z[0]) * apply("sin", z[1])


def are_equal(a: Pair, b: Pair) -> Scalar:
    return a[0].equals(b[0]) & a[1].equals(b[1])


def matrix_product(a: Tensor, b: Tensor) -> Tensor:
    left, right = ([combine(lambda z: z[0].to(_PART), x), combine(lambda z: z[1].to(_PART), x)] for x in (a, b))
    products = (matmul(first, second) for first in left for second in right)
    return elementwise(lambda rr, ri, ir, ii: _joined(rr - ii, ri + ir), *products)
