"""Applies nodes to named values: to tensors while tracing, and to arrays on the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import xxhash

from ..ir.build import labelled, tabulate
from ..ir.dtypes import DType
from ..ir.errors import Error, explaining
from ..ir.graph import Tensor
from ..ir.index import Size
from ..ir.limits import require_allowed_rank
from ..ir.scalar import Scalar, as_scalar
from ..runtime.engine import NeedsStages
from ..runtime.values import Items
from . import schemas
from .graphs import Graph, Node
from .handles import as_tensor
from .registry import Implementation, NeedsHost, Operator
from .tensors import type_code, type_of

# Stands, in a trace, for a sequence or a map that only the host can look into.
OPAQUE = object()


def stirred(key: Any, salt: Any) -> Any:
    """Another random key. Compiled loops and the host's derive theirs alike, so a seed gives the same draws in both."""
    return key * 0x9E3779B97F4A7C15 + salt


def _type_of(value: Any) -> onnx.TypeProto:
    if isinstance(value, Items):
        return onnx.helper.make_sequence_type_proto(_type_of(value[0] if value else np.float32(0)))
    if not hasattr(value, "shape"):
        return onnx.TypeProto()
    # Sizes are left out, as one body serves them all.
    return onnx.helper.make_tensor_type_proto(type_code(type_of(value)), [None] * len(value.shape))


@dataclass(frozen=True)
class Body:
    """A graph attribute. Calling it with the graph's inputs gives its outputs. A loop passes its `round`."""

    graph: Graph
    scope: Scope

    def __call__(self, *arguments: Any, round: Size | None = None) -> list[Any]:
        names = self.graph.inputs
        if len(arguments) > len(names) or not all(map(self.graph.stored.get, names[len(arguments) :])):
            raise Error(f"its graph has {len(names)} inputs, but {len(arguments)} are needed")
        values = {name: self.scope.find(name) for name in self.scope.captured(self.graph)}
        return self.scope.call(self.graph, values | dict(zip(names, arguments, strict=False)), round)


class Scope:
    """The values of one graph's names. `device` is the kind that it runs on, which users' kernels may depend on."""

    def __init__(self, graph: Graph, values: dict[str, Any], device: str) -> None:
        self.graph, self.values, self.device = graph, values, device

    def call(self, graph: Graph, values: dict[str, Any], round: Size | None = None) -> list[Any]:
        """The outputs of another graph."""
        raise NotImplementedError

    def captured(self, graph: Graph) -> Sequence[str]:
        """The names whose values a nested graph takes from here."""
        return graph.captures

    def _stored(self, read: Callable[[], np.ndarray]) -> Any:
        raise NotImplementedError

    def find(self, name: str) -> Any:
        if name not in self.values:
            if (read := self.graph.stored.get(name)) is None:
                raise Error(f"nothing before it defines {name!r}")
            self.values[name] = self._stored(read)
        return self.values[name]

    def _chosen(self, node: Node, inputs: list[Any]) -> tuple[Operator | None, Any]:
        """The node's operator, and the schema of ONNX's that governs it."""
        custom = node.custom(self.device, inputs) if node.custom else None
        return (custom, None) if custom else (node.operator, node.schema)

    def _results(self, node: Node, inputs: list[Any], implementation: Implementation | None) -> list[Any]:
        if implementation is None:
            body = node.body([] if node.function else [_type_of(value) for value in inputs])
            padded = [*inputs, *[None] * (len(body.inputs) - len(inputs))]
            wanted = iter(self.call(body, dict(zip(body.inputs, padded, strict=True))))
            return [next(wanted) if name else None for name in node.outputs]
        bodies = {name: Body(graph, self) for name, graph in node.subgraphs.items()}
        attributes = node.attributes | bodies if implementation.takes_attributes else bodies
        results = implementation(inputs, attributes, opset=node.opset, outputs=len(node.outputs), node=node, scope=self)
        if any(node.outputs[len(results) :]):
            raise Error(f"it has {len(node.outputs)} outputs, but only {len(results)} can be computed")
        return results[: len(node.outputs)]


class TracingScope(Scope):
    """`entropy` holds two numbers that change with each evaluation: one at random, and one in a fixed order."""

    def __init__(self, graph: Graph, values: dict[str, Any], entropy: Tensor | None = None, device: str = "") -> None:
        super().__init__(graph, values, device)
        self._entropy = entropy

    def random_key(self, node: Node, seed: float | None) -> Scalar:
        """A uint64 that differs from call to call and from round to round. A `seed` makes the series repeat."""
        if self._entropy is None:
            raise NeedsStages
        salt = xxhash.xxh3_64_intdigest(repr(node.path if seed is None else float(seed)).encode())
        return stirred(self._entropy[int(seed is not None)], salt)

    def call(self, graph: Graph, values: dict[str, Any], round: Size | None = None) -> list[Any]:
        outer = entropy = self._entropy
        if outer is not None and round is not None:
            entropy = tabulate([2], lambda at: stirred(outer[at], as_scalar(round, DType.UINT64)))
        scope = TracingScope(graph, values, entropy, self.device)
        for node in graph.nodes:
            scope.apply(node)
        return [scope.find(name) for name in graph.outputs]

    def _stored(self, read: Callable[[], np.ndarray]) -> Tensor:
        return as_tensor(read())

    def apply(self, node: Node) -> None:
        with explaining(node.label):
            # Constants are made first, so that they belong to this block rather than to a loop's.
            if OPAQUE in map(self.find, node.reads):
                raise NeedsHost
            inputs = [self.values[name] if name else None for name in node.inputs]
            require_allowed_rank(max((x.rank for x in inputs if isinstance(x, Tensor)), default=0))
            operator, schema = self._chosen(node, inputs)
            if operator and not operator.traced:
                raise NeedsHost
            if operator and not operator.hosted and any(isinstance(value, Items) for value in inputs):
                raise NeedsHost
            codings = schemas.shared_codings(schema, inputs, node.attributes) if schema else {}
            with labelled(node.label) as made:
                results = self._results(node, inputs, operator.traced if operator else None)
                if any(codings.values()):
                    results = schemas.with_codings(schema, codings, results)
                made += (item for value in results for item in (value if isinstance(value, Items) else [value]))
        self.values.update(zip(node.outputs, results, strict=False))
