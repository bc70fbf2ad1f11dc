"""The CUDA driver, with errors as exceptions and memory that frees itself."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver as cuda

from ...ir.dtypes import DType
from ...ir.errors import Error
from ..arrays import view_at

_REASONS = {
    cuda.CUresult.CUDA_ERROR_OUT_OF_MEMORY: "the GPU is out of memory",
    cuda.CUresult.CUDA_ERROR_NO_DEVICE: "the NVIDIA driver found no GPU",
    cuda.CUresult.CUDA_ERROR_NOT_INITIALIZED: (
        "CUDA does not survive a fork, and this process was forked from one that had used it; "
        "start workers with 'spawn', or leave the GPU alone until after the fork"
    ),
}


def checked(result: tuple[Any, ...]) -> Any:
    if result[0]:
        raise Error(_REASONS.get(result[0]) or f"the CUDA driver failed with {result[0].name}")
    return result[1] if len(result) > 1 else None


def initialize() -> None:
    try:
        status = cuda.cuInit(0)
    except Exception as error:  # The bindings raise several kinds when the library is missing.
        raise Error("CUDA needs the NVIDIA driver, and its library was not found") from error
    checked(status)


def enter(context: Any) -> None:
    """Comes before any use of the driver, and of pinned memory, which a forked child must not touch."""
    checked(cuda.cuCtxSetCurrent(context))


def release_with(owner: object, context: Any, release: Callable[[Any], Any], handle: Any) -> None:
    """Calls `release(handle)` once `owner` is gone, on whichever thread that happens."""
    process = os.getpid()

    def in_context() -> None:
        if os.getpid() == process:
            cuda.cuCtxPushCurrent(context)
            release(handle)
            cuda.cuCtxPopCurrent()

    weakref.finalize(owner, in_context).atexit = False


class DeviceMemory:
    def __init__(self, context: Any, nbytes: int) -> None:
        self.address, self.nbytes = int(checked(cuda.cuMemAlloc(max(nbytes, 16)))), nbytes
        release_with(self, context, cuda.cuMemFree, self.address)


class PinnedMemory:
    """Host memory that the GPU can copy asynchronously, and can address itself."""

    def __init__(self, context: Any, nbytes: int) -> None:
        flags = cuda.CU_MEMHOSTALLOC_DEVICEMAP | cuda.CU_MEMHOSTALLOC_PORTABLE
        self.address, self.nbytes = int(checked(cuda.cuMemHostAlloc(max(nbytes, 16), flags))), nbytes
        self.bytes = view_at(self.address, (nbytes,), DType.UINT8, None)
        release_with(self, context, cuda.cuMemFreeHost, self.address)
