"""Random draws. Each is a pure function of a key and its position, so it fuses, and any thread may compute it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ..ir.build import tabulate
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.index import Shape, Size, ceil_div, flatten, volume
from ..ir.scalar import Scalar, apply, const, from_index, pick, select
from .elementwise import elementwise
from .movement import narrow, reshape
from .reductions import along, cumulative, largest
from .search import count_leading
from .shapes import require_rank


def _philox_block(words: list[Scalar], key: list[Scalar]) -> list[Scalar]:
    """The four random words for a counter of four and a key of two."""
    for _ in range(10):
        first, second = words[0].to(DType.UINT64) * 0xD2511F53, words[2].to(DType.UINT64) * 0xCD9E8D57
        high = [(second >> 32).to(DType.UINT32) ^ words[1] ^ key[0], (first >> 32).to(DType.UINT32) ^ words[3] ^ key[1]]
        words = [high[0], second.to(DType.UINT32), high[1], first.to(DType.UINT32)]
        key = [key[0] + 0x9E3779B9, key[1] + 0xBB67AE85]
    return words


def _advanced(state: Tensor, steps: Size) -> list[Scalar]:
    """The four words of the counter in `state`, plus `steps`."""
    words, carry = [], from_index(steps).to(DType.UINT64)
    for at in range(4):
        carry = carry + state[at].to(DType.UINT64)
        words.append(carry.to(DType.UINT32))
        carry = carry >> 32
    return words


def philox(state: Tensor, shape: Shape) -> tuple[Tensor, Tensor]:
    """Philox4x32-10 bits, and the next state. A state is a 128-bit counter and a 64-bit key, low words first."""
    blocks = ceil_div(volume(shape), 4)

    def element(block: Size, word: Size) -> Scalar:
        return pick(_philox_block(_advanced(state, block), [state[4], state[5]]), word)

    bits = narrow(reshape(tabulate((blocks, 4), element), [-1]), 0, 0, volume(shape))
    return reshape(bits, shape), tabulate([6], lambda at: pick([*_advanced(state, blocks), state[at]], at))


def _halves(value: Scalar) -> list[Scalar]:
    return [value.to(DType.UINT32), (value >> 32).to(DType.UINT32)]


def _fractions(key: Scalar, position: Size, dtype: DType) -> list[Scalar]:
    """Two independent numbers in [0, 1), with as many random bits as float32 or float64 holds."""
    counter = [*_halves(from_index(position)), *[const(0, DType.UINT32)] * 2]
    words = _philox_block(counter, _halves(key))
    if dtype is DType.FLOAT64:
        words = [low.to(DType.UINT64) | high.to(DType.UINT64) << 32 for low, high in (words[:2], words[2:])]
    digits = dtype.mantissa + 1
    return [(word >> dtype.bits - digits).to(dtype.signed).to(dtype) * 2.0**-digits for word in words[:2]]


def _draws(key: Scalar, shape: Sequence[Size], dtype: DType, shaped: Callable[..., Scalar]) -> Tensor:
    return tabulate(shape, lambda *at: shaped(*_fractions(key, flatten(at, shape), dtype.widened)).to(dtype))


def uniform(key: Scalar, shape: Sequence[Size], dtype: DType, low: float = 0, high: float = 1) -> Tensor:
    def scaled(fraction: Scalar, _: Scalar) -> Scalar:
        value = (low + (high - low) * fraction).to(dtype)
        # Rounding may reach the end of the range, which is open.
        return select(value.equals(high), low, value)

    return _draws(key, shape, dtype, scaled)


def normal(key: Scalar, shape: Sequence[Size], dtype: DType, mean: float, deviation: float) -> Tensor:
    def box_muller(radial: Scalar, angular: Scalar) -> Scalar:
        return mean + deviation * apply("sqrt", -2 * apply("log", 1 - radial)) * apply("cos", math.tau * angular)

    return _draws(key, shape, dtype, box_muller)


def bernoulli(key: Scalar, chances: Tensor) -> Tensor:
    drawn = uniform(key, chances.shape, chances.dtype.widened)
    return elementwise(lambda fraction, chance: fraction < chance.widened(), drawn, chances)


def dropout(key: Scalar, x: Tensor, rate: Scalar) -> tuple[Tensor, Tensor]:
    """The result, and which elements were kept."""
    rate = rate.to(x.dtype.widened)
    mask = elementwise(lambda fraction: fraction >= rate, uniform(key, x.shape, rate.dtype))
    return elementwise(
        lambda value, kept: (value.widened() * (kept.to(rate.dtype) / (1 - rate))).to(x.dtype), x, mask
    ), mask


def multinomial(key: Scalar, logits: Tensor, count: Size, dtype: DType) -> Tensor:
    """`count` classes for each row of `logits`, with replacement."""
    require_rank(logits, "the input", 2, 2)
    rows, classes = logits.shape
    peaks = along(logits, [1], True, largest)
    weights = elementwise(
        lambda logit, peak: apply("exp", logit.to(DType.FLOAT64) - peak.to(DType.FLOAT64)), logits, peaks
    )
    running, drawn = cumulative(weights, 1, "add"), uniform(key, (rows, count), DType.FLOAT64)

    def element(row: Size, sample: Size) -> Scalar:
        target = drawn[row, sample] * running[row, classes - 1]
        return count_leading(classes - 1, lambda at: running[row, at] <= target).to(dtype)

    return tabulate((rows, count), element)
