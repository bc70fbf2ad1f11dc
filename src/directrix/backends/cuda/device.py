"""An NVIDIA GPU as a device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.errors import Error
from ..arrays import CUDA
from ..device import Memory
from .binaries import Binary
from .driver import checked, cuda, initialize, release_with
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
        handle = checked(cuda.cuDeviceGet(number))
        attributes = cuda.CUdevice_attribute
        major = checked(cuda.cuDeviceGetAttribute(attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle))
        minor = checked(cuda.cuDeviceGetAttribute(attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle))
        self.name, self.target = f"cuda:{number}", CudaTarget(10 * major + minor)
        self._multiprocessors = checked(
            cuda.cuDeviceGetAttribute(attributes.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, handle)
        )
        self.dlpack = (CUDA, number)
        model = checked(cuda.cuDeviceGetName(128, handle)).split(b"\0")[0].decode()
        self.description = f"{model}, compute capability {major}.{minor}"
        # The primary context is the one that PyTorch, CuPy and JAX use too.
        self.context = checked(cuda.cuDevicePrimaryCtxRetain(handle))
        self._pool = Pool(self.context)

    def _enter(self) -> None:
        checked(cuda.cuCtxSetCurrent(self.context))

    def load(self, code: tuple[Sequence[Binary], str]) -> LoadedCode:
        self._enter()
        loaded = LoadedCode(code[1])
        for binary in code[0]:
            module = checked(cuda.cuModuleLoadData(binary.image))
            release_with(loaded, self.context, cuda.cuModuleUnload, module)
            handle: Any = checked(cuda.cuModuleGetFunction(module, b"kernel"))
            loaded.functions.append(Function(handle, binary, self.target.capability, self._multiprocessors))
        return loaded

    def allocate(self, nbytes: int) -> Memory:
        self._enter()
        return self._pool.allocate(nbytes)

    def hold(self, array: np.ndarray) -> Memory:
        memory = self.allocate(array.nbytes)
        self.write(memory.address, array)
        return memory

    def read(self, address: int, array: np.ndarray) -> None:
        self._enter()
        checked(cuda.cuMemcpyDtoH(array.ctypes.data, address, array.nbytes))

    def write(self, address: int, array: np.ndarray) -> None:
        self._enter()
        checked(cuda.cuMemcpyHtoD(address, array.ctypes.data, array.nbytes))
        # The copy may still be in flight, and queues do not wait for the default stream.
        checked(cuda.cuStreamSynchronize(0))

    def queue(self, threads: int) -> CudaQueue:
        self._enter()
        return CudaQueue(self.context)
