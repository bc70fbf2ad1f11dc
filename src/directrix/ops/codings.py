"""Numbers of eight bits and fewer that no processor computes in: to and from their codes, in the low bits of a byte."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ..ir.build import coded
from ..ir.dtypes import Coding, DType, ElementType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.scalar import Scalar, apply, const, is_nan, maximum, minimum, select
from .elementwise import cast, elementwise

_BYTE, _WORD, _REAL = DType.UINT8, DType.INT32, DType.FLOAT32
_BIASES = {DType.FLOAT32: 127, DType.FLOAT64: 1023}


@dataclass(frozen=True)
class Rounding:
    """Whether a value out of range becomes the nearest finite one, and which way a power of two is sought."""

    saturates: bool = True
    # The share of the gap between two powers of two from which a value goes to the greater.
    threshold: float = 0.0


@dataclass(frozen=True)
class SmallInteger:
    bits: int
    holder: DType

    def decode(self, code: Scalar) -> Scalar:
        spare = 8 - self.bits
        return (code.to(self.holder) << spare) >> spare

    def encode(self, value: Scalar, _: Rounding) -> Scalar:
        """Integers wrap. ONNX leaves a float out of range undefined, but its tests expect zero."""
        if value.dtype.is_float:
            value = value.to(self.holder)
            value = select(value.equals(self.decode(value)), value, 0)
        return value.to(_BYTE) & (1 << self.bits) - 1


@dataclass(frozen=True)
class SmallFloat:
    """`largest`, `infinity` and `nan` are codes. A NaN that is the sign bit alone takes the place of negative zero."""

    bits: int
    mantissa: int
    bias: int
    largest: int
    nan: int | None = None
    infinity: int | None = None

    @property
    def sign(self) -> int:
        return 1 << self.bits - 1

    @property
    def smallest(self) -> float:
        return 2.0 ** (1 - self.bias - self.mantissa)

    def decode(self, code: Scalar) -> Scalar:
        code = code.to(_WORD)
        magnitude = code & self.sign - 1
        normal = (magnitude << _REAL.mantissa - self.mantissa) + (_BIASES[_REAL] - self.bias << _REAL.mantissa)
        value = select(magnitude < 1 << self.mantissa, magnitude.to(_REAL) * self.smallest, normal.reinterpret(_REAL))
        if self.nan:
            value = select(
                code.equals(self.nan) if self.nan == self.sign else magnitude > self.largest, math.nan, value
            )
        if self.infinity:
            value = select(magnitude.equals(self.infinity), math.inf, value)
        return select((code & self.sign).equals(0), value, -value)

    def encode(self, value: Scalar, rounding: Rounding) -> Scalar:
        """To the nearest, and halves to even."""
        real = DType.FLOAT64 if value.dtype is DType.FLOAT64 else _REAL
        value = value.to(real)
        bits, dropped = abs(value).reinterpret(real.unsigned), real.mantissa - self.mantissa
        kept = (bits + ((1 << dropped - 1) - 1) + ((bits >> dropped) & 1)) >> dropped
        normal = kept.to(_WORD) - (_BIASES[real] - self.bias << self.mantissa)
        subnormal = apply("round", abs(value) * (1 / self.smallest)).to(_WORD)
        magnitude = select(abs(value) < 2.0 ** (1 - self.bias), subnormal, normal)
        overflow = self.largest if rounding.saturates or not self.nan else self.infinity or self.nan
        magnitude = select(is_nan(value), self.nan or 0, minimum(magnitude, overflow))
        is_negative = value.reinterpret(real.signed) < 0
        if self.nan == self.sign:
            is_negative &= magnitude.differs(0)
        return select(is_negative, magnitude | self.sign, magnitude).to(_BYTE)


class PowerOfTwo:
    """A biased exponent alone. It has no sign and no zero."""

    bits, _BIAS, _NAN = 8, 127, 255

    def decode(self, code: Scalar) -> Scalar:
        # The least of them is subnormal in float32.
        bits = maximum(code.to(_WORD) << _REAL.mantissa, 1 << _REAL.mantissa - 1)
        return select(code.equals(self._NAN), math.nan, bits.reinterpret(_REAL))

    def encode(self, value: Scalar, rounding: Rounding) -> Scalar:
        real = DType.FLOAT64
        value, gap = abs(value.to(real)), 1 << real.mantissa
        inside = minimum(maximum(value, 2.0**-self._BIAS), 2.0**self._BIAS)
        carry = gap - max(int(rounding.threshold * gap), 1)
        code = ((inside.reinterpret(DType.INT64) + carry) >> real.mantissa) - (_BIASES[real] - self._BIAS)
        is_lost = is_nan(value) if rounding.saturates else inside.differs(value)
        return select(is_lost, const(self._NAN, _BYTE), code.to(_BYTE))


FORMATS: dict[ElementType | None, SmallInteger | SmallFloat | PowerOfTwo] = {
    Coding.INT2: SmallInteger(2, DType.INT8),
    Coding.UINT2: SmallInteger(2, DType.UINT8),
    Coding.INT4: SmallInteger(4, DType.INT8),
    Coding.UINT4: SmallInteger(4, DType.UINT8),
    Coding.FLOAT4E2M1: SmallFloat(4, mantissa=1, bias=1, largest=0x07),
    Coding.FLOAT6E2M3: SmallFloat(6, mantissa=3, bias=1, largest=0x1F),
    Coding.FLOAT6E3M2: SmallFloat(6, mantissa=2, bias=3, largest=0x1F),
    Coding.FLOAT8E4M3FN: SmallFloat(8, mantissa=3, bias=7, largest=0x7E, nan=0x7F),
    Coding.FLOAT8E4M3FNUZ: SmallFloat(8, mantissa=3, bias=8, largest=0x7F, nan=0x80),
    Coding.FLOAT8E5M2: SmallFloat(8, mantissa=2, bias=15, largest=0x7B, nan=0x7E, infinity=0x7C),
    Coding.FLOAT8E5M2FNUZ: SmallFloat(8, mantissa=2, bias=16, largest=0x7F, nan=0x80),
    Coding.FLOAT8E8M0: PowerOfTwo(),
}


def _format(coding: Coding) -> SmallInteger | SmallFloat | PowerOfTwo:
    if coding not in FORMATS:
        raise Error(f"cannot convert to or from {coding}")
    return FORMATS[coding]


def require_type(tensor: Tensor | None, name: str, *allowed: ElementType) -> None:
    if tensor is not None and tensor.element_type not in allowed:
        raise Error(f"{name} must be {' or '.join(map(str, allowed))}, but is {tensor.element_type}")


def bits_in(element_type: ElementType) -> int:
    return FORMATS[element_type].bits if element_type in FORMATS else 8 * element_type.numpy.itemsize


def decoded(x: Tensor) -> Tensor:
    """The values of `x` in a type that computes: float32, int8 or uint8, if it is coded."""
    return elementwise(_format(x.coding).decode, x) if x.coding else x


def convert(x: Tensor, to: ElementType, rounding: Rounding | None = None) -> Tensor:
    """`cast`, for coded types too."""
    if isinstance(to, DType):
        return cast(decoded(x), to)
    encode = _format(to).encode
    return coded(elementwise(lambda value: encode(value, rounding or Rounding()), decoded(x)), to)
