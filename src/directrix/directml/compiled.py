"""Compiled operators and graphs, and the tables that dispatch them."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..backends.arrays import Array
from ..backends.device import Action, Device
from ..ir.errors import Error, explaining
from ..ir.graph import Tensor
from ..runtime.cache import Folder
from ..runtime.engine import Engine
from ..runtime.execution import Execution
from ..runtime.files import digest_of
from ..runtime.signature import Port, Signature
from .bindings import Bindings, bound_regions, shared_regions
from .enums import ExecutionFlags
from .graphs import Graph, Terminal, as_constant
from .memory import form_of, has_gaps

# Pairs of an output and the input whose memory it takes over.
Aliases = tuple[tuple[int, int], ...]


class BindingTable:
    """Bindings that have been checked once. Each dispatch reads what their memory holds then."""

    def __init__(self, execution: Execution, actions: list[Action], keeps_alive: Any) -> None:
        self._perform, self._actions, self._memory = execution.perform, actions, keeps_alive

    def dispatch(self) -> None:
        """Runs, and returns when the outputs are complete. Use one table in each thread."""
        self._perform(self._actions)


class CompiledOperator:
    """An operator or a graph. Its code is generated when it is first bound, with its owned tensors built in."""

    def __init__(self, graph: Graph, flags: ExecutionFlags, device: Device, threads: int) -> None:
        self.graph, self._device, self._threads = graph, device, threads
        self._is_half = ExecutionFlags.ALLOW_HALF_PRECISION_COMPUTATION in flags
        self._owned: dict[int, np.ndarray] = {}
        self._owned_digest = ""
        self._engines: dict[Aliases, Engine] = {}
        self._executions: dict[Aliases, Execution] = {}
        self._lock = threading.Lock()

    def initialize(self, inputs: Bindings = ()) -> None:
        """Copies the OWNED_BY_DML inputs. Tables that were bound earlier keep the earlier values."""
        with explaining(self.graph.title):
            regions = bound_regions(self.graph, self._device, inputs, "input", wants_owned=True)
        arrays = {at: region.array for at, region in regions.items()}
        owned = {
            at: (x.copy() if isinstance(x, np.ndarray) else x.numpy()).reshape(-1).view(np.uint8)
            for at, x in arrays.items()
        }
        digest = "".join(map(digest_of, owned.values()))
        with self._lock:
            if digest != self._owned_digest:
                self._owned, self._owned_digest, self._engines, self._executions = owned, digest, {}, {}

    def _earlier(self, aliases: Aliases) -> dict[int, str]:
        """For each output whose memory the program also takes, the name that it takes it under."""
        outputs = enumerate(self.graph.outputs)
        kept = {
            at: f"earlier {at}" for at, terminal in outputs if terminal.is_kept or any(map(has_gaps, terminal.descs))
        }
        return kept | {output: f"input {number}" for output, number in aliases}

    def _engine(self, aliases: Aliases) -> Engine:
        graph, owned, earlier = self.graph, self._owned, self._earlier(aliases)

        def ports(prefix: str, terminals: Sequence[Terminal]) -> dict[int, Port]:
            present = (
                (at, terminal) for at, terminal in enumerate(terminals) if terminal.descs and not terminal.is_owned
            )
            return {at: Port(f"{prefix} {at}", *form_of(*terminal.descs)) for at, terminal in present}

        inputs, outputs = ports("input", graph.inputs), ports("output", graph.outputs)
        kept = (port for at, port in ports("earlier", graph.outputs).items() if earlier.get(at) == port.name)

        def tracer(values: Mapping[str, Tensor]) -> dict[str, Tensor]:
            memory = {at: values[port.name] for at, port in inputs.items()}
            memory |= {at: as_constant(data, *graph.inputs[at].descs) for at, data in owned.items()}
            results = graph.trace(memory, {at: values[name] for at, name in earlier.items()})
            return {outputs[at].name: result for at, result in results.items()}

        in_place = {outputs[at].name: name for at, name in earlier.items()}
        signature = Signature((*inputs.values(), *kept), tuple(outputs.values()), in_place=in_place)
        return Engine(
            signature, tracer, self._threads, self._is_half, Folder(graph.digest, self._owned_digest, str(aliases))
        )

    def _table(self, inputs: Bindings, outputs: Bindings, executions: dict[Aliases, Execution]) -> BindingTable:
        graph = self.graph
        with explaining(graph.title):
            if not self._owned and (owned := [terminal.name for terminal in graph.inputs if terminal.is_owned]):
                raise Error(f"it must be initialized first, with {', '.join(owned)}")
            sources = bound_regions(graph, self._device, inputs, "input")
            targets = bound_regions(graph, self._device, outputs, "output")
            shared = shared_regions(graph, sources, targets)
        # The compiler works in place where an output has the very layout of an input. Other inputs are copied first.
        alike = {
            output: number
            for output, number in shared
            if graph.inputs[number].descs[0].layout == graph.outputs[output].descs[0].layout
        }
        aliases = tuple(alike.items())
        engine = self._engines.get(aliases) or self._engines.setdefault(aliases, self._engine(aliases))
        variants, residence = engine.on(self._device)
        execution = executions.get(aliases) or executions.setdefault(aliases, Execution(residence, self._threads))

        arrays: dict[str, Array] = {f"input {at}": region.array for at, region in sources.items()}
        results = {at: region.array for at, region in targets.items()}
        arrays |= {f"earlier {at}": array for at, array in results.items()}
        copies = []
        for _, number in set(shared).difference(aliases):
            arrays[f"input {number}"], copy = execution.copier(arrays[f"input {number}"])
            copies.append(copy)
        arguments, memories = [arrays[port.name] for port in engine.signature.inputs], list(results.values())
        variant, sizes = variants.find(arguments) or engine.obtain(variants, arguments)
        _, actions = execution.prepare(variant, sizes, arguments, lambda number, _: memories[number])
        return BindingTable(execution, copies + actions, (arrays, results))

    def bind(self, inputs: Bindings, outputs: Bindings) -> BindingTable:
        """Each binding is a `Buffer`, a `BufferBinding`, a contiguous NumPy array or a DLPack tensor."""
        with self._lock:
            return self._table(inputs, outputs, {})

    def dispatch(self, inputs: Bindings, outputs: Bindings) -> None:
        """Binds and runs once. For many runs on the same memory, `bind` is quicker."""
        with self._lock:
            self._table(inputs, outputs, self._executions).dispatch()
