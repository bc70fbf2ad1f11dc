"""PyTorch's ATen operators. A program calls them by name, and MPS nodes are defined by them."""

from . import (  # noqa: F401 (they fill the table)
    creation,
    elementwise,
    gradients,
    indexing,
    layers,
    movement,
    normalization,
    numbers,
    quantized,
    reductions,
    resampling,
)
from .registry import Operator, find

__all__ = ["Operator", "find"]
