"""ONNX's random operators."""

from __future__ import annotations

from ..ir.build import copy, require
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ops.elementwise import full
from ..ops.shapes import only_element
from .registry import operator


@operator("Dropout")
def _dropout(
    x: Tensor, rate: Tensor | None = None, training: Tensor | None = None, *, ratio: float = 0.5, seed: int = 0
) -> tuple[Tensor, Tensor]:
    mask = full(x.shape, True, DType.BOOL)
    if training is None:
        return x, mask
    is_inert = ~only_element(training) | (only_element(rate).equals(0) if rate else False)
    return require(copy(x), is_inert, "dropout in training mode is not supported"), mask
