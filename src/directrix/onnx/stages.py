"""Runs a graph that is more than one tensor program: as compiled stages, with Python for the nodes between them.

The cuts are found by tracing. A stage takes in nodes until one needs the host, or needs a decision about a size that
only the data gives. In the next stage that size is an input's, so the decision can be made, and guarded. It is a
run-time argument there from the first.
"""

from __future__ import annotations

import secrets
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from ..backends.arrays import Array
from ..ir.dtypes import Coding, DType, element_type_of
from ..ir.errors import Error, explaining
from ..ir.expr import free
from ..ir.graph import Tensor
from ..ir.guards import Undecidable, is_decidable
from ..ir.index import Size
from ..ir.known import sizes_sought
from ..runtime.cache import Folder
from ..runtime.files import digest_of
from ..runtime.runner import Runner
from ..runtime.signature import Port, Signature
from ..runtime.values import on_host, plain, read_only
from ..runtime.variants import Part
from .graphs import Graph, Node
from .handles import Handles
from .ports import require_declared_type
from .registry import NeedsHost
from .schemas import check_host_inputs
from .scopes import OPAQUE, Scope, TracingScope, stirred
from .shortcuts import Edges

_ENTROPY = Port("", DType.UINT64, (2,))


class _Cut(Exception):
    def __init__(self, position: int, is_hosted: bool) -> None:
        self.position, self.is_hosted = position, is_hosted


def _kind(value: Any) -> Any:
    if isinstance(value, Array):
        return element_type_of(value.dtype)
    return None if value is None else "opaque"


def _may_be_custom(node: Node) -> bool:
    """Whether a user's Python, which the cache knows nothing of, may shape its code."""
    nested = (inner for graph in node.subgraphs.values() for inner in graph.nodes)
    return bool(node.custom or node.function) or any(map(_may_be_custom, nested))


class _Stage:
    """Nodes that compile together, once for each set of input types."""

    def __init__(self, plan: _Plan, start: int, end: int) -> None:
        self._plan, self._start, self.end = plan, start, end
        self._nodes = plan.graph.nodes[start:end]
        self._producers = {name: at for at, node in enumerate(self._nodes, start) for name in node.outputs if name}
        read = dict.fromkeys(name for node in self._nodes for name in node.reads if name not in self._producers)
        self._inputs = [name for name in read if name in plan.given or not plan.graph.stored.get(name)]
        self._outputs = [name for name in self._producers if plan.last_use.get(name, 0) >= end]
        self._parts: dict[tuple[Any, ...], Part] = {}
        self._edges = plan.edges_of(self._inputs, self._outputs, end) if start == 0 else None

    def _trace(self, values: dict[str, Any]) -> dict[str, Tensor]:
        given = [(name, value) for name, value in values.items() if isinstance(value, Tensor)]
        inherited = free(
            *(x.shape[at] for name, x in given for at in range(x.rank) if self._plan.is_measured(name, at))
        )
        try:
            return self._apply_nodes(values)
        finally:
            self._plan.note_measured(values, inherited)

    def _apply_nodes(self, values: dict[str, Any]) -> dict[str, Tensor]:
        if entropy := values.get(_ENTROPY.name):
            entropy.peek = None  # No code may be specialised on it.
        scope = TracingScope(self._plan.graph, values, entropy, self._plan.device)
        for at, node in enumerate(self._nodes, self._start):
            try:
                scope.apply(node)
            except NeedsHost:
                raise _Cut(at, True) from None
            except Undecidable:
                if at == self._start and (node.operator or node.custom):
                    raise
                raise _Cut(at, at == self._start) from None
        for name in self._outputs:
            if not isinstance(values[name], Tensor):
                raise _Cut(self._producers[name], True)
        return {name: values[name] for name in self._outputs}

    def _part(self, kinds: tuple[Any, ...]) -> Part:
        absent = {name: kind and OPAQUE for name, kind in zip(self._inputs, kinds, strict=True)}
        ports = [Port(name, kind, None) for name, kind in zip(self._inputs, kinds, strict=True) if _is_type(kind)]
        ports += [_ENTROPY] * self._plan.graph.library.is_random
        # Types and shapes of outputs are whatever tracing finds.
        signature = Signature(tuple(ports), tuple(Port(name, DType.BOOL, None) for name in self._outputs))
        name = "stage-" + digest_of(repr((self._plan.name, self._start, self.end, kinds)).encode())
        is_cached = not (self._plan.has_custom and any(map(_may_be_custom, self._nodes)))
        return Part(
            name if is_cached else None,
            signature,
            lambda tensors: self._trace(absent | dict(tensors)),
            lambda fact: self._plan.is_measured(ports[fact.input].name, fact.position, fact.is_value),
        )

    def run(self, scope: _HostScope) -> None:
        if not self._outputs:
            return
        runner, library = scope.runner, self._plan.graph.library
        inputs = list(map(scope.find, self._inputs))
        kinds = tuple(map(_kind, inputs))
        part = self._parts.get(kinds) or self._parts.setdefault(kinds, self._part(kinds))
        handles = Handles(library.handles)
        arrays = [
            handles.encode(value) if kind.is_handle else plain(value)
            for value, kind in zip(inputs, kinds, strict=True)
            if _is_type(kind)
        ]
        if library.is_random:
            arrays.append(np.array([secrets.randbits(64), scope.turn], np.uint64))
        results = runner.run(part, arrays, wants_shortcut=self._edges is not None)
        if self._edges and runner.shortcut:
            runner.shortcut = self._edges.around(runner.shortcut, scope.values)
        for name, (array, kind) in zip(self._outputs, results, strict=True):
            scope.values[name] = handles.decode(on_host(array), kind) if kind.is_handle else array


