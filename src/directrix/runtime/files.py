"""Files: a model's, known by their digest and read again only when needed, and results, written whole."""

from __future__ import annotations

import contextlib
import hashlib
import mmap
import os
import shutil
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import xxhash

from ..ir.errors import Error

_KEPT_IN_MEMORY = 1 << 25


def digest_of(data: Any) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def digest_of_file(file: Any) -> str:
    """Read in pieces, so that none of it stays in this process's memory."""
    hasher: Any = xxhash.xxh3_128
    return hashlib.file_digest(file, hasher).hexdigest()


@contextlib.contextmanager
def accessing(verb: str, path: Path, *faults: type[Exception]) -> Iterator[None]:
    """Makes an `Error` of what the system refuses, and of `faults`."""
    expected: tuple[type[Exception], ...] = (OSError, *faults)
    try:
        yield
    except expected as error:
        cause = f"it is not UTF-8, at byte {error.start}" if isinstance(error, UnicodeDecodeError) else error
        raise Error(f"cannot {verb} {path}: {getattr(error, 'strerror', None) or cause}") from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which then becomes `path`. If that fails, a file already there stays as it was."""
    with accessing("write", path):
        if path.exists() and not path.is_file():  # A device or a pipe.
            yield path
            return
        target = Path(os.path.realpath(path))
        partial = target.with_name(f".directrix-{os.urandom(8).hex()}")
        try:
            partial.touch(exist_ok=False)
            if target.exists():
                shutil.copymode(target, partial)
            yield partial
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


class Contents:
    # Brings a file that belongs beside this one into its folder.
    obtain: Callable[[str], object] | None = None

    def __init__(self, data: bytes, path: Path | None = None) -> None:
        self._data, self._path = data, path
        self.name = str(path or "the model")
        self.digest = digest_of(data)

    @staticmethod
    def of_file(path: Path) -> Contents:
        with accessing("read", path):
            if path.stat().st_size <= _KEPT_IN_MEMORY:
                return Contents(path.read_bytes(), path.absolute())
            return _OpenFile(path.absolute())

    @staticmethod
    def of_proto(proto: Any) -> Contents:
        from google.protobuf.message import EncodeError

        try:
            return Contents(proto.SerializeToString())
        except (EncodeError, ValueError):
            raise Error("a model over 2 GB must be saved with external data, and loaded by its path") from None

    def __reduce__(self) -> tuple[Any, ...]:
        """The bytes themselves, as the path may lead nowhere, or to another model, where they are unpickled."""
        return Contents, (bytes(self.read()), self._path)

    def read(self) -> memoryview:
        return memoryview(self._data)

    def beside(self, name: str) -> Contents:
        """The file that a model refers to as `name`."""
        if self._path is None:
            raise Error(f"the model keeps weights in {name!r}, so it must be loaded by its path")
        relative = Path(name)
        if relative.anchor or ".." in relative.parts or "\0" in name:
            raise Error(f"{self.name} keeps weights in {name!r}, which is outside its folder")
        if self.obtain:
            self.obtain(name)
        # Model hubs keep a model and its weights as links into one store, so either folder will do.
        path = self._path.parent / relative
        if not any(
            path.resolve().is_relative_to(home) for home in (self._path.parent.resolve(), self._path.resolve().parent)
        ):
            raise Error(f"{self.name} keeps weights in {name!r}, which links outside its folder")
        return Contents.of_file(path)


class _OpenFile(Contents):
    """Stays open, so that it can still be read after being renamed, replaced or deleted."""

    def __init__(self, path: Path) -> None:
        self._path, self.name, self._handle = path, str(path), path.open("rb", buffering=0)
        weakref.finalize(self, self._handle.close)
        self.digest = digest_of_file(self._handle)

    def read(self) -> memoryview:
        try:
            data = memoryview(mmap.mmap(self._handle.fileno(), 0, access=mmap.ACCESS_READ))
        except ValueError:  # It is empty now.
            data = memoryview(b"")
        if digest_of(data) != self.digest:
            raise Error(f"{self.name} was overwritten after it was loaded; load it again")
        return data
