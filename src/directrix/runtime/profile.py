"""Times a model kernel by kernel.

The model runs on a stand-in for its device, which compiles each step of a plan as a segment of its own, and reads the
clock between them. The kernels, their memory and their threads are those of an ordinary call.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..backends.device import Action, Progress
from ..backends.frame import FrameLayout
from ..ir.kernel import Plan, Segment
from ..passes.work import multiply_adds, origins, traffic
from .context import Context
from .model import Model


class _Step(NamedTuple):
    segment: int
    nodes: tuple[str, ...]
    work: str  # A formula over the frame, for the operations and the bytes.


class Event(NamedTuple):
    """One run of a kernel, in seconds."""

    step: _Step
    seconds: float
    operations: int
    nbytes: int


@dataclass
class _Proxy:
    inner: Any
    events: list[Event] = field(default_factory=list)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)


class _StepwiseTarget(_Proxy):
    @property
    def name(self) -> str:
        return f"stepwise-{self.inner.name}"

    def compile(self, plan: Plan, frame: FrameLayout, progress: Progress) -> Any:
        steps = [(number, step) for number, segment in enumerate(plan.segments) for step in segment.steps]
        code = self.inner.compile(replace(plan, segments=[Segment([step]) for _, step in steps]), frame, progress)
        return code, [
            _Step(number, origins(step), f"{frame.formula(2 * multiply_adds(step))}, {frame.formula(traffic(step))}")
            for number, step in steps
        ]


class _TimingQueue(_Proxy):
    def launcher(self, code: Any, segment: int, frame: np.ndarray) -> Action:
        loaded, steps = code
        own = [
            (step, self.inner.launcher(loaded, at, frame)) for at, step in enumerate(steps) if step.segment == segment
        ]
        formulas, wait = [compile(step.work, "work", "eval") for step, _ in own], self.inner.wait

        def launch() -> None:
            for action in wait:
                action()
            times = [time.perf_counter()]
            for _, start in own:
                start()
                for action in wait:
                    action()
                times.append(time.perf_counter())
            for (step, _), formula, begin, end in zip(own, formulas, times, times[1:], strict=False):
                self.events.append(Event(step, end - begin, *eval(formula, {"f": frame.tolist()})))

        return launch


class _TimingDevice(_Proxy):
    @property
    def name(self) -> str:
        return f"timed {id(self)}"

    @property
    def target(self) -> Any:
        return _StepwiseTarget(self.inner.target)

    def load(self, code: Any) -> Any:
        return self.inner.load(code[0]), code[1]

    def queue(self, threads: int) -> Any:
        return _TimingQueue(self.inner.queue(threads), self.events)


def time_kernels(model: Model, inputs: Mapping[str, Any], seconds: float = 1.0) -> list[Event]:
    """The kernels of one call in order, each with its median time over the calls that fit in `seconds`."""
    device: Any = _TimingDevice(model._device)
    context = Context(model._engine, device)
    context.run(inputs)
    calls: list[Sequence[Event]] = []
    deadline = time.perf_counter() + seconds
    while len(calls) < 3 or time.perf_counter() < deadline:
        device.events.clear()
        context.run(inputs)
        calls.append(list(device.events))
    # A model that draws random numbers may take another path each time.
    alike = [call for call in calls if [event.step for event in call] == [event.step for event in calls[-1]]]
    return [
        events[-1]._replace(seconds=statistics.median(event.seconds for event in events))
        for events in zip(*alike, strict=True)
    ]
