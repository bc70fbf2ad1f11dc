"""A plan as one LLVM module: a function for each distinct kernel, and for each segment one that calls them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from ...ir.index import Size, Symbol, least
from ...ir.kernel import Buffer, Choose, Kernel, Plan, Repeat, Step
from ...passes.pipeline import trace
from ..device import CANCELLED, TEAM, THREADS, Progress
from ..distinct import distinct_kernels
from ..frame import FrameLayout
from . import team
from .assembler import Function, Value, literal
from .expressions import ZEROS_BYTES, Emitter
from .jit import assemble
from .nests import NestKernel
from .products import ProductKernel
from .target import CpuTarget
from .tiles import CpuMachine
from .transposes import TransposingKernel, transposed_axes

_TASK_INSTRUCTIONS = 6000  # Less work than this is not worth handing to another thread.
_TASKS_PER_THREAD = 16
_KERNELS_PER_OBJECT = 8


class _Module:
    """Functions that become one object file."""

    def __init__(self, machine: CpuMachine) -> None:
        self.machine = machine
        self.declarations: dict[str, None] = {}
        self.functions: list[Function] = []

    def add(self, header: str) -> Emitter:
        self.functions.append(Function(header, self.declarations))
        return Emitter(self.functions[-1], self.machine)

    def text(self) -> str:
        width = self.machine.traits.vector_bytes * 8
        return "\n".join(
            (
                f"@zeros = internal constant [{ZEROS_BYTES} x i8] zeroinitializer, align 64",
                *self.declarations,
                *(function.text() for function in self.functions),
                f'attributes #0 = {{ nounwind "min-legal-vector-width"="{width}" "prefer-vector-width"="{width}" }}',
            )
        )


def _slot(code: Function, block: str, position: int, element: str = "i64") -> Value:
    return code.load(code.address(Value(block, "ptr"), "i64", position), element)


def _schedule(kernel: Kernel, machine: CpuMachine, threads: Size) -> NestKernel | ProductKernel | TransposingKernel:
    kind = ProductKernel if kernel.product else TransposingKernel if transposed_axes(kernel) else NestKernel
    return kind(kernel, machine, threads)


def _emit_kernel(module: _Module, name: str, kernel: Kernel) -> None:
    """Defines `name`, which does one task's share of the kernel, and `name.run`, which has all of it done."""
    threads, task, tasks = Symbol("threads"), Symbol("task"), Symbol("tasks")
    schedule = _schedule(kernel, module.machine, threads)

    def begin(header: str) -> Emitter:
        emitter = module.add(header)
        sizes = (threads, *kernel.sizes)
        emitter.bind({size: _slot(emitter.code, "%arguments", at) for at, size in enumerate(sizes)})
        for at, buffer in enumerate(kernel.buffers, len(sizes)):
            emitter.buffers[buffer] = _slot(emitter.code, "%arguments", at, "ptr")
        return emitter

    emitter = begin(f"internal void @{name}(ptr %arguments, i64 %task, i64 %tasks)")
    emitter.bind({task: Value("%task", "i64"), tasks: Value("%tasks", "i64")})
    first, last = Symbol("first"), Symbol("last")
    emitter.bind({edge: emitter((task + at) * schedule.items // tasks) for at, edge in enumerate((first, last))})
    schedule.emit(emitter, first, last)

    emitter = begin(f"void @{name}.run(ptr %team, ptr %arguments)")
    wanted = least(schedule.instructions // _TASK_INSTRUCTIONS, (threads - 1) * _TASKS_PER_THREAD)
    count = emitter(least(schedule.items, wanted))
    emitter.code.return_if(emitter.code.binary("icmp eq", emitter(schedule.items), 0))
    share = _slot(emitter.code, "%team", 0, "ptr")
    emitter.code.do(f"call void {share.name}(ptr %team, ptr @{name}, ptr %arguments, {count})")


class _Driver:
    """Emits the function that runs a segment."""

    def __init__(
        self, module: _Module, number: int, plan: Plan, frame: FrameLayout, numbers: dict[Kernel, int]
    ) -> None:
        self.module, self.plan, self.frame, self.numbers = module, plan, frame, numbers
        self.emitter = module.add(f"void @segment{number}(ptr %frame)")
        self.code = code = self.emitter.code
        self.emitter.bind({symbol: _slot(code, "%frame", at) for symbol, at in frame.sizes.items()})
        most = max((len(kernel.sizes) + len(kernel.buffers) for kernel in numbers), default=0)
        self.arguments = code.stack_memory(8 * (1 + most))
        code.store(_slot(code, "%frame", THREADS), self.arguments)

    def _address(self, buffer: Buffer) -> Value:
        base, offset = self.plan.place(buffer)
        return self.code.address(
            _slot(self.code, "%frame", self.frame.addresses[base], "ptr"), "i8", self.emitter(offset)
        )

    def _flag(self, buffer: Buffer) -> Value:
        return self.code.binary("icmp ne", self.code.load(self._address(buffer), "i8"), 0)

    def _stop_if_cancelled(self) -> None:
        address = self.code.address(Value("%frame", "ptr"), "i64", CANCELLED)
        self.code.return_if(self.code.binary("icmp ne", self.code.make(f"load volatile i64, {address}", "i64"), 0))

    def run(self, steps: Iterable[Step]) -> None:
        code, emitter = self.code, self.emitter
        for step in steps:
            self._stop_if_cancelled()
            if isinstance(step, Kernel):
                for at, value in enumerate((*map(emitter, step.sizes), *map(self._address, step.buffers)), 1):
                    code.store(value, code.address(self.arguments, "i64", at))
                code.call(f"kernel{self.numbers[step]}.run", [_slot(code, "%frame", TEAM, "ptr"), self.arguments])
            elif isinstance(step, Choose):
                flag = self._flag(step.condition)
                for condition, arm in ((flag, step.if_true), (code.binary("xor", flag, 1), step.if_false)):
                    with code.when(condition), emitter.scope({}):
                        self.run(arm)
            else:
                self._repeat(step)

    def _repeat(self, step: Repeat) -> None:
        count = self.emitter(step.counter.extent)
        if step.proceed:
            count = self.code.select(self._flag(step.proceed), count, literal(0))
        with self.code.loop(literal(0), count) as loop, self.emitter.scope({step.counter: loop.index}):
            self._stop_if_cancelled()
            self.run(step.steps)
            loop.proceed = self._flag(step.proceed) if step.proceed else None


@cache
def _team_object(target: CpuTarget) -> bytes:
    return assemble(team.source(target), target)


def compile_plan(plan: Plan, frame: FrameLayout, target: CpuTarget, progress: Progress) -> Sequence[Any]:
    """Object files, the number of segments that they define, and the thread pool's object file."""
    machine = CpuMachine(target.traits)
    kernels, numbers = distinct_kernels(plan)
    objects = []

    def finish(module: _Module) -> None:
        trace("llvm", module.text)
        objects.append(assemble(module.text(), target))

    for start in range(0, len(kernels), _KERNELS_PER_OBJECT):
        progress(start, len(kernels))
        module = _Module(machine)
        for number, kernel in enumerate(kernels[start : start + _KERNELS_PER_OBJECT], start):
            _emit_kernel(module, f"kernel{number}", kernel)
        finish(module)
    module = _Module(machine)
    for number, segment in enumerate(plan.segments):
        _Driver(module, number, plan, frame, numbers).run(segment.steps)
    finish(module)
    return objects, len(plan.segments), _team_object(target)
