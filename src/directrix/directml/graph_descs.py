"""DML_GRAPH_DESC, its nodes and edges, and their validation."""

from __future__ import annotations

import graphlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..ir.errors import Error, explaining
from ..ir.limits import require_node_count
from .descs import OperatorDesc, Slot
from .graphs import Graph, Source, Terminal
from .tensors import refusal, whole_number

_MOST_TERMINALS = 1 << 20


@dataclass(frozen=True)
class OperatorGraphNodeDesc:
    Operator: OperatorDesc
    Name: str = ""


@dataclass(frozen=True)
class ConstantGraphNodeDesc:
    """`Data` is bytes or an array."""

    Data: Any = field(repr=False)
    Name: str = ""


@dataclass(frozen=True)
class InputGraphEdgeDesc:
    GraphInputIndex: int
    ToNodeIndex: int
    ToNodeInputIndex: int
    Name: str = ""


@dataclass(frozen=True)
class OutputGraphEdgeDesc:
    FromNodeIndex: int
    FromNodeOutputIndex: int
    GraphOutputIndex: int
    Name: str = ""


@dataclass(frozen=True)
class IntermediateGraphEdgeDesc:
    FromNodeIndex: int
    FromNodeOutputIndex: int
    ToNodeIndex: int
    ToNodeInputIndex: int
    Name: str = ""


@dataclass(frozen=True, kw_only=True)
class GraphDesc:
    """An edge counts a node's tensors in binding order, absent optional ones included."""

    InputCount: int
    OutputCount: int
    Nodes: Sequence[OperatorGraphNodeDesc | ConstantGraphNodeDesc | OperatorDesc]
    InputEdges: Sequence[InputGraphEdgeDesc] = ()
    OutputEdges: Sequence[OutputGraphEdgeDesc] = ()
    IntermediateEdges: Sequence[IntermediateGraphEdgeDesc] = ()


def _node_name(number: int, node: Any) -> str:
    return f"node {number} ({node.Name!r})" if getattr(node, "Name", "") else f"node {number}"


def _checked_node(name: str, node: Any) -> Any:
    """An operator's desc, or a constant's bytes."""
    if isinstance(node, ConstantGraphNodeDesc):
        return np.frombuffer(
            (node.Data if isinstance(node.Data, np.ndarray) else memoryview(node.Data)).tobytes(), np.uint8
        )
    operator = getattr(node, "Operator", node)
    if not isinstance(operator, OperatorDesc):
        raise refusal(name, "must be an operator or a constant", type(operator).__name__)
    with explaining(name):
        operator.translate()
    return operator


def _terminals(kind: str, count: int, fewest: int, names: Sequence[str]) -> list[Terminal]:
    given = dict(enumerate(names))
    count = whole_number(f"{kind.title()}Count", count, fewest, _MOST_TERMINALS)
    return [Terminal(given.get(at) or f"{kind} {at}", []) for at in range(count)]


