"""What a model's contexts share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..backends.device import Device, Progress, Target
from ..backends.host import available_processors
from ..ir.errors import Error
from .cache import Folder, code_key
from .devices import targets_of
from .execution import Residence
from .signature import Signature
from .values import check_shape
from .variants import Part, Variant, Variants
from .weights import Weights

if TYPE_CHECKING:
    from .runner import Stages
    from .tracing import Tracer

MOST_THREADS = 1024


def thread_count(threads: int | None) -> int:
    if threads is None:
        return available_processors()
    if not (isinstance(threads, int) and 1 <= threads <= MOST_THREADS):
        raise Error(f"threads is a whole number from 1 to {MOST_THREADS}, not {threads!r}")
    return threads


class NeedsStages(Exception):
    """Raised by a tracer whose model is more than one tensor program."""


class Engine:
    """A traceable program, its compiled variants, and their presence on each device.

    `stages` gives the function that evaluates the model piece by piece, for when it cannot be traced whole.
    """

    def __init__(
        self,
        signature: Signature,
        tracer: Tracer,
        threads: int,
        is_half: bool,
        cache: Folder | None,
        release: Callable[[], None] = lambda: None,
        stages: Callable[[], Stages] | None = None,
    ) -> None:
        self.signature, self.threads, self.stages = signature, threads, stages
        self._is_half, self.cache, self._release = is_half, cache, release
        self.required = {port.name: port for port in signature.inputs if port.required}
        self._whole = Part("whole", signature, tracer)
        self.progress: Progress = lambda done, total: None
        self.variants: dict[tuple[str, Part], Variants] = {}
        self._weights: dict[str, Weights] = {}
        self._targets: dict[str, Target] = {}
        self._residences: dict[str, Residence] = {}
        self.is_staged = signature.is_staged or bool(stages and cache and cache.read("staged"))
        self._released_after = 0

    @property
    def compilations(self) -> int:
        return sum(variants.compilations for variants in list(self.variants.values()))

    def needs_stages(self, inputs: Mapping[str, Any]) -> bool:
        if inputs.keys() == self.required.keys():
            return self.is_staged
        if missing := [port for name, port in self.required.items() if name not in inputs]:
            listed = " or ".join(f"{port.name!r} ({port.type})" for port in missing)
            raise Error(f"no value was given for the input {listed}")
        return True

    def note_staged(self) -> None:
        self.is_staged = True
        if self.cache:
            self.cache.write("staged", True)

    def _ahead(self, target: Target) -> str:
        return f"ahead-{code_key(target.name, self._is_half)}"

    def note_compiled_ahead(self, target: Target) -> None:
        if self.cache and not self.cache.read(self._ahead(target)):
            self.cache.write(self._ahead(target), True)

    def target_on(self, device: Device) -> Target:
        """The best that the device can run of the targets that were compiled ahead, or else its own."""
        if device.name not in self._targets:
            stated = self.cache.names("ahead-") if self.cache else []
            usable = (target for target in targets_of(device) if stated and self._ahead(target) in stated)
            self._targets[device.name] = next(usable, device.target)
        return self._targets[device.name]

    def for_target(self, target: Target, part: Part | None = None) -> Variants:
        key = target.name, part or self._whole
        if key not in self.variants:
            weights = self._weights.setdefault(target.name, Weights(self.cache))
            self.variants.setdefault(key, Variants(key[1], target, self._is_half, self.cache, weights))
        return self.variants[key]

    def on(self, device: Device) -> tuple[Variants, Residence]:
        variants = self.for_target(self.target_on(device))
        return variants, self._residences.setdefault(device.name, Residence(device, variants.weights))

    def obtain(self, variants: Variants, arrays: Sequence[Any]) -> tuple[Variant, list[int]]:
        for port, array in zip(self.signature.inputs, arrays, strict=False):
            check_shape(port, array.shape)
        try:
            return variants.obtain(arrays, self.progress)
        except NeedsStages:
            self.note_staged()
            raise
        finally:
            self.release()

    def release(self) -> None:
        """Lets go of what only compiling needs. A model in stages goes on using it."""
        if not self.is_staged:
            self._release()
            if self._released_after < self.compilations:
                self._released_after = self.compilations
                for weights in list(self._weights.values()):
                    weights.free_originals()
