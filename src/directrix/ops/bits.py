"""Operators on representations: reinterpreting memory, 4-bit packing, and Philox random bits."""

from __future__ import annotations

from ..ir.build import tabulate
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.index import Shape, Size, ceil_div, volume
from ..ir.scalar import Scalar, as_scalar, const, from_index, pick
from .elementwise import elementwise
from .movement import narrow, reshape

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


def reinterpret(flat: Tensor, dtype: DType) -> Tensor:
    """The little-endian bytes of `flat` as elements of `dtype`."""
    if flat.dtype is dtype:
        return flat
    words = elementwise(lambda value: value.reinterpret(value.dtype.unsigned), flat)
    if dtype.bits != flat.dtype.bits:
        regroup = split_bits if dtype.bits < flat.dtype.bits else join_bits
        words = regroup(words, min(dtype.bits, flat.dtype.bits), dtype.unsigned)
    return elementwise(lambda word: word.reinterpret(dtype), words)


def _advanced(state: Tensor, steps: Size) -> list[Scalar]:
    """The four words of the counter in `state`, plus `steps`."""
    words, carry = [], from_index(steps).to(_DOUBLE_WORD)
    for at in range(4):
        carry = carry + state[at].to(_DOUBLE_WORD)
        words.append(carry.to(_WORD))
        carry = carry >> 32
    return words


def philox(state: Tensor, shape: Shape) -> tuple[Tensor, Tensor]:
    """Philox4x32-10 bits, and the next state. A state is a 128-bit counter and a 64-bit key, low words first."""
    blocks = ceil_div(volume(shape), 4)

    def element(block: Size, word: Size) -> Scalar:
        words, key = _advanced(state, block), [state[4], state[5]]
        for _ in range(10):
            first, second = words[0].to(_DOUBLE_WORD) * 0xD2511F53, words[2].to(_DOUBLE_WORD) * 0xCD9E8D57
            high = [(second >> 32).to(_WORD) ^ words[1] ^ key[0], (first >> 32).to(_WORD) ^ words[3] ^ key[1]]
            words, key = (
                [high[0], second.to(_WORD), high[1], first.to(_WORD)],
                [key[0] + 0x9E3779B9, key[1] + 0xBB67AE85],
            )
        return pick(words, word)

    bits = narrow(reshape(tabulate((blocks, 4), element), [-1]), 0, 0, volume(shape))
    return reshape(bits, shape), tabulate([6], lambda at: pick([*_advanced(state, blocks), state[at]], at))
