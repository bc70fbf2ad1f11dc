"""From a trace to an executable."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from ..backends.device import HEADER, Progress, Target
from ..backends.frame import FrameLayout
from ..ir.index import LARGEST_SIZE, Symbol
from ..ir.kernel import Buffer, Plan, Repeat, buffers_in, every_step
from ..passes.pipeline import make_plan
from ..passes.tables import lookup_tables
from .executable import Executable, Output, Segment
from .tracing import Trace
from .weights import Weights


def _guard(trace: Trace, frame: FrameLayout) -> str:
    claims = []
    for slot, (fact, size) in enumerate(trace.facts.items(), HEADER):
        if frame.formula(size) != f"f[{slot}]":
            claims.append(f"f[{slot}] == {frame.formula(size)}")
        elif fact.is_value:
            claims.append(f"0 <= f[{slot}] <= {LARGEST_SIZE}")
    claims += (f"{frame.formula(size)} {relation} 0" for size, relation in trace.guards)
    return " and ".join(claims) or "True"


def _pack(plan: Plan, weights: Weights) -> dict[Buffer, str]:
    """The digest of each constant."""
    constants, tables = plan.constants(), lookup_tables(plan)
    digests: dict[Buffer, str] = {}
    for is_sparse in (False, True):
        arrays: dict[Buffer, Any] = {each: each.contents for each in constants if (each in tables) == is_sparse}
        digests.update(zip(arrays, weights.add(list(arrays.values()), is_sparse), strict=True))
    return digests


@contextmanager
def _without_collection() -> Iterator[None]:
    """Compiling makes millions of objects and few cycles, so looking for those would take a seventh of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collection()
def compile_trace(trace: Trace, target: Target, is_half: bool, weights: Weights, progress: Progress) -> Executable:
    program = trace.program
    plan = make_plan(program, target.machine(), target.half if is_half else None)
    given = {size: at for at, size in reversed(list(enumerate(trace.facts.values()))) if isinstance(size, Symbol)}
    frame = FrameLayout(plan, given, len(trace.facts))
    # Packing is copying and writing, which need no GIL.
    with ThreadPoolExecutor(1) as packer:
        packing = packer.submit(_pack, plan, weights)
        code = target.compile(plan, frame, progress)
        digests = packing.result()

    first_use = {
        buffer: number
        for number, segment in reversed(list(enumerate(plan.segments)))
        for step in segment.steps
        for buffer in buffers_in(step)
    }
    outputs = (
        Output(
            frame.addresses[buffer],
            tensor.element_type,
            f"({''.join(f'{frame.formula(size)},' for size in tensor.shape)})",
            first_use.get(buffer, len(plan.segments) - 1),
        )
        for buffer, tensor in zip(plan.outputs, program.results, strict=True)
    )
    segments = (
        Segment(
            frame.addresses[segment.workspace],
            frame.formula(segment.workspace.length),
            None if segment.measures is None else frame.sizes[segment.measures],
        )
        for segment in plan.segments
    )
    return Executable(
        ranks=tuple(tensor.rank for tensor in program.parameters),
        facts={fact: size if isinstance(size, int) else None for fact, size in trace.facts.items()},
        guard=_guard(trace, frame),
        frame_length=frame.length,
        input_slots=tuple(frame.addresses[buffer] for buffer in plan.inputs),
        outputs=tuple(outputs),
        status_slot=frame.addresses[plan.status],
        segments=tuple(segments),
        constants={frame.addresses[buffer]: digest for buffer, digest in digests.items()},
        locations={digest: weights.locations[digest] for digest in digests.values()},
        messages=tuple(plan.messages),
        has_loops=any(isinstance(step, Repeat) for segment in plan.segments for step in every_step(segment.steps)),
        code=code,
    )
