"""A model's declared inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence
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


def _is_typed(value: onnx.ValueInfoProto) -> bool:
    return value.type.WhichOneof("value") not in (None, "tensor_type") or bool(value.type.tensor_type.elem_type)


def _typed_outputs(proto: onnx.ModelProto) -> Sequence[onnx.ValueInfoProto]:
    """People expose an intermediate tensor by adding its bare name to the outputs."""
    if all(map(_is_typed, proto.graph.output)):
        return proto.graph.output
    try:
        graph = onnx.shape_inference.infer_shapes(proto).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        raise Error(f"some outputs have no type, and inferring it failed: {error}") from None
    stored = (onnx.helper.make_tensor_value_info(each.name, each.data_type, each.dims) for each in graph.initializer)
    known = {
        value.name: value for value in (*stored, *graph.output, *graph.value_info, *graph.input) if _is_typed(value)
    }
    if missing := [value.name for value in proto.graph.output if not (_is_typed(value) or value.name in known)]:
        raise Error(f"the output {missing[0]!r} has no type, and none can be inferred; declare it")
    return [value if _is_typed(value) else known[value.name] for value in proto.graph.output]


def signature_of(proto: onnx.ModelProto) -> Signature:
    graph = proto.graph
    stored = {tensor.name for tensor in graph.initializer} | {each.values.name for each in graph.sparse_initializer}
    properties = {entry.key.lower(): entry.value for entry in proto.metadata_props}
    stated = ImageFormat(*map(properties.get, _IMAGE_KEYS))
    inputs, outputs = (
        [_with_image_format(port_of(each), stated) for each in side] for side in (graph.input, _typed_outputs(proto))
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
