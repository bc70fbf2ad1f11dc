"""The compile cache on disk. It is disposable: whatever is missing, damaged or unwritable is simply made again."""

from __future__ import annotations

import contextlib
import errno
import mmap
import os
import pickle
import tempfile
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import llvmlite
import numpy as np

from .eviction import cache_bound, cache_root, make_room
from .files import digest_of, digest_of_file

# Linux holds a file in pages as large as the writes that made it, up to 2 MB, and maps a page whole once it is touched.
# Large ones suit weights that are all read, but a few rows would bring in the whole of a table.
_SPARSE_WRITE = 1 << 16


@cache
def _compiler_digest() -> str:
    return digest_of(b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))))


def _code_generator(target: str) -> str:
    """The package that makes the machine code for the target of this name, with its version."""
    if "cuda" not in target:
        return f"llvmlite-{llvmlite.__version__}"
    from importlib import metadata  # Slow to import, though far less so than Triton.

    return "-".join(["triton", *(found.version for found in metadata.distributions(name="triton"))][:2])


def code_key(target: str, is_half: bool) -> str:
    """What tells apart the code that one version of the compiler makes for one model."""
    return f"{target}-{_code_generator(target)}-{'half' if is_half else 'full'}"


def _is_trusted(found: os.stat_result) -> bool:
    """Entries hold machine code, so nobody but this user or the administrator may have written them."""
    return not hasattr(os, "getuid") or (found.st_uid in (os.getuid(), 0) and not found.st_mode & 0o022)


class Folder:
    """What is cached for one model, by this version of the compiler. `failure` says why something could not be."""

    def __init__(self, *keys: str) -> None:
        self._path = cache_root() / f"model-{digest_of(' '.join((_compiler_digest(), *keys)).encode())}"
        self._bound = cache_bound()
        self.failure: str | None = None
        with contextlib.suppress(OSError):
            os.utime(self._path)  # Eviction goes by this.

    def names(self, prefix: str) -> list[str]:
        """Oldest first."""
        with contextlib.suppress(OSError):
            return [path.name for path in sorted(self._path.glob(f"{prefix}*"), key=os.path.getmtime)]
        return []

    def _require_trust(self, *files: BinaryIO) -> None:
        if not all(map(_is_trusted, (self._path.stat(), *(os.fstat(file.fileno()) for file in files)))):
            raise OSError(errno.EPERM, "other users may write there")

    def _put(self, name: str, *pieces: Any) -> None:
        try:
            if not make_room(sum(map(len, pieces)), self._path.parent, self._bound):
                raise OSError(errno.EFBIG, "the model is larger than DIRECTRIX_CACHE_GB allows")
            self._path.mkdir(0o700, exist_ok=True)
            self._require_trust()
            self._replace(name, pieces)
        except OSError as error:
            self.failure = error.strerror

    def _replace(self, name: str, pieces: Any) -> None:
        handle, temporary = tempfile.mkstemp(dir=self._path, prefix=".")
        try:
            with os.fdopen(handle, "wb") as file:
                file.writelines(pieces)
            Path(temporary).replace(self._path / name)
        finally:
            Path(temporary).unlink(missing_ok=True)

    def _seal(self, name: str, data: bytes) -> bytes:
        """A checksum that covers the key too, so that an entry is good only in its own place."""
        return digest_of(f"{self._path.name}/{name}".encode() + data).encode()

    def write(self, name: str, value: Any) -> None:
        data = pickle.dumps(value)
        self._put(name, self._seal(name, data), b"\n", data)

    def read(self, name: str) -> Any:
        # Another version of NumPy may have pickled what this one cannot find.
        with contextlib.suppress(OSError, ImportError, AttributeError), (self._path / name).open("rb") as file:
            self._require_trust(file)
            seal, _, data = file.read().partition(b"\n")
            if seal == self._seal(name, data):
                return pickle.loads(data)
        return None

    def write_blob(self, digest: str, contents: np.ndarray, is_sparse: bool) -> None:
        step = _SPARSE_WRITE if is_sparse else len(contents)
        self._put(f"blob-{digest}", *(contents[at : at + step] for at in range(0, len(contents), step)))

    def read_blob(self, digest: str) -> np.ndarray | None:
        """Memory-mapped, so that processes share one copy."""
        with contextlib.suppress(OSError, ValueError), (self._path / f"blob-{digest}").open("rb") as file:
            self._require_trust(file)
            if digest_of_file(file) == digest:
                return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        return None
