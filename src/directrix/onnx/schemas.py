"""What ONNX's schemas say about a node."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import onnx

from ..ir.build import coded
from ..ir.dtypes import Coding, ElementType, element_type_of
from ..ir.errors import Error
from ..ir.graph import Tensor
from .registry import MICROSOFT
from .tensors import type_code

OLDEST_OPSET = 7
# ONNX Runtime's optimiser writes these into opsets that do not have them yet.
_AHEAD_OF_TIME = {"LayerNormalization": 17, "MeanVarianceNormalization": 9, "ThresholdedRelu": 10}
# These accept every type, but move elements without computing only when an attribute has a certain value.
_MOVES_ONLY_IF = {
    **dict.fromkeys(("ScatterND", "ScatterElements"), ("reduction", "none", "none")),
    **dict.fromkeys(("Resize", "Upsample"), ("mode", "nearest", "nearest")),
    "GridSample": ("mode", "nearest", "linear"),
    "Col2Im": ("", None, ""),
}


@cache
def find_schema(kind: str, domain: str, opset: int) -> Any:
    try:
        return onnx.defs.get_schema(kind, opset, domain)
    except onnx.defs.SchemaError:
        return None


def has_body(kind: str, domain: str, opset: int) -> bool:
    schema = find_schema(kind, domain, opset)
    return bool(schema and (schema.has_function or schema.has_context_dependent_function))


def defaults_in(schema: Any) -> dict[str, onnx.AttributeProto]:
    """For the attributes that have one."""
    return {name: formal.default_value for name, formal in schema.attributes.items() if formal.default_value.type}


def _with_formals(formals: Sequence[Any], values: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    """A variadic parameter comes last, and takes the remaining values."""
    return ((formals[min(at, len(formals) - 1)], value) for at, value in enumerate(values) if formals)


def _check_attribute_types(node: onnx.NodeProto, formals: Mapping[str, Any]) -> None:
    for attribute in node.attribute:
        if (formal := formals.get(attribute.name)) and attribute.type != formal.type.value:
            raise Error(f"the attribute {attribute.name!r} must be of type {formal.type.name}")


def checked_schema(node: onnx.NodeProto, domain: str, opset: int) -> Any:
    """The schema that the node was found to follow, or None if ONNX does not define its operator."""
    if not onnx.defs.has(node.op_type, domain):
        # ONNX Runtime's variant of a standard operator hands its attributes on to that one.
        if domain == MICROSOFT and onnx.defs.has(kind := re.sub("^(Fused|QLinear|Q)", "", node.op_type)):
            _check_attribute_types(node, onnx.defs.get_schema(kind).attributes)
        return None
    schema = find_schema(node.op_type, domain, max(opset, _AHEAD_OF_TIME.get(node.op_type, 0)))
    if schema is None:
        raise Error(f"the operator does not exist in opset {opset}")
    supported = find_schema(node.op_type, domain, max(opset, OLDEST_OPSET)) or schema
    if not domain and supported.since_version != schema.since_version:
        raise Error(f"its form in opset {opset} is not supported; convert the model to opset {OLDEST_OPSET} or later")
    for formal, name in _with_formals(schema.inputs, [*node.input, *[""] * (schema.min_input - len(node.input))]):
        if not name and formal.option is not formal.option.Optional:
            raise Error(f"the input {formal.name} is required")
    for attribute in node.attribute:
        if attribute.name not in schema.attributes:
            raise Error(f"there is no attribute {attribute.name!r} in opset {opset}")
    _check_attribute_types(node, schema.attributes)
    for name in schema.attributes.keys() - {attribute.name for attribute in node.attribute}:
        if schema.attributes[name].required:
            raise Error(f"the attribute {name!r} is required")
    return schema


def check_host_inputs(schema: Any, inputs: Sequence[Any]) -> None:
    _check_kinds(schema, *map(_kind, inputs))


def _kind(value: Any) -> Any:
    return "seq(" if isinstance(value, list) else "map(" if isinstance(value, dict) else getattr(value, "dtype", None)


@cache
def _check_kinds(schema: Any, *kinds: Any) -> None:
    for formal, kind in _with_formals(schema.inputs, kinds):
        if kind is not None:
            spelled = kind if isinstance(kind, str) else _spelling(element_type_of(kind))
            if not any(allowed.removeprefix("optional(").startswith(spelled) for allowed in formal.types):
                raise Error(f"the input {formal.name} cannot be a {spelled.removesuffix('(')}")


def _spelling(of: ElementType) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(type_code(of)).lower()})"


def shared_codings(schema: Any, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> dict[str, Coding | None]:
    """The coding of each type variable. Operators see coded elements as integers, so a wrong one must stop here."""
    codings: dict[str, Coding | None] = {}
    for formal, value in _with_formals(schema.inputs, inputs):
        if isinstance(value, Tensor) and formal.is_homogeneous:
            if value.coding and f"tensor({value.coding})" not in formal.types:
                raise Error(f"the input {formal.name} cannot be {value.coding}")
            if codings.setdefault(formal.type_str, value.coding) is not value.coding:
                raise Error(f"the input {formal.name} is {value.element_type}, unlike an earlier one")
    if any(codings.values()) and schema.name in _MOVES_ONLY_IF:
        attribute, moving, default = _MOVES_ONLY_IF[schema.name]
        if attributes.get(attribute, default) != moving:
            raise Error(f"it cannot compute with {next(filter(None, codings.values()))}")
    return codings


def with_codings(schema: Any, codings: Mapping[str, Coding | None], results: Sequence[Any]) -> list[Any]:
    """Results that share a type variable with a coded input get its coding."""
    return [
        coded(value, coding) if isinstance(value, Tensor) and (coding := codings.get(formal.type_str)) else value
        for formal, value in _with_formals(schema.outputs, results)
    ]
