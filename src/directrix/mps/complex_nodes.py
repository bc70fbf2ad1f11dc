"""MPS nodes with complex operands or results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..flat import Record
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ops import complex_numbers as arithmetic
from ..ops.elementwise import cast, full
from .checks import checked_shape
from .nodes import MEANINGS, inputs_of, outputs_of
from .values import Values, converted

# These only move elements, so they serve any type.
_MOVEMENTS = frozenset(
    [
        "Permute",
        "View",
        "Expand",
        "Cat",
        "Squeeze",
        "Unsqueeze",
        "Select",
        "Slice",
        "PixelShuffle",
        "SplitWithSizes",
        "Where",
        "IndexSelect",
        "Embedding",
        "IndexTensor",
        "IndexPut",
        "Scatter",
    ]
)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda node, a, b: arithmetic.add(a, b, node.alpha),
    "Sub": lambda node, a, b: arithmetic.add(a, b, -node.alpha),
    "Mul": lambda _, a, b: arithmetic.multiply(a, b),
    "Div": lambda _, a, b: arithmetic.divide(a, b),
    "Neg": lambda _, z: (-z[0], -z[1]),
    "Exp": lambda _, z: arithmetic.exponential(z),
    "Abs": lambda _, z: arithmetic.modulus(z),
    "Eq": lambda _, a, b: arithmetic.are_equal(a, b),
    "Ne": lambda _, a, b: ~arithmetic.are_equal(a, b),
}


def _data_ids(node: Record) -> list[int]:
    written = (getattr(node, field) for field in ("values_id", "src_id") if hasattr(node, field))
    return [*inputs_of(node)[node.kind == "Where" :], *written]


def is_complex(node: Record, values: Values) -> bool:
    return any(values.declared(id).type.is_complex for id in (*_data_ids(node), *outputs_of(node)) if id >= 0)


def trace_complex(node: Record, values: Values) -> Tensor | Sequence[Tensor]:
    kinds = {values.declared(id).type.is_complex for id in (*_data_ids(node), *outputs_of(node))}
    if node.kind in _MOVEMENTS and kinds == {True}:
        return MEANINGS[node.kind](node, values)
    if node.kind not in ("Full", "FullLike", "Cast", "MatMul", *_FUNCTIONS):
        raise Error("it is not defined for these complex operands")
    declared = values.declared(node.output_id).type
    operands = [
        values[id] if values.declared(id).type.is_complex else arithmetic.from_real(values[id])
        for id in inputs_of(node)
    ]
    if node.kind in _FUNCTIONS:
        result = arithmetic.combine(partial(_FUNCTIONS[node.kind], node), *operands)
    elif node.kind == "MatMul":
        result = arithmetic.matrix_product(*operands)
    elif node.kind == "Cast":
        result = (
            operands[0]
            if declared.is_complex
            else cast(arithmetic.combine(lambda z: z[0], *operands), declared.carrier)
        )
    else:
        result = full(operands[0].shape if operands else checked_shape(node.shape), node.fill_value, DType.FLOAT32)
        result = arithmetic.from_real(result) if declared.is_complex else result
    if node.kind != "Cast" and (result.dtype is DType.UINT64) != declared.is_complex:
        raise Error(f"its result cannot be {declared.name}")
    return converted(result, declared)
