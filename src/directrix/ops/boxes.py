"""Non-max suppression of a detector's boxes."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.build import loop, measure, scatter, tabulate
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.index import Size, ceil_div
from ..ir.loops import reduce
from ..ir.scalar import Scalar, from_index, maximum, minimum, ordinal, pick, select
from .elementwise import cast, elementwise, full
from .movement import regrouped
from .reductions import along, cumulative, extreme_with_position, largest
from .search import count_leading
from .selection import compact, coordinates, repeated_positions
from .shapes import require_rank, require_shape

_TILE = 32


def corners_from_centres(boxes: Tensor) -> Tensor:
    """From (x, y, width, height) to two opposite corners."""

    def element(image: Size, box: Size, entry: Size) -> Scalar:
        centre, half = boxes[image, box, entry % 2], boxes[image, box, entry % 2 + 2] / 2
        return pick([centre - half, centre + half], entry // 2)

    return tabulate(boxes.shape, element)


def _edges(boxes: Tensor, images: Tensor, positions: Tensor) -> list[Tensor]:
    """The two low edges, then the two high ones, of the boxes at `positions`. A box is any two opposite corners."""

    def coordinate(entry: int) -> Tensor:
        return tabulate(positions.shape, lambda tile, slot: boxes[images[tile], positions[tile, slot], entry].widened())

    corners = list(map(coordinate, range(4)))
    return [elementwise(side, corners[axis], corners[axis + 2]) for side in (minimum, maximum) for axis in (0, 1)]


def _overlap(a: Sequence[Scalar], b: Sequence[Scalar]) -> Scalar:
    """Intersection over union, of boxes given by their edges."""
    height, width = (maximum(minimum(a[at + 2], b[at + 2]) - maximum(a[at], b[at]), 0) for at in (0, 1))
    first, second = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    return height * width / (first + second - height * width)


class _Candidates:
    """The true positions in each row of a mask, in tiles that belong to one row, so that no row pads the others."""

    def __init__(self, mask: Tensor) -> None:
        rows, length = mask.shape
        ranks = cumulative(cast(mask, DType.INT32), 1, "add")
        counts = tabulate([rows], lambda row: ranks[row, length - 1].to(DType.INT64))
        self.longest = measure(reduce("max", [rows], lambda row: counts[row]), length)
        self.tile_counts = tabulate([rows], lambda row: (counts[row] + _TILE - 1) / _TILE)
        self.first_tiles = cumulative(self.tile_counts, 0, "add", exclusive=True)
        self.rows = repeated_positions(self.tile_counts)

        def position(tile: Size, slot: Size) -> Scalar:
            row = self.rows[tile]
            rank = (from_index(tile) - self.first_tiles[row]) * _TILE + slot
            return count_leading(length, lambda at: ranks[row, at].to(DType.INT64) <= rank)

        # A slot that is left over has the row's length.
        self.positions = tabulate((*self.rows.shape, _TILE), position)

    def best(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """For each row, the tile and slot of its first greatest key. The tile is -1 if all keys are the lowest."""
        lowest = keys.dtype.lowest
        tops = along(keys, [1], False, largest)

        def best_tile(row: Size) -> Scalar:
            def entry(at: Size) -> tuple[Scalar, Scalar]:
                tile = self.first_tiles[row] + at
                return select(self.tile_counts[row] > at, tops[tile], lowest), tile

            top, tile = extreme_with_position([ceil_div(self.longest, _TILE)], entry, keys.dtype)
            return select(top > lowest, tile, -1)

        tiles = tabulate(self.tile_counts.shape, best_tile)

        def best_slot(row: Size) -> Scalar:
            tile = tiles[row]
            return reduce("min", [_TILE], lambda at: select(keys[tile, at].equals(tops[tile]), from_index(at), _TILE))

        return tiles, tabulate(tiles.shape, best_slot)


def non_max_suppression(
    boxes: Tensor, scores: Tensor, most: Scalar, overlap: Scalar, threshold: Scalar | None
) -> Tensor:
    """Rows of (image, class, box) for `boxes` of [images, count, 4] and `scores` of [images, classes, count].

    Each round takes the best remaining box of every class, and drops those that overlap it by more than `overlap`.
    """
    require_rank(scores, "scores", 3, 3)
    images, classes, count = scores.shape
    require_shape(boxes, "boxes", (images, count, 4))
    scores = regrouped(scores, (images * classes, count))
    candidates = _Candidates(elementwise(lambda v: v.equals(v) if threshold is None else v > threshold, scores))
    rows, positions = candidates.rows, candidates.positions
    edges = _edges(boxes, elementwise(lambda row: row / classes, rows), positions)

    def first_key(tile: Size, slot: Size) -> Scalar:
        key = ordinal(scores[rows[tile], positions[tile, slot]])
        return select(positions[tile, slot] < count, key, key.dtype.lowest)

    def one_round(turn: Size, _: Tensor, keys: Tensor, chosen: Tensor) -> Sequence[Tensor]:
        tiles, slots = candidates.best(keys)

        def next_key(*at: Size) -> Scalar:
            winner = tiles[rows[at[0]]], slots[rows[at[0]]]
            shared = _overlap(*([edge[box] for edge in edges] for box in (winner, at)))
            is_winner = winner[0].equals(from_index(at[0])) & winner[1].equals(from_index(at[1]))
            return select(is_winner | (shared > overlap.widened()), keys.dtype.lowest, keys[at])

        def choice(row: Size) -> tuple[Sequence[Size], Scalar]:
            return (row, turn), select(tiles[row] >= 0, positions[tiles[row], slots[row]], -1)

        proceed = tabulate((), lambda: reduce("or", tiles.shape, lambda row: tiles[row] >= 0))
        return proceed, tabulate(keys.shape, next_key), scatter(chosen, tiles.shape, choice)

    rounds = measure(most, candidates.longest)
    blank = full((images * classes, rounds), -1, DType.INT64)
    start = [full((), True, DType.BOOL), tabulate(positions.shape, first_key), blank]
    chosen = loop(rounds, start, one_round, conditional=True)[2]
    found = compact(elementwise(lambda box: box >= 0, chosen))

    def entry(at: Size, column: Size) -> Scalar:
        row, turn = coordinates(found[at], chosen.shape)
        return pick([*coordinates(row, (images, classes)), chosen[row, turn]], column)

    return tabulate((*found.shape, 3), entry)
