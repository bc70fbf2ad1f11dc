"""Writes `sort` in the other primitives, so that every back end has it.

A key and its position are packed into one integer, which makes all items distinct and any method stable. In every
method no item or place waits for another, so each step vectorises and suits a GPU.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ..ir.build import loop, scatter, tabulate
from ..ir.dtypes import DType
from ..ir.graph import Block, Node, Sort, Tensor
from ..ir.index import Size, bounds, ceil_div, least, total, typical
from ..ir.loops import fold, monoid, reduce, scan
from ..ir.scalar import Scalar, const, from_index, maximum, minimum, ordinal, pick, reaches, select, to_index
from .expansion import expand

_ITEM = DType.INT64
_POSITION_BITS = 32
_FEW = 8  # So many are picked one after another, without sorting the rest.
_SPARSE = 64  # If one item in so many is wanted, most can be passed over after one look.
_RUN = 64  # So many are sorted by counting, before any merge.
_PIECE = 16  # So many of a merge's results share one search.


def _position(item: Scalar) -> Scalar:
    return item & (1 << _POSITION_BITS) - 1


def _or_last(items: Tensor, row: Sequence[Size], at: Size) -> Scalar:
    return select(reaches(items.shape[-1] - 1, at), items[(*row, at)], _ITEM.highest)


def _blank(shape: Sequence[Size]) -> Tensor:
    return tabulate(shape, lambda *_: const(_ITEM.highest, _ITEM))


def _merge_pass(level: Size, items: Tensor) -> Sequence[Tensor]:
    """Merges pairs of runs, a piece of the result at a time.

    Of all ways to take `n` items from the fronts of two runs, merging takes the one whose largest item is least. A
    search for where each piece starts leaves few ways to try, and trying them reads only neighbouring items.
    """
    *rows, length = items.shape
    pieces, width = (*rows, length // _PIECE), const(_RUN, _ITEM) << from_index(level)

    def done(piece: Size) -> Size:
        """How many items of its two runs come before a piece."""
        return to_index(from_index(piece * _PIECE) & 2 * width - 1)

    def front_end(at: Sequence[Size], side: int, count: Size) -> Scalar:
        """The last of the first `count` items in one of the runs that a piece is made from."""
        start = at[-1] * _PIECE - done(at[-1]) + side * to_index(width)
        item = select(reaches(to_index(width), count), _or_last(items, at[:-1], start + count - 1), _ITEM.highest)
        return select(reaches(count, 1), item, _ITEM.lowest)

    def taken_from_left(*at: Size) -> Scalar:
        def narrow(_: Size, count: Scalar, step: Scalar) -> tuple[Scalar, Scalar]:
            more = to_index(count + step)
            fits = front_end(at, 0, more) < front_end(at, 1, done(at[-1]) - more + 1)
            return select(fits, count + step, count), step >> 1

        return fold(level + _RUN.bit_length(), [const(0, _ITEM), width], narrow)[0]

    taken = tabulate(pieces, taken_from_left)
    left = tabulate((*pieces, _PIECE), lambda *at: front_end(at[:-1], 0, to_index(taken[at[:-1]]) + at[-1] + 1))
    right = tabulate(
        (*pieces, 2 * _PIECE),
        lambda *at: front_end(at[:-1], 1, done(at[-2]) - to_index(taken[at[:-1]]) + at[-1] + 1 - _PIECE),
    )

    def merged(*at: Size) -> Scalar:
        piece, place = (*at[:-1], at[-1] // _PIECE), at[-1] % _PIECE + _PIECE
        ends = reduce("min", [_PIECE], lambda last: maximum(left[(*piece, last)], right[(*piece, place - last - 1)]))
        return minimum(ends, right[(*piece, place)])

    return [tabulate(items.shape, merged)]


def _merge_sorted(items: Tensor) -> Tensor:
    """Each row in order, perhaps with padding after it."""
    *rows, length = items.shape
    # A count, rather than a condition, spares a GPU from asking the host after each pass.
    widths = (_RUN << level for level in range(_POSITION_BITS - _RUN.bit_length() + 1))
    passes = total(least(length // (width + 1), 1) for width in widths)
    shape = (*rows, ceil_div(length, _RUN), least(length, _RUN))
    runs = tabulate(shape, lambda *at: _or_last(items, at[:-2], at[-2] * _RUN + at[-1]))

    def in_its_place(*at: Size) -> tuple[Sequence[Size], Scalar]:
        smaller = reduce("add", shape[-1:], lambda other: (runs[(*at[:-1], other)] < runs[at]).to(_ITEM))
        return (*at[:-2], at[-2] * _RUN + to_index(smaller)), runs[at]

    blank = _blank((*rows, length if passes == 0 else shape[-2] * _RUN))
    ordered = scatter(blank, shape, in_its_place, when=lambda *at: runs[at] < _ITEM.highest, distinct=True)
    return ordered if passes == 0 else loop(passes, [ordered], _merge_pass)[0]


def _is_few(count: Size) -> bool:
    return bounds(count)[1] <= _FEW


def _sieved(items: Tensor, count: Size) -> Tensor:
    """The first `count` items of each row, in any order. Bisection finds a bound with just those below it."""
    *rows, length = items.shape
    wanted = from_index(count)

    def bound(*row: Size) -> Scalar:
        def narrow(_: Size, low: Scalar, step: Scalar, __: Scalar) -> list[Scalar]:
            middle = low + step.to(_ITEM)
            below = reduce("add", [length], lambda at: (items[(*row, at)] < middle).to(_ITEM))
            return [select(below <= wanted, middle, low), step >> 1, below]

        start = [const(_ITEM.lowest, _ITEM), const(-_ITEM.lowest, DType.UINT64), const(0, _ITEM)]
        return fold(_ITEM.bits, start, narrow, lambda *state: state[-1].differs(wanted))[0]

    limits = tabulate(rows, bound)

    def is_kept(*at: Size) -> Scalar:
        return items[at] < limits[at[:-1]]

    kept = tabulate(items.shape, lambda *at: scan(at[-1], [is_kept(*at).to(_ITEM)], monoid("add", _ITEM))[0])
    blank = _blank((*rows, count))
    return scatter(blank, items.shape, lambda *at: ((*at[:-1], kept[at] - 1), items[at]), when=is_kept, distinct=True)


def _picked(items: Tensor, count: Size) -> Tensor:
    """The first `count` items of each row, in order."""
    *rows, length = items.shape

    def element(*at: Size) -> Scalar:
        found: list[Scalar] = []

        def candidate(position: Size) -> Scalar:
            item = items[(*at[:-1], position)]
            return select(item > found[-1], item, _ITEM.highest) if found else item

        for _ in range(max(bounds(count)[1], 1)):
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

    if 0 < _SPARSE * typical(count) <= typical(length):
        # Deal the items into piles. The first few items all lie in the piles with the first few tops.
        piles = 1 << math.isqrt(typical(length) * typical(count)).bit_length() - 1
        height = ceil_div(length, piles)
        tops = tabulate(
            (*rows, piles), lambda *at: reduce("min", [height], lambda level: item(at[:-1], level * piles + at[-1]))
        )
        chosen = (_picked if _is_few(count) else _sieved)(tops, least(count, piles))

        def candidate(*at: Size) -> Scalar:
            position = at[-1] % height * piles + to_index(chosen[(*at[:-1], at[-1] // height)] & piles - 1)
            return item(at[:-1], position)

        items = tabulate((*rows, chosen.shape[-1] * height), candidate)
    else:
        items = tabulate(shape, lambda *at: item(at[:-1], at[-1]))
    if _is_few(count):
        first = _picked(items, count)
    else:
        first = _merge_sorted(_sieved(items, count) if typical(length) > max(2 * typical(count), _RUN) else items)
    return tabulate((*rows, count), lambda *at: _position(first[at]))


def _expanded(node: Node) -> Tensor | None:
    if not isinstance(node, Sort):
        return None
    shape, count = node.keys.shape, node.output.shape[-1]

    def key(*at: Size | Scalar) -> Scalar:
        return ~ordinal(node.keys[at]) if node.descending else ordinal(node.keys[at])

    if node.keys.dtype.bits <= 32:
        return _order(shape, key, count)
    by_low = _order(shape, lambda *at: key(*at).to(DType.INT32) ^ DType.INT32.lowest, shape[-1])
    by_high = _order(shape, lambda *at: key(*at[:-1], by_low[at]) >> 32, count)
    return tabulate(node.output.shape, lambda *at: by_low[(*at[:-1], by_high[at])])


def expand_sorts(program: Block) -> Block:
    return expand(program, _expanded)
