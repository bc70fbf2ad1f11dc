"""Turns each node of a fused program into a kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from ..ir.dtypes import DType
from ..ir.errors import CompilerFault
from ..ir.expr import free, serials
from ..ir.graph import Block, Branch, Check, Constant, Load, Loop, Map, Measure, Node, Scatter, Tensor, loads
from ..ir.index import points
from ..ir.interpreter import run_node
from ..ir.kernel import Buffer, Choose, Kernel, Plan, Repeat, Segment, Spread, Step, Store, kernels_in
from ..ir.loops import Contract
from ..ir.scalar import FALSE, TRUE, Scalar, Variable, apply, const, maximum, minimum
from . import gathers, operands, plain, products
from .chains import in_bands
from .inline import contains, divides
from .layout import Layouts
from .machine import Machine
from .neighbours import sharing_reads
from .nest import Axes, Exprs, scan_axes
from .separable import separated
from .slides import slides_for
from .storage import Storage
from .tiling import Tiles, tiled
from .units import units
from .winograd import winograd
from .writes import Nest, Write


class _Lowering:
    def __init__(self, program: Block, machine: Machine) -> None:
        storage = Storage(program)
        self.machine, self.layouts = machine, Layouts(storage.home)
        inputs = [self.layouts.place(tensor).buffer for tensor in program.parameters]
        outputs = [self.layouts.place(tensor).buffer for tensor in storage.program.results]
        self.plan = Plan(inputs, outputs, Buffer(DType.INT64, 2), [Segment()], [])
        self.steps = self.plan.segments[0].steps
        # The loops being lowered, outermost first, each with its test of invariance and the steps that it will join.
        self._loops: list[tuple[Callable[[Node], bool], list[Step]]] = []
        self._is_spread = False
        self._block(storage.program)

    def _nested(self, lower_steps: Callable[[], Any], is_invariant: Any = None) -> tuple[Step, ...]:
        """The steps that `lower_steps` makes. In a loop, `is_invariant` says which nodes can be moved ahead of it."""
        outer, self.steps = self.steps, []
        self._loops += [(is_invariant, outer)] if is_invariant else []
        lower_steps()
        del self._loops[len(self._loops) - bool(is_invariant) :]
        inner, self.steps = self.steps, outer
        return tuple(inner)

    def _block(self, block: Block) -> None:
        for unit in units(block, self.layouts, self.machine.cache_bytes):
            self._node(unit)

    def _node(self, node: Node | Nest | Tiles) -> None:
        match node:
            case Nest():
                self._write(node)
            case Tiles():
                self._spread(node)
            case Constant():
                self.layouts.constants[node.output] = node.value
            case Map() | Scatter():
                if points(node.axes) != 0:
                    self._write(Nest.of(node))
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
                body = self._nested(partial(self._block, node.body), partial(_is_invariant, loop=node))
                self.steps.append(Repeat(node.counter, proceed, body))
            case Branch():
                arms = [self._nested(partial(self._block, arm)) for arm in node.blocks()]
                self.steps.append(Choose(self.layouts.place(node.condition).buffer, *arms))
            case _:
                raise CompilerFault(f"cannot lower {type(node).__name__}")

    def _report(self, node: Node, slot: int, value: Scalar, when: Scalar) -> None:
        value, when = plain.with_reads((value, when), (), self.layouts)
        self.steps.append(Kernel((), (), (Store(self.plan.status, slot, value, when),), origin=node.origin))

    def _stage(self, axes: Axes, value: Scalar, origin: tuple[str, ...]) -> Tensor:
        node = Map((Tensor(tuple(axis.extent for axis in axes), value.dtype),), axes, value, origin=origin)
        if self.layouts.is_constant(value) and not node.symbols():
            (self.layouts.constants[node.output],) = run_node(node, self.layouts.constants, {})
        else:
            self.layouts.place(node.output)
            # What does not change from round to round is prepared once, ahead of the loop.
            here = self.steps
            self.steps = next((steps for is_invariant, steps in self._loops if is_invariant(node)), here)
            self._node(node)
            self.steps = here
        return node.output

    def _tile(self, tiles: Tiles) -> tuple[Step, ...]:
        local = {nest.output for nest in tiles.nests[:-1]}
        reads = loads(value for nest in tiles.nests for value in nest.values())
        self.layouts.aligned |= local - {load.tensor for load in reads if divides(load)}
        started = next(serials)

        def is_invariant(node: Node) -> bool:
            is_earlier = all(tensor.serial < started and tensor not in local for tensor in node.inputs)
            return is_earlier and tiles.counter not in node.symbols()

        if inner := tiles.inner:
            return self._nested(lambda: self._repeat_tile(inner), is_invariant)
        return self._nested(lambda: list(map(self._write, tiles.nests)), is_invariant)

    def _repeat_tile(self, tiles: Tiles) -> None:
        steps = self._tile(tiles)
        self.steps.append(Repeat(tiles.counter, None, steps))

    def _spread(self, tiles: Tiles) -> None:
        """What a tile's nests and their staging write, except the last one's targets, is private."""
        self._is_spread = True
        steps = self._tile(tiles)
        self._is_spread = False
        written = {store.buffer for kernel in kernels_in(steps) for store in kernel.stores}
        shared = {self.layouts.place(write.target.tensor).buffer for write in tiles.nests[-1].writes}
        self.steps.append(Spread(tiles.counter, frozenset(written - shared), steps))

    def _winograd(self, nest: Nest, product: products.Product) -> bool:
        layouts, stage = self.layouts, partial(self._stage, origin=nest.origin)
        target, cache = nest.writes[0].target, self.machine.cache_bytes
        if not cache or self._is_spread or len(nest.writes) > 1 or nest.combine:
            return False
        # Redoing it must find its inputs as they were.
        if any(layouts.share_storage(load.tensor, target.tensor) for load in loads(nest.values())):
            return False
        if (slides := slides_for(product, layouts)) is None:
            return False
        found = winograd(nest, product, slides, layouts, stage)
        self._write(Nest((), (Write(Load(found.flag, ()), FALSE),), nest.origin))
        if (sizes := found.block(cache)) and (tiles := tiled(found.chain, sizes)):
            self._spread(tiles)
        else:
            for each in found.chain:
                self._write(each.simplified())
        direct = self._nested(lambda: self._product(nest, product))
        self.steps.append(Choose(layouts.place(found.flag).buffer, direct, ()))
        return True

    def _write(self, nest: Nest) -> None:
        if not nest.writes:
            return
        layouts, stage = self.layouts, partial(self._stage, origin=nest.origin)
        (target, value, when), is_single = nest.writes[0], len(nest.writes) == 1 and not nest.serial
        if self.machine.gathers_slowly and is_single and when is TRUE and not contains([value], Contract):
            nest = nest.over(nest.axes, (target, gathers.along_shared_axis(nest.axes, value, layouts, stage), when))
        product = None if nest.serial else products.recognise(nest, layouts, self.machine)
        for write in nest.writes:
            if not layouts.is_placed(write.target.tensor):
                preferred = product.order if product else layouts.by_stride(nest.axes, [write.value])
                order = None if nest.is_arranged else _dimension_order(write.target.index, preferred)
                layouts.place(write.target.tensor, order)
        if not nest.serial or scan_axes(nest.values()):
            nest = replace(nest, axes=layouts.by_stride(nest.axes, [target]))
        if not product:
            return self._plain(nest)
        # Vectors run along a product's columns. If the target does not, a second kernel transposes.
        if self.machine.panel_width(product.contraction.dtype, 1) and nest.axes[-1] not in product.columns:
            return self._transposed_product(nest, product)
        product.arrange(nest.axes)
        if not self._winograd(nest, product):
            self._product(nest, product)

    def _transposed_product(self, nest: Nest, product: products.Product) -> None:
        layouts, cache = self.layouts, self.machine.cache_bytes
        product.arrange(layouts.by_stride(nest.axes, [product.left]))
        # Winograd's transforms make tiles of their own.
        is_tiled = self._is_spread or slides_for(product, layouts)
        if cache and not is_tiled and (tiles := in_bands(nest, product, layouts, cache)):
            return self._spread(tiles)
        sums = self._stage(product.order, product.contraction.results()[0], nest.origin)[product.order]
        self._plain(nest.rewritten(lambda expr: (sums,) if isinstance(expr, Contract) else None))

    def _addressed(self, nest: Nest) -> Exprs:
        """Its expressions, with an offset in place of each target."""
        place = self.layouts.place
        return tuple(part for at, *rest in nest.writes for part in (place(at.tensor).offset(at.index), *rest))

    def _product(self, nest: Nest, product: products.Product) -> None:
        stage = partial(self._stage, origin=nest.origin)
        grid, exprs = operands.schedule(product, self._addressed(nest), self.layouts, self.machine, stage)
        self._kernel(nest, grid, (), exprs)

    def _plain(self, nest: Nest) -> None:
        if self.machine.cache_bytes and len(nest.writes) == 1 and not nest.serial:
            stage = partial(self._stage, origin=nest.origin)
            nest = separated(plain.with_whole_vectors(nest, self.layouts, stage), self.layouts, stage)
            nest = sharing_reads(nest, self.layouts)
        self._kernel(nest, *plain.schedule(nest, self._addressed(nest), self.layouts))

    def _kernel(self, nest: Nest, grid: Axes, inner: Axes, exprs: Exprs) -> None:
        stores = []
        for write, offset, value, when in zip(nest.writes, exprs[::3], exprs[1::3], exprs[2::3], strict=True):
            previous = Variable(value.dtype) if nest.combine else None
            value = apply(nest.combine, previous, value) if nest.combine and previous is not None else value
            stores.append(Store(self.layouts.place(write.target.tensor).buffer, offset, value, when, previous))
        self.steps.append(Kernel(grid, inner, tuple(stores), bool(nest.serial), nest.origin))


def _is_invariant(node: Node, loop: Loop) -> bool:
    return set(node.inputs) <= set(loop.body.captured()) and node.symbols() <= loop.symbols()


def _dimension_order(positions: Iterable[Any], axes: Axes) -> list[int]:
    """The dimensions of a tensor, ordered as their innermost axes are in `axes`."""
    depths = [max((at for at, axis in enumerate(axes) if axis in free(position)), default=-1) for position in positions]
    return sorted(range(len(depths)), key=depths.__getitem__)


def lower(program: Block, machine: Machine) -> Plan:
    return _Lowering(program, machine).plan
