"""Terminal output. Text from a model or a file name is shown as text, never as markup or escape codes."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from ..runtime.model import Model

_PATIENCE = 0.5  # Seconds of compiling before a bar appears.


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
def compile_progress(model: Model) -> Iterator[None]:
    from rich.console import Console
    from rich.progress import Progress

    console, start = Console(stderr=True), time.monotonic()
    bar = Progress(console=console, transient=True, disable=not console.is_terminal)
    task = bar.add_task("Compiling")

    def report(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        if time.monotonic() - start > _PATIENCE:
            bar.start()

    model.on_progress(report)
    try:
        yield
    finally:
        if bar.live.is_started:
            bar.stop()
