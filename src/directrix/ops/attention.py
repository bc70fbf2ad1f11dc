"""Scaled dot-product attention."""

from __future__ import annotations

from collections.abc import Callable

from ..ir.build import tabulate
from ..ir.graph import Tensor
from ..ir.scalar import Scalar
from .elementwise import cast
from .linear import matmul
from .movement import move_axis, reshape
from .normalization import softmax


def attention(query: Tensor, key: Tensor, value: Tensor, scale: float, adjust: Callable[..., Scalar]) -> Tensor:
    """Tensors are [batch, heads, sequence, size]; consecutive query heads may share one head of keys and values.

    `adjust(score, batch, head, query position, key position)` applies any bias and mask to a scaled score.
    """
    batch, heads, length, size = query.shape
    grouped = reshape(query, (batch, key.shape[1], -1, size))
    products = reshape(matmul(grouped, move_axis(key, -1, -2), query.dtype.widened), (batch, heads, length, -1))
    weights = cast(softmax(tabulate(products.shape, lambda *at: adjust(products[at] * scale, *at)), [-1]), value.dtype)
    return reshape(matmul(reshape(weights, (*grouped.shape[:3], -1)), value), (batch, heads, length, -1))
