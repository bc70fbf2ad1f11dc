"""Fourier transforms in n log n steps, for any length.

A signal is [rows, length, parts]: one part if it is real, and two if complex. `sign` is that of the exponent. A known
length with small factors takes one matrix product for each radix. Any other length becomes a convolution of a
power-of-two length (Bluestein's method); if that length is known only at run time, a loop of radix-2 rounds does it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ..ir.build import branch, loop, measure, tabulate
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.index import Size, flatten, least, unflatten
from ..ir.loops import contract, reduce
from ..ir.scalar import Scalar, apply, const, from_index, pick, reaches, select
from .complex_numbers import multiply
from .elementwise import cast
from .movement import move_axis, regrouped

_LARGEST_RADIX, _LARGEST_PRIME = 32, 127


def turned_by(count: Scalar, whole: Size, part: Size) -> Scalar:
    """A part of the unit complex number that is `count / whole` of a turn round."""
    angle = apply("rem", count, whole).to(DType.FLOAT64) / whole * math.tau
    return pick([apply("cos", angle), apply("sin", angle)], part)


def _roots(shape: Sequence[Size], count: Callable[..., Scalar], whole: Size, dtype: DType) -> Tensor:
    return tabulate((*shape, 2), lambda *at: turned_by(count(*at[:-1]), whole, at[-1]).to(dtype))


def _times(a: Tensor, in_a: Sequence[Size], b: Tensor, in_b: Sequence[Size], part: Size) -> Scalar:
    """A part of the product of two complex elements."""
    return pick(multiply((a[(*in_a, 0)], a[(*in_a, 1)]), (b[(*in_b, 0)], b[(*in_b, 1)])), part)


def _radices(length: int) -> list[int] | None:
    """Factors of `length`, few and alike in size, unless it has a large prime one."""
    primes = []
    for prime in range(2, _LARGEST_PRIME + 1):
        while length and length % prime == 0:
            primes.append(prime)
            length //= prime
    if length != 1:
        return None
    for count in range(1, len(primes) + 1):
        radices = [1] * count
        for prime in reversed(primes):
            radices[radices.index(min(radices))] *= prime
        if all(radix <= _LARGEST_RADIX or radix in primes for radix in radices):
            return radices
    return [1]


def _digit_transformed(x: Tensor, digit: int, sign: int) -> Tensor:
    """One round of Cooley and Tukey's, on [rows, *digits, parts]. The digits before `digit` are frequencies already."""
    done, radix = x.shape[1 : digit + 1], x.shape[digit + 1]

    def twiddle(*at: Size) -> Scalar:
        return from_index(flatten(at[-2::-1], done[::-1])) * (sign * at[-1])

    twiddles = _roots((*done, radix), twiddle, math.prod(done) * radix, x.dtype)
    turned = tabulate(x.shape, lambda *at: _times(x, at[:-1], twiddles, at[1 : digit + 2], at[-1])) if done else x

    def entry(time: Size, given: Size, frequency: Size, part: Size) -> Scalar:
        # Multiplying by i is a further quarter turn.
        return turned_by(from_index(time) * (4 * sign * frequency) + given * radix, 4 * radix, part).to(x.dtype)

    matrix = tabulate((radix, x.shape[-1], radix, 2), entry)

    def element(*at: Size) -> Scalar:
        def factors(time: Size, given: Size) -> tuple[Scalar, Scalar]:
            source = (*at[: digit + 1], time, *at[digit + 2 : -1], given)
            return turned[source], matrix[time, given, at[digit + 1], at[-1]]

        return contract((radix, x.shape[-1]), factors, x.dtype)

    return tabulate((*x.shape[:-1], 2), element)


def _by_radices(x: Tensor, radices: Sequence[int], sign: int) -> Tensor:
    rows, length, parts = x.shape
    digits = tabulate((rows, *radices, parts), lambda row, *at: x[row, flatten(at[:-1], radices), at[-1]])
    for digit in range(len(radices)):
        digits = _digit_transformed(digits, digit, sign)
    return tabulate((rows, length, 2), lambda row, at, part: digits[(row, *unflatten(at, radices[::-1])[::-1], part)])


