"""Terminal output. Text from a model or a file name is shown as text, never as markup or escape codes."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial

from ..runtime.model import Model

_PATIENCE = 0.5  # Seconds before a bar appears.


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def complain(message: str) -> None:
    print(f"directrix: {printable(message)}", file=sys.stderr)


def print_rows(rows: Iterable[Sequence[object]]) -> None:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


@contextmanager
def compile_progress(model: Model, is_wanted: bool = True) -> Iterator[Callable[[str, int, int], None]]:
    """Gives `report(activity, done, total)`, and reports the model's compiling with it. Only a terminal shows it."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console, start = Console(stderr=True), time.monotonic()
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    is_shown = is_wanted and console.is_terminal
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=not is_shown)
    task = cache(bar.add_task)

    def report(activity: str, done: int, total: int) -> None:
        bar.update(task(activity), completed=done, total=total)
        if time.monotonic() - start > _PATIENCE:
            bar.start()

    model.on_progress(partial(report, "Compiling"))
    try:
        yield report
    finally:
        if bar.live.is_started:
            bar.stop()
