"""Graphs of operators, as DML_GRAPH_DESC describes them. A single operator is a graph of one node."""

from __future__ import annotations

import graphlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from ..ir.build import constant, labelled
from ..ir.errors import Error, explaining
from ..ir.graph import Tensor
from ..ir.limits import require_node_count
from ..runtime.files import digest_of
from . import memory
from .descs import OperatorDesc, Slot
from .tensors import TensorDesc, refusal, whole_number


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


class Source(NamedTuple):
    """An output of a node or, with no node, an input of the graph."""

    node: int | None
    position: int


@dataclass
class Terminal:
    """An input or output of the whole graph, with the descs that it is accessed through. It may have none."""

    name: str
    descs: list[TensorDesc]
    is_kept: bool = False

    @property
    def is_owned(self) -> bool:
        return any(desc.is_owned for desc in self.descs)


_MOST_TERMINALS = 1 << 20


def as_constant(data: np.ndarray, *descs: TensorDesc) -> Tensor:
    """The memory that `descs` read, from its bytes."""
    dtype, shape = memory.form_of(*descs)
    return constant(data[: math.prod(shape) * dtype.bytes].view(dtype.numpy).reshape(shape))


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


class Graph:
    """A validated graph. Its inputs and outputs are numbered, unless `names` has them by their numbered names."""

    def __init__(self, desc: GraphDesc, names: Mapping[str, str] = MappingProxyType({})) -> None:
        self.title, self.in_place = "the graph", False
        self.may_leave_inputs_unused = True
        require_node_count(len(desc.Nodes))
        self._names = [_node_name(number, node) for number, node in enumerate(desc.Nodes)]
        self._nodes = [_checked_node(name, node) for name, node in zip(self._names, desc.Nodes, strict=True)]
        counts = (
            whole_number(name, getattr(desc, name), low, _MOST_TERMINALS)
            for name, low in (("InputCount", 0), ("OutputCount", 1))
        )
        self.inputs, self.outputs = (
            [Terminal(names.get(f"{kind} {at}") or f"{kind} {at}", []) for at in range(count)]
            for kind, count in zip(("input", "output"), counts, strict=True)
        )
        self._feeds: dict[tuple[int, int], Source] = {}
        self._results: dict[int, Source] = {}
        self._connect(desc)
        self._order = self._sorted()
        parts = (digest_of(node) if isinstance(node, np.ndarray) else repr(node) for node in self._nodes)
        self.digest = digest_of(f"{list(parts)} {self._feeds} {self._results}".encode())

    @staticmethod
    def of_operator(desc: OperatorDesc) -> Graph:
        desc.translate()
        inputs, outputs = desc.slots("input"), desc.slots("output")
        graph = Graph.__new__(Graph)
        graph.title, graph.in_place, graph.digest = (
            f"DML_OPERATOR_{desc.name}",
            desc.in_place,
            digest_of(repr(desc).encode()),
        )
        graph.may_leave_inputs_unused = False
        graph._nodes, graph._names, graph._order = [desc], [graph.title], [0]
        graph.inputs = [Terminal(slot.name, [slot.desc] if slot.desc else []) for slot in inputs]
        graph.outputs = [
            Terminal(slot.name, [slot.desc] if slot.desc else [], at in desc.kept_outputs())
            for at, slot in enumerate(outputs)
        ]
        graph._feeds = {(0, at): Source(None, at) for at, slot in enumerate(inputs) if slot.desc}
        graph._results = {at: Source(0, at) for at, slot in enumerate(outputs) if slot.desc}
        return graph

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

    def _connect(self, desc: GraphDesc) -> None:
        for at, entry in enumerate(desc.InputEdges):
            terminal = self.inputs[
                whole_number(f"InputEdges[{at}].GraphInputIndex", entry.GraphInputIndex, limit=len(self.inputs))
            ]
            terminal.descs.append(self._feed(f"InputEdges[{at}]", entry, Source(None, entry.GraphInputIndex)).desc)
            if terminal.descs[0].is_owned != terminal.descs[-1].is_owned:
                raise Error(f"InputEdges[{at}]: the tensors that read {terminal.name} must agree on OWNED_BY_DML")
        for at, link in enumerate(desc.IntermediateEdges):
            name = f"IntermediateEdges[{at}]"
            start = self._slot(name, "From", link.FromNodeIndex, link.FromNodeOutputIndex)
            end = self._feed(name, link, Source(link.FromNodeIndex, link.FromNodeOutputIndex))
            supply = start.desc.total_tensor_size_in_bytes if start else self._nodes[link.FromNodeIndex].size
            if end.desc.span_bytes > supply:
                rule = f"must fit in the {supply} bytes that {self._names[link.FromNodeIndex]} gives"
                raise refusal(
                    f"{name}: {end.name} of {self._names[link.ToNodeIndex]}", rule, f"{end.desc.span_bytes} bytes"
                )
        for at, exit_ in enumerate(desc.OutputEdges):
            name = f"OutputEdges[{at}]"
            terminal = self.outputs[
                whole_number(f"{name}.GraphOutputIndex", exit_.GraphOutputIndex, limit=len(self.outputs))
            ]
            slot = self._slot(name, "From", exit_.FromNodeIndex, exit_.FromNodeOutputIndex)
            if slot is None or terminal.descs:
                raise Error(f"{name} must come from an operator, and be the only edge into {terminal.name}")
            terminal.descs.append(slot.desc)
            terminal.is_kept = exit_.FromNodeOutputIndex in self._nodes[exit_.FromNodeIndex].kept_outputs()
            self._results[exit_.GraphOutputIndex] = Source(exit_.FromNodeIndex, exit_.FromNodeOutputIndex)
        for terminal in self.outputs:
            if not terminal.descs:
                raise Error(f"no edge leads to {terminal.name} of the graph")

    def _sorted(self) -> list[int]:
        needs: dict[int, list[int]] = {}
        for number, node in enumerate(self._nodes):
            for at, slot in enumerate(node.slots("input") if isinstance(node, OperatorDesc) else ()):
                if slot.desc and (number, at) not in self._feeds:
                    raise Error(f"{self._names[number]}: DML_OPERATOR_{node.name}: no edge leads to {slot.name}")
            needs[number] = []
        for (number, _), source in self._feeds.items():
            needs[number] += [] if source.node is None else [source.node]
        try:
            return list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as error:
            raise Error(
                f"the graph must have no cycle, but has {' -> '.join(self._names[number] for number in error.args[1])}"
            ) from None

    def trace(self, inputs: Mapping[int, Tensor], earlier: Mapping[int, Tensor]) -> dict[int, Tensor]:
        """The memory of each output, from that of the inputs and, where it matters, the outputs' `earlier` memory."""
        values: dict[Source, tuple[Tensor, TensorDesc]] = {}
        kept = {self._results[at]: tensor for at, tensor in earlier.items()}

        def fetch(source: Source, desc: TensorDesc) -> Tensor:
            if source.node is None:
                return memory.read(inputs[source.position], desc)
            if isinstance(data := self._nodes[source.node], np.ndarray):
                return memory.read(as_constant(data, desc), desc)
            value, written = values[source]
            return value if written.layout == desc.layout else memory.read(memory.write(value, written), desc)

        for number in self._order:
            if isinstance(node := self._nodes[number], OperatorDesc):
                outputs = [slot.desc for slot in node.slots("output")]
                with labelled(f"DML_OPERATOR_{node.name}") as made:
                    operands = [
                        slot.desc and fetch(self._feeds[number, at], slot.desc)
                        for at, slot in enumerate(node.slots("input"))
                    ]
                    for at in node.kept_outputs():
                        operands.append(
                            memory.read(kept.get(Source(number, at)) or constant(np.zeros(1, np.uint8)), outputs[at])
                        )
                    made += node.translate(operands)
                values.update((Source(number, at), (value, outputs[at])) for at, value in enumerate(made) if value)
        return {at: memory.write(*values[source], earlier.get(at)) for at, source in self._results.items()}
