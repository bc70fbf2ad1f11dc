"""Locks that a fork waits for, so that the child inherits none of them held, and nothing half-made behind them."""

from __future__ import annotations

import os
import threading
import weakref
from contextlib import AbstractContextManager, ExitStack
from typing import Any, TypeVar

Lock = TypeVar("Lock", bound=AbstractContextManager[Any])

_locks: list[weakref.ref[Any]] = []
_forking = threading.local()


def hold_across_forks(lock: Lock, is_innermost: bool = False) -> Lock:
    """A fork takes the newest lock first, so its holder may take older ones. An innermost lock's holder takes none."""
    _locks.insert(len(_locks) if is_innermost else 0, weakref.ref(lock, _locks.remove))
    return lock


def _acquire() -> None:
    _forking.held = ExitStack()
    for reference in _locks.copy():
        if (lock := reference()) is not None:
            _forking.held.enter_context(lock)


def _release() -> None:
    _forking.held.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_acquire, after_in_parent=_release, after_in_child=_release)
