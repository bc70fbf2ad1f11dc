"""An NVIDIA GPU as a device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.errors import Error
from ..arrays import CUDA
from .binaries import Binary
from .driver import DeviceMemory, checked, cuda, initialize, release_with
from .launcher import Function, LoadedCode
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
        self.dlpack = (CUDA, number)
        model = checked(cuda.cuDeviceGetName(128, handle)).split(b"\0")[0].decode()
        self.description = f"{model}, compute capability {major}.{minor}"
        # The primary context is the one that PyTorch, CuPy and JAX use too.
        self.context = checked(cuda.cuDevicePrimaryCtxRetain(handle))

    def _enter(self) -> None:
        checked(cuda.cuCtxSetCurrent(self.context))

    def load(self, code: tuple[Sequence[Binary], str]) -> LoadedCode:
        self._enter()
        loaded = LoadedCode(code[1])
        for binary in code[0]:
            module = checked(cuda.cuModuleLoadData(binary.image))
            release_with(loaded, self.context, cuda.cuModuleUnload, module)
            handle: Any = checked(cuda.cuModuleGetFunction(module, b"kernel"))
            limit = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            checked(cuda.cuFuncSetAttribute(handle, limit, binary.shared_bytes))
            loaded.functions.append(Function(handle, binary.threads, binary.shared_bytes))
        return loaded

    def allocate(self, nbytes: int) -> DeviceMemory:
        self._enter()
        return DeviceMemory(self.context, nbytes)

    def hold(self, array: np.ndarray) -> DeviceMemory:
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
