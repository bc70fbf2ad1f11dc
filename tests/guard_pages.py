"""Runs a function in a child process, in which compiled code faults as soon as it leaves a buffer."""

import ctypes
import faulthandler
import mmap
import os
import signal
import sys
import tempfile
import traceback
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from directrix.backends.cpu.device import CpuDevice, CpuQueue
from directrix.backends.memory import HostMemory, empty
from directrix.runtime.weights import Weights

resource = pytest.importorskip("resource")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")
_PAGE, _GUARD = mmap.PAGESIZE, 1 << 20


def fenced(nbytes, at_end):
    """Bytes that end, or start, where forbidden pages do. As floats they are NaN, which exposes a stale read."""
    empty((nbytes,), np.dtype(np.uint8))  # Refuses what the product would.
    room = -(-nbytes // _PAGE) * _PAGE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * _GUARD, mmap.MAP_PRIVATE), np.uint8)
    for start in (0, _GUARD + room):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), _GUARD, 0) == 0
    inside = memory[_GUARD + (room - nbytes) * at_end :][:nbytes]
    inside[: 1 << 24] = 0xFF
    return inside


def fence_every_buffer(at_end):
    """Inputs and outputs are copied to and fro, as for a GPU. Each weight gets a blob of its own."""
    kept, add = [], Weights.add

    def allocate(_, nbytes):
        return HostMemory(fenced(nbytes, at_end))

    def hold(_, array):
        (memory := allocate(None, array.nbytes)).array[...] = array.reshape(-1).view(np.uint8)
        return memory

    def send(_, key, array, before, after=None):
        if not isinstance(array, np.ndarray):
            return array.address
        kept.append(twin := fenced(array.nbytes, at_end).view(array.dtype).reshape(array.shape))
        before.append(partial(np.copyto, twin, array))
        if after is not None:
            after.append(partial(np.copyto, array, twin))
        return twin.ctypes.data

    CpuDevice.allocate, CpuDevice.hold, CpuQueue.send, CpuQueue.receive = allocate, hold, send, send
    Weights.add = lambda self, arrays: [digest for array in arrays for digest in add(self, [array])]


def in_child(function, seconds=60, megabytes=2000):
    """What went wrong, or None. The child may use this much processor time, and this much more memory."""
    with tempfile.TemporaryFile("w+") as report, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        if not (child := os.fork()):
            try:
                faulthandler.enable(report)
                faulthandler.register(signal.SIGXCPU, report, chain=True)
                most = int(Path("/proc/self/statm").read_text().split()[0]) * _PAGE + (megabytes << 20)
                for kind, limit in (
                    (resource.RLIMIT_AS, most),
                    (resource.RLIMIT_CPU, seconds),
                    (resource.RLIMIT_CORE, 0),
                ):
                    resource.setrlimit(kind, (limit, resource.getrlimit(kind)[1]))
                function()
                os._exit(0)
            except BaseException:
                traceback.print_exc(file=report)
                report.flush()
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        report.seek(0)
        return (report.read() + (signal.strsignal(-status) if status < 0 else "")) if status else None
