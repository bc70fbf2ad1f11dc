"""ATen's operators that convert and rearrange tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...ir.dtypes import DType
from ...ir.errors import Error
from ...ir.graph import Tensor
from ...ir.guards import at_least, equal, is_decidable, shown
from ...ir.index import Size, dot, volume
from ...ops import movement, views
from ...ops.elementwise import cast
from ...ops.indexing import gather
from ...ops.shapes import axes_in, axis_in, replaced, require_rank, require_shape
from .creation import scalar_of, valid_sizes
from .elementwise import as_tensor
from .registry import Operand, operator


@operator("clone", "alias_copy", "detach_copy", "lift_fresh_copy", "_to_copy", "_conj_physical")
@operator(
    "dim_order_ops::_clone_dim_order", "dim_order_ops::_to_dim_order_copy", "et_copy::_h2d_copy", "et_copy::_d2h_copy"
)
def _convert(x: Tensor, non_blocking: Any = None, layout: Any = None, *, dtype: DType) -> Tensor:
    return cast(x, dtype)


@operator("copy", "copy_")
def _copy(x: Tensor, source: Tensor, non_blocking: bool) -> Tensor:
    result = source if source.shape == x.shape else movement.expand(movement.with_rank(source, x.rank), x.shape)
    require_shape(result, "the source, once broadcast,", x.shape)
    return cast(result, x.dtype)


@operator("view_copy", "executorch_prim::et_view")
def _view(x: Tensor, shape: Sequence[Size]) -> Tensor:
    return movement.reshape(x, shape)


@operator("expand_copy")
def expand(x: Tensor, shape: Sequence[Size], implicit: bool = False) -> Tensor:
    require_rank(x, "the input", 0, len(shape))
    own = (*[-1] * (len(shape) - x.rank), *x.shape)
    wanted = valid_sizes([kept if size == -1 else size for size, kept in zip(shape, own, strict=True)])
    result = movement.expand(x, wanted)
    require_shape(result, "the input, once broadcast,", wanted)
    return result


@operator("permute_copy")
def _permute(x: Tensor, dims: Sequence[int]) -> Tensor:
    return movement.transpose(x, dims)


@operator("transpose_copy", "t_copy")
def _transpose(x: Tensor, dim0: int = 0, dim1: int = -1) -> Tensor:
    if x.rank == 0:
        return x
    a, b = axis_in(dim0, x.rank), axis_in(dim1, x.rank)
    return movement.transpose(x, replaced(range(x.rank), [a, b], b, a))


@operator("squeeze_copy")
def squeeze(x: Tensor, dims: int | Sequence[int] | None = None) -> Tensor:
    if dims is None or x.rank == 0:
        return movement.squeeze(x)
    axes = axes_in([dims] if isinstance(dims, int) else dims, x.rank)
    return movement.squeeze(x, [axis for axis in axes if equal(x.shape[axis], 1)])


@operator("unsqueeze_copy")
def _unsqueeze(x: Tensor, dim: int) -> Tensor:
    return movement.unsqueeze(x, [dim])


@operator("cat")
def cat(parts: Sequence[Tensor], dim: int, *, dtype: DType) -> Tensor:
    if not parts:
        raise Error("there is nothing to join")
    # PyTorch lets an empty vector join tensors of any rank.
    return movement.concatenate([cast(part, dtype) for part in parts if part.shape != (0,)] or parts[:1], dim)


@operator("stack")
def stack(parts: Sequence[Tensor], dim: int, *, dtype: DType) -> Tensor:
    return cat([movement.unsqueeze(part, [dim]) for part in parts], dim, dtype=dtype)


@operator("slice_copy")
def slice_along(x: Tensor, dim: int, start: Size | None, end: Size | None, step: int) -> Tensor:
    axis = axis_in(dim, x.rank)
    if step < 1:
        raise Error(f"the step must be positive, not {step}")
    return movement.slice_axis(x, axis, 0 if start is None else start, x.shape[axis] if end is None else end, step)


def from_start(position: Size, size: Size) -> Size:
    return position + size if is_decidable(position) and not at_least(position, 0) else position


@operator("narrow_copy")
def narrow(x: Tensor, dim: int, start: Size, length: Size) -> Tensor:
    axis = axis_in(dim, x.rank)
    first = from_start(start, x.shape[axis])
    if not all(at_least(room, 0) for room in (first, length, x.shape[axis] - first - length) if is_decidable(room)):
        raise Error(f"{shown([length])} elements from {shown([start])} are outside axis {axis} of {shown(x.shape)}")
    return movement.narrow(x, axis, first, length)


@operator("select_copy")
def select(x: Tensor, dim: int, index: Size) -> Tensor:
    if not is_decidable(index):
        return gather(x, as_tensor(index), dim)
    return movement.squeeze(narrow(x, dim, index, 1), [dim])


@operator("split_with_sizes_copy")
def _split_with_sizes(x: Tensor, sizes: Sequence[Size], dim: int) -> list[Tensor]:
    return movement.split(x, dim, sizes)


@operator("split_copy")
def _split(x: Tensor, size: Size, dim: int, *, count: int) -> list[Tensor]:
    return movement.split(x, dim, [*[size] * (count - 1), x.shape[axis_in(dim, x.rank)] - size * (count - 1)])


@operator("unbind_copy")
def _unbind(x: Tensor, dim: int, *, count: int) -> list[Tensor]:
    return movement.unstack(x, dim, count)


@operator("repeat")
def _repeat(x: Tensor, repeats: Sequence[Size]) -> Tensor:
    require_rank(x, "the input", 0, len(repeats))
    return movement.tile(movement.with_rank(x, len(repeats)), valid_sizes(repeats))


@operator("flip")
def _flip(x: Tensor, dims: Sequence[int]) -> Tensor:
    return movement.flip(x, axes_in(dims, x.rank)) if x.rank else x


@operator("roll")
def _roll(x: Tensor, shifts: Sequence[Size], dims: Sequence[int]) -> Tensor:
    if len(shifts) != max(len(dims), 1):
        raise Error(f"{len(shifts)} shifts were given for {len(dims)} axes")
    rolled = x if dims else movement.reshape(x, [x.size])
    for shift, dim in zip(shifts, dims or [0], strict=True):
        size = rolled.shape[axis_in(dim, rolled.rank)]
        cut = 0 if size == 0 else -shift % size
        rolled = movement.concatenate(movement.split(rolled, dim, [cut, size - cut])[::-1], dim)
    return movement.reshape(rolled, x.shape)


@operator("as_strided_copy")
def _as_strided(x: Tensor, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None) -> Tensor:
    start = 0 if offset is None else offset
    valid_sizes([*shape, *strides, start])
    if len(shape) != len(strides) or (
        0 not in shape and at_least(start + dot([size - 1 for size in shape], strides), x.size)
    ):
        raise Error(f"a view of {shown(tuple(shape))} by {shown(tuple(strides))} does not fit {shown(x.shape)}")
    return views.strided(movement.reshape(x, [x.size]), tuple(shape), tuple(strides), start)


@operator("diagonal_copy")
def _diagonal(x: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    return views.diagonal(x, offset, dim1, dim2)


@operator("unfold_copy")
def _unfold(x: Tensor, dim: int, size: int, step: int) -> Tensor:
    return views.sliding(x, dim, size, step)


def _pad(x: Tensor, amounts: Sequence[Size], mode: str, value: Operand) -> Tensor:
    """`amounts` are pairs, starting from the last axis."""
    if len(amounts) % 2 or len(amounts) > 2 * x.rank:
        raise Error(f"the padding {shown(tuple(amounts))} does not suit the shape {shown(x.shape)}")
    amounts = [*amounts, *[0] * (2 * x.rank - len(amounts))]
    return movement.pad(x, amounts[::2][::-1], amounts[1::2][::-1], mode, scalar_of(value, x.dtype))


@operator("constant_pad_nd")
def constant_pad(x: Tensor, amounts: Sequence[Size], value: Operand) -> Tensor:
    return _pad(x, amounts, "constant", value)


@operator("reflection_pad1d", "reflection_pad2d", "reflection_pad3d")
def _reflection_pad(x: Tensor, amounts: Sequence[Size]) -> Tensor:
    return _pad(x, amounts, "reflect", 0)


@operator("replication_pad1d", "replication_pad2d", "replication_pad3d")
def _replication_pad(x: Tensor, amounts: Sequence[Size]) -> Tensor:
    return _pad(x, amounts, "edge", 0)


def _on_images(x: Tensor, factor: int, shuffle: Callable[[Tensor, int, bool], Tensor]) -> Tensor:
    require_rank(x, "the input", 3)
    images = shuffle(movement.reshape(x, (volume(x.shape[:-3]), *x.shape[-3:])), factor, False)
    return movement.reshape(images, x.shape[:-3] + images.shape[1:])


@operator("pixel_shuffle")
def pixel_shuffle(x: Tensor, factor: int) -> Tensor:
    return _on_images(x, factor, movement.depth_to_space)


@operator("pixel_unshuffle")
def _pixel_unshuffle(x: Tensor, factor: int) -> Tensor:
    return _on_images(x, factor, movement.space_to_depth)
