"""ONNX's operators on sequences and optionals."""

from __future__ import annotations

from ..ir.graph import Tensor
from .registry import operator


@operator("Identity")
def _identity(x: Tensor) -> Tensor:
    return x
