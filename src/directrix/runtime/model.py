"""Models."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ..backends.device import Device, Progress, Target
from ..backends.forks import hold_across_forks
from ..ir.errors import Error
from .cache import Folder
from .context import Context
from .devices import device_for, find_device, find_target
from .engine import Engine, thread_count
from .eviction import cache_root
from .signature import Port, Signature
from .state import State

if TYPE_CHECKING:
    from .runner import Stages
    from .tracing import Tracer

Inputs = Mapping[str, Any]
Dimensions = Mapping[str, int] | None


class Model:
    """A loaded model. Any number of threads may call `run` at once.

    `release` lets go of whatever `tracer` can rebuild, once a compile is over.
    """

    # Makes the model again, in any process. It is what gets pickled.
    recipe: Callable[[], Model] | None = None
    # Loads another method of the same file, with the same settings.
    load_method: Callable[[str], Model] | None = None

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
        self._has_state = bool(signature.state)
        # The models of a program's methods have these three in common. The state is the one that `run` keeps.
        self._methods: dict[str, Model] = {}
        self._state = State(device, self._methods)
        self._state_lock: Any = hold_across_forks(threading.Lock()) if signature.state or signature.method else None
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
    def target(self) -> str:
        """What its code is compiled for."""
        return self._engine.target_on(self._device).name

    @property
    def compilations(self) -> int:
        """How many times this object has run the compiler. Variants found in the cache do not count."""
        return self._engine.compilations

    def on_progress(self, report: Progress) -> None:
        """Has `report(done, total)` called while the model compiles."""
        self._engine.progress = report

    def method(self, name: str) -> Model:
        """Another method of a .pte program. Its `run` sees what this model's wrote to the buffers that they share."""
        if name not in self._methods and name != self._engine.signature.method:
            if self.load_method is None:
                raise Error("only a .pte program has methods")
            other = self.load_method(name)
            other._methods, other._state, other._state_lock = self._methods, self._state, self._state_lock
            other.recipe = partial(Model.method, self, name)
            self._methods.setdefault(self._engine.signature.method, self)
            self._methods.setdefault(name, other)
        return self._methods.get(name, self)

    def context(self, device: str | None = None, sharing: Context | None = None) -> Context:
        """It has state of its own, or that of `sharing`, a context of this model or of one of its `method`s."""
        chosen = self._device if device is None else find_device(device)
        if sharing is None:
            return Context(self._engine, chosen, State(chosen, self._methods))
        if not isinstance(sharing, Context) or (state := sharing._state).owner is not self._methods:
            raise Error("sharing takes a context of this model, or of a model that `method` relates to it")
        if device is not None and chosen is not state.device:
            raise Error(f"a context on {device} cannot share state with one on {state.device.name}")
        return Context(self._engine, state.device, state)

    def _context_for_run(self) -> Context:
        return Context(self._engine, self._device, self._state)

    def run(self, inputs: Inputs) -> dict[str, Any]:
        """The outputs for `inputs`, by name and in the model's order. They share no memory with anything.

        Image outputs are images if an input was given as one, and otherwise arrays.
        """
        if self._has_state:
            # A model with state has one context, and so one state.
            with self._state_lock:
                self._idle = self._idle or [self._context_for_run()]
                return self._idle[0].run(inputs)
        try:
            context = self._idle.pop()
        except IndexError:
            context = self._context_for_run()
        try:
            return context.run(inputs)
        finally:
            self._idle.append(context)

    def _compile_for(self, target: Target, run: Any, samples: Sequence[Inputs], dimensions: Dimensions) -> None:
        from .warming import Warming

        Warming(self._engine, target, run, dict(dimensions or {})).cover(samples)

    def warm_up(self, *samples: Inputs, dimensions: Dimensions = None) -> None:
        """Compiles, or loads from the cache, code for every size, so that no later call has to.

        Samples are inputs as `run` takes them; without any, they are made up. `dimensions` fixes free dimensions.
        """
        context = self._context_for_run()
        self._compile_for(self._engine.target_on(self._device), context.run, samples, dimensions)
        context._load_code()
        if not self._idle:
            self._idle.append(context)

    def compile(self, target: str | None = None, dimensions: Dimensions = None, samples: Sequence[Inputs] = ()) -> None:
        """Fills the cache with what `warm_up` would need, on this device or on any that can run `target`."""
        engine, cache = self._engine, self._engine.cache
        chosen = engine.target_on(self._device) if target is None else find_target(target)

        def run(inputs: Inputs) -> None:
            if (device := self._device if target is None else device_for(chosen)) is None:
                raise Error(f"a model in stages compiles by running, and nothing here can run code for {target}")
            Context(engine, device).run(inputs)

        self._compile_for(chosen, run, samples, dimensions)
        if target is not None:
            engine.note_compiled_ahead(chosen)
        if cache and cache.failure:
            raise Error(f"cannot write to the cache in {cache_root()}: {cache.failure}")

    def __reduce__(self) -> tuple[Any, ...]:
        if self.recipe is None:
            raise TypeError("only a model from directrix.load can be pickled")
        return self.recipe, ()
