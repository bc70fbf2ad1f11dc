"""Reads an ONNX model, and traces its graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from ..ir.build import constant, labelled
from ..ir.errors import Error, explaining
from ..ir.graph import Tensor
from ..runtime.signature import Port, Signature
from . import elementwise, layers, movement, recurrent, reductions  # noqa: F401 (they fill the table)
from .registry import OPERATORS
from .tensors import element_type, external_fields, to_array

OLDEST_OPSET = 7
_DEFAULT_DOMAINS = ("", "ai.onnx")


def _port(value: onnx.ValueInfoProto) -> Port:
    if not value.type.HasField("tensor_type"):
        raise Error(f"{value.name!r} is not a tensor; sequences, maps and optionals are not supported")
    tensor = value.type.tensor_type
    sizes = (
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    )
    with explaining(repr(value.name)):
        dtype = element_type(tensor.elem_type)
    return Port(value.name, dtype, tuple(sizes) if tensor.HasField("shape") else None, value.doc_string)


def _describe(node: onnx.NodeProto) -> str:
    return f"{node.op_type} {node.name or (node.output[0] if node.output else '')!r}"


def _text(value: Any) -> Any:
    if isinstance(value, list):
        return [_text(item) for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


class OnnxModel:
    def __init__(self, data: memoryview, name: str, read_file: Callable[[str], memoryview]) -> None:
        try:
            proto = onnx.ModelProto.FromString(data)  # type: ignore[arg-type]
        except DecodeError:
            is_pointer = bytes(data[:64]).startswith(b"version https://git-lfs")
            cause = (
                "it is a Git LFS pointer; run `git lfs pull`"
                if is_pointer
                else "it is truncated, damaged or in another format"
            )
            raise Error(f"{name} is not an ONNX model: {cause}") from None
        versions = [entry.version for entry in proto.opset_import if entry.domain in _DEFAULT_DOMAINS]
        if not proto.graph.output or not proto.opset_import:
            raise Error(f"{name} is not a whole ONNX model: it is empty, truncated or in another format")
        self._graph, self._read_file = proto.graph, cache(read_file)
        self._opset = max(versions, default=OLDEST_OPSET)
        if not OLDEST_OPSET <= self._opset <= onnx.defs.onnx_opset_version():
            raise Error(
                f"{name} uses opset {self._opset}; {OLDEST_OPSET} to {onnx.defs.onnx_opset_version()} are supported"
            )
        self._refuse_unsupported(name)

        stored = [
            *self._graph.initializer,
            *(a.t for node in self._graph.node for a in node.attribute if a.HasField("t")),
        ]
        self.external_files = sorted({fields["location"] for tensor in stored if (fields := external_fields(tensor))})
        initialized = {tensor.name for tensor in self._graph.initializer}
        self.signature = Signature(
            inputs=tuple(_port(value) for value in self._graph.input if value.name not in initialized),
            outputs=tuple(map(_port, self._graph.output)),
            description=proto.doc_string or self._graph.doc_string,
            metadata={entry.key: entry.value for entry in proto.metadata_props},
        )

    def _refuse_unsupported(self, name: str) -> None:
        missing = Counter(
            node.op_type if node.domain in _DEFAULT_DOMAINS else f"{node.domain}.{node.op_type}"
            for node in self._graph.node
            if node.domain not in _DEFAULT_DOMAINS or node.op_type not in OPERATORS
        )
        if missing:
            listed = ", ".join(f"{kind!r} ({count} node{'s' * (count > 1)})" for kind, count in sorted(missing.items()))
            raise Error(f"{name} uses operators that are not supported: {listed}")

    def trace(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        values = {tensor.name: constant(to_array(tensor, self._read_file)) for tensor in self._graph.initializer}
        values.update(inputs)

        def find(name: str) -> Tensor:
            if name not in values:
                raise Error(f"nothing before it defines {name!r}")
            return values[name]

        for node in self._graph.node:
            with explaining(_describe(node)), labelled(_describe(node)) as results:
                results += self._apply(node, [find(name) if name else None for name in node.input])
            values.update(zip(node.output, results, strict=False))
        for port in self.signature.outputs:
            if port.name not in values:
                raise Error(f"no node computes the output {port.name!r}")
            if values[port.name].dtype is not port.element_type:
                raise Error(
                    f"the output {port.name!r} is declared {port.element_type}, but is {values[port.name].dtype}"
                )
        return values

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        return to_array(value, self._read_file) if isinstance(value, onnx.TensorProto) else _text(value)

    def _check_against_schema(self, node: onnx.NodeProto, inputs: list[Tensor | None]) -> None:
        try:
            schema = onnx.defs.get_schema(node.op_type, self._opset)
        except onnx.defs.SchemaError:
            raise Error(f"the operator does not exist in opset {self._opset}") from None
        for formal, given in zip(schema.inputs, inputs, strict=False):
            if given is None and formal.option is not formal.option.Optional:
                raise Error(f"the input {formal.name} is required")
        for attribute in node.attribute:
            if attribute.name not in schema.attributes:
                raise Error(f"there is no attribute {attribute.name!r} in opset {self._opset}")
            wanted: Any = schema.attributes[attribute.name].type
            if attribute.type != wanted.value:
                raise Error(f"the attribute {attribute.name!r} must be of type {wanted.name}")

    def _apply(self, node: onnx.NodeProto, inputs: list[Tensor | None]) -> list[Tensor]:
        self._check_against_schema(node, inputs)
        function, signature = OPERATORS[node.op_type]
        named = {attribute.name: self._attribute(attribute) for attribute in node.attribute}
        context = {"opset": self._opset, "outputs": len(node.output)}
        named |= {name: value for name, value in context.items() if name in signature.parameters}
        try:
            signature.bind(*inputs, **named)
        except TypeError as error:
            raise Error(f"its inputs or attributes are not supported: {error}") from None
        result = function(*inputs, **named)
        results = [result] if isinstance(result, Tensor) else list(result)
        if any(node.output[len(results) :]):
            raise Error(f"it has {len(node.output)} outputs, but only {len(results)} can be computed")
        return results[: len(node.output)]
