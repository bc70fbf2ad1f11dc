"""Recognises the matrix product in a contraction.

An output axis that only the left operand depends on is a row, one that only the right depends on is a column, and one
that both depend on is a batch. GEMM and every convolution with more than one output channel per group fit this.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..ir.expr import free
from ..ir.graph import Load, loads
from ..ir.index import Axis, points, typical
from ..ir.loops import Contract, Looping
from ..ir.scalar import TRUE, Scalar
from .inline import contains, outermost_loops, unpacks
from .layout import Layouts
from .machine import Machine
from .nest import Axes
from .writes import Nest

_FEWEST_COLUMNS = 4
SHORT_AXIS = 16
# In multiply-adds: to copy an element, and what each row of a panel costs beyond its width.
_COPY_COST, _NARROW_COST = 16, 3


def is_windowed(operand: Scalar, axes: Sequence[Axis]) -> bool:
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

    @property
    def left_axes(self) -> Axes:
        return *(axis for axis in self.batch + self.rows if axis in self.left.free), *self.contraction.axes

    def arrange(self, order: Sequence[Axis]) -> None:
        self.batch, self.rows, self.columns = (
            tuple(axis for axis in order if axis in group) for group in (self.batch, self.rows, self.columns)
        )


def _cost(product: Product, target: Load, layouts: Layouts, machine: Machine) -> float:
    """In multiply-adds, with the copies that this choice of a left and a right operand needs."""
    loop, columns = product.contraction, typical(points(product.columns))
    depth, size = layouts.by_stride(loop.axes, [product.left])[-1], typical(points(product.order))
    copied = 0 if layouts.is_constant(product.right) else typical(points(product.batch + loop.axes)) * columns
    if isinstance(product.left, Load) and not layouts.is_constant(product.left):
        copied += typical(points(product.left_axes)) * (layouts.stride(product.left, depth) != 1)
    if layouts.is_placed(target.tensor):
        copied += size * (layouts.by_stride(product.order, [target])[-1] not in product.columns)
    width = machine.panel_width(loop.dtype, columns) or 1
    waste = -(-columns // width) * width / columns * (1 + _NARROW_COST / width)
    return size * typical(points(loop.axes)) * waste + _COPY_COST * copied


def recognise(nest: Nest, layouts: Layouts, machine: Machine) -> Product | None:
    axes, loops, target = nest.axes, outermost_loops(nest.values()), nest.writes[0].target
    if len(loops) != 1 or not isinstance(loop := loops[0], Contract) or not machine.has_product(loop):
        return None
    if contains([loop.right] if machine.nests_products else loop.children, Looping):
        return None
    candidates = []
    for left, right in ((loop.left, loop.right), (loop.right, loop.left))[: 1 if contains([loop.left], Looping) else 2]:
        batch = tuple(axis for axis in axes if axis in left.free and axis in right.free)
        columns = tuple(axis for axis in axes if axis in right.free and axis not in left.free)
        if columns and typical(columns[-1].extent) < SHORT_AXIS:
            # The phases of a transposed convolution go outside its channels, where its readers want them.
            columns = tuple(sorted(columns, key=lambda axis: typical(axis.extent) >= SHORT_AXIS))
        rows = layouts.by_stride([axis for axis in axes if axis not in right.free], [left])
        is_constant = layouts.is_constant(right)
        # Packing the right operand at run time pays only if several rows then use it.
        if typical(points(columns)) >= _FEWEST_COLUMNS and (is_constant or typical(points(rows)) >= _FEWEST_COLUMNS):
            merit = (is_constant, not is_windowed(right, axes + loop.axes), axes[-1] in columns)
            candidates.append((merit, Product(loop, left, right, batch, rows, columns)))
    merits, products = [merit for merit, _ in candidates], [product for _, product in candidates]
    # Weights go on the right, which makes a network channels-last, unless the target's layout is settled.
    is_open = layouts.is_placed(target.tensor) or not any(is_constant for is_constant, *_ in merits)
    is_plain = all(is_dense for _, is_dense, _ in merits) and loop.left.dtype is loop.right.dtype is loop.dtype
    if len(products) == 2 and is_open and is_plain and not unpacks(loop.right) and machine.cache_bytes:
        return min(products, key=lambda product: _cost(product, target, layouts, machine))
    return products[merits.index(max(merits))] if products else None
