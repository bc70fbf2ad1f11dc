"""For when an answer looks wrong: fetches a model's intermediate tensors, and finds the node where it goes astray."""

from __future__ import annotations

import bisect
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from .backends.cpu.plain import PlainCpu
from .backends.device import Device
from .ir.dtypes import DType, element_type_of
from .ir.errors import Error
from .ir.graph import Tensor
from .loading import load, open_source
from .runtime.devices import find_device
from .runtime.model import Model
from .runtime.signature import Port
from .runtime.values import unknown_name
from .runtime.watching import Operation, Recording

# Relative errors that rounding explains: in 32 bits or more, and in a model that computes in fewer.
_FINE, _COARSE = 1e-3, 3e-2


class Finding(NamedTuple):
    """`kind` is infinity, nan or difference. `node` made `tensor`; for one of the model's own ports it says so."""

    kind: str
    node: str
    tensor: str
    detail: str

    def __str__(self) -> str:
        return f"{self.node}: {self.tensor!r} {self.detail}"


class _Listed(Exception):
    """Ends a run whose only purpose was to trace."""


@dataclass
class _Subject:
    """A model on one set of inputs. Each run starts from the initial state, and none uses the cache."""

    parsed: Any
    inputs: Mapping[str, Any]
    threads: int | None

    def operations(self) -> Sequence[Operation]:
        if self._is_onnx:
            return self.parsed.operations
        recording = Recording()

        def record(inputs: Mapping[str, Tensor]) -> Any:
            self.parsed.trace(inputs, recording)
            raise _Listed

        with contextlib.suppress(_Listed):
            Model(self.parsed.signature, record, PlainCpu()).run(self.inputs)
        return recording.operations

    @property
    def _is_onnx(self) -> bool:
        """Its names are known without tracing, and may stand for values that only the host can hold."""
        return hasattr(self.parsed, "stages")

    def values(self, names: Sequence[str], device: Device, precision: str = "full") -> dict[str, Any]:
        def trace(inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
            recording = Recording()
            return self.parsed.trace(inputs, recording) | recording.tensors

        # Their types and shapes are whatever tracing finds.
        ports = tuple(Port(name, DType.BOOL, None) for name in dict.fromkeys(names))
        signature = replace(self.parsed.signature, outputs=ports, is_staged=self._is_onnx)
        stages = cache(lambda: self.parsed.stages(None, [port.name for port in ports]))
        return Model(signature, trace, device, self.threads, precision, stages=stages).run(self.inputs)

    def names(self, operations: Sequence[Operation]) -> list[str]:
        written = (name for operation in operations for name in operation.writes)
        return list(dict.fromkeys((*written, *(port.name for port in self.parsed.signature.outputs))))


def fetch(
    source: Any,
    inputs: Mapping[str, Any],
    names: str | Sequence[str] | None = None,
    *,
    device: str = "cpu",
    threads: int | None = None,
    precision: str = "full",
    operators: Any = None,
    method: str | None = None,
) -> dict[str, Any]:
    """The values of the tensors with these names, or of all that the nodes make. The rest is as for `load`."""
    subject = _Subject(open_source(source, operators, method).parsed, inputs, threads)
    known = dict.fromkeys(subject.names(subject.operations()))
    wanted = list(known) if names is None else [names] if isinstance(names, str) else names
    for name in wanted:
        if name not in known:
            raise unknown_name(name, "tensor", known)
    return subject.values(wanted, find_device(device), precision)


def _numbers(value: Any) -> np.ndarray | None:
    """A numeric tensor in a type that holds all its values."""
    if not isinstance(value, np.ndarray) or value.dtype.kind in "OUS":
        return None
    is_float = value.dtype.kind != "c" and element_type_of(value.dtype).is_float
    return value.astype(np.float64) if is_float else value


def _non_finite(values: Mapping[str, Any], makers: Mapping[str, str]) -> Iterator[Finding]:
    """Masks are infinite on purpose, so the first infinity does not end the search for the first NaN."""
    for kind, test, word in (("infinity", np.isinf, "infinite"), ("nan", np.isnan, "NaN")):
        for name, value in values.items():
            if (numbers := _numbers(value)) is not None and numbers.dtype.kind in "fc" and (bad := test(numbers)).any():
                first = [int(at) for at in np.unravel_index(bad.argmax(), bad.shape)]
                yield Finding(
                    kind, makers[name], name, f"is {word} in {bad.sum()} of {bad.size} places, first at {first}"
                )
                break


def _difference(found: Any, plain: Any, tolerance: float) -> str | None:
    if isinstance(plain, list | dict):
        if len(found) != len(plain):
            return f"has {len(found)} items, but {len(plain)} in plain execution"
        pairs = zip(*(each.values() if isinstance(each, dict) else each for each in (found, plain)), strict=True)
        return next(filter(None, (_difference(a, b, tolerance) for a, b in pairs)), None)
    found, plain = np.asarray(found), np.asarray(plain)
    if found.shape != plain.shape:
        return f"has the shape {list(found.shape)}, but {list(plain.shape)} in plain execution"
    a, b = _numbers(found), _numbers(plain)
    # Bytes are quantized numbers, which a rounding error may move by one level. Other integers must be equal.
    if a is None or b is None or (b.dtype.kind not in "fc" and plain.dtype not in (np.int8, np.uint8)):
        count = np.sum(found != plain)
        return f"differs from plain execution in {count} of {plain.size} places" if count else None
    a, b = a + 0.0, b + 0.0
    finite = np.isfinite(a) & np.isfinite(b)
    if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return "is NaN or infinite in other places than in plain execution"
    error = np.linalg.norm(a[finite] - b[finite]) / max(np.linalg.norm(b[finite]), np.finfo(np.float32).tiny)
    return f"differs from plain execution by {error:.2g} of its norm" if error > tolerance else None


def _alive_after(operations: Sequence[Operation], end: int) -> list[str]:
    """What the operations up to `end` hand on. Fetching only these leaves all before them fused as usual."""
    last_read = {name: at for at, operation in enumerate(operations) for name in operation.reads}
    written = (name for operation in operations[: end + 1] for name in operation.writes)
    return [name for name in written if last_read.get(name, end + 1) > end]


def check(
    source: Any,
    inputs: Mapping[str, Any],
    *,
    tolerance: float | None = None,
    device: str = "cpu",
    threads: int | None = None,
    precision: str = "full",
    operators: Any = None,
    method: str | None = None,
) -> list[Finding]:
    """The first infinity, the first NaN and, if the outputs differ from plain execution's, the first node that does.

    Plain execution is on the CPU, with each node in kernels of its own and no rewrite for speed.
    `tolerance` is relative to a tensor's norm. The rest is as for `load`.
    """
    if tolerance is not None and not tolerance >= 0:
        raise Error(f"tolerance is a number from 0 upwards, not {tolerance!r}")
    context = load(source, device, threads, precision, operators, method).context()
    for name, value in inputs.items():
        context.bind(name, value)
    context.evaluate()
    subject = _Subject(open_source(source, operators, method).parsed, inputs, threads)
    operations = subject.operations()
    outputs = {port.name: context.raw(port.name) for port in subject.parsed.signature.outputs}
    plain = subject.values(subject.names(operations), PlainCpu())
    makers = dict.fromkeys(outputs, "the output") | dict.fromkeys(inputs, "the input")
    makers |= {name: operation.label for operation in operations for name in operation.writes}
    findings = list(_non_finite({name: context.raw(name) for name in inputs} | plain, makers))
    is_narrow = any(isinstance(x, np.ndarray) and x.itemsize < 4 and x.dtype != bool for x in plain.values())
    allowed = tolerance if tolerance is not None else _COARSE if is_narrow or precision == "half" else _FINE

    def first_difference(values: Mapping[str, Any]) -> Finding | None:
        details = ((name, _difference(value, plain[name], allowed)) for name, value in values.items())
        return next((Finding("difference", makers[name], name, detail) for name, detail in details if detail), None)

    @cache
    def difference_after(end: int) -> Finding | None:
        return first_difference(subject.values(_alive_after(operations, end), find_device(device), precision))

    if in_outputs := first_difference(outputs):
        end = bisect.bisect(range(len(operations)), False, key=lambda end: difference_after(end) is not None)
        findings.append((end < len(operations) and difference_after(end)) or in_outputs)
    return findings
