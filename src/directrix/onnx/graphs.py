"""Graphs and nodes with their operators looked up, their attributes decoded, and their function bodies at hand."""

from __future__ import annotations

import copy
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import onnx

from ..ir.errors import Error, explaining
from ..ir.limits import require_nesting
from . import schemas
from .functions import instantiated, standard_body
from .handles import Handles
from .registry import OPERATORS, Chooser
from .tensors import ReadFile, attribute_value, constant_value, to_array


def standard_domain(name: str) -> str:
    """ONNX's own has two names."""
    return "" if name == "ai.onnx" else name


def opsets_in(proto: Any) -> dict[str, int]:
    return {
        standard_domain(entry.domain): entry.version
        for entry in sorted(proto.opset_import, key=lambda entry: entry.version)
    }


@dataclass
class Library:
    """What all the graphs of a model share. `custom` may offer a user's kernels for a node."""

    read_file: ReadFile
    functions: Mapping[tuple[str, str, str], onnx.FunctionProto]
    custom: Callable[[Node], Chooser | None] | None = None
    handles: Handles = field(default_factory=Handles)
    is_random: bool = False


class Node:
    """`path` says where it is in the model: positions, and the names of graph attributes."""

    def __init__(self, proto: onnx.NodeProto, graph: Graph, position: int) -> None:
        self.proto, self.graph, self.path = proto, graph, (*graph.path, position)
        self.domain, self.kind = standard_domain(proto.domain), proto.op_type
        self.inputs, self.outputs = list(proto.input), list(proto.output)
        self.opset = graph.opsets.get(self.domain, 1)
        self.name = proto.name or (self.outputs[0] if self.outputs else "")
        self.label = f"{self.kind} {self.name!r}"
        library = graph.library
        self.function = library.functions.get((proto.domain, self.kind, proto.overload))
        with explaining(self.label):
            self.subgraphs = {
                attribute.name: graph.nested(attribute.g, (*self.path, attribute.name))
                for attribute in proto.attribute
                if attribute.HasField("g")
            }
            self.operator = None if self.function else OPERATORS.get((self.domain, self.kind))
            self.custom = library.custom(self) if library.custom else None
        # Whether it is known, without tracing, to run on the host.
        self.is_hosted = bool(self.operator and not (self.operator.traced or self.custom))
        self.is_zip_map = self.is_hosted and self.kind == "ZipMap"
        self.is_loop = bool(self.operator and self.subgraphs) and self.kind != "If"
        captured = (name for subgraph in self.subgraphs.values() for name in subgraph.captures)
        self.reads = list(dict.fromkeys(filter(None, (*self.inputs, *captured))))
        self._bodies: dict[Any, Graph] = {}

    @property
    def is_built_in(self) -> bool:
        """Whether it can run without a user's kernel."""
        return bool(self.operator or self.function or schemas.has_body(self.kind, self.domain, self.opset))

    @cached_property
    def schema(self) -> Any:
        """ONNX's own, if it governs this node."""
        return None if self.function else schemas.checked_schema(self.proto, self.domain, self.opset)

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """All but the graphs."""
        plain = (attribute for attribute in self.proto.attribute if attribute.name not in self.subgraphs)
        return {attribute.name: attribute_value(attribute, self.graph.library.read_file) for attribute in plain}

    def body(self, types: Sequence[onnx.TypeProto]) -> Graph:
        """The function that this node calls, for inputs of these types."""
        key = tuple(each.SerializeToString() for each in types)
        if key not in self._bodies:
            function = self.function or standard_body(self.schema, self.proto, self.opset, key)
            if len(self.inputs) > len(function.input) or len(self.outputs) > len(function.output):
                raise Error(f"the function has only {len(function.input)} inputs and {len(function.output)} outputs")
            wanted = [name for name, bound in zip(function.output, self.outputs, strict=False) if bound]
            self._bodies[key] = Graph(
                instantiated(function, self.proto, self.schema),
                list(function.input),
                wanted,
                # Which standard operators are expanded is our affair, so users' kernels stay out of them.
                self.graph.library if self.function else replace(self.graph.library, custom=None),
                self.graph.opsets | opsets_in(function),
                (*self.path, repr(key)),
            )
        return self._bodies[key]

    def opened(self, graphs: Sequence[Graph]) -> Node:
        """A copy that runs from the host, with `graphs` in place of its function's body or its subgraphs."""
        twin = copy.copy(self)
        twin.is_hosted = True
        if self.function:
            twin._bodies = {(): graphs[0]}
        else:
            twin.subgraphs = dict(zip(self.subgraphs, graphs, strict=True))
        return twin


