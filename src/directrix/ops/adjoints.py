"""The transposes of reading and writing: what each element is owed by the points that read it, or owes to writes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..ir.build import scatter, tabulate
from ..ir.dtypes import DType
from ..ir.expr import free, substitute, substitute_all
from ..ir.graph import Load, Scatter, Tensor
from ..ir.index import Axis, Size, flatten, points, slope, typical, unflatten
from ..ir.loops import contract, reduce
from ..ir.scalar import TRUE, Apply, Scalar, all_of, const, from_index, in_range, select
from .elementwise import full
from .replay import Axes, at_point, extents, scatter_like, stored

# Solving for an axis of this stride wastes so many steps for each useful one. A scatter wastes none, but is serial.
_LONGEST_STRIDE = 4


def _readers(load: Load, axes: Axes, place: Axes) -> tuple[dict[Axis, Size], Scalar] | None:
    """Values of some of `axes`, in terms of the others, at which `load` reads `place`; and when there are such."""
    shape = load.tensor.shape
    moving = tuple(axis for axis in axes if axis in load.free)
    is_reshape = load.inside is TRUE and flatten(load.index, shape) == flatten(moving, extents(moving))
    if is_reshape and points(moving) == load.tensor.size:
        return dict(zip(moving, unflatten(flatten(place, shape), extents(moving)), strict=True)), TRUE
    solved: dict[Axis, Size] = {}
    conditions = []
    for given, wanted in zip(load.index, place, strict=True):
        position = substitute(given, solved)
        unknown = [axis for axis in axes if axis in free(position)]
        if not unknown:
            conditions.append(in_range([wanted - position], [1]))
            continue
        axis = max(unknown, key=lambda axis: typical(axis.extent))
        if not isinstance(stride := slope(position, axis), int) or abs(stride) > _LONGEST_STRIDE:
            return None
        distance = (wanted - position + stride * axis) * (1 if stride > 0 else -1)
        value = distance // abs(stride)
        solved = {other: substitute(each, {axis: value}) for other, each in solved.items()} | {axis: value}
        conditions = [substitute(each, {axis: value}) for each in conditions]
        conditions.append(in_range([value, distance % abs(stride)], [axis.extent, 1]))
    return solved, all_of(conditions)


def spread(load: Load, axes: Axes, owed: Scalar) -> Tensor:
    """For each element of the tensor that `load` reads, the sum of `owed` over the points of `axes` that read it."""
    place = tuple(map(Axis, load.tensor.shape))
    if (readers := _readers(load, axes, place)) is None:

        def update(*at: Size) -> tuple[Sequence[Size], Scalar]:
            return [at_point(each, axes, at) for each in load.index], at_point(owed, axes, at)

        return scatter(full(load.tensor.shape, 0, owed.dtype), extents(axes), update, combine="add")
    solved, exists = readers
    others = [axis for axis in axes if axis not in solved]
    if (
        others
        and isinstance(owed, Apply)
        and owed.operation == "mul"
        and all(isinstance(each, Load) for each in owed.operands)
    ):
        a, b = (select(exists, each, 0) for each in substitute_all(owed.operands, solved))
        return stored(
            place, contract(extents(others), lambda *at: (at_point(a, others, at), at_point(b, others, at)), owed.dtype)
        )
    term = select(exists, substitute(owed, solved), 0)
    return stored(place, reduce("add", extents(others), lambda *at: at_point(term, others, at)))


def is_last_write(node: Scatter) -> Scalar:
    if node.distinct or all(axis.extent == 1 or axis in node.index for axis in node.axes):
        return TRUE
    turn = from_index(flatten(node.axes, extents(node.axes)))
    return scatter_like(node, full(node.base.shape, -1, DType.INT64), value=turn)[node.index].equals(turn)


def slope_of_merge(node: Scatter) -> Callable[[Scalar, Sequence[Size]], Scalar]:
    """The derivative of the element at a position by a value that was merged into it."""
    dtype = node.base.dtype.widened

    def merged(operation: str, term: Callable[[Scalar, Sequence[Size]], Scalar]) -> Tensor:
        base = tabulate(node.base.shape, lambda *at: term(node.base[at], at).to(dtype))
        return scatter_like(node, base, value=term(node.value, node.index).to(dtype), combine=operation)

    if node.combine == "add":
        return lambda *_: const(1, dtype)
    if node.combine == "mul":
        zeros, rest = merged("add", lambda v, _: v.equals(0)), merged("mul", lambda v, _: select(v.equals(0), 1, v))
        return lambda v, at: select(
            zeros[at].equals(v.equals(0).to(dtype)), rest[at] / select(v.equals(0), 1, v).to(dtype), 0
        )
    ties = merged("add", lambda v, at: v.equals(node.output[at]))
    return lambda v, at: select(v.equals(node.output[at]), 1 / ties[at], 0)
