"""The driver for passes that replace one node by several."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ..ir.build import tabulate, traced_nodes
from ..ir.expr import rewrite, serials, substitute
from ..ir.graph import Block, Map, Node, Tensor
from ..ir.loops import Looping, Scalars


def with_results(node: Map, loop: Looping, results: Scalars) -> Tensor:
    """What `node` makes when `results` stand for those of its `loop`."""
    (value,) = rewrite([node.value], {loop: results}.get)
    return tabulate(node.output.shape, lambda *at: substitute(value, dict(zip(node.axes, at, strict=True))))


def expand(block: Block, rule: Callable[[Node], Tensor | None]) -> Block:
    """Replaces each node for which `rule` builds an equal tensor."""
    nodes: list[Node] = []
    for node in block.nodes:
        start = next(serials)
        if (result := rule(node)) is None:
            nodes.append(node.with_blocks(lambda inner: expand(inner, rule)))
            continue
        *steps, last = traced_nodes([result], start)
        made = Block((), (*steps, replace(last, outputs=node.outputs)), ())
        for each in made.every_node():
            each.origin = node.origin
        nodes += made.nodes
    return block.with_nodes(nodes)
