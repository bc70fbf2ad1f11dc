"""A model's declared inputs and outputs."""

from __future__ import annotations

from dataclasses import replace

import onnx

from ..ir.dtypes import ElementType
from ..ir.errors import Error, explaining
from ..ir.limits import require_allowed_rank
from ..runtime.images import is_usable_as_image
from ..runtime.signature import ImageFormat, Port, Signature
from .tensors import any_element_type

_IMAGE_KEYS = ("image.bitmappixelformat", "image.nominalpixelrange", "image.colorspacegamma")


def _port(name: str, declared: onnx.TypeProto) -> Port:
    match declared.WhichOneof("value"):
        case "tensor_type":
            tensor = declared.tensor_type
            require_allowed_rank(len(tensor.shape.dim))
            sizes = (
                dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
                for dim in tensor.shape.dim
            )
            return Port(
                name,
                any_element_type(tensor.elem_type),
                tuple(sizes) if tensor.HasField("shape") else None,
                kind="image" if declared.denotation == "IMAGE" else "tensor",
                denotations=tuple(dim.denotation for dim in tensor.shape.dim),
            )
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


def _with_image_format(port: Port, stated: ImageFormat) -> Port:
    """As in WinML, an image is BGR unless the model says otherwise, and a tensor if no picture can stand for it."""
    if port.item:
        return replace(port, item=_with_image_format(port.item, stated))
    if port.kind != "image":
        return port if stated == ImageFormat() else replace(port, image=stated)
    port = replace(port, image=replace(stated, pixel_format=stated.pixel_format or "Bgr8"))
    return port if is_usable_as_image(port) else replace(port, kind="tensor")


def signature_of(proto: onnx.ModelProto) -> Signature:
    graph = proto.graph
    stored = {tensor.name for tensor in graph.initializer} | {each.values.name for each in graph.sparse_initializer}
    properties = {entry.key.lower(): entry.value for entry in proto.metadata_props}
    stated = ImageFormat(*map(properties.get, _IMAGE_KEYS))
    inputs, outputs = (
        [_with_image_format(port_of(each), stated) for each in side] for side in (graph.input, graph.output)
    )
    return Signature(
        inputs=tuple(port for port in inputs if port.name not in stored),
        outputs=tuple(outputs),
        overridable=tuple(
            replace(port, required=False, has_initializer=True) for port in inputs if port.name in stored
        ),
        description=proto.doc_string or graph.doc_string,
        metadata={entry.key: entry.value for entry in proto.metadata_props},
        name=graph.name,
        author=proto.producer_name,
        domain=proto.domain,
        version=proto.model_version,
        graph_description=graph.doc_string,
    )


def require_declared_type(port: Port, found: ElementType) -> None:
    if found is not port.element_type or port.item:
        raise Error(
            f"the output {port.name!r} is declared {port.type if port.item else port.element_type}, but is {found}"
        )
