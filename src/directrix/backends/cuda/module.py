"""A plan as source: a Triton function for each distinct kernel, and a Python one to launch each segment."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ...ir.dtypes import DType
from ...ir.guards import at_least, is_decidable
from ...ir.index import Axis, Binary, Index, Remainder, Size, nonnegative, points, terms, total, volume
from ...ir.kernel import Buffer, Choose, Kernel, Plan, Step
from ...ir.loops import Reduce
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


def _magnitude(size: Size) -> Size:
    """A bound on `size` and on each step in computing it. What is looked up in data is 64 bits wide regardless."""

    def of_atom(atom: Any) -> Size:
        if isinstance(atom, Binary):
            return (
                _magnitude(atom.right)
                if isinstance(atom, Remainder)
                else _magnitude(atom.left) + _magnitude(atom.right)
            )
        return _magnitude(atom.extent) if isinstance(atom, Axis) else 0 if isinstance(atom, Lookup) else atom

    return total(abs(factor) * volume(map(of_atom, atoms)) for atoms, factor in terms(size).items())


def _is_narrow(kernel: Kernel) -> bool:
    """Whether 32 bits hold every index. For symbolic sizes that becomes a guard, which only huge tensors fail."""
    sizes = [
        points(kernel.grid),
        points(kernel.inner),
        *(expr for expr in kernel.subexpressions if isinstance(expr, Index)),
    ]
    sizes += (points(loop.axes) for loop in kernel.subexpressions if isinstance(loop, Reduce))
    magnitudes = dict.fromkeys(map(_magnitude, sizes))
    whole = total(size for size in magnitudes if isinstance(size, Index))
    is_small = at_least(_NARROW_LIMIT, whole) if is_decidable(whole) else nonnegative(_NARROW_LIMIT - whole)
    return is_small and all(size < _NARROW_LIMIT for size in magnitudes if isinstance(size, int))


def _schedule(kernel: Kernel, capability: int) -> NestKernel | ProductKernel:
    return (ProductKernel if kernel.product else NestKernel)(kernel, capability)


def _source(kernel: Kernel, capability: int, is_narrow: bool) -> KernelSource:
    schedule, emitter = _schedule(kernel, capability), Emitter(is_narrow)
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
    # Twins share their code, but each may have sizes of its own.
    wide = {number for kernel, number in numbers.items() if not _is_narrow(kernel)}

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
    return [_source(kernel, capability, at not in wide) for at, kernel in enumerate(kernels)], "\n".join(functions)
