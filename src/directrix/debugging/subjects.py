"""Runs a model so that its intermediate tensors can be seen."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..backends.cpu.plain import PlainCpu
from ..backends.device import Device
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..runtime.model import Model
from ..runtime.signature import Port
from ..runtime.watching import Operation, Recording

# Tensors in the order that they were computed, by name and by how many times that had happened before.
Seen = dict[tuple[str, int], Any]


class _Listed(Exception):
    """Ends a run whose only purpose was to trace."""


class Subject:
    """A model on one set of inputs. Each run starts from the initial state, and none uses the cache."""

    operations: Sequence[Operation]
    repeated: Collection[str] = ()

    def __init__(self, parsed: Any, inputs: Mapping[str, Any], threads: int | None) -> None:
        self.parsed, self._inputs, self._threads = parsed, inputs, threads

    def values(self, names: Sequence[str], device: Device, precision: str = "full") -> Seen:
        raise NotImplementedError

    def names(self) -> list[str]:
        written = (name for operation in self.operations for name in operation.writes)
        return list(dict.fromkeys((*written, *(port.name for port in self.parsed.signature.outputs))))


class _TracedSubject(Subject):
    """One tensor program, whose names are found by tracing it."""

    def __init__(self, parsed: Any, inputs: Mapping[str, Any], threads: int | None) -> None:
        super().__init__(parsed, inputs, threads)
        recording = Recording()

        def record(inputs: Mapping[str, Tensor]) -> Any:
            parsed.trace(inputs, recording)
            raise _Listed

        with contextlib.suppress(_Listed):
            Model(parsed.signature, record, PlainCpu()).run(inputs)
        self.operations = recording.operations

    def values(self, names: Sequence[str], device: Device, precision: str = "full") -> Seen:
        def trace(inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
            recording = Recording()
            return self.parsed.trace(inputs, recording) | recording.tensors

        # Their types and shapes are whatever tracing finds.
        ports = tuple(Port(name, DType.BOOL, None) for name in dict.fromkeys(names))
        model = Model(replace(self.parsed.signature, outputs=ports), trace, device, self._threads, precision)
        return {(name, 0): value for name, value in model.run(self._inputs).items()}


class _OnnxSubject(Subject):
    """It runs in stages, as its names may stand for values that only the host can hold."""

    def __init__(self, parsed: Any, inputs: Mapping[str, Any], threads: int | None) -> None:
        from ..onnx.insides import Insides

        super().__init__(parsed, inputs, threads)
        self._insides = Insides(parsed.graph)
        self.operations, self.repeated = self._insides.operations, self._insides.repeated

    def values(self, names: Sequence[str], device: Device, precision: str = "full") -> Seen:
        from ..onnx.insides import AllSeen

        seen: Seen = {}
        rounds = {name: itertools.count() for name in names}

        def keep(name: str, value: Any) -> None:
            seen[name, next(rounds[name])] = copy.deepcopy(value)  # It may be an input, or one of the model's weights.

        stages = self.parsed.stages(None, self._insides.showing(rounds, keep))
        signature = replace(self.parsed.signature, is_staged=True)
        with contextlib.suppress(AllSeen):
            Model(signature, self.parsed.trace, device, self._threads, precision, stages=lambda: stages).run(
                self._inputs
            )
        return seen


def subject_of(parsed: Any, inputs: Mapping[str, Any], threads: int | None) -> Subject:
    return (_OnnxSubject if hasattr(parsed, "stages") else _TracedSubject)(parsed, inputs, threads)
