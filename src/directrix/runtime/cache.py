"""The compile cache on disk. It is disposable: whatever is missing, damaged or unwritable is simply made again."""

from __future__ import annotations

import contextlib
import mmap
import os
import pickle
import re
import shutil
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from .files import digest_of

_DIGEST_LENGTH = 32


def cache_root() -> Path:
    return Path(os.environ.get("DIRECTRIX_CACHE_DIR") or platformdirs.user_cache_dir("directrix"))


@cache
def _compiler_digest() -> str:
    return digest_of(b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))))


class Folder:
    """What is cached for one model, by this version of the compiler."""

    def __init__(self, *keys: str) -> None:
        self._path = cache_root() / f"model-{digest_of(' '.join((_compiler_digest(), *keys)).encode())}"

    def _is_trusted(self) -> bool:
        """Entries hold machine code, so nobody but this user or the administrator may have written them."""
        found = self._path.stat()
        return not hasattr(os, "getuid") or (found.st_uid in (os.getuid(), 0) and not found.st_mode & 0o022)

    def names(self, prefix: str) -> list[str]:
        """Oldest first."""
        with contextlib.suppress(OSError):
            return [path.name for path in sorted(self._path.glob(f"{prefix}*"), key=os.path.getmtime)]
        return []

    def _put(self, name: str, *pieces: Any) -> None:
        with contextlib.suppress(OSError):
            self._path.mkdir(0o700, parents=True, exist_ok=True)
            handle, temporary = tempfile.mkstemp(dir=self._path, prefix=".")
            try:
                with os.fdopen(handle, "wb") as file:
                    file.writelines(pieces)
                Path(temporary).replace(self._path / name)
            finally:
                Path(temporary).unlink(missing_ok=True)

    def write(self, name: str, value: Any) -> None:
        data = pickle.dumps(value)
        self._put(name, digest_of(data).encode(), data)

    def read(self, name: str) -> Any:
        with contextlib.suppress(OSError):
            data = (self._path / name).read_bytes()
            if self._is_trusted() and digest_of(data[_DIGEST_LENGTH:]).encode() == data[:_DIGEST_LENGTH]:
                return pickle.loads(data[_DIGEST_LENGTH:])
        return None

    def write_blob(self, digest: str, contents: np.ndarray) -> None:
        self._put(f"blob-{digest}", contents)

    def read_blob(self, digest: str) -> np.ndarray | None:
        """Memory-mapped, so that processes share one copy."""
        with contextlib.suppress(OSError, ValueError), (self._path / f"blob-{digest}").open("rb") as file:
            contents = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
            if digest_of(contents) == digest:
                return contents
        return None


def _folders() -> list[Path]:
    return [path for path in cache_root().glob("model-*") if re.fullmatch("model-[0-9a-f]{32}", path.name)]


def cache_usage() -> tuple[int, int]:
    """The number of models in the cache, and the bytes that they take."""
    folders = _folders()
    return len(folders), sum(file.stat().st_size for folder in folders for file in folder.iterdir())


def clear_cache() -> None:
    for folder in _folders():
        shutil.rmtree(folder)
