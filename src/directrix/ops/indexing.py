"""Gathers and scatters. A negative index counts from the end.

If `strict`, an index that is out of range fails the call. Otherwise a read is clamped, and a write is dropped.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..ir.build import copy, require, scatter, tabulate
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import at_least, concrete, shown
from ..ir.index import Size
from ..ir.loops import reduce
from ..ir.scalar import Scalar, from_index, maximum, minimum, pick, reaches, select, to_index
from .elementwise import cast, elementwise, full
from .functions import floor_divide
from .shapes import axis_in, replaced, require_rank, require_shape


def from_start(index: Scalar, size: Size, clamps: bool = False) -> Size:
    wide = index.to(DType.INT64)
    if index.dtype is DType.UINT64:
        wide = minimum(index, DType.INT64.highest).to(DType.INT64)
    elif index.dtype.kind == "i":
        wide = select(wide < 0, wide + size, wide)
    return to_index(minimum(maximum(wide, 0), from_index(size - 1)) if clamps else wide)


def are_between(values: Tensor, low: Size, high: Size) -> Scalar:
    """Whether all the integers in `values` are at least `low` and at most `high`."""
    wide = cast(values, DType.INT64)
    return reduce("and", wide.shape, lambda *at: (wide[at] >= low) & (wide[at] <= high))


def checked(indices: Tensor, sizes: Sequence[Size], strict: bool) -> Tensor:
    """`sizes` bounds every index or, if there are several, each entry along the last axis in turn."""
    if not indices.dtype.is_integer:
        raise Error(f"indices must be integers, but are {indices.dtype}")
    if not strict:
        return indices

    def is_valid(*at: Size) -> Scalar:
        index, size = indices[at].to(DType.INT64), pick([from_index(size) for size in sizes], at[-1] if at else 0)
        return (index >= -size) & (index < size)

    limits = f" for the size {', '.join(map(str, sizes))}" if all(isinstance(size, int) for size in sizes) else ""
    return require(copy(indices), reduce("and", indices.shape, is_valid), f"an index is out of range{limits}")


def gather(x: Tensor, indices: Tensor, axis: int, strict: bool = True) -> Tensor:
    axis = axis_in(axis, x.rank)
    indices, end = checked(indices, [x.shape[axis]], strict), axis + indices.rank

    def element(*at: Size) -> Scalar:
        return x[(*at[:axis], from_start(indices[at[axis:end]], x.shape[axis], not strict), *at[end:])]

    return tabulate(replaced(x.shape, axis, *indices.shape), element)


def _along_axis(x: Tensor, indices: Tensor, axis: int, strict: bool) -> Tensor:
    require_rank(indices, "indices", x.rank, x.rank)
    if not all(map(at_least, replaced(x.shape, axis), replaced(indices.shape, axis))):
        raise Error(f"indices of shape {shown(indices.shape)} reach outside {shown(x.shape)}")
    return checked(indices, [x.shape[axis]], strict)


def gather_elements(x: Tensor, indices: Tensor, axis: int, strict: bool = True) -> Tensor:
    axis = axis_in(axis, x.rank)
    indices = _along_axis(x, indices, axis, strict)
    return tabulate(
        indices.shape, lambda *at: x[replaced(at, axis, from_start(indices[at], x.shape[axis], not strict))]
    )


def _scatter(x: Tensor, updates: Tensor, position: Callable[..., Sequence[Size]], combine: str | None) -> Tensor:
    """Besides a scalar operation, `combine` may be "mean", over an element and its updates. Integers round down."""
    if combine != "mean":
        return scatter(x, updates.shape, lambda *at: (position(*at), updates[at]), combine=combine)
    wide = x.dtype.widened if x.dtype.is_float or x.dtype.bits == 64 else DType.INT64
    sums = _scatter(cast(x, wide), cast(updates, wide), position, "add")
    counts = _scatter(full(x.shape, 1, wide), full(updates.shape, 1, wide), position, "add")
    return cast(elementwise(Scalar.__truediv__ if wide.is_float else floor_divide, sums, counts), x.dtype)


def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, axis: int, combine: str | None = None, strict: bool = True
) -> Tensor:
    axis = axis_in(axis, x.rank)
    indices = _along_axis(x, indices, axis, strict)
    require_shape(updates, "updates", indices.shape)

    return _scatter(x, updates, lambda *at: replaced(at, axis, from_start(indices[at], x.shape[axis])), combine)


def _addressed(x: Tensor, indices: Tensor, batch: int, strict: bool) -> tuple[Tensor, Sequence[Size]]:
    """Checked `indices`, and the sizes of the axes that their last axis addresses."""
    require_rank(indices, "indices", batch + 1)
    depth = concrete(indices.shape[-1])
    if not 1 <= depth <= x.rank - batch:
        raise Error(f"indices of shape {shown(indices.shape)} cannot address {shown(x.shape)}")
    sizes = x.shape[batch : batch + depth]
    return checked(indices, sizes, strict), sizes


def _position(
    indices: Tensor, sizes: Sequence[Size], batch: int, at: Sequence[Size], clamps: bool = False
) -> Sequence[Size]:
    outer = at[: indices.rank - 1]
    found = (from_start(indices[(*outer, entry)], size, clamps) for entry, size in enumerate(sizes))
    return *at[:batch], *found, *at[len(outer) :]


def gather_nd(x: Tensor, indices: Tensor, batch: int = 0, strict: bool = True) -> Tensor:
    indices, sizes = _addressed(x, indices, batch, strict)
    shape = indices.shape[:-1] + x.shape[batch + len(sizes) :]
    return tabulate(shape, lambda *at: x[_position(indices, sizes, batch, at, not strict)])


def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, combine: str | None = None, strict: bool = True) -> Tensor:
    indices, sizes = _addressed(x, indices, 0, strict)
    require_shape(updates, "updates", indices.shape[:-1] + x.shape[len(sizes) :])
    return _scatter(x, updates, lambda *at: _position(indices, sizes, 0, at), combine)


def write_slice(x: Tensor, update: Tensor, axis: int, start: Size | Scalar) -> Tensor:
    """`x` with `update` written from `start` along `axis`. Appending to a cache this way costs only the new part."""
    axis = axis_in(axis, x.rank)
    require_shape(update, "the update", replaced(x.shape, axis, update.shape[axis] if update.rank == x.rank else 0))
    first = start.to(DType.INT64) if isinstance(start, Scalar) else from_index(start)
    fits = (first >= 0) & (first <= from_index(x.shape[axis] - update.shape[axis]))

    def element(*at: Size) -> tuple[Sequence[Size], Scalar]:
        return replaced(at, axis, to_index(first) + at[axis]), update[at]

    written = scatter(x, update.shape, element, when=lambda *_: fits, distinct=True)
    return require(written, fits, "the update does not fit at that position")


def one_hot(indices: Tensor, axis: int, depth: Size, off: Scalar, on: Scalar) -> Tensor:
    """`indices` has size 1 along `axis`. One that is out of range marks nothing."""

    def element(*at: Size) -> Scalar:
        chosen = from_index(from_start(indices[replaced(at, axis, 0)], depth))
        return select(chosen.equals(from_index(at[axis])), on, off)

    return tabulate(replaced(indices.shape, axis, depth), element)


def reverse_subsequences(x: Tensor, lengths: Tensor, axis: int) -> Tensor:
    """Flips the start of each line along `axis`. `lengths` has size 1 there, and is clamped to the line."""

    def element(*at: Size) -> Scalar:
        here, length = from_index(at[axis]), from_index(from_start(lengths[replaced(at, axis, 0)], 0))
        length = minimum(length, from_index(x.shape[axis]))
        return x[replaced(at, axis, select(here < length, length - 1 - here, here))]

    return tabulate(x.shape, element)


def fill_diagonals(x: Tensor, value: Scalar, begin: int, end: int) -> Tensor:
    """Sets the elements with `begin <= column - row < end` or, if `begin > end`, those outside `end` to `begin`."""

    def element(*at: Size) -> Scalar:
        is_past_begin, is_before_end = reaches(at[-1] - at[-2], begin), reaches(end - 1, at[-1] - at[-2])
        return select(is_past_begin | is_before_end if begin > end else is_past_begin & is_before_end, value, x[at])

    return tabulate(x.shape, element)


def triangle(x: Tensor, diagonal: Scalar, is_upper: bool) -> Tensor:
    """Zeros below or above the elements whose `column - row` is `diagonal`."""
    require_rank(x, "the input", 2)

    def element(*at: Size) -> Scalar:
        here = from_index(at[-1] - at[-2])
        return select(here >= diagonal if is_upper else here <= diagonal, x[at], 0)

    return tabulate(x.shape, element)
