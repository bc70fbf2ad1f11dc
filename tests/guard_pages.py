"""Makes compiled code fault as soon as it leaves a buffer. It cannot be undone, so use it in a child process."""

import ctypes
import mmap
from functools import partial

import numpy as np

from directrix.backends.cpu.device import CpuDevice, CpuQueue
from directrix.backends.memory import HostMemory, empty
from directrix.runtime.weights import Weights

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
    Weights.add = lambda self, arrays, is_sparse: [add(self, [array], is_sparse)[0] for array in arrays]
