"""Lets Ctrl-C stop generated code that may never end.

Python handles a signal only between bytecodes. So while the main thread is in such code, a native handler stands in
front of Python's: it sets the frame's cancel flag, and passes the signal on.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # The `signal` module takes a microsecond more for each question.
import ctypes
import threading
from functools import cache
from typing import Any

import numpy as np

from ..device import CANCELLED, Action
from .jit import Library, assemble
from .target import CpuTarget, host_instruction_sets

_SOURCE = """
%Watch = type {ptr, ptr, i64}
@watch = global %Watch zeroinitializer

define void @handle(i32 %signal) nounwind {
entry:
  %before = atomicrmw sub ptr getelementptr (%Watch, ptr @watch, i32 0, i32 2), i64 1 monotonic
  %enough = icmp sle i64 %before, 1
  br i1 %enough, label %cancel, label %forward
cancel:
  %flag = load volatile ptr, ptr @watch
  store volatile i64 1, ptr %flag
  br label %forward
forward:
  %python = load volatile ptr, ptr getelementptr (%Watch, ptr @watch, i32 0, i32 1)
  call void %python(i32 %signal)
  ret void
}
"""
_FLAG, _PYTHON, _PRESSES = range(3)

_get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(("PyOS_setsig", ctypes.pythonapi))
# A handler that is still running on another thread must find its frame alive.
_watched: list[Any] = [None]


@cache
def _handler() -> Library:
    return Library([assemble(_SOURCE, CpuTarget(host_instruction_sets()[0]))], ["handle", "watch"])


def interruptible(launch: Action, frame: np.ndarray) -> Action:
    library, flag = _handler(), frame[CANCELLED:].ctypes.data

    def watched() -> None:
        handler = _signal.getsignal(_signal.SIGINT)
        if not callable(handler) or threading.get_ident() != threading.main_thread().ident:
            launch()
            return
        # A program's own handler may mean to let the work finish, so it gets one press to itself.
        watch[_PRESSES] = 1 if handler is _signal.default_int_handler else 2
        watch[_FLAG], _watched[0] = flag, frame
        if (found := _get_handler(_signal.SIGINT)) != library.addresses[0]:
            watch[_PYTHON] = found
        try:
            _set_handler(_signal.SIGINT, library.addresses[0])
            launch()
        finally:
            _set_handler(_signal.SIGINT, watch[_PYTHON])

    watch = (ctypes.c_uint64 * 3).from_address(library.addresses[1])
    return watched
