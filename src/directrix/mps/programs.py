"""Reads a .pte program, and offers one of its methods as a model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping

import numpy as np

from .. import flat
from ..ir.dtypes import DType
from ..ir.errors import Error, explaining
from ..ir.graph import Tensor
from ..runtime.signature import Port, Signature
from ..runtime.watching import Watch
from .blobs import counted
from .container import Container
from .interpreter import DRAWS, trace_method
from .methods import NUMBER_TYPES, Method, Slot

_DEFAULT_METHOD = "forward"
_SHARED_MEMORY = 2  # Where `share_mutable_buffers` puts each buffer, at one offset for all methods.


def _port(name: str, method: Method, id: int) -> Port:
    if (slot := method.tensors.get(id)) is None:
        return Port(name, NUMBER_TYPES[method.values[id].kind], ())
    if not slot.is_dynamic:
        return Port(name, slot.dtype, slot.shape)
    # A dynamic tensor lists only upper bounds, and does not say which of its sizes vary.
    sizes = tuple(
        f"{name}.{axis}" if size > 1 or id not in method.inputs else size for axis, size in enumerate(slot.shape)
    )
    return Port(name, slot.dtype, sizes, f"at most {list(slot.shape)}")


def _summary(plan: flat.Record) -> str:
    calls = [step.call for chain in plan.chains for step in chain.instructions]
    outputs = [plan.values[id].value for id in plan.outputs if 0 <= id < len(plan.values)]
    if not calls and not plan.inputs and all(hasattr(value, "content") for value in outputs):
        return f"returns {', '.join(repr(value.content) for value in outputs)}"
    tensors = sum(value.value is not None and value.value.kind == "Tensor" for value in plan.values)
    backends = Counter(delegate.id for delegate in plan.delegates)
    delegates = "".join(f", {count} {backend}" for backend, count in backends.items())
    counts = {"input": len(plan.inputs), "output": len(plan.outputs), "instruction": len(calls), "tensor": tensors}
    return ", ".join(counted(count, noun) for noun, count in counts.items()) + delegates


def _shared_as(slot: Slot) -> Hashable | None:
    """What all methods know a shared buffer by. They may view it in different shapes."""
    place = slot.place
    return (place.offset, slot.nbytes, slot.dtype) if place and place.memory == _SHARED_MEMORY else None


class ProgramModel:
    external_files = ()

    def __init__(self, data: memoryview, name: str | None) -> None:
        container = Container(data)
        plans = {plan.name or "": plan for plan in container.program.execution_plan}
        if name is None:
            name = _DEFAULT_METHOD if _DEFAULT_METHOD in plans else next(iter(plans), _DEFAULT_METHOD)
        if name not in plans:
            raise Error(f"there is no method {name!r}; the program has {', '.join(map(repr, plans)) or 'none'}")
        with explaining(f"method {name!r}"):
            self._method = method = Method(plans[name], container)
        self._inputs, self._outputs = (
            {f"{side}_{at}": id for at, id in enumerate(ids) if method.values[id].kind in ("Tensor", *NUMBER_TYPES)}
            for side, ids in (("input", plans[name].inputs), ("output", plans[name].outputs))
        )
        self._state = {f"state_{at}": id for at, id in enumerate(method.state)}
        inputs, outputs = (
            tuple(_port(name, method, id) for name, id in ids.items()) for ids in (self._inputs, self._outputs)
        )
        state = [Port(name, method.tensors[id].dtype, method.tensors[id].shape) for name, id in self._state.items()]
        starts = {name: method.tensors[id].contents for name, id in self._state.items()}
        shared = {name: key for name, id in self._state.items() if (key := _shared_as(method.tensors[id]))}
        details = [
            *(("bound", port.name, port.description) for port in inputs if port.description),
            *(("state", port.name, port.type + ", shared by methods" * (port.name in shared)) for port in state),
            *(("method", other + " (loaded)" * (other == name), _summary(plan)) for other, plan in plans.items()),
            *method.describe(),
        ]
        if method.draws:
            state.append(Port("draws", DType.UINT64, ()))
            self._state["draws"] = DRAWS
        self.signature = Signature(
            inputs,
            outputs,
            tuple(state),
            initial_state={name: np.array(start) for name, start in starts.items() if start is not None},
            details=tuple(details),
            method=name,
            shared_state=shared,
        )

    def trace(self, inputs: Mapping[str, Tensor], watch: Watch | None = None) -> dict[str, Tensor]:
        given = {id: inputs[name] for name, id in (self._inputs | self._state).items()}
        wanted = self._outputs | self._state
        results = dict(zip(wanted, trace_method(self._method, given, list(wanted.values()), watch), strict=True))
        return {name: x for name, x in results.items() if name in self._outputs or x is not inputs[name]}
