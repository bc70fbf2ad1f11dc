"""The files that a model names. Models are mostly written on Windows, so a backslash separates folders everywhere."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from ..directml.json_entries import Entry, nearest
from ..ir.errors import Error
from ..runtime.files import accessing, replacing


def portable(text: str) -> Path:
    return Path(text.replace("\\", "/"))


def reading(path: Path) -> contextlib.AbstractContextManager[None]:
    return accessing("read", path, ValueError, EOFError)


def read_text(path: Path) -> str:
    with reading(path):
        return path.read_text("utf-8-sig")


def _nearest_file(path: Path) -> Path | None:
    """A file whose path is like `path`. Each part may differ, as it does in case when it comes from Windows."""
    found = Path()
    for part in path.parts:
        if not (found / part).exists():
            part = nearest(part, (child.name for child in found.iterdir()) if found.is_dir() else ()) or part
        found /= part
    return found if found.is_file() else None


def find_file(path: Path, *folders: Path) -> Path:
    """In the first of `folders` that has it."""
    candidates = list(dict.fromkeys(folder / path for folder in folders))
    with reading(path):
        if found := next(filter(Path.exists, candidates), None):
            if found.is_dir():
                raise Error(f"{found} is a folder, not a file")
            return found
        close = next(filter(None, map(_nearest_file, candidates)), None)
    hint = f"; did you mean {str(close)!r}?" if close else ""
    raise Error(f"there is no file {' or '.join(map(str, candidates))}{hint}")


def source_path(owner: Entry, folder: Path) -> Path:
    entry = owner.required("sourcePath")
    path = portable(entry.text())
    with entry.explaining():
        return find_file(path, folder, Path())


def check_writable(path: Path) -> None:
    with accessing("write", path, ValueError):
        existing = next(filter(Path.exists, (path, *path.resolve().parents)))
        if existing.is_dir() == (existing == path):
            raise Error(f"cannot write {path}: {existing} is {'a folder' if existing == path else 'not a folder'}")
        if not os.access(existing, os.W_OK):
            raise Error(f"cannot write {path}: there is no permission to change {existing}")


@contextlib.contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """Makes any missing folders. If writing fails, a file already at `path` stays as it was."""
    with accessing("write", path, ValueError):
        path.resolve().parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial, partial.open("wb") as file:
            yield file
