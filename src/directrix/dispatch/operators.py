"""DirectML operators and serialized graphs as dispatchables."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext

from ..directml import BufferBinding, CompiledOperator, ExecutionFlags, bind_points
from ..directml.graphs import Graph
from ..directml.json_descs import operator_fields, read_operator
from ..directml.json_entries import Entry
from ..ir.errors import explaining
from ..runtime.files import Contents
from .dispatchables import Environment, Launch
from .paths import source_path
from .resources import Bindings

# Here an operator is always a graph of one node, so the two differ only in what they print.
COMPILE_TYPES = {"DmlCompileOp": "Compile Op", "DmlCompileGraph": "Compiling op using IDMLDevice1::CompileGraph"}


class _Compiled:
    """`inputs` and `outputs` give the number of tensors at each bind point, in the graph's order."""

    announcement = ""

    def __init__(
        self, entry: Entry, environment: Environment, graph: Graph, inputs: dict[str, int], outputs: dict[str, int]
    ) -> None:
        flags = entry.read("executionFlags", lambda found: found.enumerated(ExecutionFlags), ExecutionFlags.NONE)
        self._compiled = CompiledOperator(graph, *environment.device.settings(flags))
        self._inputs, self._outputs = inputs, outputs
        owned = Bindings(entry.get("bindings") or Entry({}, entry.path), environment.resources)
        owned.check_names(inputs, self._wanted(is_owned=True))
        sources = self._ranges(owned, inputs)
        with owned.entry.explaining():
            self._compiled.initialize(sources)

    def _wanted(self, is_owned: bool) -> list[str]:
        graph, sides = self._compiled.graph, (self._inputs, self._outputs)
        names = (name for side in sides for name, count in side.items() for _ in range(count))
        terminals = zip(names, graph.inputs + graph.outputs, strict=True)
        return [name for name, terminal in terminals if terminal.descs and terminal.is_owned == is_owned]

    @staticmethod
    def _ranges(bindings: Bindings, points: Mapping[str, int]) -> list[BufferBinding | None]:
        ranges: list[BufferBinding | None] = []
        for name, count in points.items():
            found = bindings.several(name, count)
            ranges += [BufferBinding(each.stored().buffer, each.offset * each.element_bytes) for each in found]
            ranges += [None] * (count - len(found))
        return ranges

    def plan(self, command: Entry, bindings: Bindings) -> Launch:
        bindings.check_names(self._inputs | self._outputs, self._wanted(is_owned=False))
        sources, targets = self._ranges(bindings, self._inputs), self._ranges(bindings, self._outputs)
        with bindings.entry.explaining():
            table = self._compiled.bind(sources, targets)
        for name, count in self._outputs.items():
            for binding in bindings.several(name, count):
                binding.resource.is_written = True
        return lambda: nullcontext(table.dispatch)


class Operator(_Compiled):
    def __init__(self, entry: Entry, environment: Environment) -> None:
        desc = read_operator(entry)
        self.announcement = entry.read(
            "dmlCompileType", lambda kind: kind.choice(COMPILE_TYPES, "compile type"), COMPILE_TYPES["DmlCompileOp"]
        )
        with operator_fields(entry).explaining():
            graph = Graph.of_operator(desc)
        inputs, outputs = ({point.name: point.count for point in side} for side in bind_points(desc))
        super().__init__(entry, environment, graph, inputs, outputs)


class SerializedGraph(_Compiled):
    def __init__(self, entry: Entry, environment: Environment) -> None:
        from ..directml.serialized import read_graph

        path = source_path(entry, environment.settings.input_path)
        with entry.explaining():
            contents = Contents.of_file(path)
            with explaining(str(path)):
                graph = read_graph(contents.read(), lambda name: contents.beside(name).read())
        inputs, outputs = ([terminal.name for terminal in side] for side in (graph.inputs, graph.outputs))
        if len({*inputs, *outputs}) < len(inputs + outputs):
            raise entry.mistake(f"{path}: two of the graph's inputs and outputs have the same name")
        super().__init__(entry, environment, graph, dict.fromkeys(inputs, 1), dict.fromkeys(outputs, 1))
