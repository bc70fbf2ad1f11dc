"""An ONNX model: what is checked on loading it, and the tracing of its graph."""

from __future__ import annotations

import importlib
import pkgutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import onnx

from ..ir.errors import Error, explaining
from ..ir.graph import Tensor
from ..ir.guards import Undecidable
from ..runtime.cache import Folder
from ..runtime.engine import NeedsStages
from .functions import functions_in
from .graphs import Graph, Library, Node, opsets_in
from .parsing import parse_model
from .ports import require_declared_type, signature_of
from .registry import Chooser, NeedsHost
from .schemas import defaults_in, find_schema
from .scopes import TracingScope
from .stages import StagedModel
from .tensors import ReadFile, attribute_value, external_fields, to_array

# Importing them fills the table of operators.
for _module in pkgutil.iter_modules([str(Path(__file__).parent)]):
    if _module.name != "backend":
        importlib.import_module(f"{__package__}.{_module.name}")


def _attributes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.AttributeProto]:
    for node in nodes:
        for attribute in node.attribute:
            yield attribute
            yield from _attributes(attribute.g.node)


def _tensors(graph: onnx.GraphProto, attributes: list[onnx.AttributeProto]) -> Iterator[onnx.TensorProto]:
    sparse = [attribute.sparse_tensor for attribute in attributes if attribute.HasField("sparse_tensor")]
    for each in (graph, *(attribute.g for attribute in attributes if attribute.HasField("g"))):
        yield from each.initializer
        sparse += each.sparse_initializer
    yield from (attribute.t for attribute in attributes if attribute.HasField("t"))
    yield from (tensor for each in sparse for tensor in (each.values, each.indices))


class OnnxModel:
    """`custom` may offer a user's kernels for a node."""

    def __init__(
        self, data: memoryview, name: str, read_file: ReadFile, custom: Callable[[Node], Chooser | None] | None = None
    ) -> None:
        proto = parse_model(data, name)
        self._library = Library(cache(read_file), functions_in(proto), custom)
        opsets = opsets_in(proto)
        with explaining(name):
            self.graph = Graph.of(proto.graph, self._library, opsets)
            bodies = [
                Graph(each.node, list(each.input), [], self._library, opsets | opsets_in(each))
                for each in proto.functions
            ]
        self._nodes = [node for graph in (self.graph, *bodies) for node in graph.every_node()]
        self._refuse_unsupported(name)
        with explaining(name):
            self._refuse_malformed()
        self._library.is_random = any(node.operator and node.operator.is_random for node in self._nodes)
        self.has_custom = any(node.custom for node in self._nodes)

        self._attributes = list(_attributes([*proto.graph.node, *(n for each in proto.functions for n in each.node)]))
        self._attributes += (default for function in proto.functions for default in function.attribute_proto)
        self._tensors = list(_tensors(proto.graph, self._attributes))
        self.external_files = sorted(
            {fields["location"] for each in self._tensors if (fields := external_fields(each))}
        )
        signature = signature_of(proto)
        is_plain = all(port.is_plain for port in signature.inputs + signature.outputs)
        self.signature = replace(signature, is_staged=self.has_custom or not is_plain)

    def _refuse_unsupported(self, name: str) -> None:
        missing = Counter(
            f"{node.domain}.{node.kind}" if node.domain else node.kind
            for node in self._nodes
            if not (node.is_built_in or node.custom)
        )
        if missing:
            listed = ", ".join(f"{kind!r} ({count} node{'s' * (count > 1)})" for kind, count in sorted(missing.items()))
            raise Error(f"{name} uses operators that are not supported: {listed}")

    def _refuse_malformed(self) -> None:
        """What needs no inputs to find out is reported on loading."""
        for node in self._nodes:
            if not (node.custom or any(attribute.ref_attr_name for attribute in node.proto.attribute)):
                with explaining(node.label):
                    node.schema  # noqa: B018 (looking it up checks the node against it)
        defined = {*self.graph.inputs, *(name for name, read in self.graph.stored.items() if read)}
        for node in self.graph.nodes:
            if missing := [name for name in node.reads if name not in defined]:
                raise Error(f"{node.label}: nothing before it defines {missing[0]!r}")
            defined.update(node.outputs)
        if missing := [name for name in self.graph.outputs if not name or name not in defined]:
            raise Error(f"no node computes the output {missing[0]!r}")

    def trace(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        if self.has_custom:
            raise NeedsStages
        scope = TracingScope(self.graph, dict(inputs))
        try:
            for node in self.graph.nodes:
                scope.apply(node)
        except (NeedsHost, Undecidable):
            raise NeedsStages from None
        for port in self.signature.outputs:
            if not isinstance(value := scope.find(port.name), Tensor):
                raise Error(f"the output {port.name!r} is declared a tensor, but is not one")
            require_declared_type(port, value.element_type)
        return scope.values

    def stages(self, folder: Folder | None, graph: Graph | None = None) -> StagedModel:
        """`graph` may be a rewrite of the model's own."""
        for array in self._handled_constants():
            self._library.handles.encode(array)
        return StagedModel(graph or self.graph, self.signature, folder, self.has_custom)

    def _handled_constants(self) -> Iterator[np.ndarray]:
        """Every string and complex128 that compiled code could return without having been given it."""
        read_file = self._library.read_file
        for tensor in self._tensors:
            if tensor.data_type in (tensor.STRING, tensor.COMPLEX128):
                yield to_array(tensor, read_file)
        schemas = filter(None, {find_schema(node.kind, node.domain, node.opset) for node in self._nodes})
        defaults = [default for schema in schemas for default in defaults_in(schema).values()]
        for attribute in (*self._attributes, *defaults):
            if attribute.type in (attribute.STRING, attribute.STRINGS) and not attribute.ref_attr_name:
                yield np.array(attribute_value(attribute, read_file), object)
