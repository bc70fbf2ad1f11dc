"""Timing a dispatch, and reporting it."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..backends.device import Action
from .settings import Settings


def _statistics(samples: Sequence[float]) -> dict[str, float]:
    """Of an even number, the median is the upper of the middle two."""
    ordered = sorted(samples)
    return {
        "average": sum(ordered) / len(ordered),
        "min": ordered[0],
        "median": ordered[len(ordered) // 2],
        "max": ordered[-1],
    }


@dataclass(frozen=True)
class Timings:
    """Milliseconds for each iteration, from launch to completion. At least one sample counts as hot."""

    name: str
    samples: list[float]
    warmup: int

    def _groups(self) -> dict[str, list[float]]:
        cold = min(len(self.samples) - 1, self.warmup)
        return {kind: part for kind, part in (("cold", self.samples[:cold]), ("hot", self.samples[cold:])) if part}

    def lines(self, verbosity: int) -> Iterator[str]:
        if not self.samples:
            return
        heading = f"Dispatch '{self.name}': {len(self.samples)} iterations"
        if not verbosity:
            yield f"{heading}, {_statistics(self._groups()['hot'])['median']:.4f} ms median (CPU)"
            return
        yield heading
        for kind, part in self._groups().items():
            figures = ", ".join(f"{value:.4f} ms {name}" for name, value in _statistics(part).items())
            yield f"CPU Timings {f'({kind.title()})':6} : {len(part)} samples, {figures}"
        if verbosity > 1:
            yield "The timings of each iteration: "
            yield from (f"iteration {at}: {sample:.4f} ms (CPU)" for at, sample in enumerate(self.samples))

    def as_json(self) -> dict[str, Any]:
        groups = {
            kind: {"count": len(part), **{f"{name}_ms": value for name, value in _statistics(part).items()}}
            for kind, part in self._groups().items()
        }
        return {"dispatchable": self.name, "iterations": len(self.samples), **groups, "samples_ms": self.samples}


def measure(name: str, action: Action, settings: Settings) -> Timings:
    limit, repeats, samples = settings.milliseconds_to_run, range(settings.dispatch_repeat), []
    first = time.perf_counter()
    for _ in range(settings.dispatch_iterations) if limit is None else itertools.count():
        start = time.perf_counter()
        for _ in repeats:
            action()
        stop = time.perf_counter()
        samples.append(1000 * (stop - start) / len(repeats))
        rest = max(0, settings.dispatch_interval / 1000 - (stop - start))
        if limit is not None and 1000 * (stop - first + rest) > limit:
            break
        if rest:
            time.sleep(rest)
    return Timings(name, samples, settings.warmup_samples)
