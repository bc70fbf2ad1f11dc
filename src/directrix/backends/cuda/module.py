"""A plan as source: a Triton function for each distinct kernel, and a Python one to launch each segment."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...ir.dtypes import DType
from ...ir.expr import walk
from ...ir.index import Index, bounds, points
from ...ir.kernel import Buffer, Choose, Kernel, Plan, Step
from ...ir.scalar import Lookup
from ...passes.pipeline import trace
from ..distinct import distinct_kernels
from ..frame import FrameLayout
from .expressions import Emitter
from .nests import NestKernel
from .products import ProductKernel

_NARROW_LIMIT = 1 << 30


class KernelSource(NamedTuple):
    """`text` defines a function called `kernel`, whose `parameters` map names to Triton's types."""

    text: str
    parameters: dict[str, str]
    warps: int
    stages: int


def _pointer_type(dtype: DType) -> str:
    prefix = "bf" if dtype is DType.BFLOAT16 else {"f": "fp", "b": "u"}.get(dtype.kind, dtype.kind)
    return f"*{prefix}{dtype.bits}"


def _is_narrow(kernel: Kernel) -> bool:
    """Whether 32 bits hold every index. Those looked up in data are 64 bits wide regardless."""
    indices = [expr for expr in kernel.subexpressions if isinstance(expr, Index)]
    sizes = [points(kernel.grid), points(kernel.inner), *(buffer.length for buffer in kernel.buffers)]
    sizes += (index for index in indices if not any(isinstance(part, Lookup) for part in walk([index])))
    return all(abs(edge) < _NARROW_LIMIT for size in sizes for edge in bounds(size))


def _schedule(kernel: Kernel, capability: int) -> NestKernel | ProductKernel:
    return (ProductKernel if kernel.product else NestKernel)(kernel, capability)


def _source(kernel: Kernel, capability: int) -> KernelSource:
    schedule, emitter = _schedule(kernel, capability), Emitter(_is_narrow(kernel))
    emitter.buffers = {buffer: f"b{at}" for at, buffer in enumerate(kernel.buffers)}
    sizes = {size: f"n{at}" for at, size in enumerate(kernel.sizes)}
    emitter.bind({size: emitter.let(f"tl.cast({name}, {emitter.index_type})") for size, name in sizes.items()})
    schedule.emit(emitter, emitter.let(f"tl.program_id(0).to({emitter.index_type})"))
    parameters = {name: _pointer_type(buffer.dtype) for buffer, name in emitter.buffers.items()}
    parameters |= dict.fromkeys(sizes.values(), "i64")
    helpers = (line for helper in emitter.helpers.values() for line in helper)
    head = (
        "import triton",
        "import triton.language as tl",
        *helpers,
        "@triton.jit",
        f"def kernel({', '.join(parameters)}):",
    )
    text = "\n".join((*head, *emitter.lines, ""))
    trace("triton", lambda: text)
    return KernelSource(text, parameters, schedule.warps, schedule.stages)


def generate(plan: Plan, frame: FrameLayout, capability: int) -> tuple[list[KernelSource], str]:
    """The kernels, and the source of `segment0(f, launch, flag)` and so on.

    `launch(kernel, programs, *arguments)` starts a kernel, and `flag(address)` waits for a byte of device memory.
    """
    kernels, numbers = distinct_kernels(plan)

    def address(buffer: Buffer) -> str:
        base, offset = plan.place(buffer)
        return f"f[{frame.addresses[base]}] + {frame.formula(offset)}"

    def body(steps: Iterable[Step]) -> Iterator[str]:
        return (f"    {line}" for line in (*statements(steps), "pass"))

    def statements(steps: Iterable[Step]) -> Iterator[str]:
        for step in steps:
            if isinstance(step, Kernel):
                sizes = map(frame.formula, (_schedule(step, capability).programs, *step.sizes))
                yield f"launch({numbers[step]}, {', '.join((next(sizes), *map(address, step.buffers), *sizes))})"
            elif isinstance(step, Choose):
                yield from (f"if flag({address(step.condition)}):", *body(step.if_true), "else:", *body(step.if_false))
            else:
                yield f"for {frame.formula(step.counter)} in range({frame.formula(step.counter.extent)}):"
                yield from [f"    if not flag({address(step.proceed)}): break"] if step.proceed else []
                yield from body(step.steps)

    functions = (
        line
        for at, segment in enumerate(plan.segments)
        for line in (f"def segment{at}(f, launch, flag):", *body(segment.steps))
    )
    return [_source(kernel, capability) for kernel in kernels], "\n".join(functions)
