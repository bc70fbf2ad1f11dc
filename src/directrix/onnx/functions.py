"""Function bodies: a model's own, and those that ONNX defines its operators by."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import onnx

from ..ir.errors import Error
from ..ir.limits import require_nesting, require_node_count
from .schemas import defaults_in


def _newest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def standard_body(schema: Any, node: onnx.NodeProto, opset: int, types: Sequence[bytes]) -> onnx.FunctionProto:
    data = b""
    if schema.has_context_dependent_function:
        version = _newest(schema.context_dependent_function_opset_versions, opset)
        data = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), list(types))
    elif schema.has_function:
        data = schema.get_function_with_opset_version(_newest(schema.function_opset_versions, opset))
    if not data:
        raise Error("it is not defined for these inputs and attributes")
    return onnx.FunctionProto.FromString(data)


def functions_in(model: onnx.ModelProto) -> dict[tuple[str, str, str], onnx.FunctionProto]:
    return {(each.domain, each.name, each.overload): each for each in model.functions}


def require_bounded_expansion(model: onnx.ModelProto) -> None:
    """Counts what the calls would expand to, without expanding them."""
    functions = functions_in(model)

    @cache
    def in_function(key: tuple[str, str, str], depth: int) -> int:
        return count(functions[key].node, depth) if key in functions else 0

    def count(nodes: Sequence[onnx.NodeProto], depth: int) -> int:
        require_nesting(depth)
        require_node_count(total := len(nodes))
        for node in nodes:
            total += in_function((node.domain, node.op_type, node.overload), depth + 1)
            total += sum(count(each.g.node, depth + 1) for each in node.attribute if each.HasField("g"))
            require_node_count(total)
        return total

    count(model.graph.node, 0)


def _resolve(nodes: Iterable[onnx.NodeProto], given: Mapping[str, onnx.AttributeProto]) -> None:
    for node in nodes:
        for attribute in list(node.attribute):
            name, referred = attribute.name, attribute.ref_attr_name
            if not referred:
                _resolve(attribute.g.node, given)
            elif referred in given:
                attribute.CopyFrom(given[referred])
                attribute.name = name
            else:
                node.attribute.remove(attribute)


def instantiated(function: onnx.FunctionProto, call: onnx.NodeProto, schema: Any) -> Iterable[onnx.NodeProto]:
    """The function's nodes, with the call's attributes in place of references to them."""
    given = defaults_in(schema) if schema else {}
    given |= {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    copy = onnx.FunctionProto(node=function.node)
    _resolve(copy.node, given)
    return copy.node
