"""Regrouping bits: reinterpreting memory, and packing and unpacking small integers."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ..ir.build import constant, tabulate
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import is_decidable
from ..ir.index import Shape, Size, ceil_div
from ..ir.loops import reduce
from ..ir.scalar import Scalar, apply, as_scalar, const
from .elementwise import elementwise
from .shapes import replaced, require_shape

_WORD, _DOUBLE_WORD = DType.UINT32, DType.UINT64


def split_bits(flat: Tensor, bits: int, dtype: DType) -> Tensor:
    """Each integer of `flat` as several of `bits` bits, low ones first. They are sign-extended if `dtype` is signed."""
    count, spare = flat.dtype.bits // bits, dtype.bits - bits

    def element(at: Size) -> Scalar:
        word = flat[at // count]
        return ((word >> as_scalar(at % count * bits, word.dtype)).to(dtype) << spare) >> spare

    return tabulate([flat.size * count], element)


def join_bits(flat: Tensor, bits: int, dtype: DType) -> Tensor:
    """The inverse of `split_bits`."""
    count = dtype.bits // bits

    def element(at: Size) -> Scalar:
        word: Scalar = const(0, dtype)
        for part in range(count):
            word = word | ((flat[at * count + part].to(dtype) & (1 << bits) - 1) << part * bits)
        return word

    return tabulate([ceil_div(flat.size, count)], element)


@dataclass(frozen=True)
class Digits:
    """Digits in base `radix`. Each `group` of them makes a number, and the numbers make a stream of bits, low first."""

    radix: int
    group: int = 1

    def __post_init__(self) -> None:
        if not (2 <= self.radix <= 256 and 1 <= self.group < 64 and self.radix**self.group < 1 << 63):
            raise Error(f"cannot pack groups of {self.group} digits in base {self.radix}")

    @property
    def bits(self) -> int:
        return int(self.radix**self.group - 1).bit_length()

    @property
    def _number_type(self) -> DType:
        return _WORD if self.bits <= 32 else _DOUBLE_WORD

    def _weight(self, place: Size) -> Scalar:
        powers = [self.radix**exponent for exponent in range(self.group)]
        return constant(powers, self._number_type)[place]

    def _words(self, count: Size, dtype: DType) -> Size:
        return ceil_div(ceil_div(count, self.group) * self.bits, dtype.bits)

    def _field(self, x: Tensor, width: int, axis: int, at: Shape, start: Size, length: int) -> Scalar:
        """At least `length` bits from `start` on, of the stream of `width` bits for each element along `axis`."""
        first, skipped = start // width, as_scalar(start % width, self._number_type)
        value = x[replaced(at, axis, first)].to(self._number_type) >> skipped
        for later in range(1, -(-(length + width - math.gcd(length, width)) // width)):
            value |= x[replaced(at, axis, first + later)].to(self._number_type) << later * width - skipped
        return value

    def pack(self, x: Tensor, axis: int, dtype: DType) -> Tensor:
        def number(*at: Size) -> Scalar:
            def term(place: Size) -> Scalar:
                return x[replaced(at, axis, at[axis] * self.group + place)].to(self._number_type) * self._weight(place)

            return reduce("add", [self.group], term)

        numbers = tabulate(replaced(x.shape, axis, ceil_div(x.shape[axis], self.group)), number)
        return tabulate(
            replaced(x.shape, axis, self._words(x.shape[axis], dtype)),
            lambda *at: self._field(numbers, self.bits, axis, at, at[axis] * dtype.bits, dtype.bits).to(dtype),
        )

    def unpack(self, x: Tensor, axis: int, count: Size) -> Tensor:
        """`count` digits along `axis`, as uint8."""
        if is_decidable(count):
            require_shape(x, "the packed data", replaced(x.shape, axis, self._words(count, x.dtype)))

        def digit(*at: Size) -> Scalar:
            start = at[axis] // self.group * self.bits
            number = self._field(x, x.dtype.bits, axis, at, start, self.bits) & (1 << self.bits) - 1
            if self.group > 1:
                number = apply("rem", number / self._weight(at[axis] % self.group), self.radix)
            return number.to(DType.UINT8)

        return tabulate(replaced(x.shape, axis, count), digit)


def reinterpret(flat: Tensor, dtype: DType) -> Tensor:
    """The little-endian bytes of `flat` as elements of `dtype`."""
    if flat.dtype is dtype:
        return flat
    words = elementwise(lambda value: value.reinterpret(value.dtype.unsigned), flat)
    if dtype.bits != flat.dtype.bits:
        regroup = split_bits if dtype.bits < flat.dtype.bits else join_bits
        words = regroup(words, min(dtype.bits, flat.dtype.bits), dtype.unsigned)
    return elementwise(lambda word: word.reinterpret(dtype), words)
