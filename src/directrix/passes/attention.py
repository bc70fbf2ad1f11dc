"""Fused attention: a product, a function of its rows, and a second product become one kernel.

The scores are substituted into the second product, so they are never stored. Each pass over a row computes them
again, which costs a GPU less than two more kernels and their traffic. Any row function fuses, not only softmax.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..ir.graph import Block, Map, Node, Tensor, loads
from ..ir.index import nonnegative, points
from ..ir.loops import Contract, Reduce
from ..ir.scalar import TRUE
from .inline import absorb, divides, loops_in
from .nest import split_axes

_WIDEST_HEAD = 128


def _only_product(node: Node | None) -> Contract | None:
    loops = loops_in(node) if isinstance(node, Map) else []
    return loops[0] if len(loops) == 1 and isinstance(loops[0], Contract) and len(loops[0].axes) == 1 else None


def _fused(node: Map, private: Mapping[Tensor, Any]) -> tuple[Node, Node, Node] | None:
    """The fused node, and the two that it absorbs. `private` holds the maps that have one reader."""
    if (second := _only_product(node)) is None:
        return None
    axes, (left,) = split_axes(node.axes, (second.left,))
    operands = loads([left])
    if len(operands) != 1 or operands[0].inside is not TRUE or divides(left):
        return None
    weights = private.get(operands[0].tensor)
    if weights is None or {type(loop) for loop in loops_in(weights)} != {Reduce}:
        return None
    sources = (private[tensor] for tensor in weights.inputs if tensor in private and tensor.size == weights.output.size)
    scores: Any = next(filter(_only_product, sources), None)
    if (first := _only_product(scores)) is None:
        return None
    columns = points(axis for axis in axes if axis not in left.free)
    if not all(nonnegative(_WIDEST_HEAD - size) for size in (points(first.axes), columns)):
        return None
    merged = absorb(absorb(node, weights), scores)
    is_row_wise = not any(isinstance(loop, Reduce) and second.axes[0] in loop.free for loop in loops_in(merged))
    return (merged, weights, scores) if is_row_wise else None


def fuse_attention(block: Block) -> Block:
    readers = block.uses()
    maps = [node for node in block.nodes if isinstance(node, Map)]
    private = {node.output: node for node in maps if readers[node.output] == 1}
    changes: dict[Node, Node | None] = {}
    for node in maps:
        if found := _fused(node, private):
            changes |= {node: found[0], found[1]: None, found[2]: None}
            private.pop(node.output, None)
    nodes = (changes.get(node, node) for node in block.nodes)
    return block.with_nodes(node.with_blocks(fuse_attention) for node in nodes if node)
