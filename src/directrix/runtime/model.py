"""Models."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from ..backends.device import Device, Progress
from ..ir.errors import Error
from .cache import Folder
from .context import Context
from .devices import find_device, find_target
from .engine import Engine, NeedsStages, thread_count
from .executable import Fact
from .signature import Port, Signature
from .values import unknown_name

if TYPE_CHECKING:
    from .runner import Stages
    from .tracing import Tracer

# Distinct and above one, so that no two free dimensions look alike and none looks broadcast.
_EXAMPLE_SIZE = 32
_STAGED = "the model runs in stages that depend on its data, so it compiles only when it runs"


class Model:
    """A loaded model. Any number of threads may call `run` at once.

    `release` lets go of whatever `tracer` can rebuild, once a compile is over.
    """

    def __init__(
        self,
        signature: Signature,
        tracer: Tracer,
        device: Device,
        threads: int | None = None,
        precision: str = "full",
        cache: Folder | None = None,
        release: Callable[[], None] = lambda: None,
        stages: Callable[[], Stages] | None = None,
    ) -> None:
        if precision not in ("full", "half"):
            raise Error(f"precision is 'full' or 'half', not {precision!r}")
        self._engine = Engine(signature, tracer, thread_count(threads), precision == "half", cache, release, stages)
        self._device = device
        self._idle: list[Context] = []
        self._state_lock = threading.Lock() if signature.state else None
        self.inputs: tuple[Port, ...] = signature.inputs + signature.overridable
        self.outputs: tuple[Port, ...] = signature.outputs
        self.name, self.author = signature.name, signature.author
        self.domain, self.version = signature.domain, signature.version
        self.description: str = signature.description
        self.graph_description = signature.graph_description
        self.metadata: Mapping[str, str] = signature.metadata
        self.details = signature.details

    @property
    def device(self) -> str:
        return self._device.name

    @property
    def compilations(self) -> int:
        """How many times this object has run the compiler. Variants found in the cache do not count."""
        return sum(variants.compilations for variants in self._engine.variants.values())

    def on_progress(self, report: Progress) -> None:
        """Has `report(done, total)` called while the model compiles."""
        self._engine.progress = report

    def context(self, device: str | None = None) -> Context:
        return Context(self._engine, self._device if device is None else find_device(device))

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs for `inputs`, by name and in the model's order. They share no memory with anything.

        Image outputs are images if an input was given as one, and otherwise arrays.
        """
        idle = self._idle
        try:
            context = idle.pop() if self._state_lock is None else None
        except IndexError:
            context = self.context()
        if context is None:
            return self._run_in_turn(inputs)
        try:
            return context.run(inputs)
        finally:
            idle.append(context)

    def _run_in_turn(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """A model with state has one context, and so one state."""
        assert self._state_lock is not None
        with self._state_lock:
            self._idle = self._idle or [self.context()]
            return self._idle[0].run(inputs)

    def compile(self, target: str | None = None, dimensions: Mapping[str, int] | None = None) -> None:
        """Fills the cache ahead of time. Free dimensions that `dimensions` does not fix may have any size later."""
        signature, fixed = self._engine.signature, dict(dimensions or {})
        if self._engine.is_staged:
            raise Error(_STAGED)
        ports = signature.inputs + signature.state
        names = list(dict.fromkeys(size for port in ports for size in port.shape or () if isinstance(size, str)))
        for name, value in fixed.items():
            if name not in names:
                raise unknown_name(name, "free dimension", names)
            if not isinstance(value, int) or value < 0:
                raise Error(f"the dimension {name!r} cannot have the size {value!r}")
        sizes: dict[Any, int] = {name: _EXAMPLE_SIZE * (at + 1) for at, name in enumerate((None, *names))} | fixed
        declared = []
        for port in ports:
            if port.shape is None:
                raise Error(f"the rank of {port.name!r} is not declared, so the model compiles only when it runs")
            declared.append(port.shape)

        def varies(fact: Fact, _: int) -> bool:
            size = declared[fact.input][fact.position]
            return not isinstance(size, int) and size not in fixed

        shapes = [SimpleNamespace(shape=tuple(sizes.get(size, size) for size in shape)) for shape in declared]
        variants = self._engine.for_target(self._device.target if target is None else find_target(target))
        try:
            self._engine.obtain(variants, shapes, lambda fact, value: not fact.is_value and varies(fact, value))
        except NeedsStages:
            raise Error(_STAGED) from None
