"""Moves a cheap activation into the convolution that reads it.

A convolution transforms or pads its input before multiplying, and can apply the activation on the way.
"""

from __future__ import annotations

from ..ir.expr import walk
from ..ir.graph import Block, Map, Node, loads
from .inline import absorb, divides, is_cheap
from .slides import is_dense_window


def _is_activation(node: Node) -> bool:
    if not isinstance(node, Map) or len(reads := loads([node.value])) != 1:
        return False
    is_same_type = node.value.dtype is reads[0].dtype and node.value.dtype.is_float
    return is_same_type and is_cheap(node.value) and node.value.free == reads[0].free and not divides(reads[0])


def fuse_prologues(block: Block) -> Block:
    uses = block.uses()
    activations = {node.output: node for node in block.nodes if _is_activation(node) and uses[node.output] == 1}
    changes: dict[Node, Node | None] = {}
    for node in block.nodes:
        for loop in filter(is_dense_window, walk(node.expressions())):
            reads = [load for load in loads(node.expressions()) if load.tensor is getattr(loop.left, "tensor", None)]
            if len(reads) == 1 and isinstance(producer := activations.get(reads[0].tensor), Map):
                changes |= {node: absorb(changes.get(node) or node, producer), producer: None}
    nodes = (changes.get(node, node) for node in block.nodes)
    return block.with_nodes(node.with_blocks(fuse_prologues) for node in nodes if node)
