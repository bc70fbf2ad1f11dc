"""An NVIDIA GPU as a device."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ...ir.errors import Error
from ..arrays import CUDA
from ..device import Memory
from .binaries import Binary
from .driver import checked, cuda, enter, initialize, release_with
from .function import Function
from .launcher import LoadedCode
from .pool import Pool
from .queue import CudaQueue
from .target import CudaTarget


class CudaDevice:
    def __init__(self, number: int) -> None:
        initialize()
        if number >= (count := checked(cuda.cuDeviceGetCount())):
            raise Error(f"there is no cuda:{number}; this machine has {count} GPU{'s' * (count != 1)}")
        self._handle = checked(cuda.cuDeviceGet(number))
        major, minor, self._multiprocessors = (
            checked(
                cuda.cuDeviceGetAttribute(getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), self._handle)
            )
            for name in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT")
        )
        self.name, self.target = f"cuda:{number}", CudaTarget(10 * major + minor)
        self.dlpack = (CUDA, number)
        model = checked(cuda.cuDeviceGetName(128, self._handle)).split(b"\0")[0].decode()
        self.description = f"{model}, compute capability {major}.{minor}"

    @cached_property
    def context(self) -> Any:
        """The one that PyTorch, CuPy and JAX use too. It takes memory, so a GPU that is only listed gets none."""
        return checked(cuda.cuDevicePrimaryCtxRetain(self._handle))

    @cached_property
    def _pool(self) -> Pool:
        return Pool(self.context)

    def load(self, code: tuple[Sequence[Binary], str]) -> LoadedCode:
        enter(self.context)
        loaded = LoadedCode(code[1])
        for binary in code[0]:
            module = checked(cuda.cuModuleLoadData(binary.image))
            release_with(loaded, self.context, cuda.cuModuleUnload, module)
            handle: Any = checked(cuda.cuModuleGetFunction(module, b"kernel"))
            loaded.functions.append(Function(handle, binary, self.target.capability, self._multiprocessors))
        return loaded

    def allocate(self, nbytes: int) -> Memory:
        enter(self.context)
        return self._pool.allocate(nbytes)

    def hold(self, array: np.ndarray) -> Memory:
        memory = self.allocate(array.nbytes)
        self.write(memory.address, array)
        return memory

    def read(self, address: int, array: np.ndarray) -> None:
        enter(self.context)
        checked(cuda.cuMemcpyDtoH(array.ctypes.data, address, array.nbytes))

    def write(self, address: int, array: np.ndarray) -> None:
        enter(self.context)
        checked(cuda.cuMemcpyHtoD(address, array.ctypes.data, array.nbytes))
        # The copy may still be in flight, and queues do not wait for the default stream.
        checked(cuda.cuStreamSynchronize(0))

    def queue(self, threads: int) -> CudaQueue:
        enter(self.context)
        return CudaQueue(self.context)
