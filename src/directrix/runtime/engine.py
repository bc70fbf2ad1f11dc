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
from .variants import Variant, Variants

if TYPE_CHECKING:
    from .tracing import Tracer, Varies

MOST_THREADS = 1024


def thread_count(threads: int | None) -> int:
    if threads is None:
        return available_processors()
    if not (isinstance(threads, int) and 1 <= threads <= MOST_THREADS):
        raise Error(f"threads is a whole number from 1 to {MOST_THREADS}, not {threads!r}")
    return threads


class Engine:
    """A traceable program, its compiled variants, and their presence on each device."""

    def __init__(
        self,
        signature: Signature,
        tracer: Tracer,
        threads: int,
        is_half: bool,
        cache: Folder | None,
        release: Callable[[], None] = lambda: None,
    ) -> None:
        self.signature, self.threads = signature, threads
        self._tracer, self._is_half, self._cache, self._release = tracer, is_half, cache, release
        self.progress: Progress = lambda done, total: None
        self.variants: dict[str, Variants] = {}
        self._residences: dict[str, Residence] = {}

    def for_target(self, target: Target) -> Variants:
        return self.variants.get(target.name) or self.variants.setdefault(
            target.name, Variants(self.signature, self._tracer, target, self._is_half, self._cache)
        )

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
        finally:
            self._release()
