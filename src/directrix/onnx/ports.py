"""A model's declared inputs and outputs."""

from __future__ import annotations

from dataclasses import replace

import onnx

from ..ir.dtypes import ElementType
from ..ir.errors import Error, explaining
from ..runtime.signature import Port, Signature
from .tensors import any_element_type


def _port(name: str, declared: onnx.TypeProto) -> Port:
    match declared.WhichOneof("value"):
        case "tensor_type":
            tensor = declared.tensor_type
            sizes = (
                dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
                for dim in tensor.shape.dim
            )
            return Port(name, any_element_type(tensor.elem_type), tuple(sizes) if tensor.HasField("shape") else None)
        case "optional_type":
            return replace(_port(name, declared.optional_type.elem_type), required=False)
        case "sequence_type":
            item = _port(name, declared.sequence_type.elem_type)
            return Port(name, item.element_type, None, kind="sequence", item=item)
        case "map_type":
            item, key_type = _port(name, declared.map_type.value_type), any_element_type(declared.map_type.key_type)
            return Port(name, item.element_type, None, kind="map", item=item, key_type=key_type)
    raise Error("it is declared as neither a tensor, a sequence, a map nor an optional")


def port_of(value: onnx.ValueInfoProto) -> Port:
    with explaining(repr(value.name)):
        return replace(_port(value.name, value.type), description=value.doc_string)


def signature_of(proto: onnx.ModelProto) -> Signature:
    graph = proto.graph
    stored = {tensor.name for tensor in graph.initializer} | {each.values.name for each in graph.sparse_initializer}
    inputs = [port_of(value) for value in graph.input]
    return Signature(
        inputs=tuple(port for port in inputs if port.name not in stored),
        outputs=tuple(map(port_of, graph.output)),
        overridable=tuple(replace(port, required=False) for port in inputs if port.name in stored),
        description=proto.doc_string or graph.doc_string,
        metadata={entry.key: entry.value for entry in proto.metadata_props},
    )


def require_declared_type(port: Port, found: ElementType) -> None:
    if found is not port.element_type or port.item:
        raise Error(
            f"the output {port.name!r} is declared {port.type if port.item else port.element_type}, but is {found}"
        )
