"""A loaded kernel, and the passing of its arguments."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from .binaries import Binary
from .driver import checked, cuda
from .target import HOPPER, SHARED_KILOBYTES

_Shape = tuple[int, ...]
_LIGHT, _MOST_SPREAD = 5000, 3


@lru_cache(maxsize=4096)
def _tensor_map(address: int, shape: _Shape, strides: _Shape, block: _Shape, swizzle: int, element_bytes: int) -> Any:
    """The driver lists dimensions innermost first. To the copy engine, elements are only bits."""
    return checked(
        cuda.cuTensorMapEncodeTiled(
            getattr(cuda.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * element_bytes}"),
            len(shape),
            address,
            [cuda.cuuint64_t(size) for size in shape[::-1]],
            [cuda.cuuint64_t(stride * element_bytes) for stride in strides[-2::-1]],
            [cuda.cuuint32_t(size) for size in block[::-1]],
            [cuda.cuuint32_t(1) for _ in shape],
            cuda.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            cuda.CUtensorMapSwizzle(swizzle),
            cuda.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            cuda.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )


class Function:
    """From compute capability 9.0, a kernel in a graph starts while the one ahead runs, and waits for that itself.

    Its programs then go to whichever multiprocessors have room first, where they would pile up. So all kernels divide
    the cache alike, and each asks for enough shared memory that no multiprocessor takes more than its share.
    """

    def __init__(self, handle: Any, binary: Binary, capability: int, multiprocessors: int) -> None:
        self._handle, self._binary, self._multiprocessors = handle, binary, multiprocessors
        self.overlaps, self._most_shared = capability >= HOPPER, SHARED_KILOBYTES[capability] << 10
        names = cuda.CUfunction_attribute
        checked(
            cuda.cuFuncSetAttribute(handle, names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, self._most_shared)
        )
        if self.overlaps:
            checked(cuda.cuFuncSetAttribute(handle, names.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 100))

    def _padded(self, shared: int, programs: int) -> int:
        """Light kernels stay so, to fit beside the others."""
        each = -(-programs // self._multiprocessors)
        return max(shared, self._most_shared // (each + 1)) if shared > _LIGHT and each <= _MOST_SPREAD else shared

    def _expanded(self, arguments: Sequence[Any]) -> list[Any]:
        """A descriptor is a tensor map, and then its shape and strides again."""
        values: list[Any] = []
        blocks = iter(self._binary.blocks)
        for argument in arguments:
            if isinstance(argument, tuple):
                values += (_tensor_map(*argument, *next(blocks)), *argument[1], *argument[2])
            else:
                values.append(argument)
        return values

    def _packed(self, arguments: Sequence[Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        # Triton's kernels take two more pointers, to scratch memory that ours do not use.
        values = (*(self._expanded(arguments) if self._binary.blocks else arguments), 0, 0)
        # The driver copies only as many bytes of an integer as the kernel declares.
        return values, tuple(ctypes.c_longlong if type(value) is int else None for value in values)

    def launch(self, stream: Any, programs: int, arguments: Sequence[Any]) -> None:
        _, threads, shared, _ = self._binary
        checked(
            cuda.cuLaunchKernel(self._handle, programs, 1, 1, threads, 1, 1, shared, stream, self._packed(arguments), 0)
        )

    def add_to(self, graph: Any, programs: int, arguments: Sequence[Any]) -> Any:
        """The new node."""
        _, threads, shared, _ = self._binary
        node, packed = cuda.CUDA_KERNEL_NODE_PARAMS(), self._packed(arguments)
        node.func, node.gridDimX, node.blockDimX, node.kernelParams = self._handle, programs, threads, packed
        node.gridDimY = node.gridDimZ = node.blockDimY = node.blockDimZ = 1
        node.sharedMemBytes = self._padded(shared, programs) if self.overlaps else shared
        return checked(cuda.cuGraphAddKernelNode(graph, None, 0, node))
