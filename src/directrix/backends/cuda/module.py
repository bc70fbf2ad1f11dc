"""A plan as source: a Triton function for each distinct launch, and a Python one to launch each segment."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from ...ir.guards import at_least, is_decidable
from ...ir.index import Axis, Binary, Index, Remainder, Size, nonnegative, points, terms, total, typical, volume
from ...ir.kernel import Buffer, Choose, Kernel, Plan, Step
from ...ir.loops import Reduce
from ...ir.printer import show
from ...ir.scalar import Lookup
from ...passes.inline import contains
from ..frame import FrameLayout
from .bundles import Bundle, bundled, scheduled
from .schedule import Descriptor
from .source import KernelSource, source_of
from .target import ALIGNMENT, HOPPER
from .tiles import MULTIPROCESSORS

_NARROW_LIMIT = 1 << 30
_LARGEST_PREFETCH, _MOST_PREFETCHES = 8 << 20, 8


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


def _bytes(buffer: Buffer) -> int:
    return typical(buffer.length) * buffer.dtype.bytes


def _weights(kernels: list[Kernel]) -> list[Buffer]:
    """The constants that they read whole, and that the cache can hold."""
    reads = (read for kernel in kernels for read in kernel.reads if not contains([read.offset], Lookup))
    constants = dict.fromkeys(read.buffer for read in reads if read.buffer.contents is not None)
    fitting = (buffer for buffer in constants if ALIGNMENT <= _bytes(buffer) <= _LARGEST_PREFETCH)
    return sorted(fitting, key=_bytes)[-_MOST_PREFETCHES:]


def generate(plan: Plan, frame: FrameLayout, capability: int) -> tuple[list[KernelSource], str]:
    """The kernels, and the source of `segment0(f, launch, flag)` and so on.

    `launch(kernel, programs, *arguments)` starts a kernel, and `flag(address)` waits for a byte of device memory.
    The argument for a descriptor is its address, shape and strides.
    """
    numbers: dict[Hashable, int] = {}
    sources: list[KernelSource] = []

    def address(buffer: Buffer, start: Size = 0) -> str:
        base, offset = plan.place(buffer)
        return f"f[{frame.addresses[base]}] + {frame.formula(offset + start * buffer.dtype.bytes)}"

    def listed(sizes: Iterable[Size]) -> str:
        return f"({', '.join(map(frame.formula, sizes))})"

    def spelled(argument: Buffer | Size | Descriptor) -> str:
        if isinstance(argument, Descriptor):
            shape = listed(axis.extent for axis in argument.axes)
            return f"({address(argument.buffer, argument.start)}, {shape}, {listed(argument.strides)})"
        return address(argument) if isinstance(argument, Buffer) else frame.formula(argument)

    def launch(bundle: Bundle, wanted: list[Buffer]) -> str:
        # Twins share their code, but each may have sizes of its own.
        is_narrow = all(_is_narrow(schedule.kernel) for schedule in bundle)
        varies = tuple(buffer.contents is None for schedule in bundle for buffer in schedule.kernel.buffers)
        key = tuple((show(schedule.kernel), schedule.form) for schedule in bundle), varies, len(wanted), is_narrow
        if numbers.setdefault(key, len(numbers)) == len(sources):
            sources.append(source_of(bundle, len(wanted), capability, is_narrow))
        *ends, programs = map(frame.formula, itertools.accumulate(schedule.programs for schedule in bundle))
        arguments = [*(f"{address(buffer)}, {_bytes(buffer) // ALIGNMENT * ALIGNMENT}" for buffer in wanted), *ends]
        arguments += (spelled(argument) for schedule in bundle for argument in schedule.arguments)
        return f"launch({numbers[key]}, {programs}, {', '.join(arguments)})"

    def launches(kernels: list[Kernel], wanted: list[Buffer]) -> Iterator[str]:
        """A product of symbolic size has tiles for small calls, and tiles for those that fill the GPU."""
        large = scheduled(kernels, capability, is_large=True)
        small = large if isinstance(large[0].programs, int) else scheduled(kernels, capability, is_large=False)
        if small[0].form == large[0].form:
            yield launch(large, wanted)
        else:
            yield f"if {frame.formula(large[0].programs)} > {MULTIPROCESSORS // 2}: {launch(large, wanted)}"
            yield f"else: {launch(small, wanted)}"

    def body(steps: Iterable[Step]) -> Iterator[str]:
        return (f"    {line}" for line in (*statements(bundled(plan, steps)), "pass"))

    def statements(steps: list[Any]) -> Iterator[str]:
        for step, following in itertools.zip_longest(steps, steps[1:]):
            if isinstance(step, list):
                yield from launches(
                    step, _weights(following) if capability >= HOPPER and isinstance(following, list) else []
                )
            elif isinstance(step, Choose):
                yield from (f"if flag({address(step.condition)}):", *body(step.if_true), "else:", *body(step.if_false))
            else:
                yield f"for {frame.formula(step.counter)} in range({frame.formula(step.counter.extent)}):"
                yield from [f"    if not flag({address(step.proceed)}): break"] if step.proceed else []
                yield from body(step.steps)

    functions = [
        line
        for at, segment in enumerate(plan.segments)
        for line in (f"def segment{at}(f, launch, flag):", *body(segment.steps))
    ]
    return sources, "\n".join(functions)
