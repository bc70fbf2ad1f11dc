"""A valid graph of operators, and its meaning. A single operator is a graph of one node."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..ir.build import constant, labelled
from ..ir.graph import Tensor
from ..runtime.files import digest_of
from . import memory
from .descs import OperatorDesc
from .tensors import TensorDesc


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


def as_constant(data: np.ndarray, *descs: TensorDesc) -> Tensor:
    """The memory that `descs` read, from its bytes."""
    dtype, shape = memory.form_of(*descs)
    return constant(data[: math.prod(shape) * dtype.bytes].view(dtype.numpy).reshape(shape))


@dataclass
class Graph:
    """A node is an operator, or a constant's bytes. `feeds` is by node and input, and `results` by graph output."""

    nodes: Sequence[Any]
    order: Sequence[int]
    inputs: list[Terminal]
    outputs: list[Terminal]
    feeds: dict[tuple[int, int], Source]
    results: dict[int, Source]
    # Set if it was compiled alone. Then it may run in place, and what its desc leaves out must not be bound.
    operator: OperatorDesc | None = None

    @staticmethod
    def of_operator(desc: OperatorDesc) -> Graph:
        desc.translate()
        inputs, outputs = (
            [Terminal(slot.name, [slot.desc] if slot.desc else []) for slot in desc.slots(kind)]
            for kind in ("input", "output")
        )
        for at in desc.kept_outputs():
            outputs[at].is_kept = True
        feeds = {(0, at): Source(None, at) for at, terminal in enumerate(inputs) if terminal.descs}
        results = {at: Source(0, at) for at, terminal in enumerate(outputs) if terminal.descs}
        return Graph([desc], [0], inputs, outputs, feeds, results, desc)

    @property
    def title(self) -> str:
        return self.operator.c_name if self.operator else "the graph"

    @property
    def in_place(self) -> bool:
        return self.operator is not None and self.operator.in_place

    @cached_property
    def digest(self) -> str:
        parts = [digest_of(node) if isinstance(node, np.ndarray) else repr(node) for node in self.nodes]
        return digest_of(f"{parts} {self.feeds} {self.results}".encode())

    def trace(self, inputs: Mapping[int, Tensor], earlier: Mapping[int, Tensor]) -> dict[int, Tensor]:
        """The memory of each output, from that of the inputs and, where it matters, the outputs' `earlier` memory."""
        values: dict[Source, tuple[Tensor, TensorDesc]] = {}
        kept = {self.results[at]: tensor for at, tensor in earlier.items()}

        def fetch(source: Source, desc: TensorDesc) -> Tensor:
            if source.node is None:
                return memory.read(inputs[source.position], desc)
            if isinstance(data := self.nodes[source.node], np.ndarray):
                return memory.read(as_constant(data, desc), desc)
            value, written = values[source]
            return value if written.layout == desc.layout else memory.read(memory.write(value, written), desc)

        for number in self.order:
            if isinstance(node := self.nodes[number], OperatorDesc):
                outputs = [slot.desc for slot in node.slots("output")]
                with labelled(node.c_name) as made:
                    operands = [
                        slot.desc and fetch(self.feeds[number, at], slot.desc)
                        for at, slot in enumerate(node.slots("input"))
                    ]
                    for at in node.kept_outputs():
                        held = kept.get(Source(number, at)) or constant(np.zeros(1, np.uint8))
                        operands.append(memory.read(held, outputs[at]))
                    made += node.translate(operands)
                values.update((Source(number, at), (value, outputs[at])) for at, value in enumerate(made) if value)
        return {at: memory.write(*values[source], earlier.get(at)) for at, source in self.results.items()}
