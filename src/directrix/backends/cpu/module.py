"""A plan as one LLVM module: a function for each distinct kernel, and for each segment one that calls them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import Any, NamedTuple

from ...ir.index import Axis, Size, Symbol, least
from ...ir.kernel import Buffer, Choose, Kernel, Plan, Repeat, Spread, Step
from ...ir.scalar import reaches
from ...passes.legalize import legalize
from ...passes.pipeline import trace
from ..device import CANCELLED, TEAM, Progress
from ..distinct import distinct_kernels
from ..frame import FrameLayout
from . import team
from .assembler import Function, Value, literal
from .exponentials import with_short_exponentials
from .expressions import ZEROS_BYTES, Emitter
from .jit import assemble
from .nests import NestKernel
from .products import ProductKernel
from .target import CpuTarget
from .tiles import CpuMachine
from .transposes import TransposingKernel, in_words, transposed_axes

_TASK_INSTRUCTIONS = 6000  # Less work than this is not worth handing to another thread.
_TASKS_PER_THREAD = 16
_ENOUGH_ROUNDS = 8
_KERNELS_PER_OBJECT = 8
_STEPS_PER_FUNCTION = 256  # LLVM's register allocation is quadratic in a function's length.


class _Program(NamedTuple):
    plan: Plan
    frame: FrameLayout
    numbers: dict[Kernel, int]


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
    kernel = legalize(with_short_exponentials(kernel) if "avx512f" in machine.traits.needs else kernel)
    kind = ProductKernel if kernel.product else TransposingKernel if transposed_axes(kernel) else NestKernel
    return kind(kernel, machine, threads)


def _share_of(emitter: Emitter, items: Size) -> tuple[Size, Size]:
    """In a function that does one of several tasks: its first item, and the one after its last."""
    task, tasks, first, last = map(Symbol, ("task", "tasks", "first", "last"))
    emitter.bind({task: Value("%task", "i64"), tasks: Value("%tasks", "i64")})
    emitter.bind({edge: emitter((task + at) * items // tasks) for at, edge in enumerate((first, last))})
    return first, last


def _share_out(emitter: Emitter, team: Value, function: str, arguments: Value, items: Size, tasks: Size) -> None:
    with emitter.when(reaches(items, 1)):
        share, count = _slot(emitter.code, team.name, 0, "ptr"), emitter(least(items, tasks))
        emitter.code.do(f"call void {share.name}({team}, ptr @{function}, {arguments}, {count})")


def _emit_kernel(module: _Module, name: str, kernel: Kernel) -> None:
    """Defines `name`, which does one task's share of the kernel, and `name.run`, which has all of it done."""
    threads, kernel = Symbol("threads"), in_words(kernel)
    schedule = _schedule(kernel, module.machine, threads)

    def begin(header: str) -> Emitter:
        emitter = module.add(header)
        sizes = (threads, *kernel.sizes)
        emitter.bind({size: _slot(emitter.code, "%arguments", at) for at, size in enumerate(sizes)})
        for at, buffer in enumerate(kernel.buffers, len(sizes)):
            emitter.buffers[buffer] = _slot(emitter.code, "%arguments", at, "ptr")
        return emitter

    emitter = begin(f"internal void @{name}(ptr %arguments, i64 %task, i64 %tasks, i64 %thread)")
    first, last = _share_of(emitter, schedule.items)
    schedule.emit(emitter, first, last)

    emitter = begin(f"void @{name}.run(ptr %team, ptr %arguments)")
    wanted = least(schedule.instructions // _TASK_INSTRUCTIONS, (threads - 1) * _TASKS_PER_THREAD)
    _share_out(emitter, Value("%team", "ptr"), name, Value("%arguments", "ptr"), schedule.items, wanted)


class _Driver:
    """Emits a function that runs steps. `emitter` has begun it."""

    def __init__(self, module: _Module, emitter: Emitter, frame: Value, program: _Program) -> None:
        self.module, self.emitter, self.code, self.address, self.program = module, emitter, emitter.code, frame, program
        self.plan, self.frame, self.numbers = program
        emitter.bind({symbol: _slot(self.code, frame.name, at) for symbol, at in self.frame.sizes.items()})
        most = max((len(kernel.sizes) + len(kernel.buffers) for kernel in self.numbers), default=0)
        self.arguments = self.code.stack_memory(8 * (1 + most))
        self.threads = emitter(self.plan.threads)
        self.counters: list[Axis] = []

    def _field(self, position: int) -> Value:
        return _slot(self.code, self.address.name, position, "ptr")

    def _pass(self, values: Iterable[Value], memory: Value) -> Value:
        for at, value in enumerate(values):
            self.code.store(value, self.code.address(memory, "i64", at))
        return memory

    def _address(self, buffer: Buffer) -> Value:
        base, offset = self.plan.place(buffer)
        return self.code.address(self._field(self.frame.addresses[base]), "i8", self.emitter(offset))

    def _flag(self, buffer: Buffer) -> Value:
        return self.code.binary("icmp ne", self.code.load(self._address(buffer), "i8"), 0)

    def _stop_if_cancelled(self) -> None:
        address = self.code.address(self.address, "i64", CANCELLED)
        self.code.return_if(self.code.binary("icmp ne", self.code.make(f"load volatile i64, {address}", "i64"), 0))

    def run(self, steps: Iterable[Step]) -> Any:
        code, emitter = self.code, self.emitter
        for step in steps:
            self._stop_if_cancelled()
            if isinstance(step, Kernel):
                values = (self.threads, *map(emitter, step.sizes), *map(self._address, step.buffers))
                code.call(f"kernel{self.numbers[step]}.run", [self._field(TEAM), self._pass(values, self.arguments)])
            elif isinstance(step, Spread):
                self._spread(step)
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
            self.counters.append(step.counter)
            self.run(step.steps)
            self.counters.pop()
            loop.proceed = self._flag(step.proceed) if step.proceed else None

    def _spread(self, step: Spread) -> None:
        """The threads take whole rounds. If there are too few for that, they share each kernel as usual."""
        name, rounds, threads = f"spread{len(self.module.functions)}", step.counter.extent, self.plan.threads
        task = self.module.add(f"internal void @{name}(ptr %arguments, i64 %task, i64 %tasks, i64 %thread)")
        inner = _Driver(self.module, task, _slot(task.code, "%arguments", 0, "ptr"), self.program)
        task.bind({counter: _slot(task.code, "%arguments", at) for at, counter in enumerate(self.counters, 1)})
        task.bind({self.plan.thread: Value("%thread", "i64")})
        inner.threads = task.code.select(
            task.code.binary("icmp eq", Value("%tasks", "i64"), 1), inner.threads, literal(1)
        )
        task.loop(step.counter, (), lambda *_: inner.run(step.steps) or [], span=_share_of(task, rounds))

        given = (self.address, *map(self.emitter, self.counters))
        arguments = self._pass(given, self.code.stack_memory(8 * len(given)))
        is_balanced = least(least(threads - 1, rounds // least(2 * threads, _ENOUGH_ROUNDS)), 1)
        _share_out(self.emitter, self._field(TEAM), name, arguments, rounds, is_balanced * threads * _TASKS_PER_THREAD)


@cache
def _team_object(target: CpuTarget) -> bytes:
    return assemble(team.source(target), target)


def _modules(plan: Plan, frame: FrameLayout, machine: CpuMachine, progress: Progress) -> Iterator[_Module]:
    kernels, numbers = distinct_kernels(plan)
    for start in range(0, len(kernels), _KERNELS_PER_OBJECT):
        progress(start, len(kernels))
        module = _Module(machine)
        for number, kernel in enumerate(kernels[start : start + _KERNELS_PER_OBJECT], start):
            _emit_kernel(module, f"kernel{number}", kernel)
        yield module
    module = _Module(machine)
    for number, segment in enumerate(plan.segments):
        emitter = module.add(f"void @segment{number}(ptr %frame)")
        for start in range(0, len(segment.steps), _STEPS_PER_FUNCTION):
            emitter.code.do(f"call void @segment{number}.{start}(ptr %frame)")
            part = module.add(f"internal void @segment{number}.{start}(ptr %frame)")
            driver = _Driver(module, part, Value("%frame", "ptr"), _Program(plan, frame, numbers))
            driver.run(segment.steps[start : start + _STEPS_PER_FUNCTION])
    yield module


def compile_plan(plan: Plan, frame: FrameLayout, target: CpuTarget, progress: Progress) -> Sequence[Any]:
    """Object files, the number of segments that they define, and the thread pool's object file."""
    objects: list[Future[bytes]] = []
    # LLVM needs no GIL, so it works on one module while the next is written.
    with ThreadPoolExecutor(1) as assembler:
        for module in _modules(plan, frame, CpuMachine(target.traits), progress):
            trace("llvm", module.text)
            wait(objects[-2:-1])  # A short queue lets Ctrl-C through.
            objects.append(assembler.submit(assemble, module.text(), target))
    return [each.result() for each in objects], len(plan.segments), _team_object(target)
