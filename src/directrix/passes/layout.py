"""Where each tensor's elements lie in memory.

Inputs and outputs are row-major. A product puts its columns innermost, which makes convolutions channels-last, and any
other kernel follows the tensor it mostly reads. Constants are rearranged to suit each reader.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir.expr import free, rewrite, walk
from ..ir.graph import Load, Tensor, loads
from ..ir.index import Axis, Shape, Size, ceil_div, dense_strides, dot, points, slope, typical, volume
from ..ir.kernel import Buffer, Read
from ..ir.scalar import Apply, Lookup, Scalar, all_of, const

_LINE_BYTES, _LONG_ROW = 64, 40
# Stores a value for each point of some axes, row-major, ahead of the kernel.
Stage = Callable[[tuple[Axis, ...], Scalar], Tensor]


class Placement(NamedTuple):
    buffer: Buffer
    strides: Shape

    def offset(self, index: Shape) -> Size:
        return dot(index, self.strides)


def moves(position: Size, axis: Axis) -> bool:
    """Whether `axis` steps through `position`, rather than only choosing the data that it is looked up in."""
    return any(expr is axis for expr in walk([position], lambda expr: not isinstance(expr, Lookup)))


class Layouts:
    def __init__(self, home: Callable[[Tensor], Tensor]) -> None:
        self._home = home
        self._placements: dict[Any, Placement] = {}
        self.constants: dict[Tensor, np.ndarray] = {}
        self.aligned: set[Tensor] = set()  # Long rows of these start on cache lines.

    def place(self, tensor: Tensor, order: Sequence[int] | None = None) -> Placement:
        """The placement of `tensor`. The first call for its storage decides; the default order is row-major."""
        order = tuple(range(tensor.rank) if order is None else order)
        contents = self.constants.get(tensor)
        key = self._home(tensor) if contents is None else (tensor, order)
        if key not in self._placements:
            shape, line = list(tensor.shape), _LINE_BYTES // tensor.dtype.bytes
            if tensor in self.aligned and order and typical(shape[order[-1]]) >= _LONG_ROW:
                shape[order[-1]] = ceil_div(shape[order[-1]], line) * line
            buffer = Buffer(tensor.dtype, volume(shape), None if contents is None else contents.transpose(order))
            self._placements[key] = Placement(buffer, dense_strides(shape, order))
        return self._placements[key]

    def is_placed(self, tensor: Tensor) -> bool:
        return self._home(tensor) in self._placements

    def share_storage(self, a: Tensor, b: Tensor) -> bool:
        return self._home(a) is self._home(b)

    def is_constant(self, value: Any) -> bool:
        return all(load.tensor in self.constants for load in loads([value]))

    def stride(self, load: Load, axis: Axis) -> int | None:
        """Roughly how far a step along `axis` moves `load` in memory."""
        steps = [
            typical(stride) * abs(typical(step) if (step := slope(at, axis)) is not None else 1)
            for at, stride in zip(load.index, self.place(load.tensor).strides, strict=True)
            if moves(at, axis)
        ]
        return min(steps, default=None)

    def by_stride(self, axes: Sequence[Axis], exprs: Sequence[Any]) -> tuple[Axis, ...]:
        """`axes` in the memory order of the largest variable tensor that `exprs` read. Others keep their places."""
        candidates = [load for load in loads(exprs) if load.tensor not in self.constants] or loads(exprs)
        if not candidates:
            return tuple(axes)
        main = max(candidates, key=lambda load: typical(points(load.free.intersection(axes))))
        # An axis that only picks places in a dimension has that dimension's stride. In the innermost one it reads no
        # run of memory wherever it goes, so it stays where the operator put it.
        dimensions = [pair for pair in zip(main.index, self.place(main.tensor).strides, strict=True) if pair[1] != 1]
        strides = {axis: typical(stride) for at, stride in dimensions for axis in free(at).intersection(axes)}
        strides |= {axis: stride for axis in axes if (stride := self.stride(main, axis)) is not None}
        ordered = iter(sorted(filter(strides.__contains__, axes), key=lambda axis: -strides[axis]))
        return tuple(next(ordered) if axis in strides else axis for axis in axes)

    def contiguous_along(self, axis: Axis, value: Scalar, stage: Stage) -> Scalar:
        """`value`, reading copies of the tensors through which `axis` takes long strides."""
        copies: dict[Tensor, tuple[list[int], Tensor]] = {}
        for load in loads([value]):
            if load.tensor not in copies and self.stride(load, axis) not in (1, None):
                order = sorted(range(load.tensor.rank), key=lambda dimension: moves(load.index[dimension], axis))
                axes = tuple(map(Axis, load.tensor.shape))
                copies[load.tensor] = order, stage(tuple(axes[at] for at in order), load.tensor[axes])

        def rule(expr: Any) -> Any:
            if isinstance(expr, Load) and expr.tensor in copies:
                order, copy = copies[expr.tensor]
                return copy[[expr.index[at] for at in order]]
            return None

        return rewrite([value], rule)[0]

    def to_reads(
        self, exprs: Sequence[Any], innermost: Sequence[Axis] = (), guards_eagerly: bool = False
    ) -> tuple[Any, ...]:
        """Turns loads into reads of buffers. A constant is made contiguous along the first of `innermost` that it has.

        A choice between a read and zero becomes the read's guard, unless that would tie the read to more loops.
        """

        def rule(expr: Any) -> Any:
            match expr:
                case Load(tensor, index):
                    order = list(range(tensor.rank))
                    if tensor in self.constants and not any(isinstance(part, Lookup) for part in walk(index)):
                        axis = next((axis for axis in innermost if axis in expr.free), None)
                        order.sort(key=lambda dimension: axis in free(index[dimension]))
                    placement = self.place(tensor, order)
                    return placement.buffer.read(placement.offset(index), expr.inside)
                case Apply("select", dtype, (condition, Read() as read, zero)) if zero is const(0, dtype):
                    if guards_eagerly or condition.free <= read.free:
                        return read.buffer.read(read.offset, all_of((condition, read.when)))
            return None

        return rewrite(exprs, rule)
