"""Writes `sort` in the other primitives, so that every back end has it.

A key and its position are packed into one integer, which makes all items distinct and any method stable. In every
method an item finds its own place without waiting for another, so each step vectorises and suits a GPU.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..ir.build import loop, scatter, tabulate
from ..ir.dtypes import DType
from ..ir.graph import Block, Node, Sort, Tensor
from ..ir.index import Size, ceil_div, least, total
from ..ir.loops import fold, reduce
from ..ir.scalar import Scalar, const, from_index, is_nan, minimum, pick, reaches, select, to_index
from .expansion import expand

_ITEM = DType.INT64
_POSITION_BITS = 32
_FEW = 8  # So many are picked one after another, without sorting the rest.
_RUN = 64  # So many are sorted by counting, before any merge.


def _ordinal(key: Scalar, descending: bool) -> Scalar:
    """A signed integer that orders as `key` should."""
    key = key.widened()
    signed = key.dtype.signed
    if key.dtype.is_float:
        bits = key.reinterpret(signed)
        key = select(is_nan(key), signed.highest, select(bits < 0, -(bits & signed.highest), bits))
    elif key.dtype.kind != "i":
        key = key.to(signed) ^ signed.lowest
    return ~key if descending else key


def _position(item: Scalar) -> Scalar:
    return item & (1 << _POSITION_BITS) - 1


def _or_last(items: Tensor, row: Sequence[Size], at: Size) -> Scalar:
    return select(reaches(items.shape[-1] - 1, at), items[(*row, at)], _ITEM.highest)


def _permuted(items: Tensor, place: Callable[..., Scalar]) -> Tensor:
    places, zeros = tabulate(items.shape, place), tabulate(items.shape, lambda *_: const(0, _ITEM))
    return scatter(zeros, items.shape, lambda *at: ((*at[:-1], places[at]), items[at]), distinct=True)


def _merge_pass(level: Size, items: Tensor) -> Sequence[Tensor]:
    """An item's place is its rank in its own run, plus a binary search in the run beside it."""
    length, width = items.shape[-1], const(_RUN, _ITEM) << from_index(level)

    def place(*at: Size) -> Scalar:
        here = from_index(at[-1])
        other = (here & -width) ^ width
        end = minimum(other + width, from_index(length))

        def narrow(_: Any, count: Scalar, step: Scalar) -> tuple[Scalar, Scalar]:
            probe = other + count + step - 1
            return select((probe < end) & (items[(*at[:-1], probe)] < items[at]), count + step, count), step >> 1

        return (here & ~width) + fold(level + _RUN.bit_length(), [const(0, _ITEM), width], narrow)[0]

    return [_permuted(items, place)]


def _merge_sorted(items: Tensor) -> Tensor:
    length = items.shape[-1]

    def place_in_run(*at: Size) -> Scalar:
        start = at[-1] // _RUN * _RUN
        smaller = reduce(
            "add", [least(length, _RUN)], lambda other: (_or_last(items, at[:-1], start + other) < items[at]).to(_ITEM)
        )
        return from_index(start) + smaller

    runs = _permuted(items, place_in_run)
    # A count, rather than a condition, spares a GPU from asking the host after each pass.
    widths = (_RUN << level for level in range(_POSITION_BITS - _RUN.bit_length() + 1))
    passes = total(least(length // (width + 1), 1) for width in widths)
    return runs if passes == 0 else loop(passes, [runs], _merge_pass)[0]


def _first(items: Tensor, count: Size) -> Tensor:
    """At least the first `count` items of each row, in order."""
    *rows, length = items.shape
    if not isinstance(count, int) or count > _FEW:
        return _merge_sorted(items)

    def element(*at: Size) -> Scalar:
        found: list[Scalar] = []

        def candidate(position: Size) -> Scalar:
            item = items[(*at[:-1], position)]
            return select(item > found[-1], item, _ITEM.highest) if found else item

        for _ in range(count):
            found.append(reduce("min", [length], candidate))
        return pick(found, at[-1])

    return tabulate((*rows, count), element)


def _order(shape: Sequence[Size], key: Callable[..., Scalar], count: Size) -> Tensor:
    """The first `count` positions in the order of keys that fit 32 bits."""
    *rows, length = shape

    def item(row: Sequence[Size], at: Size) -> Scalar:
        return select(
            reaches(length - 1, at), key(*row, at).to(_ITEM) << _POSITION_BITS | from_index(at), _ITEM.highest
        )

    if isinstance(count, int) and isinstance(length, int) and 0 < 64 * count <= length:
        # Deal the items into piles. The first few items all lie in the piles with the first few tops.
        piles = 1 << math.isqrt(length * count).bit_length() - 1
        height = ceil_div(length, piles)
        tops = tabulate(
            (*rows, piles), lambda *at: reduce("min", [height], lambda level: item(at[:-1], level * piles + at[-1]))
        )
        chosen = _first(tops, count)

        def candidate(*at: Size) -> Scalar:
            position = at[-1] % height * piles + to_index(chosen[(*at[:-1], at[-1] // height)] & piles - 1)
            return item(at[:-1], position)

        items = tabulate((*rows, count * height), candidate)
    else:
        items = tabulate(shape, lambda *at: item(at[:-1], at[-1]))
    first = _first(items, count)
    return tabulate((*rows, count), lambda *at: _position(first[at]))


def _expanded(node: Node) -> Tensor | None:
    if not isinstance(node, Sort):
        return None
    shape, count = node.keys.shape, node.output.shape[-1]

    def key(*at: Size | Scalar) -> Scalar:
        return _ordinal(node.keys[at], node.descending)

    if node.keys.dtype.bits <= 32:
        return _order(shape, key, count)
    by_low = _order(shape, lambda *at: key(*at).to(DType.INT32) ^ DType.INT32.lowest, shape[-1])
    by_high = _order(shape, lambda *at: key(*at[:-1], by_low[at]) >> 32, count)
    return tabulate(node.output.shape, lambda *at: by_low[(*at[:-1], by_high[at])])


def expand_sorts(program: Block) -> Block:
    return expand(program, _expanded)
