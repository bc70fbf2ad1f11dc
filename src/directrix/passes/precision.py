"""Half precision, for those who ask for it."""

from __future__ import annotations

from typing import Any

from ..ir.dtypes import DType
from ..ir.expr import rewrite
from ..ir.graph import Block
from ..ir.loops import Contract


def narrow_products(block: Block, half: DType) -> Block:
    """Rounds the float32 operands of contractions to `half`. They still accumulate in float32."""

    def rule(expr: Any) -> Contract | None:
        if isinstance(expr, Contract) and expr.left.dtype is expr.right.dtype is DType.FLOAT32:
            return Contract(expr.axes, expr.left.to(half), expr.right.to(half), expr.dtype)
        return None

    return block.with_nodes(
        node.with_expressions(rewrite(node.expressions(), rule)).with_blocks(lambda inner: narrow_products(inner, half))
        for node in block.nodes
    )
