"""Turns each node of a fused program into a kernel."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..ir.dtypes import DType
from ..ir.errors import CompilerFault
from ..ir.expr import free, rewrite, substitute_all, walk
from ..ir.graph import Block, Branch, Check, Constant, Loop, Map, Measure, Node, Scatter, Tensor
from ..ir.index import Shape, points
from ..ir.interpreter import run_node
from ..ir.kernel import Buffer, Choose, Kernel, Plan, Repeat, Segment, Step, Store
from ..ir.loops import Contract, Reduce
from ..ir.scalar import TRUE, Scalar, Variable, apply, const, in_range, maximum, minimum
from . import gathers, products
from .inline import contains
from .layout import Layouts
from .legalize import legalize
from .machine import Machine
from .nest import Axes, Exprs, in_reductions, merge_axes, ordered_axes, row_axes, split_axes
from .storage import Storage

_SHORT_LOOP, _SMALL_WINDOW = 4, 27


def _as_plain_loop(expr: Any) -> Any:
    """Unrolls short reductions and small windows. What is left of contractions becomes a reduction."""
    if not isinstance(expr, Reduce | Contract):
        return None
    is_window = len(expr.axes) > 1 or isinstance(expr, Contract)
    count = points(expr.axes)
    if isinstance(count, int) and count <= (_SMALL_WINDOW if is_window else _SHORT_LOOP):
        return expr.unrolled()
    return expr.as_reduce() if isinstance(expr, Contract) else None


class _Lowering:
    def __init__(self, program: Block, machine: Machine) -> None:
        storage = Storage(program)
        self.machine, self.layouts = machine, Layouts(storage.home)
        inputs = [self.layouts.place(tensor).buffer for tensor in program.parameters]
        outputs = [self.layouts.place(tensor).buffer for tensor in storage.program.results]
        self.plan = Plan(inputs, outputs, Buffer(DType.INT64, 2), [Segment()], [])
        self.steps = self.plan.segments[0].steps
        # The loops being lowered, outermost first, each with the steps that it will join.
        self._loops: list[tuple[Loop, list[Step]]] = []
        for node in storage.program.nodes:
            self._node(node)

    def _nested(self, block: Block) -> tuple[Step, ...]:
        outer, self.steps = self.steps, []
        for node in block.nodes:
            self._node(node)
        inner, self.steps = self.steps, outer
        return tuple(inner)

    def _node(self, node: Node) -> None:
        match node:
            case Constant():
                self.layouts.constants[node.output] = node.value
            case Map():
                self._write(node, node.axes, node.axes, node.value, TRUE)
            case Scatter():
                self._write(node, node.axes, node.index, node.value, node.when & in_range(node.index, node.base.shape))
            case Check():
                self.plan.messages.append(": ".join((*node.origin[-1:], node.message)))
                self._report(node, 0, const(len(self.plan.messages), DType.INT64), ~node.value)
            case Measure():
                self._report(node, 1, minimum(maximum(node.value, 0), node.symbol.limit), TRUE)
                self.plan.segments[-1].measures = node.symbol
                self.plan.segments.append(Segment())
                self.steps = self.plan.segments[-1].steps
            case Loop():
                proceed = self.layouts.place(node.initial[0]).buffer if node.conditional else None
                self._loops.append((node, self.steps))
                body = self._nested(node.body)
                self._loops.pop()
                self.steps.append(Repeat(node.counter, proceed, body))
            case Branch():
                arms = [self._nested(arm) for arm in node.blocks()]
                self.steps.append(Choose(self.layouts.place(node.condition).buffer, *arms))
            case _:
                raise CompilerFault(f"cannot lower {type(node).__name__}")

    def _report(self, node: Node, slot: int, value: Scalar, when: Scalar) -> None:
        value, when = self._plain((value, when), ())
        self.steps.append(legalize(Kernel((), (), (Store(self.plan.status, slot, value, when),), origin=node.origin)))

    def _stage(self, axes: Axes, value: Scalar, origin: tuple[str, ...]) -> Tensor:
        node = Map((Tensor(tuple(axis.extent for axis in axes), value.dtype),), axes, value, origin=origin)
        if self.layouts.is_constant(value) and not node.symbols():
            (self.layouts.constants[node.output],) = run_node(node, self.layouts.constants, {})
        else:
            self.layouts.place(node.output)
            # What does not change from round to round is prepared once, ahead of the loop.
            here = self.steps
            self.steps = next((steps for loop, steps in self._loops if _is_invariant(node, loop)), here)
            self._node(node)
            self.steps = here
        return node.output

    def _plain(self, exprs: Exprs, innermost: Axes) -> Exprs:
        """`exprs` for a kernel that is no product."""
        exprs = rewrite(exprs, _as_plain_loop)
        exprs = in_reductions(exprs, lambda axes, values: (self.layouts.by_stride(axes, values), values))
        innermost += tuple(expr.axes[-1] for expr in walk(exprs) if isinstance(expr, Reduce))
        return in_reductions(self.layouts.to_reads(exprs, innermost), merge_axes)

    def _write(self, node: Map | Scatter, axes: Axes, index: Shape, value: Scalar, when: Scalar) -> None:
        if points(axes) == 0:
            return
        layouts, in_order = self.layouts, ordered_axes(node)
        exprs = substitute_all((value, when, *index), {axis: 0 for axis in axes if axis.extent == 1})
        serial = tuple(axis for axis in axes if axis.extent != 1 and axis in in_order)
        axes = tuple(axis for axis in axes if axis.extent != 1)
        if not serial:
            axes, exprs = split_axes(axes, in_reductions(exprs, split_axes))
        value, when, *positions = exprs

        def stage(axes: Axes, value: Scalar) -> Tensor:
            return self._stage(axes, value, node.origin)

        if self.machine.gathers_slowly and isinstance(node, Map) and not serial and not contains([value], Contract):
            value = gathers.along_shared_axis(axes, value, layouts, stage)
        product = None if serial else products.recognise(axes, (value, when), layouts, self.machine)
        if not layouts.is_placed(node.output):
            preferred = product.order if product else layouts.by_stride(axes, [value])
            layouts.place(node.output, _dimension_order(positions, preferred))
        target = layouts.place(node.output)
        axes = layouts.by_stride(axes, [node.output[positions]]) if isinstance(node, Map) or not serial else axes
        exprs = (target.offset(tuple(positions)), value, when)

        # Vectors run along a product's columns. If the target does not, a second kernel transposes.
        if product and self.machine.panel_width(product.contraction.dtype, 1) and axes[-1] not in product.columns:
            product.arrange(layouts.by_stride(axes, [product.left]))
            sums = stage(product.order, product.contraction.results()[0])[product.order]
            exprs, product = rewrite(exprs, lambda expr: (sums,) if isinstance(expr, Contract) else None), None

        inner: Axes = ()
        if product:
            product.arrange(axes)
            grid, exprs = products.schedule(product, exprs, layouts, self.machine, stage)
        else:
            exprs = self._plain(exprs, axes[-1:])
            rows = set(axes).difference(serial) if serial else row_axes(axes, exprs)
            grid, exprs = merge_axes(tuple(axis for axis in axes if rows is None or axis in rows), exprs)
            inner, exprs = merge_axes(serial or tuple(a for a in axes if rows is not None and a not in rows), exprs)

        offset, value, when = exprs
        previous = None
        if isinstance(node, Scatter) and node.combine:
            previous = Variable(value.dtype)
            value = apply(node.combine, previous, value)
        store = Store(target.buffer, offset, value, when, previous)
        self.steps.append(legalize(Kernel(grid, inner, (store,), bool(serial), node.origin)))


def _is_invariant(node: Node, loop: Loop) -> bool:
    return set(node.inputs) <= set(loop.body.captured()) and node.symbols() <= loop.symbols()


def _dimension_order(positions: Iterable[Any], axes: Axes) -> list[int]:
    """The dimensions of a tensor, ordered as their innermost axes are in `axes`."""
    depths = [max((at for at, axis in enumerate(axes) if axis in free(position)), default=-1) for position in positions]
    return sorted(range(len(depths)), key=depths.__getitem__)


def lower(program: Block, machine: Machine) -> Plan:
    return _Lowering(program, machine).plan
