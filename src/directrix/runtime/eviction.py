"""Where the cache is, and what keeps it within its bound.

Files are only ever unlinked or replaced whole, so a process that has one open or mapped keeps what it has, and one that
comes too late compiles again. No lock is needed.
"""

from __future__ import annotations

import contextlib
import math
import os
import re
import shutil
from pathlib import Path

import platformdirs

from ..ir.errors import Error

_DEFAULT_GIGABYTES = "20"
# Measuring the whole cache is slow, so all processes tally what they write: a byte in this file for each block.
_TALLY, _BLOCK = "tally", 4096
_SPARE = 0.1  # The share of the bound that may be written between two measurements.


def cache_root() -> Path:
    return Path(os.environ.get("DIRECTRIX_CACHE_DIR") or platformdirs.user_cache_dir("directrix"))


def cache_bound() -> float:
    """In bytes."""
    text = os.environ.get("DIRECTRIX_CACHE_GB") or _DEFAULT_GIGABYTES
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise Error(f"DIRECTRIX_CACHE_GB is a number of gigabytes, not {text!r}")


def _folders(root: Path) -> list[Path]:
    return [path for path in root.glob("model-*") if re.fullmatch("model-[0-9a-f]{32}", path.name)]


def _measured(root: Path) -> list[tuple[float, int, Path]]:
    """When each model was last used, its bytes and its folder, oldest first."""
    found = []
    for folder in _folders(root):
        nbytes = 0
        # Other processes rename and evict meanwhile, and other users' folders are closed to us.
        with contextlib.suppress(OSError):
            for file in folder.iterdir():
                with contextlib.suppress(FileNotFoundError):
                    nbytes += file.stat().st_size
            found.append((folder.stat().st_mtime, nbytes, folder))
    return sorted(found)


def make_room(nbytes: int, root: Path, bound: float) -> bool:
    """Tells whether so much more may be written. Now and then, it evicts the models that were used least recently."""
    kept = (1 - _SPARE) * bound
    if nbytes > kept:
        return False
    root.mkdir(0o700, parents=True, exist_ok=True)
    with open(root / _TALLY, "ab", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o600)) as tally:
        tally.write(bytes(math.ceil(nbytes / _BLOCK)))
        if tally.tell() * _BLOCK <= _SPARE * bound:
            return True
        tally.truncate(0)
    models = _measured(root)
    total = nbytes + sum(size for _, size, _ in models)
    for _, size, folder in models:
        if total > kept:
            shutil.rmtree(folder, ignore_errors=True)
            total -= size
    return True


def cache_usage() -> tuple[int, int]:
    """The number of models in the cache, and the bytes that they take."""
    models = _measured(cache_root())
    return len(models), sum(size for _, size, _ in models)


def clear_cache() -> None:
    for folder in _folders(cache_root()):
        shutil.rmtree(folder)
    (cache_root() / _TALLY).unlink(missing_ok=True)
