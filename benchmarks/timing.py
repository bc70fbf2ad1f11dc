"""Times contenders in turns, so that a noisy machine treats them alike."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

# Long enough for the previous contender's spinning threads to have gone to sleep.
PAUSE = 0.25


def medians(
    calls: Mapping[str, Callable[[], object]], rounds: int, seconds: float, pause: float = PAUSE
) -> dict[str, float]:
    """Each contender's median time in seconds, over `rounds` turns of about `seconds`."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(pause)
            call()
            turn, deadline = [], time.perf_counter() + seconds
            while len(turn) < 3 or time.perf_counter() < deadline:
                start = time.perf_counter()
                call()
                turn.append(time.perf_counter() - start)
            times[name].append(statistics.median(turn))
    return {name: statistics.median(turns) for name, turns in times.items()}


def relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def print_header(*columns: str) -> None:
    print_row(columns)
    print_row(["---"] * len(columns))


def print_row(cells: Iterable[object]) -> None:
    print("|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def geometric_mean(ratios: Sequence[float]) -> str:
    return f"{statistics.geometric_mean(ratios):.2f}"