class _Wiring:
    def __init__(self, desc: GraphDesc, input_names: Sequence[str], output_names: Sequence[str]) -> None:
        require_node_count(len(desc.Nodes))
        self._names = [_node_name(number, node) for number, node in enumerate(desc.Nodes)]
        self._nodes = [_checked_node(name, node) for name, node in zip(self._names, desc.Nodes, strict=True)]
        self._inputs = _terminals("input", desc.InputCount, 0, input_names)
        self._outputs = _terminals("output", desc.OutputCount, 1, output_names)
        self._feeds: dict[tuple[int, int], Source] = {}
        self._results: dict[int, Source] = {}
        for at, entry in enumerate(desc.InputEdges):
            self._enter(f"InputEdges[{at}]", entry)
        for at, link in enumerate(desc.IntermediateEdges):
            self._link(f"IntermediateEdges[{at}]", link)
        for at, exit_ in enumerate(desc.OutputEdges):
            self._leave(f"OutputEdges[{at}]", exit_)

    def graph(self) -> Graph:
        for terminal in self._outputs:
            if not terminal.descs:
                raise Error(f"no edge leads to {terminal.name} of the graph")
        return Graph(self._nodes, self._sorted(), self._inputs, self._outputs, self._feeds, self._results)

    def _slot(self, edge: str, side: str, number: int, position: int) -> Slot | None:
        """The tensor at one end of an edge; None for a constant."""
        node = self._nodes[whole_number(f"{edge}.{side}NodeIndex", number, limit=len(self._nodes))]
        kind = "input" if side == "To" else "output"
        slots: Sequence[Any] = node.slots(kind) if isinstance(node, OperatorDesc) else [None] * (side == "From")
        name = f"{edge}.{side}Node{kind.title()}Index"
        if not slots:
            raise refusal(f"{edge}.{side}NodeIndex", f"must be a node that has an {kind}", number)
        slot = slots[whole_number(name, position, limit=len(slots))]
        if slot is not None and slot.desc is None:
            raise refusal(name, f"must not lead to {slot.name}, which {self._names[number]} leaves out", position)
        return slot

    def _feed(self, name: str, edge: Any, source: Source) -> Any:
        slot: Any = self._slot(name, "To", edge.ToNodeIndex, edge.ToNodeInputIndex)
        if (edge.ToNodeIndex, edge.ToNodeInputIndex) in self._feeds:
            raise Error(f"{name} is a second edge into {slot.name} of {self._names[edge.ToNodeIndex]}")
        self._feeds[edge.ToNodeIndex, edge.ToNodeInputIndex] = source
        return slot

    def _enter(self, name: str, edge: InputGraphEdgeDesc) -> None:
        terminal = self._inputs[whole_number(f"{name}.GraphInputIndex", edge.GraphInputIndex, limit=len(self._inputs))]
        terminal.descs.append(self._feed(name, edge, Source(None, edge.GraphInputIndex)).desc)
        if terminal.descs[0].is_owned != terminal.descs[-1].is_owned:
            raise Error(f"{name}: the tensors that read {terminal.name} must agree on OWNED_BY_DML")

    def _link(self, name: str, edge: IntermediateGraphEdgeDesc) -> None:
        start = self._slot(name, "From", edge.FromNodeIndex, edge.FromNodeOutputIndex)
        end = self._feed(name, edge, Source(edge.FromNodeIndex, edge.FromNodeOutputIndex))
        supply = start.desc.total_tensor_size_in_bytes if start else self._nodes[edge.FromNodeIndex].size
        if (demand := end.desc.span_bytes) > supply:
            rule = f"must fit in the {supply} bytes that {self._names[edge.FromNodeIndex]} gives"
            raise refusal(f"{name}: {end.name} of {self._names[edge.ToNodeIndex]}", rule, f"{demand} bytes")

    def _leave(self, name: str, edge: OutputGraphEdgeDesc) -> None:
        number = whole_number(f"{name}.GraphOutputIndex", edge.GraphOutputIndex, limit=len(self._outputs))
        terminal, slot = self._outputs[number], self._slot(name, "From", edge.FromNodeIndex, edge.FromNodeOutputIndex)
        if slot is None or terminal.descs:
            raise Error(f"{name} must come from an operator, and be the only edge into {terminal.name}")
        terminal.descs.append(slot.desc)
        terminal.is_kept = edge.FromNodeOutputIndex in self._nodes[edge.FromNodeIndex].kept_outputs()
        self._results[number] = Source(edge.FromNodeIndex, edge.FromNodeOutputIndex)

    def _sorted(self) -> list[int]:
        needs: dict[int, list[int]] = {}
        for number, node in enumerate(self._nodes):
            for at, slot in enumerate(node.slots("input") if isinstance(node, OperatorDesc) else ()):
                if slot.desc and (number, at) not in self._feeds:
                    raise Error(f"{self._names[number]}: {node.c_name}: no edge leads to {slot.name}")
            needs[number] = []
        for (number, _), source in self._feeds.items():
            needs[number] += [] if source.node is None else [source.node]
        try:
            return list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as error:
            cycle = " -> ".join(self._names[number] for number in error.args[1])
            raise Error(f"the graph must have no cycle, but has {cycle}") from None


def validated(desc: GraphDesc, input_names: Sequence[str] = (), output_names: Sequence[str] = ()) -> Graph:
    """Inputs and outputs that have no names are numbered."""
    return _Wiring(desc, input_names, output_names).graph()
