"""Half precision, for those who ask for it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ..ir.dtypes import DType
from ..ir.expr import rewrite, walk
from ..ir.graph import Block, Load, Map, Node, Tensor
from ..ir.index import Axis
from ..ir.loops import Contract
from .inline import unpacks
from .nest import split_axes


def _is_narrowed(expr: Any) -> bool:
    """Matrix products are. A depthwise convolution, which has no rows or no columns, would gain nothing."""
    if not (isinstance(expr, Contract) and expr.left.dtype is expr.right.dtype is DType.FLOAT32):
        return False
    axes = sorted((variable for variable in expr.free if isinstance(variable, Axis)), key=lambda axis: axis.serial)
    split, sides = split_axes(tuple(axes), (expr.left, expr.right))
    left, right = (side.free.intersection(split) for side in sides)
    is_matrix_product = not left & right or bool(left - right and right - left)
    return is_matrix_product and not unpacks(expr.left) and not unpacks(expr.right)


def narrow_products(block: Block, half: DType) -> Block:
    """Rounds the float32 operands of products to `half`. They still accumulate in float32.

    bfloat16 has the range of float32, so what a product reads is also stored that way, for all of its readers.
    """
    products = [expr for node in block.nodes for expr in walk(node.expressions()) if _is_narrowed(expr)]
    operands = {side.tensor for each in products for side in (each.left, each.right) if isinstance(side, Load)}
    whole = {*block.results, *(t for node in block.nodes if not isinstance(node, Map) for t in node.inputs)}
    stored = {
        node.output: Tensor(node.output.shape, half)
        for node in block.nodes
        if half is DType.BFLOAT16 and isinstance(node, Map) and node.output in operands and node.output not in whole
    }

    def rule(expr: Any) -> Any:
        if isinstance(expr, Load) and expr.tensor in stored:
            return stored[expr.tensor][expr.index].to(expr.dtype)
        return Contract(expr.axes, expr.left.to(half), expr.right.to(half), expr.dtype) if _is_narrowed(expr) else None

    def narrowed(node: Node) -> Node:
        node = node.with_expressions(rewrite(node.expressions(), rule))
        if isinstance(node, Map) and node.output in stored:
            return replace(node, outputs=(stored[node.output],), value=node.value.to(half))
        return node.with_blocks(lambda inner: narrow_products(inner, half))

    return block.with_nodes(map(narrowed, block.nodes))
