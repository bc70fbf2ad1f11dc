"""Chooses tiles, by an estimate of their time.

The tiles on offer and the constants were fitted to an H100, timing each product of several models where it runs.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ...ir.dtypes import DType
from ...ir.index import Size, typical
from .target import HOPPER, SHARED_KILOBYTES

MULTIPROCESSORS, SMALLEST_DOT = 132, 16
_SHARED_BYTES, _REGISTERS = SHARED_KILOBYTES[HOPPER] << 10, 1 << 16

# What one multiprocessor does in a microsecond: bytes loaded, and multiply-adds in low tiles and in those of 64 rows.
_LOAD_RATE = 82e3
_NARROW_RATES, _SINGLE_RATES = (6e5, 7.4e6), (1.2e5, 2.2e5)
# Microseconds.
_LAUNCH, _WAVE, _DESCRIPTORS = 0.48, 0.58, 0.2
_STEP, _STEP_PER_DEPTH, _PER_RESULT = 0.063, 9e-4, 1.1e-4
_SPLITTING, _ADDING_APART, _PER_PARTIAL_SUM = 0.55, 0.9, 1.3e-6

_WORTH_A_LAUNCH = 0.9
_MOST_PARTS, _PART_MULTIPLE = 16, 64


class Problem(NamedTuple):
    batch: int
    rows: int
    columns: int
    taps: int
    depth: int
    operand: DType


class Tile(NamedTuple):
    """With `copies`, the copy engine moves whichever blocks it can."""

    height: int
    width: int
    depth: int
    warps: int
    stages: int
    copies: bool = False


# Depths are for 16 bits; bytes take twice as many.
_NARROW_TILES = (
    Tile(64, 16, 128, 4, 5),
    Tile(64, 32, 128, 4, 4),
    Tile(64, 64, 64, 4, 4),
    Tile(128, 64, 64, 8, 5),
    Tile(128, 128, 64, 8, 3, copies=True),
)
_SINGLE_TILES = (Tile(16, 32, 64, 4, 4), Tile(32, 64, 64, 4, 4), Tile(64, 32, 64, 4, 4), Tile(128, 64, 32, 8, 3))
# It has a multiprocessor to itself, so nothing hides its start and end. That takes depth, and several rounds.
# A still deeper product keeps two sets of sums, for which it has no room.
_WIDE_TILE, _WIDE_DEPTHS, _WIDE_ROUNDS = Tile(128, 256, 64, 8, 4, copies=True), range(4096, 32769), 3
# For a depth that is odd, and so not read in vectors, as that of a picture's first convolution is.
_NARROW_UNALIGNED, _SINGLE_UNALIGNED = Tile(128, 64, 32, 4, 4), Tile(64, 64, 32, 4, 1)


def power_of_two(size: Size) -> int:
    return 1 << max(typical(size) - 1, 0).bit_length()


def dot_side(size: Size) -> int:
    return max(power_of_two(size), SMALLEST_DOT)


def _programs(problem: Problem, height: int, width: int) -> int:
    return problem.batch * -(-problem.rows // height) * -(-problem.columns // width)


def _fitted(tile: Tile, problem: Problem) -> Tile:
    """`tile`, cut down to a problem that would not fill it."""
    height = min(tile.height, dot_side(problem.rows))
    width = min(tile.width, dot_side(problem.columns))
    scale = 2 if problem.operand.bytes == 1 else 1
    depth = min(tile.depth * scale, max(power_of_two(problem.depth), SMALLEST_DOT * scale))
    while depth > 32 and -problem.depth % depth > problem.depth // 3:
        depth //= 2
    steps = problem.taps * -(-problem.depth // depth)
    warps = 2 if height * width == SMALLEST_DOT**2 else tile.warps if height == tile.height and width > 32 else 4
    if steps <= 1:
        # Nothing overlaps within a program, so many small ones have to.
        return Tile(min(height, 64) if width > 64 else height, width, depth, min(warps, 4), 1)
    return Tile(height, width, depth, warps, min(tile.stages, steps + 1), tile.copies)


def _time(tile: Tile, problem: Problem) -> float:
    """In microseconds. A step takes a multiprocessor's throughput, or its own latency if few programs share one."""
    height, width, depth, warps, stages, copies = tile
    size = problem.operand.bytes
    each = -(-_programs(problem, height, width) // MULTIPROCESSORS)
    shared, registers = (height + width) * depth * size * stages + 1024, height * width + warps * 32 * 56
    waves = -(-each // max(min(_SHARED_BYTES // shared, _REGISTERS // registers), 1))
    loading = (min(height, problem.rows) + min(width, problem.columns)) * depth * size / _LOAD_RATE
    multiplying = height * width * depth / (_SINGLE_RATES if size == 4 else _NARROW_RATES)[height >= 64]
    step = math.hypot(each * loading, each * multiplying, waves * (_STEP + _STEP_PER_DEPTH * depth))
    ends = each * height * width * _PER_RESULT + waves * (_WAVE + copies * _DESCRIPTORS)
    return _LAUNCH + problem.taps * -(-problem.depth // depth) * step + ends


def product_tile(problem: Problem) -> Tile:
    menu, unaligned = (
        (_SINGLE_TILES, _SINGLE_UNALIGNED) if problem.operand.bytes == 4 else (_NARROW_TILES, _NARROW_UNALIGNED)
    )
    if problem.depth % 2 and _programs(problem, unaligned.height, unaligned.width) > MULTIPROCESSORS // 2:
        return _fitted(unaligned, problem)
    best = min((_fitted(tile, problem) for tile in menu), key=lambda tile: _time(tile, problem))
    # A program that has a multiprocessor to itself can look further ahead.
    is_alone = best.stages == 3 and _programs(problem, best.height, best.width) <= MULTIPROCESSORS
    return best._replace(stages=4) if is_alone else best


def widened(tile: Tile, problem: Problem) -> Tile:
    """For a product whose operands the copy engine can bring."""
    is_many = _programs(problem, _WIDE_TILE.height, _WIDE_TILE.width) >= _WIDE_ROUNDS * MULTIPROCESSORS
    is_filled = problem.columns % _WIDE_TILE.width == 0 and problem.taps == 1 and problem.depth in _WIDE_DEPTHS
    return _WIDE_TILE if is_many and is_filled else tile


def _best_time(problem: Problem) -> float:
    return _time(product_tile(problem), problem)


def rows_in_full_rounds(problem: Problem) -> int:
    """All rows, unless the last tiles would leave most of the GPU idle, and are quicker as smaller ones afterwards."""
    height, width, *_ = product_tile(problem)
    full = _programs(problem, height, width) // MULTIPROCESSORS * MULTIPROCESSORS
    rows = full // _programs(problem._replace(rows=1), height, width) * height
    if not 0 < rows < problem.rows:
        return problem.rows
    apart = sum(_best_time(problem._replace(rows=count)) for count in (rows, problem.rows - rows))
    return rows if apart < _WORTH_A_LAUNCH * _best_time(problem) else problem.rows


def parts(problem: Problem, is_added_later: bool) -> int:
    """Into how many parts to split the depth. Unless `is_added_later`, adding them takes a kernel of its own."""

    def time(count: int) -> float:
        part = problem._replace(batch=problem.batch * count, depth=problem.depth // count)
        adding = _SPLITTING + _ADDING_APART * (not is_added_later) + _PER_PARTIAL_SUM * math.prod(part[:3])
        return _best_time(part) + (adding if count > 1 else 0)

    counts = (count for count in range(2, _MOST_PARTS + 1) if problem.depth % (count * _PART_MULTIPLE) == 0)
    return min((1, *counts), key=time)


def attention_tile(problem: Problem) -> Tile:
    """It spans all columns, or the scores would be computed again for each. The depth runs along the keys."""
    width, keys = dot_side(problem.columns), dot_side(problem.depth)
    height = next((side for side in (16, 32) if _programs(problem, side, width) <= MULTIPROCESSORS), 64)
    if not problem.operand.is_half:
        return Tile(height, width, min(keys, 64 if width <= 64 else 32), 4, 2)
    is_short = width <= 64 and keys <= 256
    if _programs(problem, height, width) <= MULTIPROCESSORS:
        # With few programs each round's latency shows, so a row is taken whole if it can be.
        return Tile(height, width, keys if is_short else min(keys, 128), 8 if (height, width) == (16, 64) else 4, 2)
    is_tall = is_short and problem.rows > 64 and _programs(problem, 128, width) > 2 * MULTIPROCESSORS
    return Tile(128 if is_tall else 64, width, min(keys, 32 if is_short else 64), 4, 3)
