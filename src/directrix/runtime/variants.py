"""A model's compiled variants for one target, and the choice among them.

The first call is compiled for exactly its sizes. Whatever then differs in a later call becomes a run-time argument, so
a model compiles at most once more for each of its free dimensions.
"""

from __future__ import annotations

import _thread
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..backends.device import HEADER, Progress, Target
from ..backends.forks import hold_across_forks
from ..ir.debug import is_debugging
from .cache import Folder, code_key
from .executable import Executable, Fact
from .files import digest_of
from .signature import Signature
from .weights import Weights

if TYPE_CHECKING:
    from .tracing import Tracer, Varies

# Compiling holds the GIL anyway.
_compiling = hold_across_forks(threading.RLock())
# Where each size or value needs code of its own, only so many of the latest variants are kept.
_MOST_VARIANTS = 256


@contextmanager
def _heeding_ctrl_c() -> Iterator[None]:
    """Python drops an exception that lands in a finalizer, and compiling runs millions of those."""

    def hook(dropped: Any) -> None:
        if dropped.exc_type is KeyboardInterrupt:
            _thread.start_new_thread(_thread.interrupt_main, ())  # From here it would be dropped again.
        else:
            previous(dropped)

    previous, sys.unraisablehook = sys.unraisablehook, hook
    try:
        yield
    finally:
        sys.unraisablehook = previous


def _function(formula: str) -> Callable[[Any], Any]:
    # Formulas hold only numbers and operators; no text from a model reaches them.
    return eval(f"lambda f: {formula}", {"__builtins__": {"min": min, "max": max}})


class Variant:
    """An executable with its formulas ready to call."""

    def __init__(self, executable: Executable) -> None:
        self.executable = executable
        self.peeks = [fact for fact in executable.facts if fact.is_value]
        self.output_shapes = [_function(output.shape) for output in executable.outputs]
        self.workspace_bytes = [_function(segment.workspace_bytes) for segment in executable.segments]
        self.output_inputs = [
            executable.input_slots.index(output.slot) if output.slot in executable.input_slots else None
            for output in executable.outputs
        ]
        # Whether equal shapes and addresses make for an equal frame, whatever the data.
        self.is_repeatable = not self.peeks and len(executable.segments) == 1
        self._guard = _function(executable.guard)

    def sizes_for(self, arrays: Sequence[Any]) -> list[int] | None:
        """The start of the frame for a call on `arrays`, or None if this variant cannot serve it."""
        sizes = [0] * HEADER
        for array, rank in zip(arrays, self.executable.ranks, strict=True):
            if len(array.shape) != rank:
                return None
            sizes += array.shape
        for number, position, _ in self.peeks:
            if not isinstance(arrays[number], np.ndarray) or position >= arrays[number].size:
                return None
            sizes.append(int(arrays[number].flat[position]))
        return sizes if self._guard(sizes) else None


@dataclass(frozen=True, eq=False)
class Part:
    """Something to compile: a whole model, or one of its stages. Without a `name`, it stays out of the cache.

    Facts that `are_measured` come from the data, and so are run-time arguments from the first.
    """

    name: str | None
    signature: Signature
    tracer: Tracer
    are_measured: Callable[[Fact], bool] = lambda _: False


class Variants:
    def __init__(self, part: Part, target: Target, is_half: bool, cache: Folder | None, weights: Weights) -> None:
        self._part, self._target, self._cache, self.weights = part, target, cache if part.name else None, weights
        self._is_half = is_half and target.half is not None
        self._prefix = f"{part.name}-{code_key(target.name, self._is_half)}-"
        self.ready: list[Variant] = []
        self._cached: dict[str, Variant] = {}
        self.compilations = 0

    def find(self, arrays: Sequence[Any]) -> tuple[Variant, list[int]] | None:
        for variant in self.ready:
            if (sizes := variant.sizes_for(arrays)) is not None:
                return variant, sizes
        return None

    def obtain(
        self, arrays: Sequence[Any], progress: Progress, varies: Varies | None = None
    ) -> tuple[Variant, list[int]]:
        """The variant for `arrays`, from the cache or the compiler. With `varies`, it is at least that generic."""
        with _compiling, _heeding_ctrl_c():
            self._read_cache()
            for variant in (*self.ready, *self._cached.values()):
                if (sizes := variant.sizes_for(arrays)) is not None and self._is_generic_enough(variant, varies):
                    if variant in self.ready:
                        return variant, sizes
                    if self.weights.recall(variant.executable.locations):
                        self._admit(variant)
                        return variant, sizes
            variant = Variant(self._compile(arrays, progress, varies or self._has_varied))
            self.weights.free_originals()
            self._admit(variant)
            sizes = variant.sizes_for(arrays)
            assert sizes is not None
            return variant, sizes

    def _admit(self, variant: Variant) -> None:
        # A new list, as other threads are searching the old one.
        self.ready = [*self.ready, variant][-_MOST_VARIANTS:]

    @staticmethod
    def _is_generic_enough(variant: Variant, varies: Varies | None) -> bool:
        pinned = ((fact, value) for fact, value in variant.executable.facts.items() if value is not None)
        return varies is None or not any(varies(fact, value) for fact, value in pinned)

    def _read_cache(self) -> None:
        if self._cache is None or is_debugging():  # Only compiling shows the stages.
            return
        known, self._cached = self._cached, {}
        for name in self._cache.names(self._prefix)[-_MOST_VARIANTS:]:
            if name in known:
                self._cached[name] = known[name]
            elif executable := self._cache.read(name):
                self._cached[name] = Variant(executable)

    def _has_varied(self, fact: Fact, value: int) -> bool:
        known = (variant.executable.facts for variant in (*self.ready, *self._cached.values()))
        return self._part.are_measured(fact) or any(facts.get(fact, value) != value for facts in known)

    def _compile(self, arrays: Sequence[Any], progress: Progress, varies: Varies) -> Executable:
        from .compiler import compile_trace
        from .tracing import Trace

        progress(0, 1)
        trace = Trace(self._part.signature, self._part.tracer, arrays, varies)
        executable = compile_trace(trace, self._target, self._is_half, self.weights, progress)
        self.compilations += 1
        if self._cache:
            self._cache.write(self._prefix + digest_of(f"{executable.ranks} {executable.guard}".encode()), executable)
        progress(1, 1)
        return executable
