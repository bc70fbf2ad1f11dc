"""What a model's contexts share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ..backends.device import Device, Progress, Target, available_processors
from ..ir.errors import Error
from .cache import Folder
from .execution import Residence
from .signature import Signature
from .values import check_shape
from .variants import Part, Variant, Variants
from .weights import Weights

if TYPE_CHECKING:
    from .runner import Stages
    from .tracing import Tracer, Varies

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
        self._is_half, self._cache, self._release = is_half, cache, release
        self._whole = Part("whole", signature, tracer)
        self.progress: Progress = lambda done, total: None
        self.variants: dict[tuple[str, Part], Variants] = {}
        self._weights: dict[str, Weights] = {}
        self._residences: dict[str, Residence] = {}
        self.is_staged = signature.is_staged or bool(stages and cache and cache.read("staged"))

    def for_target(self, target: Target, part: Part | None = None) -> Variants:
        key = target.name, part or self._whole
        if key not in self.variants:
            weights = self._weights.setdefault(target.name, Weights(self._cache))
            self.variants.setdefault(key, Variants(key[1], target, self._is_half, self._cache, weights))
        return self.variants[key]

    def on(self, device: Device) -> tuple[Variants, Residence]:
        variants = self.for_target(device.target)
        return variants, self._residences.setdefault(device.name, Residence(device, variants.weights))

    def obtain(
        self, variants: Variants, arrays: Sequence[Any], varies: Varies | None = None
    ) -> tuple[Variant, list[int]]:
        for port, array in zip(self.signature.inputs, arrays, strict=False):
            check_shape(port, array.shape)
        try:
            return variants.obtain(arrays, self.progress, varies)
        except NeedsStages:
            self.is_staged = True
            if self._cache:
                self._cache.write("staged", True)
            raise
        finally:
            if not self.is_staged:
                self._release()
