"""Decides which tensors share storage.

Afterwards every scatter and loop works in place, and every result lands where its block must leave it. A copy is
inserted only where that would overwrite something still needed.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..ir.build import copy
from ..ir.graph import Block, Branch, Constant, Loop, Map, Node, Scatter, Tensor, loads
from ..ir.index import Shape
from ..ir.loops import positions_of


def _reads_only_at(node: Node, tensors: set[Tensor], index: Shape) -> bool:
    return all(load.index == index for load in loads(node.expressions()) if load.tensor in tensors)


def _may_overwrite(node: Node, tensor: Tensor) -> bool:
    """Whether `node` can work in the storage of its operand `tensor`, as far as its own reads go."""
    if isinstance(node, Scatter):
        is_read = any(load.tensor is tensor for load in loads(node.expressions()))
        return not is_read or (node.distinct and _reads_only_at(node, {tensor}, node.index))
    return node.operands().count(tensor) == 1 and all(tensor not in block.captured() for block in node.blocks())


class Storage:
    def __init__(self, program: Block) -> None:
        self._shares: dict[Tensor, Tensor] = {}
        self.outputs = [Tensor(result.shape, result.dtype) for result in program.results]
        self.program = self._assign(program, self.outputs)

    def home(self, tensor: Tensor) -> Tensor:
        """The tensor that stands for all those in the same storage."""
        passed = []
        while tensor in self._shares:
            passed.append(tensor)
            tensor = self._shares[tensor]
        self._shares.update(dict.fromkeys(passed, tensor))
        return tensor

    def _assign(self, block: Block, destinations: Sequence[Tensor]) -> Block:
        nodes: list[Node] = []
        # For each tensor whose storage this block may overwrite: the first tensor in that storage.
        first = {block.parameters[at]: block.parameters[at] for at in block.updates.values()}
        last_use: dict[Tensor, Node | None] = {tensor: node for node in block.nodes for tensor in node.inputs}
        last_use |= dict.fromkeys(block.results)

        def copied(tensor: Tensor, origin: tuple[str, ...] = ()) -> Tensor:
            fresh = copy(tensor)
            assert fresh.source is not None
            nodes.append(replace(fresh.source, origin=origin))
            first[fresh] = fresh
            return fresh

        for original in block.nodes:
            node = original
            if isinstance(node, Scatter | Loop):
                operands = tuple(
                    tensor
                    if tensor in first and last_use[tensor] is node and _may_overwrite(node, tensor)
                    else copied(tensor, node.origin)
                    for tensor in node.operands()
                )
                self._shares.update(zip(node.outputs, operands, strict=True))
                first.update((output, first[operand]) for output, operand in zip(node.outputs, operands, strict=True))
                if isinstance(node, Scatter):
                    node = replace(node, base=operands[0])
                else:
                    self._shares.update(zip(node.body.parameters, operands, strict=True))
                    node = replace(node, initial=operands, body=self._assign(node.body, operands))
            elif not isinstance(node, Constant):
                first.update((output, output) for output in node.outputs)
                if isinstance(node, Branch):
                    arms = [self._assign(arm, node.outputs) for arm in node.blocks()]
                    node = replace(node, if_true=arms[0], if_false=arms[1])
            nodes.append(node)

        targets = [
            block.parameters[block.updates[at]] if at in block.updates else None for at in range(len(block.results))
        ]
        results: list[Tensor] = []
        for result, target in zip(block.results, targets, strict=True):
            start = first.get(result)
            is_own = start is not None and (start is target or start not in block.parameters) and result not in results
            results.append(result if is_own else copied(result))
        for at, target in enumerate(targets):
            start = first[results[at]]
            if target is None:
                self._shares[start] = destinations[at]
            elif start is not target:
                if not self._is_free_by(nodes, start, {tensor for tensor in first if first[tensor] is target}):
                    start = results[at] = copied(results[at])
                self._shares[start] = target
        return replace(block, nodes=tuple(nodes), results=tuple(results))

    @staticmethod
    def _is_free_by(nodes: Sequence[Node], newcomer: Tensor, occupants: set[Tensor]) -> bool:
        """Whether `occupants` are done with by the time that `newcomer` is written."""
        at = next(at for at, node in enumerate(nodes) if newcomer in node.outputs)
        node = nodes[at]
        if not isinstance(node, Map) or any(not occupants.isdisjoint(later.inputs) for later in nodes[at + 1 :]):
            return False
        return _reads_only_at(node, occupants, positions_of(node.axes))
