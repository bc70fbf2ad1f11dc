"""Packs a segment's temporaries into one workspace, in which a slot is reused once its buffer is dead."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from functools import reduce

from ..ir.index import Size, ceil_div, greatest, typical
from ..ir.kernel import Buffer, Plan, Step, buffers_in

ALIGNMENT = 128


@dataclass(eq=False)
class _Slot:
    tenants: list[Buffer] = field(default_factory=list)
    estimate: int = 0


def _bytes(buffer: Buffer) -> Size:
    return buffer.length * buffer.dtype.bytes


def _take(vacant: list[_Slot], estimate: int) -> _Slot | None:
    """The tightest slot that is large enough, else the largest; of equals, the one still warm in the cache."""
    if not vacant:
        return None
    slot = min(reversed(vacant), key=lambda slot: (slot.estimate < estimate, abs(slot.estimate - estimate)))
    vacant.remove(slot)
    return slot


def plan_memory(plan: Plan) -> Plan:
    steps = [step for segment in plan.segments for step in segment.steps]
    used = {step: list(dict.fromkeys(buffers_in(step))) for step in steps}
    dies_after: dict[Step, list[Buffer]] = defaultdict(list)
    for buffer, last in {buffer: step for step in steps for buffer in used[step]}.items():
        dies_after[last].append(buffer)

    placed = {*plan.inputs, *plan.outputs, plan.status}
    for segment in plan.segments:
        homes: dict[Buffer, _Slot] = {}
        vacant: list[_Slot] = []
        for step in segment.steps:
            for buffer in used[step]:
                if buffer not in placed and buffer.contents is None:
                    estimate = typical(_bytes(buffer))
                    slot = homes[buffer] = _take(vacant, estimate) or _Slot()
                    slot.tenants.append(buffer)
                    slot.estimate = max(slot.estimate, estimate)
                    placed.add(buffer)
            vacant += (homes[buffer] for buffer in dies_after[step] if buffer in homes)
        end: Size = 0
        for slot in dict.fromkeys(homes.values()):
            plan.places.update(dict.fromkeys(slot.tenants, (segment.workspace, end)))
            end = end + ceil_div(reduce(greatest, dict.fromkeys(map(_bytes, slot.tenants))), ALIGNMENT) * ALIGNMENT
        segment.workspace.length = end
    return plan
