"""Splits a deep product with few results along its depth, so that more of a GPU can work on it.

The parts are added by the kernel that normalises the result, where there is one, and otherwise by one of their own.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..ir.build import tabulate
from ..ir.dtypes import DType
from ..ir.expr import substitute_all
from ..ir.graph import Block, Map, Node, Tensor
from ..ir.index import Axis, Size, points, typical
from ..ir.loops import Contract, Reduce
from ..ir.scalar import Scalar
from .expansion import expand, with_results
from .inline import absorb, loops_in, unpacks
from .machine import Machine
from .nest import split_axes
from .simplify import remove_dead

# From the batch, rows, columns, taps, depth and type of a product, and whether a later kernel can add its parts.
Parts = Callable[[tuple[int, int, int, int, int, DType], bool], int]

_LONGEST_ROW = 4096


def _normalizes(reader: Node, tensor: Tensor) -> bool:
    """Whether `reader` holds each row of `tensor` whole, so that it would compute each element once."""
    if not isinstance(reader, Map) or reader.output.shape != tensor.shape:
        return False
    loops, length = loops_in(reader), tensor.shape[-1] if tensor.shape else 0
    is_row_wise = all(isinstance(loop, Reduce) and points(loop.axes) == length for loop in loops)
    return bool(loops) and is_row_wise and isinstance(length, int) and length <= _LONGEST_ROW


def _in_parts(node: Map, product: Contract, count: int) -> Tensor:
    depth: Any = max(product.axes, key=lambda axis: typical(axis.extent))
    step = Axis(depth.extent // count)

    def part(number: Size, *at: Size) -> Scalar:
        values = dict(zip(node.axes, at, strict=True)) | {depth: number * step.extent + step}
        left, right = substitute_all((product.left, product.right), values)
        axes = tuple(step if axis is depth else axis for axis in product.axes)
        return Contract(axes, left, right, product.dtype).results()[0]

    parts = tabulate((count, *node.output.shape), part)
    first, *others = (parts[(number, *node.axes)] for number in range(count))
    return with_results(node, product, (sum(others, first),))


def split_depth(block: Block, machine: Machine, parts: Parts) -> Block:
    split: set[Tensor] = set()
    normalized = {tensor for node in block.nodes for tensor in node.inputs if _normalizes(node, tensor)}

    def rule(node: Node) -> Tensor | None:
        loops = loops_in(node) if isinstance(node, Map) and not node.symbols() else []
        if len(loops) != 1 or not isinstance(product := loops[0], Contract):
            return None
        if not machine.has_product(product) or unpacks(product.right):
            return None
        assert isinstance(node, Map)
        axes, (left, right) = split_axes(node.axes, (product.left, product.right))
        batch, rows, columns = (
            points(axis for axis in axes if (axis in left.free, axis in right.free) == sides)
            for sides in ((True, True), (True, False), (False, True))
        )
        depth = max(typical(axis.extent) for axis in product.axes)
        problem: Any = (batch, rows, columns, points(product.axes) // depth, depth, product.left.dtype)
        count = parts(problem, node.output in normalized)
        if count == 1:
            return None
        split.add(node.output)
        return _in_parts(node, product, count)

    nodes: list[Node] = []
    sums: dict[Tensor, Any] = {}
    for node in expand(block, rule).nodes:
        for tensor in node.inputs:
            if tensor in sums and _normalizes(node, tensor):
                node = absorb(node, sums[tensor])
        sums.update((output, node) for output in node.outputs if output in split)
        nodes.append(node)
    return remove_dead(block.with_nodes(nodes)) if split else block
