"""Names every tensor that a model computes, in its subgraphs and functions too, and shows those that are asked for.

Showing them is a rewrite of the graph. Nodes that run on the host are added to pass them on, and a node that has one
inside is run from the host, round by round. Everything else compiles as usual.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

import onnx

from ..ir.errors import explaining
from ..runtime.watching import Operation
from .graphs import Graph, Node
from .registry import Implementation, Operator

# Is given a tensor's name and its value, each time that it is computed.
Observer = Callable[[str, Any], None]


class AllSeen(Exception):
    """Ends a run that has nothing more to show."""


def _inner_graphs(node: Node) -> list[Graph]:
    if node.custom or not (node.function or node.operator):
        return []
    with explaining(node.label):
        return [node.body([])] if node.function else list(node.subgraphs.values())


def _on_host(graph: Graph, inputs: Sequence[str], function: Callable[..., list[Any]]) -> Node:
    node = Node(onnx.NodeProto(input=inputs), graph, len(graph.nodes))
    node.operator, node.is_hosted = Operator(hosted=Implementation(function)), True
    return node


def _stop() -> NoReturn:
    raise AllSeen


def _written(nodes: Sequence[Node]) -> list[str]:
    return [name for node in nodes for name in node.outputs if name]


class Insides:
    """In `operations`, a node comes after those inside it. `repeated` are the tensors of loops' bodies."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.operations: list[Operation] = []
        self.repeated: set[str] = set()
        own = [*graph.inputs, *graph.outputs, *_written(graph.nodes)]
        # For each graph, what the user calls its tensors.
        self._names = {graph: dict(zip(own, own, strict=True))}
        self._taken = set(own)
        self._list(graph, "", "", False)

    def _new_name(self, name: str) -> str:
        spellings = itertools.chain([name], (f"{name}@{count}" for count in itertools.count(2)))
        self._taken.add(name := next(each for each in spellings if each not in self._taken))
        return name

    def _list(self, graph: Graph, place: str, prefix: str, repeats: bool) -> None:
        names = self._names[graph]
        for node in graph.nodes:
            label, reads = place + node.label, [names[name] for name in node.reads if name in names]
            for inner in _inner_graphs(node):
                qualifier = f"{prefix}{node.name}/" if node.function else prefix
                given = [] if node.function else inner.inputs
                own = {name: self._new_name(qualifier + name) for name in (*given, *_written(inner.nodes))}
                self._names[inner] = own
                self.repeated.update(own.values() if repeats or node.is_loop else ())
                self.operations.append(Operation(label, [], [own[name] for name in given]))
                self._list(inner, f"{label}: ", qualifier, repeats or node.is_loop)
                # What does not pass from one inner node to another lasts as long as the node around them.
                passed = {name for each in inner.nodes for name in each.reads}.difference(given, inner.outputs)
                reads += (own[name] for name in own if name not in passed)
            self.operations.append(Operation(label, reads, [names[name] for name in node.outputs if name]))

    def showing(self, wanted: Collection[str], observer: Observer) -> Graph:
        """The model's graph, changed to tell `observer` of these tensors in the order that they are computed."""

        def has_wanted_inside(node: Node) -> bool:
            return any(
                any(name in wanted for name in self._names[inner].values()) or any(map(has_wanted_inside, inner.nodes))
                for inner in _inner_graphs(node)
            )

        def rewritten(graph: Graph, is_final: bool) -> Graph:
            """Nothing is wanted after a graph that `is_final`, so the run ends within it."""
            shown = {own: name for own, name in self._names[graph].items() if name in wanted}
            result, nodes = copy.copy(graph), list(graph.nodes)
            while is_final and nodes and not (shown.keys() & nodes[-1].outputs or has_wanted_inside(nodes[-1])):
                nodes.pop()

            def telling(names: list[str]) -> Node:
                def tell(*values: Any) -> list[Any]:
                    for name, value in zip(names, values, strict=True):
                        observer(shown[name], value)
                    return []

                return _on_host(graph, names, tell)

            computed = set(_written(nodes))
            result.nodes, pending = [], [name for name in shown if name not in computed]
            for node in nodes:
                outputs = [name for name in node.outputs if name in shown]
                if has_wanted_inside(node):
                    result.nodes.append(telling(pending))
                    ends_inside = is_final and node is nodes[-1] and not (outputs or node.is_loop)
                    node, pending = node.opened([rewritten(each, ends_inside) for each in _inner_graphs(node)]), []
                result.nodes.append(node)
                pending += outputs
            result.nodes.append(telling(pending))
            if is_final:
                result.nodes.append(_on_host(graph, [], _stop))
                result.outputs = []
            return result

        return rewritten(self._graph, True)
