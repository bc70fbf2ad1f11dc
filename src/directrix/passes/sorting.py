"""Writes `sort` in the other primitives, so that every back end has it.

It is a merge sort in which each element finds its own place: its rank in its run, plus a binary search in the run
beside it. No element waits for another, so a pass vectorises and suits a GPU.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..ir.build import copy, loop, scatter, tabulate
from ..ir.dtypes import DType
from ..ir.graph import Block, Node, Sort, Tensor
from ..ir.index import Size, bounds
from ..ir.loops import fold
from ..ir.scalar import Scalar, const, from_index, minimum, reaches, select
from .expansion import expand


def _ordinal(key: Scalar, descending: bool) -> Scalar:
    """An integer that orders as `key` should."""
    key = key.widened()
    if key.dtype.is_float:
        signed = key.dtype.signed
        bits = key.reinterpret(signed)
        key = select(key.differs(key), signed.highest, select(bits < 0, -(bits & signed.highest), bits))
    return ~key if descending else key


def _merge_pass(level: Size, unsorted: Tensor, keys: Tensor, order: Tensor) -> Sequence[Tensor]:
    length = keys.shape[-1]
    width = const(1, DType.INT64) << from_index(level)

    def destination(*at: Size) -> Scalar:
        *row, own = at
        here, key = from_index(own), keys[at]
        is_second = (here & width).differs(0)
        other = (here & -width) ^ width
        end = minimum(other + width, length)

        def narrow(_: Any, count: Scalar, step: Scalar) -> tuple[Scalar, Scalar]:
            probe = other + count + step - 1
            seen = keys[(*row, probe)]
            # On a tie the first run goes first, which keeps the sort stable.
            precedes = (probe < end) & ((seen < key) | (is_second & seen.equals(key)))
            return select(precedes, count + step, count), step >> 1

        count, _ = fold(level + 1, [const(0, DType.INT64), width], narrow)
        return (here & ~width) + count

    places = tabulate(keys.shape, destination)
    moved = (
        scatter(copy(old), keys.shape, lambda *at, old=old: ((*at[:-1], places[at]), old[at]), distinct=True)
        for old in (keys, order)
    )
    return tabulate((), lambda: width * 2 < length), *moved


def _merge_sort(node: Node) -> Tensor | None:
    if not isinstance(node, Sort):
        return None
    shape = node.keys.shape
    keys = tabulate(shape, lambda *at: _ordinal(node.keys[at], node.descending))
    order = tabulate(shape, lambda *at: from_index(at[-1]))
    unsorted = tabulate((), lambda: reaches(shape[-1], 2))
    order = loop(bounds(shape[-1])[1].bit_length(), [unsorted, keys, order], _merge_pass, conditional=True)[2]
    return tabulate(node.output.shape, lambda *at: order[at])


def expand_sorts(program: Block) -> Block:
    return expand(program, _merge_sort)
