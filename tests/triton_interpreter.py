"""A device that runs the generated GPU kernels under Triton's interpreter, on any machine."""

import ctypes
import tempfile
from pathlib import Path

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from directrix.backends.cpu.device import CpuDevice, CpuQueue
from directrix.backends.cuda.binaries import import_kernel
from directrix.backends.cuda.module import generate
from directrix.backends.cuda.target import CudaTarget


def _splat(builder, block_type, scalar):
    """The interpreter labels a comparison with its operands' type, and its own splat then converts to that."""
    return TensorHandle(np.full(block_type.shape, scalar.data.flat[0]), scalar.dtype.scalar)


def _dot(builder, a, b, *rest, original=InterpreterBuilder.create_dot):
    """The interpreter would multiply the bits of bfloat16 as integers."""
    if a.dtype == tl.bfloat16:
        a, b = (TensorHandle((x.data.astype(np.uint32) << 16).view(np.float32), tl.float32) for x in (a, b))
    return original(builder, a, b, *rest)


InterpreterBuilder.create_splat, InterpreterBuilder.create_dot = _splat, _dot


class _SourceTarget(CudaTarget):
    name = "triton-interpreter"

    def compile(self, plan, frame, progress):
        return generate(plan, frame, self.capability)


class _Queue(CpuQueue):
    def launcher(self, code, segment, frame):
        kernels, segments = code

        def launch(number, programs, *arguments):
            function, kinds = kernels[number]
            types = [tl.str_to_ty(kind, None) for kind in kinds]
            values = [
                np.array([value], np.uint64 if kind.is_ptr() else np.int64)
                for value, kind in zip(arguments, types, strict=True)
            ]
            with np.errstate(all="ignore"):
                function[(programs,)](
                    *(tl.tensor(TensorHandle(value, kind), kind) for value, kind in zip(values, types, strict=True))
                )

        return lambda: segments[f"segment{segment}"](
            frame.tolist(), launch, lambda at: ctypes.c_uint8.from_address(at).value
        )


class InterpretedGpu(CpuDevice):
    """Triton must have been imported with TRITON_INTERPRET=1."""

    def __init__(self):
        self.name, self.target = "triton-interpreter", _SourceTarget(90)
        self._folder = tempfile.TemporaryDirectory()

    def load(self, code):
        sources, driver = code
        folder, segments = Path(tempfile.mkdtemp(dir=self._folder.name)), {}
        exec(driver, segments)
        kernels = [
            (import_kernel(source, folder / f"k{at}.py"), source.parameters.values())
            for at, source in enumerate(sources)
        ]
        return kernels, segments

    def queue(self, threads):
        return _Queue(threads)
