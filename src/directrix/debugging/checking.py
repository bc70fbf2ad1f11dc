"""Finds the node at which a model goes astray."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..backends.cpu.plain import PlainCpu
from ..ir.dtypes import element_type_of
from ..ir.errors import Error
from ..loading import model_of, open_source
from ..runtime.devices import find_device
from ..runtime.watching import Operation
from .subjects import Seen, subject_of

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


def _numbers(value: Any) -> np.ndarray | None:
    """A numeric tensor in a type that holds all its values."""
    if not isinstance(value, np.ndarray) or value.dtype.kind in "OUS":
        return None
    is_float = value.dtype.kind != "c" and element_type_of(value.dtype).is_float
    return value.astype(np.float64) if is_float else value


def _non_finite(value: Any, test: Any, word: str) -> str | None:
    if (numbers := _numbers(value)) is None or numbers.dtype.kind not in "fc" or not (bad := test(numbers)).any():
        return None
    first = [int(at) for at in np.unravel_index(bad.argmax(), bad.shape)]
    return f"is {word} in {bad.sum()} of {bad.size} places, first at {first}"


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
    context = model_of(open_source(source, operators, method), device, threads, precision).context()
    for name, value in inputs.items():
        context.bind(name, value)
    context.evaluate()
    subject = subject_of(open_source(source, operators, method).parsed, inputs, threads)
    operations = subject.operations
    outputs = {(port.name, 0): context.raw(port.name) for port in subject.parsed.signature.outputs}
    computed = subject.values(subject.names(), PlainCpu())
    plain = {(name, 0): context.raw(name) for name in inputs} | computed
    times = {key: time for time, key in enumerate(plain)}
    makers = {name: at for at, operation in enumerate(operations) for name in operation.writes}
    is_narrow = any(isinstance(x, np.ndarray) and x.itemsize < 4 and x.dtype != bool for x in computed.values())
    allowed = tolerance if tolerance is not None else _COARSE if is_narrow or precision == "half" else _FINE

    def first(kind: str, details: Iterable[tuple[tuple[str, int], str | None]]) -> tuple[float, Finding | None]:
        """The first that has a detail, and its time."""
        for (name, round), detail in details:
            if detail:
                port = "the input" if name in inputs else "the output"
                node = operations[makers[name]].label if name in makers else port
                when = f", in round {round}" if name in subject.repeated else ""
                return times[name, round], Finding(kind, node, name, detail + when)
        return math.inf, None

    def first_difference(seen: Seen) -> tuple[float, Finding | None]:
        shared = (key for key in plain if key in seen)
        return first("difference", ((key, _difference(seen[key], plain[key], allowed)) for key in shared))

    @cache
    def difference_after(end: int) -> tuple[float, Finding | None]:
        return first_difference(subject.values(_alive_after(operations, end), find_device(device), precision))

    # Masks are infinite on purpose, so the first infinity does not end the search for the first NaN.
    findings = [
        first(kind, ((key, _non_finite(value, test, word)) for key, value in plain.items()))[1]
        for kind, test, word in (("infinity", np.isinf, "infinite"), ("nan", np.isnan, "NaN"))
    ]
    if in_outputs := first_difference(outputs)[1]:
        # The search is over time, as a fault late in one round shows early in the next.
        steps = [(time, makers[name]) for (name, _), time in times.items() if name in makers]
        at = bisect.bisect(steps, False, key=lambda step: difference_after(step[1])[0] <= step[0])
        findings.append(difference_after(steps[at][1])[1] if at < len(steps) else in_outputs)
    return list(filter(None, findings))