def _is_type(kind: Any) -> bool:
    return isinstance(kind, DType | Coding)


class _HostStep:
    def __init__(self, node: Node, end: int) -> None:
        self._node, self.end = node, end

    def run(self, scope: _HostScope) -> None:
        scope.apply(self._node)


class _Plan:
    """A graph's steps. `given` are the stored values that the caller replaces."""

    def __init__(
        self,
        graph: Graph,
        given: frozenset[str],
        device: str,
        signature: Signature,
        folder: Folder | None,
        has_custom: bool,
    ) -> None:
        self._signature = signature
        self.graph, self.given, self.device, self.has_custom = graph, given, device, has_custom
        self.name = "plan-" + digest_of(repr((graph.path, sorted(given))).encode())
        self._folder = None if has_custom else folder
        # Where a stage must end, and whether the node there runs on the host.
        self._cuts: dict[int, bool] = (self._folder and self._folder.read(self.name)) or {}
        self._cuts |= {at: True for at, node in enumerate(graph.nodes) if node.is_hosted}
        self._steps: dict[int, tuple[_Stage | _HostStep, list[str]]] = {}
        self.last_use = {name: at for at, node in enumerate(graph.nodes) for name in node.reads}
        self.last_use |= dict.fromkeys(graph.outputs, len(graph.nodes))
        self._measured: set[tuple[str, int, bool]] = set()

    def is_measured(self, name: str, position: int, is_value: bool = False) -> bool:
        """Whether tracing has found that the data decides this dimension, or this element."""
        return (name, position, is_value) in self._measured

    def note_measured(self, values: Mapping[str, Any], inherited: frozenset[Any]) -> None:
        """`inherited` are the symbols for what earlier stages measured."""

        def is_measured(size: Size | None) -> bool:
            return size is None or not is_decidable(size) or not inherited.isdisjoint(free(size))

        for name, value in values.items():
            if isinstance(value, Tensor):
                self._measured.update((name, at, False) for at, size in enumerate(value.shape) if is_measured(size))
                self._measured.update((name, at, True) for at, size in sizes_sought(value) if is_measured(size))

    def edges_of(self, reads: Sequence[str], made: Sequence[str], end: int) -> Edges | None:
        """For the first stage, if a shortcut can stand for the whole call."""
        graph = self.graph
        if graph.path or self.given or graph.library.is_random or not all(n.is_zip_map for n in graph.nodes[end:]):
            return None
        edges = Edges(graph, self._signature, reads, made)
        return edges if edges.can_repeat else None

    def _step(self, start: int) -> tuple[_Stage | _HostStep, list[str]]:
        """The step that starts here, and the values that are dead after it."""
        nodes = self.graph.nodes
        step: _Stage | _HostStep = _HostStep(nodes[start], start + 1)
        if not self._cuts.get(start):
            step = _Stage(self, start, min((at for at in list(self._cuts) if at > start), default=len(nodes)))
        return step, [name for name, at in self.last_use.items() if start <= at < step.end]

    def run(self, scope: _HostScope) -> list[Any]:
        position = 0
        while position < len(self.graph.nodes):
            scope.runner.check_cancelled()
            step, dead = self._steps.get(position) or self._steps.setdefault(position, self._step(position))
            try:
                step.run(scope)
            except _Cut as cut:
                self._cuts[cut.position] = cut.is_hosted or self._cuts.get(cut.position, False)
                self._steps.pop(position, None)
                if self._folder:
                    self._folder.write(self.name, dict(self._cuts))
                continue
            for name in dead:
                scope.values.pop(name, None)
            position = step.end
        return [scope.find(name) for name in self.graph.outputs]


