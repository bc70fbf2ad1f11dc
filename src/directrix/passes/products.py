"""Recognises the matrix product in a contraction, and readies its operands.

An output axis that only the left operand depends on is a row, one that only the right depends on is a column, and one
that both depend on is a batch. GEMM and every convolution with more than one output channel per group fit this.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..ir.expr import free, rewrite, substitute, substitute_all, walk
from ..ir.graph import Load, Tensor, loads
from ..ir.index import Axis, Size, ceil_div, points, slope, total, typical, unflatten
from ..ir.kernel import Read
from ..ir.loops import Contract, Looping
from ..ir.scalar import TRUE, Apply, Scalar
from .layout import Layouts
from .machine import Machine
from .nest import Axes, Exprs, are_adjacent, flatten_axes

_FEWEST_COLUMNS = 4
_SHORT_DEPTH = 16

# Stores `value` for each point of `axes`, row-major, ahead of the kernel.
Stage = Callable[[Axes, Scalar], Tensor]


def _is_windowed(operand: Scalar, axes: Sequence[Axis]) -> bool:
    return any(
        len(free(at).intersection(axes)) > 1 and _overlaps(load, axes) for load in loads([operand]) for at in load.index
    )


def _overlaps(load: Load, axes: Sequence[Axis]) -> bool:
    return typical(points(load.free.intersection(axes))) > typical(load.tensor.size) or load.inside is not TRUE


@dataclass
class Product:
    contraction: Contract
    left: Scalar
    right: Scalar
    batch: Axes
    rows: Axes
    columns: Axes

    @property
    def order(self) -> Axes:
        return self.batch + self.rows + self.columns

    def arrange(self, order: Sequence[Axis]) -> None:
        self.batch, self.rows, self.columns = (
            tuple(axis for axis in order if axis in group) for group in (self.batch, self.rows, self.columns)
        )


def recognise(axes: Axes, exprs: Exprs, layouts: Layouts, machine: Machine) -> Product | None:
    loops = [expr for expr in walk(exprs) if isinstance(expr, Looping)]
    if len(loops) != 1 or not isinstance(loop := loops[0], Contract) or not machine.has_product(loop):
        return None
    candidates = []
    for left, right in ((loop.left, loop.right), (loop.right, loop.left)):
        batch = tuple(axis for axis in axes if axis in left.free and axis in right.free)
        columns = tuple(axis for axis in axes if axis in right.free and axis not in left.free)
        rows = layouts.by_stride([axis for axis in axes if axis not in right.free], [left])
        is_constant = layouts.is_constant(right)
        # Packing the right operand at run time pays only if several rows then use it.
        if typical(points(columns)) >= _FEWEST_COLUMNS and (is_constant or typical(points(rows)) >= _FEWEST_COLUMNS):
            merit = (is_constant, not _is_windowed(right, axes + loop.axes), axes[-1] in columns)
            candidates.append((merit, Product(loop, left, right, batch, rows, columns)))
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def _is_directly_readable(product: Product, layouts: Layouts, width: int) -> bool:
    innermost = layouts.by_stride(product.contraction.axes, [product.left])[-1]
    (read,) = layouts.to_reads([product.left])
    if not isinstance(read, Read) or (step := slope(read.offset, innermost)) is None:
        return False
    if read.when is TRUE:
        return step == 1 or typical(points(product.columns)) <= width
    return step == 1 and innermost not in read.when.free and typical(innermost.extent) >= _SHORT_DEPTH


def _stage_left(product: Product, stage: Stage) -> Scalar:
    """The left operand from a copy that is padded, converted, and contiguous along the contraction."""
    left, depth = product.left, product.contraction.axes
    axes = tuple(axis for axis in product.batch + product.rows + depth if axis in left.free or axis in depth)
    load: Any = left
    while isinstance(load, Apply) and load.operation == "cast":
        load = load.operands[0]
    steps: list[Any] = [{axis: slope(at, axis) for axis in axes} for at in getattr(load, "index", ())]
    if not (
        isinstance(load, Load) and _is_windowed(load, axes) and all(type(s) is int for d in steps for s in d.values())
    ):
        return stage(axes, left)[axes]
    # Windows overlap, so copy the box that they cover rather than each window.
    starts: list[Size] = []
    box = []
    for at, step in zip(load.index, steps, strict=True):
        starts.append(substitute(at, {axis: axis.extent - 1 if step[axis] < 0 else 0 for axis in axes}))
        box.append(Axis(1 + total(abs(step[axis]) * (axis.extent - 1) for axis in axes)))

    def nesting(dimension: int) -> int:
        variables = free(load.index[dimension])
        return 1 if variables & set(product.rows) else 2 if variables & set(depth) else 0

    order = sorted(range(len(box)), key=nesting)
    element = load.tensor[[start + axis for start, axis in zip(starts, box, strict=True)]]
    staged = stage(tuple(box[at] for at in order), element.to(left.dtype))
    return staged[[load.index[at] - starts[at] for at in order]]


def schedule(product: Product, exprs: Exprs, layouts: Layouts, machine: Machine, stage: Stage) -> tuple[Axes, Exprs]:
    """The grid (batch, row, column) and `exprs` over it, with loads turned into reads."""
    loop = product.contraction
    width = machine.panel_width(loop.dtype, points(product.columns))
    if width:
        product.left, product.right = product.left.to(loop.dtype), product.right.to(loop.dtype)
        if not _is_directly_readable(product, layouts, width):
            product.left = _stage_left(product, stage)

    summed = layouts.by_stride(loop.axes, [product.left])
    left = layouts.to_reads([product.left])
    first = len(summed) - 1
    while first and are_adjacent(summed[first - 1], summed[first], left):
        first -= 1
    if not width and typical(points(summed[first:])) < _SHORT_DEPTH:
        first = 0

    groups = (product.batch, product.rows, product.columns, summed[:first], summed[first:])
    flat, parts = zip(*map(flatten_axes, groups), strict=True)
    column, right = flat[2], product.right
    if width:
        panel, lane = Axis(ceil_div(column.extent, width)), Axis(width)
        position = unflatten(panel * width + lane, [axis.extent for axis in product.columns])
        right = substitute(right, dict(zip(product.columns, position, strict=True)))
        packed = stage((*product.batch, panel, *summed, lane), right)
        right = packed[(*product.batch, column // width, *summed, column % width)]
    elif layouts.is_constant(right):
        axes = (*product.batch, *product.columns, *summed)
        right = stage(axes, right)[axes]

    values = {axis: position for part in parts for axis, position in part.items()}
    factors = substitute_all(left + layouts.to_reads([right]), values)
    scheduled = Contract(flat[3:], factors[0], factors[1], loop.dtype)
    exprs = rewrite(exprs, lambda expr: scheduled if expr is loop else None, lambda expr: expr is not loop)
    return flat[:3], substitute_all(layouts.to_reads(exprs), values)
