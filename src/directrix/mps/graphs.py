"""Traces an MPS graph, alone or as part of a program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..flat import Record
from ..ir.build import coded, labelled
from ..ir.dtypes import Coding, ElementType
from ..ir.errors import Error, explaining
from ..ir.graph import Tensor
from ..ir.guards import concrete
from ..ops.codings import convert
from ..ops.elementwise import cast
from ..runtime.signature import Port, Signature
from ..runtime.watching import Watch
from .blobs import Blob
from .complex_nodes import is_complex, trace_complex
from .nodes import MEANINGS, outputs_of
from .schema import ABSENT
from .values import Values, converted, port_type, reshape_to


def _trace_node(node: Record, values: Values) -> dict[str, Tensor]:
    ids = outputs_of(node)
    if not ids:
        raise Error("it has no outputs")
    found = (trace_complex if is_complex(node, values) else MEANINGS[node.kind])(node, values)
    results = [found] if isinstance(found, Tensor) else list(found)
    if node.kind == "SplitWithSizes" and len(results) != len(ids):
        raise Error(f"it has {len(ids)} outputs for {len(results)} parts")
    pairs = [(id, result) for id, result in zip(ids, results, strict=False) if id != ABSENT]
    for id, result in pairs:
        declared = values.declared(id).type
        values[id] = converted(result, declared) if declared.is_packed else result
    return {f"tensor_{id}": values[id] for id, _ in pairs}


def trace_graph(blob: Blob, inputs: Sequence[Tensor], watch: Watch | None = None) -> list[Tensor]:
    values = Values(blob)
    for id, declared, x in zip(blob.input_ids, blob.inputs, inputs, strict=True):
        x = reshape_to(x, tuple(map(concrete, x.shape)))
        values[id] = x if declared.type.is_complex else converted(x, declared.type)
    for number, node in enumerate(blob.nodes):
        title = f"{node.operation.kind} (node {number})"
        with explaining(title), labelled(title) as results:
            made = _trace_node(Record(node.operation.kind, **vars(node.operation), min_max=node.min_max), values)
            results += made.values()
        if watch:
            watch(title, made)
    with explaining("an output"):
        pairs = zip(blob.output_ids, blob.outputs, strict=True)
        return [values[id] if own.type.is_complex else cast(values[id], own.type.carrier) for id, own in pairs]


class GraphModel:
    """A graph with no program around it."""

    external_files = ()

    def __init__(self, data: memoryview) -> None:
        self._blob = blob = Blob(data)
        if not blob.outputs:
            raise Error("the graph has no outputs")
        inputs, outputs = (
            tuple(Port(f"{side}_{at}", port_type(own.type), own.shape) for at, own in enumerate(declared))
            for side, declared in (("input", blob.inputs), ("output", blob.outputs))
        )
        self.signature = Signature(inputs, outputs, details=tuple(blob.describe("graph")))

    def trace(self, inputs: Mapping[str, Tensor], watch: Watch | None = None) -> dict[str, Tensor]:
        with self._blob.suspecting_old_releases():
            results = trace_graph(self._blob, [inputs[port.name] for port in self.signature.inputs], watch)
        return {
            port.name: _as_stored(x, port.element_type) for port, x in zip(self.signature.outputs, results, strict=True)
        }


def _as_stored(x: Tensor, element_type: ElementType) -> Tensor:
    if element_type is Coding.COMPLEX64:
        return coded(x, element_type)
    return convert(x, element_type)