class _HostScope(Scope):
    """`turn` tells apart the evaluations, and the rounds in each, for random operators with a seed."""

    def __init__(self, graph: Graph, values: dict[str, Any], model: StagedModel, runner: Runner, turn: int) -> None:
        super().__init__(graph, values, "cpu" if runner.stream is None else "cuda")
        self._model, self.runner, self.turn = model, runner, turn
        self._given = frozenset(name for name in values if graph.stored.get(name))

    def run(self) -> list[Any]:
        return self._model.plan(self.graph, self._given, self.device).run(self)

    def is_constant(self, name: str) -> bool:
        return name not in self._given and bool(self.graph.stored.get(name))

    def captured(self, graph: Graph) -> Sequence[str]:
        # A nested graph compiles stored values in for itself.
        return [name for name in graph.captures if not self.is_constant(name)]

    def call(self, graph: Graph, values: dict[str, Any], round: Size | None = None) -> list[Any]:
        self.runner.check_cancelled()
        turn = self.turn if round is None else stirred(self.turn, round) % 2**64
        return _HostScope(graph, values, self._model, self.runner, turn).run()

    def _stored(self, read: Callable[[], np.ndarray]) -> np.ndarray:
        return self._model.constant(read)

    def apply(self, node: Node) -> None:
        with explaining(node.label):
            inputs = [self.find(name) if name else None for name in node.inputs]
            operator, schema = self._chosen(node, inputs)
            implementation = operator.hosted if operator else None
            if operator and not implementation:
                raise Error("it takes tensors, but was given a sequence or a map")
            if schema:
                check_host_inputs(schema, inputs)
            if implementation and implementation.downloads:
                inputs = list(map(on_host, inputs))
            results = self._results(node, inputs, implementation)
        arrays = (np.asarray(value) if isinstance(value, np.generic) else value for value in results)
        self.values.update(zip(node.outputs, arrays, strict=False))


class StagedModel:
    def __init__(self, graph: Graph, signature: Signature, folder: Folder | None, has_custom: bool) -> None:
        self._graph, self._signature = graph, signature
        self._declared = {port.name: port for port in signature.outputs}
        self.plan = cache(lambda graph, given, device: _Plan(graph, given, device, signature, folder, has_custom))
        self.constant = cache(lambda read: read_only(read()))

    def __call__(self, runner: Runner, inputs: Mapping[str, Any]) -> list[Any]:
        values = {port.name: None for port in self._signature.inputs}
        values |= {name: value for name, value in inputs.items() if value is not None}
        results = _HostScope(self._graph, values, self, runner, runner.parts_run).run()
        for name, value in zip(self._graph.outputs, results, strict=True):
            if isinstance(value, Array) and (port := self._declared.get(name)):
                require_declared_type(port, element_type_of(value.dtype))
        return results
