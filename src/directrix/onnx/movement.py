"""ONNX's operators on shapes and positions."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import at_least, equal, is_decidable, shown
from ..ir.index import Size, ceil_div, volume
from ..ir.known import sizes_in
from ..ir.scalar import const
from ..ops import indexing, movement
from ..ops.elementwise import from_sizes
from ..ops.shapes import axes_in, axis_in, only_element, replaced
from .registry import choice, integers, operator, sizes

_COMBINERS = {"none": None, **{name: name for name in ("add", "mul", "max", "min", "mean")}}


def _counts(tensor: Tensor) -> list[Size]:
    counts = sizes_in(tensor)
    if not all(at_least(count, 0) for count in counts):
        raise Error(f"{shown(counts)} holds a negative size")
    return counts


@operator("Shape")
def _shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return from_sizes(x.shape[start:end])


@operator("Size")
def _size(x: Tensor) -> Tensor:
    return movement.squeeze(from_sizes([x.size]))


@operator("Reshape")
def _reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    wanted = sizes_in(shape)
    for axis, size in enumerate(wanted[: 0 if allowzero else x.rank]):
        if size != x.shape[axis] and is_decidable(size) and equal(size, 0):
            wanted[axis] = x.shape[axis]
    return movement.reshape(x, wanted)


@operator("Flatten")
def _flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.rank else axis_in(axis, x.rank)
    return movement.reshape(x, (volume(x.shape[:axis]), volume(x.shape[axis:])))


@operator("Squeeze")
def _squeeze(x: Tensor, given: Tensor | None = None, *, axes: list[int] | None = None) -> Tensor:
    return movement.squeeze(x, integers(given, axes) or None)


@operator("Unsqueeze")
def _unsqueeze(x: Tensor, given: Tensor | None = None, *, axes: Sequence[int] = ()) -> Tensor:
    return movement.unsqueeze(x, integers(given, axes))


@operator("Transpose")
def _transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return movement.transpose(x, range(x.rank)[::-1] if perm is None else perm)


@operator("Expand")
def _expand(x: Tensor, shape: Tensor) -> Tensor:
    return movement.expand(x, tuple(_counts(shape)))


@operator("Tile")
def _tile(x: Tensor, repeats: Tensor) -> Tensor:
    return movement.tile(x, _counts(repeats))


@operator("Concat")
def _concat(first: Tensor, *rest: Tensor, axis: int) -> Tensor:
    return movement.concatenate((first, *rest), axis)


@operator("Split")
def _split(
    x: Tensor,
    given: Tensor | None = None,
    *,
    outputs: int,
    axis: int = 0,
    split: list[int] | None = None,
    num_outputs: int = 0,
) -> list[Tensor]:
    whole = x.shape[axis_in(axis, x.rank)]
    part = ceil_div(whole, outputs)
    return movement.split(x, axis, sizes(given, split) or [*[part] * (outputs - 1), whole - part * (outputs - 1)])


@operator("Slice")
def _slice(
    x: Tensor,
    firsts: Tensor | None = None,
    lasts: Tensor | None = None,
    along: Tensor | None = None,
    strides: Tensor | None = None,
    *,
    starts: Sequence[int] = (),
    ends: Sequence[int] = (),
    axes: list[int] | None = None,
) -> Tensor:
    begin, end = sizes(firsts, starts, may_be_negative=True), sizes(lasts, ends, may_be_negative=True)
    columns = (
        axes_in(integers(along, axes) or range(len(begin)), x.rank),
        begin,
        end,
        integers(strides, [1] * len(begin)),
    )
    if len(set(map(len, columns))) > 1:
        raise Error("starts, ends, axes and steps differ in length")
    for axis, start, stop, step in zip(*columns, strict=True):
        x = movement.slice_axis(x, axis, start, stop, step)
    return x


@operator("Pad")
def _pad(
    x: Tensor,
    amounts: Tensor | None = None,
    fill: Tensor | None = None,
    along: Tensor | None = None,
    *,
    mode: str = "constant",
    pads: Sequence[int] = (),
    value: float = 0.0,
) -> Tensor:
    axes, both = axes_in(integers(along, range(x.rank)), x.rank), sizes(amounts, pads, may_be_negative=True)
    if len(both) != 2 * len(axes):
        raise Error(f"{len(both)} pads were given for {len(axes)} axes")
    before, after = (replaced([0] * x.rank, axes, *half) for half in (both[: len(axes)], both[len(axes) :]))
    return movement.pad(
        x, before, after, mode, only_element(fill) if fill and fill.size != 0 else const(value, x.dtype)
    )


@operator("Gather")
def _gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return indexing.gather(x, indices, axis)


@operator("GatherElements")
def _gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return indexing.gather_elements(x, indices, axis)


@operator("GatherND")
def _gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return indexing.gather_nd(x, indices, batch_dims)


@operator("ScatterElements")
def _scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    return indexing.scatter_elements(x, indices, updates, axis, choice("reduction", reduction, _COMBINERS))


@operator("ScatterND")
def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return indexing.scatter_nd(x, indices, updates, choice("reduction", reduction, _COMBINERS))