class Graph:
    """`stored` gives the values of initializers and Constant nodes, this graph's and those of graphs around it."""

    def __init__(
        self,
        nodes: Iterable[onnx.NodeProto],
        inputs: list[str],
        outputs: list[str],
        library: Library,
        opsets: dict[str, int],
        path: tuple[Any, ...] = (),
        stored: ChainMap[str, Callable[[], np.ndarray] | None] | None = None,
        declared: Sequence[onnx.ValueInfoProto] = (),
    ) -> None:
        require_nesting(len(path) // 2)
        self.inputs, self.outputs, self.library, self.opsets, self.path = inputs, outputs, library, opsets, path
        self.stored, self.declared = stored or ChainMap(), declared
        own = self.stored.maps[0]
        own.update((name, None) for name in inputs if name not in own)
        computed = []
        for proto in nodes:
            is_constant = proto.op_type == "Constant" and not standard_domain(proto.domain)
            for name in filter(None, proto.output):
                if name in own:
                    raise Error(f"{name!r} is defined twice, the second time by a {proto.op_type} node")
                own[name] = partial(constant_value, proto, library.read_file) if is_constant else None
            computed += [] if is_constant else [proto]
        self.nodes = self._constants_late([Node(proto, self, at) for at, proto in enumerate(computed)])
        read = (*(name for node in self.nodes for name in node.reads), *outputs)
        # A ZipMap that only gives an output goes last, where it cuts no stage in two.
        wanted = {name for node in self.nodes for name in node.reads}
        self.nodes.sort(key=lambda node: node.is_zip_map and wanted.isdisjoint(node.outputs))
        self.captures: list[str] = [name for name in dict.fromkeys(read) if name not in own]

    @staticmethod
    def of(
        proto: onnx.GraphProto,
        library: Library,
        opsets: dict[str, int],
        path: tuple[Any, ...] = (),
        enclosing: ChainMap[str, Any] | None = None,
    ) -> Graph:
        tensors: dict[str, Any] = {tensor.name: tensor for tensor in proto.initializer}
        tensors |= {sparse.values.name: sparse for sparse in proto.sparse_initializer}
        readers: dict[str, Any] = {name: partial(to_array, each, library.read_file) for name, each in tensors.items()}
        stored = ChainMap(readers, *(enclosing.maps if enclosing else ()))
        inputs, outputs = ([value.name for value in values] for values in (proto.input, proto.output))
        return Graph(proto.node, inputs, outputs, library, opsets, path, stored, proto.output)

    def nested(self, proto: onnx.GraphProto, path: tuple[Any, ...]) -> Graph:
        return Graph.of(proto, self.library, self.opsets, path, self.stored)

    def _constants_late(self, nodes: list[Node]) -> list[Node]:
        """Moves work on constants to its first use, so that a cut between stages does not keep it from folding."""
        derived: dict[str, Node] = {}
        for node in nodes:
            if all(self.stored.get(name) or name in derived for name in node.reads):
                derived.update(dict.fromkeys(node.outputs, node))
        due: dict[Node, int] = {}
        for at, node in reversed(list(enumerate(nodes))):
            due.setdefault(node, at)
            for producer in filter(None, map(derived.get, node.reads)):
                due[producer] = min(due.get(producer, len(nodes)), due[node])
        return sorted(nodes, key=due.__getitem__)

    def every_node(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for subgraph in node.subgraphs.values():
                yield from subgraph.every_node()
