"""Operators that only rearrange elements. They vanish into the indices of whatever reads them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ..ir.build import require, scatter, tabulate
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import at_least, equal, is_decidable, shown
from ..ir.index import Shape, Size, clamp, flatten, greatest, least, nonnegative, total, unflatten, volume
from ..ir.known import SMALL
from ..ir.scalar import TRUE, Scalar, all_of, const, from_index, in_range, reaches, select
from .shapes import (
    axes_in,
    axis_in,
    broadcast_position,
    broadcast_shapes,
    range_length,
    replaced,
    require_one_type,
    require_rank,
)


def reshape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """One size may be -1, and is then inferred."""
    if any(isinstance(size, int) and size < -1 for size in shape) or list(shape).count(-1) > 1:
        raise Error(f"{shown(tuple(shape))} is not a valid shape")
    known = volume(size for size in shape if size != -1)
    result = tuple(x.size // known if size == -1 and known != 0 else size for size in shape)
    excess = volume(result) - x.size
    if (-1 in shape and known == 0) or (is_decidable(excess) and not equal(excess, 0)):
        raise Error(f"cannot reshape {shown(x.shape)} to {shown(tuple(shape))}")
    fits = TRUE if is_decidable(excess) else from_index(excess).equals(0)
    return require(regrouped(x, result), fits, "cannot reshape, as the new shape has another number of elements")


def regrouped(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """`reshape`, for a caller that knows the sizes to agree."""
    return tabulate(shape, lambda *at: x[unflatten(flatten(at, shape), x.shape)])


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    order = axes_in(order, x.rank)
    if len(order) != x.rank:
        raise Error(f"{order} is not a permutation of {x.rank} axes")
    return tabulate([x.shape[axis] for axis in order], lambda *at: x[replaced(at, order, *at)])


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.rank))
    order.insert(axis_in(destination, x.rank), order.pop(axis_in(source, x.rank)))
    return transpose(x, order)


def squeeze(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    axes = [axis for axis, size in enumerate(x.shape) if equal(size, 1)] if axes is None else axes_in(axes, x.rank)
    if not all(equal(x.shape[axis], 1) for axis in axes):
        raise Error(f"cannot squeeze the axes {axes} of {shown(x.shape)}")
    kept = [axis for axis in range(x.rank) if axis not in axes]
    return tabulate([x.shape[axis] for axis in kept], lambda *at: x[replaced([0] * x.rank, kept, *at)])


def unsqueeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    rank = x.rank + len(axes)
    kept = sorted(set(range(rank)).difference(axes_in(axes, rank)))
    return tabulate(replaced([1] * rank, kept, *x.shape), lambda *at: x[[at[axis] for axis in kept]])


def expand(x: Tensor, shape: Shape) -> Tensor:
    result = broadcast_shapes(x.shape, shape)
    return tabulate(result, lambda *at: x[broadcast_position(x.shape, result, at)])


def tile(x: Tensor, repeats: Sequence[Size]) -> Tensor:
    if len(repeats) != x.rank:
        raise Error(f"{len(repeats)} repeats were given for the shape {shown(x.shape)}")
    shape = [size * count for size, count in zip(x.shape, repeats, strict=True)]
    return tabulate(shape, lambda *at: x[[position % size for position, size in zip(at, x.shape, strict=True)]])


def narrow(x: Tensor, axis: int, start: Size, count: Size, step: int = 1) -> Tensor:
    return tabulate(replaced(x.shape, axis, count), lambda *at: x[replaced(at, axis, start + at[axis] * step)])


def layer_at(x: Tensor, axis: int, position: Size) -> Tensor:
    """The elements at one position along `axis`, which is dropped."""
    return squeeze(narrow(x, axis, position, 1), [axis])


def _is_negative(size: Size) -> Size:
    return int(not at_least(size, 0)) if is_decidable(size) else clamp(-size, 0, 1)


def slice_axis(x: Tensor, axis: int, start: Size, stop: Size, step: int = 1) -> Tensor:
    """As Python slices: negative bounds count from the end, and bounds are clamped."""
    if step == 0:
        raise Error("a slice's step cannot be 0")
    size = x.shape[axis]
    start, stop = (bound + size * _is_negative(bound) for bound in (start, stop))
    if step > 0:
        start, stop = clamp(start, 0, size), clamp(stop, 0, size)
    else:
        start, stop = clamp(start, 0, size - 1), clamp(stop, -1, size - 1)
    return narrow(x, axis, start, range_length(start, stop, step), step)


def split(x: Tensor, axis: int, sizes: Sequence[Size]) -> list[Tensor]:
    axis = axis_in(axis, x.rank)
    if not equal(total(sizes), x.shape[axis]) or not all(at_least(size, 0) for size in sizes):
        raise Error(f"cannot split axis {axis} of {shown(x.shape)} into {shown(tuple(sizes))}")
    starts = itertools.accumulate(sizes, initial=0)
    return [narrow(x, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


def unstack(x: Tensor, axis: int, count: int) -> list[Tensor]:
    return [squeeze(part, [axis]) for part in split(x, axis, [1] * count)]


def write_stepped(x: Tensor, update: Tensor, axis: int, start: Size, step: int = 1) -> Tensor:
    """`x` with `update` written at every `step`th place along `axis`."""
    return scatter(
        x, update.shape, lambda *at: (replaced(at, axis, start + step * at[axis]), update[at]), distinct=True
    )


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    require_one_type(*parts)
    first, axis = parts[0], axis_in(axis, parts[0].rank)
    for part in parts:
        if part.rank != first.rank or not all(map(equal, replaced(part.shape, axis), replaced(first.shape, axis))):
            raise Error(f"cannot join {shown(first.shape)} and {shown(part.shape)} along axis {axis}")
    starts = list(itertools.accumulate((part.shape[axis] for part in parts), initial=0))
    if len(parts) > SMALL:
        # Every element would test for every part, so they are written one after another instead.
        whole = tabulate(replaced(first.shape, axis, starts[-1]), lambda *_: const(0, first.dtype))
        for part, start in zip(parts, starts, strict=False):
            whole = write_stepped(whole, part, axis, start)
        return whole

    def element(*at: Size) -> Scalar:
        value = first[at]
        for part, start in zip(parts[1:], starts[1:], strict=False):
            value = select(reaches(at[axis], start), part[replaced(at, axis, at[axis] - start)], value)
        return value

    return tabulate(replaced(first.shape, axis, starts[-1]), element)


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return concatenate([unsqueeze(part, [axis]) for part in parts], axis)


def folded_back(position: Size, size: Size, mode: str) -> Size:
    if mode == "edge":
        return clamp(position, 0, size - 1)
    if mode == "wrap":
        return position % size
    period = greatest(2 * size - 2, 1) if mode == "reflect" else 2 * size
    return least(position % period, (-position - (mode == "symmetric")) % period)


def pad(x: Tensor, before: Sequence[Size], after: Sequence[Size], mode: str, fill: Scalar) -> Tensor:
    """`mode` is constant, edge, reflect, symmetric or wrap. A negative amount crops first."""
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise Error(f"{mode!r} is not a padding mode")
    shape = [size + a + b for size, a, b in zip(x.shape, before, after, strict=True)]
    if not all(at_least(size, 0) for size in shape if is_decidable(size)):
        raise Error(f"padding crops more than there is of {shown(x.shape)}")
    for axis in range(x.rank * (mode != "constant")):
        start, end = (greatest(-amount, 0) for amount in (before[axis], after[axis]))
        x = narrow(x, axis, start, greatest(x.shape[axis] - start - end, 0))
        before = replaced(before, axis, before[axis] + start)
    if mode != "constant" and is_decidable(x.size) and equal(x.size, 0) and not equal(volume(shape), 0):
        raise Error(f"cannot pad an empty tensor in {mode} mode")

    def element(*at: Size) -> Scalar:
        source = [position - amount for position, amount in zip(at, before, strict=True)]
        if mode == "constant":
            return select(in_range(source, x.shape), x[source], fill)
        padded = [axis for axis in range(x.rank) if before[axis] != 0 or after[axis] != 0]
        folded = replaced(source, padded, *(folded_back(source[axis], x.shape[axis], mode) for axis in padded))
        if x.rank - 1 not in padded or not all(
            nonnegative(x.shape[-1] - 1 - amount) for amount in (before[-1], after[-1])
        ):
            return x[folded]
        # Short margins are affine piece by piece, which keeps the reads along the last axis contiguous.
        position, last = source[-1], x.shape[-1] - 1
        low, high = {
            "edge": (0, last),
            "wrap": (position + last + 1, position - last - 1),
            "reflect": (-position, 2 * last - position),
            "symmetric": (-position - 1, 2 * last + 1 - position),
        }[mode]
        inside, below, above = (x[(*folded[:-1], at)] for at in (position, low, high))
        return select(reaches(position, 0), select(reaches(last, position), inside, above), below)

    return tabulate([greatest(size, 0) for size in shape], element)


def centre_crop_or_pad(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """Pads with zeros. An odd element is cropped from, or added to, the end."""
    shifts = [
        greatest(old - new, 0) // 2 - greatest(new - old, 0) // 2 for old, new in zip(x.shape, shape, strict=True)
    ]
    return tabulate(shape, lambda *at: x[[here + shift for here, shift in zip(at, shifts, strict=True)]])


def flip(x: Tensor, axes: Sequence[int]) -> Tensor:
    return tabulate(x.shape, lambda *at: x[replaced(at, axes, *(x.shape[axis] - 1 - at[axis] for axis in axes))])


def with_rank(x: Tensor, rank: int) -> Tensor:
    """`x` with leading axes of size 1 added or dropped."""
    return unsqueeze(x, range(rank - x.rank)) if rank >= x.rank else squeeze(x, range(x.rank - rank))


def spread_slice(x: Tensor, shape: Shape, starts: Sequence[Size], steps: Sequence[int]) -> Tensor:
    """Zeros of `shape`, with `x` at the positions that such a slice reads."""

    def element(*at: Size) -> Scalar:
        distances = [
            (here - start) * (1 if step > 0 else -1) for here, start, step in zip(at, starts, steps, strict=True)
        ]
        pairs = list(zip(distances, map(abs, steps), strict=True))
        is_read = all_of(reaches(0, distance % step) for distance, step in pairs)
        return select(is_read, x[[distance // step for distance, step in pairs]], 0)

    return tabulate(shape, element)


def _require_blocks(x: Tensor, block: int, axes: slice, divisor: int) -> None:
    require_rank(x, "the input", 4, 4)
    if block < 1 or not all(equal(size % divisor, 0) for size in x.shape[axes]):
        raise Error(f"a blocksize of {block} does not divide the shape {shown(x.shape)}")


def depth_to_space(x: Tensor, block: int, depth_first: bool) -> Tensor:
    """With `depth_first`, a pixel's channels are adjacent (ONNX's DCR); otherwise a channel's pixels are."""
    _require_blocks(x, block, slice(1, 2), block**2)
    batch, channels, height, width = x.shape
    depth = channels // block**2
    blocks = reshape(x, (batch, *((block, block, depth) if depth_first else (depth, block, block)), height, width))
    order = (0, 3, 4, 1, 5, 2) if depth_first else (0, 1, 4, 2, 5, 3)
    return reshape(transpose(blocks, order), (batch, depth, height * block, width * block))


def space_to_depth(x: Tensor, block: int, depth_first: bool) -> Tensor:
    _require_blocks(x, block, slice(2, 4), block)
    batch, depth, height, width = x.shape
    blocks = reshape(x, (batch, depth, height // block, block, width // block, block))
    order = (0, 3, 5, 1, 2, 4) if depth_first else (0, 1, 3, 5, 2, 4)
    return reshape(transpose(blocks, order), (batch, depth * block**2, height // block, width // block))
