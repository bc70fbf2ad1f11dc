"""Axis and shape rules that many operators share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ..ir.errors import Error
from ..ir.expr import walk
from ..ir.graph import Tensor
from ..ir.guards import equal, shown
from ..ir.index import Shape, Size, ceil_div, greatest
from ..ir.scalar import Scalar


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Error(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_in(axes: Iterable[int], rank: int) -> list[int]:
    listed = list(axes)
    normal = [axis_in(axis, rank) for axis in listed]
    if len(set(normal)) < len(normal):
        raise Error(f"the axes {listed} name one axis twice")
    return normal


def replaced(items: Sequence[Any], axes: int | Sequence[int], *values: Any) -> tuple[Any, ...]:
    """`items`, with `values` in place of the one at an axis, or one value at each of several axes."""
    if isinstance(axes, int):
        return (*items[:axes], *values, *items[axes + 1 :])
    changes = dict(zip(axes, values, strict=True))
    return tuple(changes.get(axis, item) for axis, item in enumerate(items))


def range_length(start: Size, stop: Size, step: int) -> Size:
    """`len(range(start, stop, step))`."""
    return greatest(ceil_div(stop - start if step > 0 else start - stop, abs(step)), 0)


def simpler(a: Size, b: Size) -> Size:
    """Of two sizes known to be equal, the one with the shorter formula."""
    return min(a, b, key=lambda size: sum(1 for _ in walk([size])))


def require_rank(tensor: Tensor, name: str, least: int, most: int | None = None) -> None:
    if tensor.rank < least or (most is not None and tensor.rank > most):
        wanted = f"at least {least}" if most is None else least if least == most else f"{least} to {most}"
        raise Error(f"{name} must have {wanted} dimensions, but has the shape {shown(tensor.shape)}")


def require_shape(tensor: Tensor, name: str, shape: Sequence[Size]) -> None:
    if tensor.rank != len(shape) or not all(map(equal, tensor.shape, shape)):
        raise Error(f"{name} must have the shape {shown(tuple(shape))}, but has {shown(tensor.shape)}")


def require_one_type(*tensors: Tensor | None) -> None:
    dtypes = dict.fromkeys(str(tensor.dtype) for tensor in tensors if tensor is not None)
    if len(dtypes) > 1:
        raise Error(f"the operands must have one type, but have {' and '.join(dtypes)}")


def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result: list[Size] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            known = result[axis]
            if known == 1 or size == 1:
                result[axis] = size if known == 1 else known
            elif equal(known, size):
                result[axis] = simpler(known, size)
            elif equal(known, 1):
                result[axis] = size
            elif not equal(size, 1):
                raise Error(f"the shapes {' and '.join(map(shown, shapes))} do not broadcast")
    return tuple(result)


def broadcast_position(shape: Shape, result: Shape, position: Sequence[Size]) -> Shape:
    """Where in a tensor of `shape` the element at `position` of its broadcast to `result` lies."""
    skipped = len(result) - len(shape)
    triples = zip(shape, result[skipped:], position[skipped:], strict=True)
    return tuple(at if size != 1 and equal(size, full) else 0 for size, full, at in triples)


def only_element(tensor: Tensor) -> Scalar:
    if not equal(tensor.size, 1):
        raise Error(f"expected a single value, but the tensor has the shape {shown(tensor.shape)}")
    return tensor[[0] * tensor.rank]
