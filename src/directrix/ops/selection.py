"""Operators that order or pick elements: top-k, compaction, non-zero, unique."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.build import branch, loop, measure, require, scatter, sort, tabulate
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import at_least, is_decidable, shown
from ..ir.index import Size, unflatten
from ..ir.known import remembered
from ..ir.loops import monoid, reduce, scan
from ..ir.scalar import Scalar, from_index, is_nan, pick, reaches, select, to_index
from .elementwise import cast, full
from .indexing import are_between
from .movement import move_axis, regrouped
from .reductions import cumulative
from .shapes import axis_in, replaced, require_rank


def top_k(x: Tensor, count: Size, axis: int, is_largest: bool) -> tuple[Tensor, Tensor]:
    """The values and positions of the first `count` in order. Equal values keep their order."""
    axis = axis_in(axis, x.rank)
    if is_decidable(count - x.shape[axis]) and not (at_least(count, 0) and at_least(x.shape[axis], count)):
        raise Error(f"cannot take {shown([count])} elements along axis {axis} of {shown(x.shape)}")
    keys = move_axis(x, axis, -1)
    positions = sort(keys, is_largest, count)
    values = tabulate(positions.shape, lambda *at: keys[(*at[:-1], positions[at])])
    return move_axis(values, -1, axis), move_axis(positions, -1, axis)


def compact_padded(mask: Tensor) -> tuple[Tensor, Scalar]:
    """The row-major positions at which `mask` is true, followed by zeros; and how many they are."""
    length = mask.size

    def is_set(at: Size) -> Scalar:
        return mask[unflatten(at, mask.shape)]

    counts = tabulate([length], lambda at: scan(at, [is_set(at).to(DType.INT64)], monoid("add", DType.INT64))[0])
    zeros = full([length], 0, DType.INT64)
    positions = scatter(zeros, [length], lambda at: ([counts[at] - 1], from_index(at)), when=is_set, distinct=True)
    return positions, counts[length - 1]


def compact(mask: Tensor) -> Tensor:
    """The row-major positions at which `mask` is true. Their number is a size that depends on the data."""
    positions, count = compact_padded(mask)
    return tabulate([measure(count, mask.size)], lambda at: positions[at])


def coordinates(position: Scalar, shape: Sequence[Size]) -> list[Scalar]:
    return [from_index(at) for at in unflatten(to_index(position), shape)]


@remembered
def non_zero(x: Tensor) -> Tensor:
    """The coordinates of the non-zero elements, as [rank, count]."""
    found = compact(tabulate(x.shape, lambda *at: x[at].to(DType.BOOL)))
    return tabulate((x.rank, *found.shape), lambda axis, at: pick(coordinates(found[at], x.shape), axis))


def compress(x: Tensor, mask: Tensor, axis: int) -> Tensor:
    """The slices along `axis` at which `mask`, which may be shorter, is true."""
    axis = axis_in(axis, x.rank)
    require_rank(mask, "the condition", 1, 1)
    found = compact(mask)
    result = tabulate(replaced(x.shape, axis, found.size), lambda *at: x[replaced(at, axis, found[at[axis]])])
    fits = reduce("and", mask.shape, lambda at: ~(mask[at] & reaches(at, x.shape[axis])))
    return require(result, fits, "the condition selects a position past the end")


def repeated_positions(repeats: Tensor, length: Size | None = None) -> Tensor:
    """Each position in `repeats`, as many times as it says. `length` is their sum, if that is known."""
    require_rank(repeats, "the repeats", 1, 1)
    ends = cumulative(cast(repeats, DType.INT64), 0, "add")
    zeros = full([measure(ends[ends.size - 1]) if length is None else length], 0, DType.INT64)
    return cumulative(scatter(zeros, ends.shape, lambda at: ([ends[at]], from_index(1)), combine="add"), 0, "add")


def _order(keys: Tensor) -> Tensor:
    """Wide integers take twice as long to sort, and most are labels or positions that need no such width."""
    if keys.dtype is not DType.INT64:
        return sort(keys)
    are_narrow = tabulate((), lambda: are_between(keys, DType.INT32.lowest, DType.INT32.highest))
    return branch(are_narrow, lambda: [sort(cast(keys, DType.INT32))], lambda: [sort(keys)])[0]


def _row_order(rows: Tensor) -> Tensor:
    """The stable lexicographic order, by one sort for each column, last to first."""
    count, width = rows.shape

    def by_column(turn: Size, order: Tensor) -> Sequence[Tensor]:
        moves = sort(tabulate([count], lambda at: rows[order[at], width - 1 - turn]))
        return [_taken(order, moves)]

    if width == 1:
        return _order(regrouped(rows, [count]))
    return loop(width, [tabulate([count], from_index)], by_column)[0]


def _inverse(order: Tensor) -> Tensor:
    return scatter(
        full(order.shape, 0, DType.INT64), order.shape, lambda at: ([order[at]], from_index(at)), distinct=True
    )


def unique_rows(rows: Tensor, is_sorted: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Where each distinct row first occurs, which of them each row is, and how often each occurs. NaNs are alike."""
    (count, width), order = rows.shape, _row_order(rows)

    def starts_run(at: Size) -> Scalar:
        def differs(column: Size) -> Scalar:
            a, b = rows[order[at - 1], column], rows[order[at], column]
            return a.differs(b) & ~(is_nan(a) & is_nan(b))

        return reaches(0, at) | reduce("or", [width], differs)

    is_start = tabulate([count], starts_run)
    starts, runs, places = compact(is_start), cumulative(cast(is_start, DType.INT64), 0, "add"), _inverse(order)
    firsts = tabulate(starts.shape, lambda at: order[starts[at]])
    counts = tabulate(starts.shape, lambda at: select(reaches(at + 1, starts.size), count, starts[at + 1]) - starts[at])
    which = tabulate([count], lambda at: runs[places[at]] - 1)
    if is_sorted:
        return firsts, which, counts
    by_arrival = sort(firsts)
    return _taken(firsts, by_arrival), _taken(_inverse(by_arrival), which), _taken(counts, by_arrival)


def _taken(values: Tensor, positions: Tensor) -> Tensor:
    return tabulate(positions.shape, lambda at: values[positions[at]])
