"""PyTorch's ATen operators. A program calls them by name, and MPS nodes are defined by them."""

from . import elementwise, gradients, indexing, layers, movement, numbers, quantized, reductions  # noqa: F401 (they fill the table)
from .registry import Operator, find

__all__ = ["Operator", "find"]
