"""A device that runs the generated GPU kernels under Triton's interpreter, on any machine."""

import ctypes
import json
import re
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime.interpreter import InterpreterBuilder, ReduceOps, TensorHandle, interpreter_builder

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


def _assembly(builder, text, constraints, operands, *_):
    """Apart from these, ours only orders launches and warms the cache."""
    instruction = {"ex2": builder.create_exp2, "mov": lambda value: value}.get(text[:3])
    result = instruction(*operands) if instruction else builder.get_int32(0)
    return SimpleNamespace(get_result=lambda _: result)


def _reduce(self, inputs, original=ReduceOps.generic_reduce):
    """By halves, as a GPU does. The interpreter's one long chain would lose a sum's last digits."""
    while self.axis is not None and inputs[0].handle.data.shape[self.axis] > 1:
        halves = [[self.to_tensor(half, x.dtype) for half in np.split(x.handle.data, 2, self.axis)] for x in inputs]
        combined = self.combine_fn.fn(*(low for low, _ in halves), *(high for _, high in halves))
        inputs = combined if isinstance(combined, tuple) else (combined,)
    return original(self, inputs)


ReduceOps.generic_reduce = _reduce
InterpreterBuilder.create_splat, InterpreterBuilder.create_dot = _splat, _dot
InterpreterBuilder.create_inline_asm = _assembly


def _argument(value, kind):
    if described := re.fullmatch(r"tensordesc<(\w+)(.*)>", kind):
        address, shape, strides = value
        return TritonSemantic(interpreter_builder).make_tensor_descriptor(
            _argument(address, f"*{described[1]}"),
            [_argument(size, "i32") for size in shape],
            [*(_argument(stride, "i64") for stride in strides[:-1]), tl.constexpr(strides[-1])],
            list(map(tl.constexpr, json.loads(described[2]))),
        )
    dtype = tl.str_to_ty(kind, None)
    return tl.tensor(
        TensorHandle(np.array([value], {"i32": np.int32, "i64": np.int64}.get(kind, np.uint64)), dtype), dtype
    )


class _SourceTarget(CudaTarget):
    name = "triton-interpreter"

    def compile(self, plan, frame, progress):
        return generate(plan, frame, self.capability)


class _Queue(CpuQueue):
    def launcher(self, code, segment, frame):
        kernels, segments = code

        def launch(number, programs, *arguments):
            function, kinds = kernels[number]
            with np.errstate(all="ignore"):
                function[(programs,)](*(_argument(*pair) for pair in zip(arguments, kinds, strict=True)))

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
