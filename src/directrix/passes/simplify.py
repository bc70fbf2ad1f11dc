"""Constant folding and the removal of dead code."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir.errors import Error
from ..ir.expr import rewrite, walk
from ..ir.graph import Block, Check, Constant, Load, Map, Node, Report, Scatter, Sort, Tensor, loads
from ..ir.index import points, typical
from ..ir.interpreter import run_node
from ..ir.loops import Fold, Reduce
from ..ir.scalar import Apply, conjuncts, const
from .inline import inlined, is_cheap, is_view, zero_outside

_SMALL = 1 << 16  # Elements that any folded tensor may have; more, only if its inputs are as large.
_MOST_STEPS = 1 << 24


def _is_worth_folding(node: Node) -> bool:
    if isinstance(node, Scatter):
        return typical(points(node.axes)) <= _SMALL
    size = sum(typical(tensor.size) for tensor in node.outputs)
    loops = [expr for expr in walk(node.expressions()) if isinstance(expr, Reduce | Fold)]
    steps = [typical(points(loop.axes) if isinstance(loop, Reduce) else loop.axis.extent) for loop in loops]
    grows = size > max(_SMALL, 2 * sum(typical(tensor.size) for tensor in node.inputs))
    return isinstance(node, Map | Sort | Check) and not grows and all(size * count <= _MOST_STEPS for count in steps)


def _is_uniform(array: np.ndarray) -> bool:
    if array.size == 0 or array.flat[0].tobytes() != array.flat[-1].tobytes():
        return False
    bits = array.view(f"u{array.itemsize}")
    return bool((bits == bits.flat[0]).all())


def _fold(block: Block, known: dict[Tensor, Node]) -> Block:
    """`known` gathers the constants, and the maps that cost nothing to repeat, of this block and those before it."""
    uniform: set[Tensor] = set()

    def rule(expr: Any) -> Any:
        match expr:
            # Padding with zeros is what a load does by itself.
            case Apply("select", dtype, (inside, Load() as load, fill)) if fill is const(0, dtype):
                return load if set(conjuncts(inside)) <= set(conjuncts(load.inside)) else None
        producer = known.get(expr.tensor) if isinstance(expr, Load) else None
        if isinstance(producer, Map):
            return inlined(expr, producer)
        if isinstance(producer, Constant):
            if expr.tensor in uniform:
                return zero_outside(expr, const(producer.value.flat[0], expr.dtype))
            if all(isinstance(at, int) for at in expr.index):
                return const(producer.value[expr.index], expr.dtype)
        return None

    nodes = []
    for traced in block.nodes:
        node = traced.with_expressions(rewrite(traced.expressions(), rule)).with_blocks(lambda b: _fold(b, known))
        sources: list[Any] = [known.get(tensor) for tensor in node.inputs]
        if all(isinstance(source, Constant) for source in sources):
            if isinstance(node, Map) and _is_free(node):
                known[node.output] = node
            elif not node.symbols() and _is_worth_folding(node):
                try:
                    values = run_node(node, {source.output: source.value for source in sources}, {})
                except Error:
                    pass  # A check that fails does so when, and if, it runs.
                else:
                    if not values:
                        continue
                    node = Constant(node.outputs, values[0], origin=node.origin)
        if isinstance(node, Constant):
            known[node.output] = node
            if _is_uniform(node.value):
                uniform.add(node.output)
        nodes.append(node)
    return block.with_nodes(nodes)


def _is_free(node: Map) -> bool:
    """Views of constants and short formulas of the position are best never stored."""
    if loads([node.value]):
        return is_view(node.value) and (bool(node.symbols()) or _repeats(node))
    return is_cheap(node.value)


def _repeats(node: Map) -> bool:
    return typical(node.output.size) > typical(node.inputs[0].size)


def remove_dead(block: Block) -> Block:
    live, kept = set(block.results), []
    for node in reversed(block.nodes):
        inner = (inner for nested in node.blocks() for inner in nested.every_node())
        if not live.isdisjoint(node.outputs) or any(isinstance(each, Report) for each in (node, *inner)):
            kept.append(node.with_blocks(remove_dead))
            live.update(kept[-1].inputs)
    return block.with_nodes(reversed(kept))


def simplify(program: Block) -> Block:
    return remove_dead(_fold(program, {}))
