"""The Triton source of one launch."""

from __future__ import annotations

from typing import NamedTuple

from ...ir.dtypes import DType
from ...ir.kernel import Buffer
from ...passes.pipeline import trace
from .bundles import Bundle
from .expressions import Emitter
from .schedule import Descriptor, Schedule
from .target import HOPPER

# `take_turn` waits for the kernel ahead to end, and then lets the one behind start. In `prefetch`, the first thread of
# each program asks for its share of a buffer to be brought into the L2 cache.
_PRELUDE = """import triton
import triton.language as tl
@triton.jit
def take_turn():
    tl.inline_asm_elementwise(
        "griddepcontrol.wait; griddepcontrol.launch_dependents; // $0", "=r", [], tl.int32, False, 1)
@triton.jit
def prefetch(address, size):
    share = (tl.cast(size, tl.int32) // 1024 // tl.num_programs(0) + 1) * 1024
    start = tl.program_id(0).to(tl.int64) * share
    count = tl.minimum(tl.maximum(size - start, 0), share).to(tl.int32)
    tl.inline_asm_elementwise(
        "{ .reg .pred p; mov.u32 $0, %tid.x; setp.eq.u32 p, $0, 0; setp.gt.and.s32 p, $2, 0, p;"
        "@p cp.async.bulk.prefetch.L2.global [$1], $2; }",
        "=&r,l,r", [address + start, count], tl.int32, False, 1)"""


class KernelSource(NamedTuple):
    """`text` defines a function called `kernel`, whose `parameters` map names to Triton's types."""

    text: str
    parameters: dict[str, str]
    warps: int
    stages: int


def _type(dtype: DType) -> str:
    prefix = "bf" if dtype is DType.BFLOAT16 else {"f": "fp", "b": "u"}.get(dtype.kind, dtype.kind)
    return f"{prefix}{dtype.bits}"


def source_of(bundle: Bundle, prefetches: int, capability: int, is_narrow: bool) -> KernelSource:
    """It takes the address and size of each prefetch, each later kernel's first program, and their arguments."""
    emitter = Emitter(is_narrow)
    parameters: dict[str, str] = {}

    def parameter(kind: str) -> str:
        parameters[name := f"p{len(parameters)}"] = kind
        return name

    def member(schedule: Schedule, program: str) -> None:
        for argument in schedule.arguments:
            if isinstance(argument, Buffer):
                emitter.names[argument] = parameter(f"*{_type(argument.dtype)}")
            elif isinstance(argument, Descriptor):
                emitter.names[argument] = parameter(f"tensordesc<{_type(argument.buffer.dtype)}{list(argument.block)}>")
            else:
                emitter.bind({argument: emitter.index(parameter("i64"))})
        emitter.is_early = capability >= HOPPER
        schedule.emit(emitter, program)

    for _ in range(prefetches):
        emitter.do(f"prefetch({parameter('i64')}, {parameter('i64')})")
    program = emitter.index("tl.program_id(0)")
    if len(bundle) == 1:
        member(bundle[0], program)
    else:
        ends = [emitter.index(parameter("i64")) for _ in bundle[1:]]
        headings = [f"{'elif' if at else 'if'} {program} < {end}:" for at, end in enumerate(ends)]
        for schedule, start, heading in zip(bundle, ["0", *ends], [*headings, "else:"], strict=True):
            with emitter.under(heading):
                member(schedule, emitter.let(f"{program} - {start}"))
    helpers = (line for helper in emitter.helpers.values() for line in helper)
    text = "\n".join((_PRELUDE, *helpers, "@triton.jit", f"def kernel({', '.join(parameters)}):", *emitter.lines, ""))
    trace("triton", lambda: text)
    return KernelSource(text, parameters, max(schedule.warps for schedule in bundle), bundle[0].stages)
