"""Compiled operators and graphs, and their bindings."""

from __future__ import annotations

import itertools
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
from .buffers import Region
from .enums import ExecutionFlags
from .graphs import Graph, Terminal, as_constant
from .memory import form_of, has_gaps

# A list in binding order, with None for what is absent; or a dict by field name.
Bindings = Sequence[Any] | Mapping[str, Any]
# Pairs of an output and the input whose memory it takes over.
Aliases = tuple[tuple[int, int], ...]


class BindingTable:
    """Bindings that have been checked once. Each dispatch reads what their memory holds then."""

    def __init__(self, execution: Execution, actions: list[Action], regions: Any) -> None:
        self._perform, self._actions, self._regions = execution.perform, actions, regions

    def dispatch(self) -> None:
        """Runs, and returns when the outputs are complete. Use one table in each thread."""
        self._perform(self._actions)


def _in_order(bindings: Bindings, terminals: Sequence[Terminal], kind: str) -> Sequence[Any]:
    names = [terminal.name for terminal in terminals]
    if isinstance(bindings, Mapping):
        flat: dict[str, Any] = {}
        for name, value in bindings.items():
            flat |= (
                {f"{name}[{at}]": item for at, item in enumerate(value)}
                if isinstance(value, list | tuple)
                else {name: value}
            )
        if unknown := flat.keys() - names:
            raise Error(f"there is no {kind} {min(map(str, unknown))}; the {kind}s are {', '.join(names) or 'none'}")
        return [flat.get(name) for name in names]
    if not isinstance(bindings, Sequence) or any(binding is not None for binding in bindings[len(names) :]):
        count = len(bindings) if isinstance(bindings, Sequence) else f"a {type(bindings).__name__}"
        raise Error(f"the {kind}s are a list of up to {len(names)} ({', '.join(names)}), but got {count}")
    return [*bindings, *[None] * len(names)][: len(names)]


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

    def _regions(self, bindings: Bindings, kind: str, wants_owned: bool = False) -> dict[int, Region]:
        terminals, regions = self.graph.inputs if kind == "input" else self.graph.outputs, {}
        for at, (binding, terminal) in enumerate(zip(_in_order(bindings, terminals, kind), terminals, strict=True)):
            if terminal.descs and terminal.is_owned == wants_owned:
                if binding is None:
                    raise Error(f"{terminal.name} must be bound, but is missing")
                regions[at] = Region(binding, terminal, self._device)
            elif binding is not None and terminal.descs:
                owned, moment = ("not OWNED_BY_DML", "dispatch") if wants_owned else ("OWNED_BY_DML", "initialization")
                raise Error(f"{terminal.name} is {owned}, so it must be bound only at {moment}")
            elif binding is not None and not self.graph.may_leave_inputs_unused:
                raise Error(f"{terminal.name} is left out of the desc, so it must not be bound")
        return regions

    def initialize(self, inputs: Bindings = ()) -> None:
        """Copies the OWNED_BY_DML inputs. Tables that were bound earlier keep the earlier values."""
        with explaining(self.graph.title):
            regions = self._regions(inputs, "input", wants_owned=True)
        arrays = {at: region.array(form_of(*self.graph.inputs[at].descs)) for at, region in regions.items()}
        owned = {
            at: (x.copy() if isinstance(x, np.ndarray) else x.numpy()).reshape(-1).view(np.uint8)
            for at, x in arrays.items()
        }
        digest = "".join(map(digest_of, owned.values()))
        with self._lock:
            if digest != self._owned_digest:
                self._owned, self._owned_digest, self._engines, self._executions = owned, digest, {}, {}

    def _check_overlaps(self, inputs: dict[int, Region], outputs: dict[int, Region]) -> list[tuple[int, int]]:
        """The pairs of an output and an input that are the same memory."""
        graph, pairs = self.graph, []
        for (a, first), (b, second) in itertools.combinations(outputs.items(), 2):
            if first.overlaps(second):
                raise Error(f"outputs must not overlap, but {graph.outputs[a].name} and {graph.outputs[b].name} do")
        for output, target in outputs.items():
            if not target.is_writable:
                raise Error(f"{graph.outputs[output].name} must be writable, but is bound to a read-only array")
            for number, source in inputs.items():
                if source.overlaps(target):
                    if not graph.in_place or (source.start, source.stop) != (target.start, target.stop):
                        rule = (
                            "must be the same range or not overlap"
                            if graph.in_place
                            else "must not overlap, as this cannot run in place"
                        )
                        shared = min(source.stop, target.stop) - max(source.start, target.start)
                        names = f"{graph.outputs[output].name} and {graph.inputs[number].name}"
                        raise Error(f"{names} {rule}, but share {shared} bytes")
                    pairs.append((output, number))
        return pairs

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
            sources, targets = self._regions(inputs, "input"), self._regions(outputs, "output")
            shared = self._check_overlaps(sources, targets)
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

        arrays: dict[str, Array] = {
            f"input {at}": region.array(form_of(*graph.inputs[at].descs)) for at, region in sources.items()
        }
        results = {at: region.array(form_of(*graph.outputs[at].descs)) for at, region in targets.items()}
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