def _by_halves(x: Tensor, bits: Size, sign: int) -> Tensor:
    """For a length of `2 ** bits`. Every round has the same geometry (Pease's), so its reads are plain strides."""
    rows, length, _ = x.shape
    half = length // 2

    def reversed_bits(at: Size) -> Scalar:
        return reduce("or", [bits], lambda bit: (from_index(at) >> bit & 1) << bits - 1 - bit)

    order, roots = tabulate([length], reversed_bits), _roots([half], lambda at: from_index(sign * at), length, x.dtype)

    def one_round(turn: Size, old: Tensor) -> Sequence[Tensor]:
        rest = bits - 1 - turn
        twiddles = tabulate((2, half), lambda part, at: roots[from_index(at) >> rest << rest, part])

        def element(row: Size, part: Size, side: Size, at: Size) -> Scalar:
            later, twiddle = (old[row, 0, 2 * at + 1], old[row, 1, 2 * at + 1]), (twiddles[0, at], twiddles[1, at])
            odd = pick(multiply(later, twiddle), part)
            return old[row, part, 2 * at] + pick([odd, -odd], side)

        return [regrouped(tabulate((rows, 2, 2, half), element), old.shape)]

    (result,) = loop(bits, [tabulate((rows, 2, length), lambda row, part, at: x[row, order[at], part])], one_round)
    return move_axis(result, 1, 2)


def _by_convolution(x: Tensor, sign: int, padded: Size, transformed: Callable[[Tensor, int], Tensor]) -> Tensor:
    """`transformed` must serve the length `padded`, which is at least twice that of `x`, less one."""
    rows, length, _ = x.shape
    chirp = _roots([length], lambda at: from_index(at) * (sign * at), 2 * length, x.dtype)

    def response(_: Size, at: Size, part: Size) -> Scalar:
        value = chirp[least(at, padded - at), part] / padded
        return pick([value, -value], part)

    signal = tabulate((rows, padded, 2), lambda row, at, part: _times(x, (row, at), chirp, [at], part))
    a, b = transformed(signal, -1), transformed(tabulate((1, padded, 2), response), -1)
    summed = transformed(tabulate(a.shape, lambda row, at, part: _times(a, (row, at), b, (0, at), part)), 1)
    return tabulate((rows, length, 2), lambda row, at, part: _times(summed, (row, at), chirp, [at], part))


def _transformed(x: Tensor, sign: int) -> Tensor:
    if isinstance(length := x.shape[1], int):
        if radices := _radices(length):
            return _by_radices(x, radices, sign)
        return _by_convolution(x, sign, 1 << (2 * length - 2).bit_length(), _transformed)
    one = const(1, DType.INT64)
    needed = reduce("add", [62], lambda bit: (one << bit < length).to(DType.INT64))
    bits, whole = measure(needed, 62), measure(one << needed)
    return branch(
        tabulate((), lambda: reaches(length, whole)),
        lambda: [_by_halves(x, bits, sign)],
        lambda: [_by_convolution(x, sign, 2 * whole, lambda signal, sign: _by_halves(signal, bits + 1, sign))],
    )[0]


def fourier(x: Tensor, length: Size, is_inverse: bool = False, is_one_sided: bool = False) -> Tensor:
    """The widened transform of `x`, cut or padded to `length`. A real signal needs only one side of it."""
    x, rows, half = cast(x, x.dtype.widened), x.shape[0], length // 2 + 1

    def mirrored(row: Size, at: Size, part: Size) -> Scalar:
        value = x[row, least(at, length - at), part]
        return select(reaches(at, half) & reaches(part, 1), -value, value)

    if not is_inverse:
        result = _transformed(tabulate((rows, length, x.shape[2]), lambda *at: x[at]), -1)
        return tabulate((rows, half if is_one_sided else length, 2), lambda *at: result[at])
    result = _transformed(tabulate((rows, length, x.shape[2]), mirrored if is_one_sided else lambda *at: x[at]), 1)
    return tabulate((rows, length, 1 if is_one_sided else 2), lambda *at: result[at] / length)
