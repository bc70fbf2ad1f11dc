"""ONNX's operators on shapes and positions."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.build import require, tabulate
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import at_least, equal, is_decidable, shown
from ..ir.index import Size, ceil_div, volume
from ..ir.known import sizes_in
from ..ir.scalar import const
from ..ops import indexing, movement
from ..ops.elementwise import cast, from_sizes, full
from ..ops.shapes import axes_in, axis_in, only_element, replaced, require_rank, require_shape
from .registry import choice, integers, operator, sizes
from .tensors import element_type

_IS_DEPTH_FIRST = {"DCR": True, "CRD": False}
_COMBINERS = {"none": None, **{name: name for name in ("add", "mul", "max", "min", "mean")}}


def counts_in(tensor: Tensor) -> list[Size]:
    counts = sizes_in(tensor)
    if not all(at_least(count, 0) for count in counts):
        raise Error(f"{shown(counts)} holds a negative size")
    return counts


def count_in(tensor: Tensor) -> Size:
    only_element(tensor)
    return counts_in(tensor)[0]


def size_in(tensor: Tensor, may_be_negative: bool = False) -> Size:
    only_element(tensor)
    return sizes_in(tensor, may_be_negative)[0]


@operator("Shape")
def _shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return from_sizes(x.shape[start:end])


@operator("Size")
def _size(x: Tensor) -> Tensor:
    return movement.squeeze(from_sizes([x.size]))


@operator("Reshape")
def _reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    # 0 and -1 have meanings of their own, so a shape that is itself data has to be seen first.
    wanted = sizes_in(shape, may_measure=False)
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
    return movement.expand(x, tuple(counts_in(shape)))


@operator("Tile")
def _tile(x: Tensor, repeats: Tensor) -> Tensor:
    return movement.tile(x, counts_in(repeats))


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


@operator("CenterCropPad")
def _center_crop_pad(x: Tensor, shape: Tensor, *, axes: Sequence[int] = ()) -> Tensor:
    axes = axes_in(axes or range(x.rank), x.rank)
    require_shape(shape, "shape", [len(axes)])
    return movement.centre_crop_or_pad(x, replaced(x.shape, axes, *counts_in(shape)))


@operator("Gather")
def _gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return indexing.gather(x, indices, axis)


@operator("GatherElements")
def _gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return indexing.gather_elements(x, indices, axis)


@operator("GatherND")
def _gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return indexing.gather_nd(x, indices, batch_dims)


@operator("Scatter")
@operator("ScatterElements")
def _scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    return indexing.scatter_elements(x, indices, updates, axis, choice("reduction", reduction, _COMBINERS))


@operator("ScatterND")
def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return indexing.scatter_nd(x, indices, updates, choice("reduction", reduction, _COMBINERS))


@operator("Trilu")
def _trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    return indexing.triangle(x, only_element(k) if k else const(0, DType.INT64), bool(upper))


@operator("OneHot")
def _one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    require_shape(values, "values", [2])
    axis, count = axis_in(axis, indices.rank + 1), count_in(cast(depth, DType.INT64))
    indices = cast(indices, DType.INT64) if indices.dtype.is_float else indices
    return indexing.one_hot(movement.unsqueeze(indices, [axis]), axis, count, values[0], values[1])


@operator("EyeLike")
def _eye_like(x: Tensor, *, dtype: int = 0, k: int = 0) -> Tensor:
    require_rank(x, "the input", 2, 2)
    zeros = full(x.shape, 0, element_type(dtype) if dtype else x.dtype)
    return indexing.fill_diagonals(zeros, const(1, zeros.dtype), k, k + 1)


@operator("ReverseSequence")
def _reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    require_rank(x, "the input", 2)
    if {batch_axis, time_axis} != {0, 1}:
        raise Error("batch_axis and time_axis must be 0 and 1, in either order")
    require_shape(lengths, "sequence_lens", [x.shape[batch_axis]])
    fits = indexing.are_between(lengths, 0, x.shape[time_axis])
    lines = tabulate(replaced(x.shape, time_axis, 1), lambda *at: lengths[at[batch_axis]])
    return require(indexing.reverse_subsequences(x, lines, time_axis), fits, "a sequence length is out of range")


@operator("DepthToSpace")
def _depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    return movement.depth_to_space(x, blocksize, choice("mode", mode, _IS_DEPTH_FIRST))


@operator("SpaceToDepth")
def _space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    return movement.space_to_depth(x, blocksize, choice("mode", mode, _IS_DEPTH_FIRST))
