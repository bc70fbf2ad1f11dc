"""Non-max suppression of a detector's boxes."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.build import loop, scatter, tabulate
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.index import Size
from ..ir.loops import reduce
from ..ir.scalar import Scalar, from_index, maximum, minimum, pick, select
from .elementwise import full
from .reductions import extreme_with_position
from .selection import compact, coordinates
from .shapes import require_rank, require_shape


def corners_from_centres(boxes: Tensor) -> Tensor:
    """From (x, y, width, height) to two opposite corners."""

    def element(image: Size, box: Size, entry: Size) -> Scalar:
        centre, half = boxes[image, box, entry % 2], boxes[image, box, entry % 2 + 2] / 2
        return pick([centre - half, centre + half], entry // 2)

    return tabulate(boxes.shape, element)


def _overlap(boxes: Tensor, image: Size, a: Size | Scalar, b: Size | Scalar) -> Scalar:
    """Intersection over union. A box is any two opposite corners."""
    areas, shared = [], []
    for axis in (0, 1):
        ends = [[boxes[image, box, axis + corner].widened() for corner in (0, 2)] for box in (a, b)]
        lows, highs = [minimum(*pair) for pair in ends], [maximum(*pair) for pair in ends]
        areas.append([high - low for low, high in zip(lows, highs, strict=True)])
        shared.append(maximum(minimum(*highs) - maximum(*lows), 0))
    intersection = shared[0] * shared[1]
    return intersection / (areas[0][0] * areas[1][0] + areas[0][1] * areas[1][1] - intersection)


def non_max_suppression(
    boxes: Tensor, scores: Tensor, most: Scalar, overlap: Scalar, threshold: Scalar | None
) -> Tensor:
    """Rows of (image, class, box) for `boxes` of [images, count, 4] and `scores` of [images, classes, count].

    Each round takes the best remaining box of every class, and drops those that overlap it by more than `overlap`.
    """
    require_rank(scores, "scores", 3, 3)
    images, classes, count = scores.shape
    require_shape(boxes, "boxes", (images, count, 4))
    none = DType.INT64.highest

    def one_round(turn: Size, _: Tensor, alive: Tensor, chosen: Tensor) -> Sequence[Tensor]:
        def best_alive(*row: Size) -> Scalar:
            def candidate(box: Size) -> tuple[Scalar, Scalar]:
                at = (*row, box)
                return select(alive[at], scores[at].widened(), -float("inf")), select(alive[at], from_index(box), none)

            return extreme_with_position([count], candidate, scores.dtype.widened)[1]

        best = tabulate((images, classes), best_alive)

        def survives(image: Size, kind: Size, box: Size) -> Scalar:
            winner = best[image, kind]
            is_suppressed = winner.equals(from_index(box)) | (_overlap(boxes, image, winner, box) > overlap.widened())
            return alive[image, kind, box] & ~is_suppressed

        remaining = tabulate(scores.shape, survives)
        proceed = tabulate((), lambda: reduce("or", scores.shape, lambda *at: remaining[at]) & (most > turn + 1))
        return proceed, remaining, scatter(chosen, best.shape, lambda *row: ((*row, turn), best[row]))

    alive = tabulate(
        scores.shape, lambda *at: scores[at].equals(scores[at]) if threshold is None else scores[at] > threshold
    )
    start = [tabulate((), lambda: most > 0), alive, full(scores.shape, none, DType.INT64)]
    chosen = loop(count, start, one_round, conditional=True)[2]
    found = compact(tabulate(chosen.shape, lambda *at: chosen[at].differs(none)))

    def entry(row: Size, column: Size) -> Scalar:
        position = coordinates(found[row], chosen.shape)
        return pick([*position[:2], chosen[position]], column)

    return tabulate((*found.shape, 3), entry)
