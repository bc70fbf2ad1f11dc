"""Packs a segment's temporaries into one workspace, in which a slot is reused once its buffer is dead."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..ir.dtypes import ALIGNMENT
from ..ir.index import Size, ceil_div, greatest, typical
from ..ir.kernel import Buffer, Plan, Spread, Step, buffers_in, every_step


@dataclass(eq=False)
class _Slot:
    tenants: list[Buffer] = field(default_factory=list)
    estimate: int = 0


def _bytes(buffer: Buffer) -> Size:
    return buffer.length * buffer.dtype.bytes


def _largest(sizes: Sequence[Size]) -> Size:
    """By halves, which keeps the formula shallow."""
    half = len(sizes) // 2
    return greatest(_largest(sizes[:half]), _largest(sizes[half:])) if half else sizes[0]


def _take(vacant: dict[int, list[_Slot]], estimate: int) -> _Slot | None:
    """The tightest slot that is large enough, else the largest; of equals, the one still warm in the cache."""
    if not vacant:
        return None
    best = min(vacant, key=lambda size: (size < estimate, abs(size - estimate)))
    slot = vacant[best].pop()
    if not vacant[best]:
        del vacant[best]
    return slot


def _last_uses(steps: Sequence[Step]) -> dict[Buffer, Step]:
    return {buffer: step for step in steps for buffer in buffers_in(step)}


def _pack(steps: Sequence[Step], unplaced: set[Buffer], last: dict[Buffer, Step]) -> tuple[dict[Buffer, Size], Size]:
    """The offset of each unplaced buffer that `steps` use, and the bytes that they all take."""
    homes: dict[Buffer, _Slot] = {}
    vacant: dict[int, list[_Slot]] = {}  # By their estimates, of which there are few.
    for step in steps:
        used = dict.fromkeys(buffers_in(step))
        for buffer in filter(unplaced.__contains__, used):
            estimate = typical(_bytes(buffer))
            slot = homes[buffer] = _take(vacant, estimate) or _Slot()
            slot.tenants.append(buffer)
            slot.estimate = max(slot.estimate, estimate)
            unplaced.remove(buffer)
        for slot in (homes[buffer] for buffer in used if buffer in homes and last[buffer] is step):
            vacant.setdefault(slot.estimate, []).append(slot)
    offsets: dict[Buffer, Size] = {}
    end: Size = 0
    for slot in dict.fromkeys(homes.values()):
        offsets.update(dict.fromkeys(slot.tenants, end))
        end = end + ceil_div(_largest(list(dict.fromkeys(map(_bytes, slot.tenants)))), ALIGNMENT) * ALIGNMENT
    return offsets, end


def plan_memory(plan: Plan) -> Plan:
    steps = [step for segment in plan.segments for step in segment.steps]
    in_scratch: dict[Buffer, tuple[Buffer, Size]] = {}
    for spread in (step for step in every_step(steps) if isinstance(step, Spread)):
        offsets, each = _pack(spread.steps, set(spread.private), _last_uses(spread.steps))
        spread.scratch.length = each * plan.threads
        in_scratch.update((buffer, (spread.scratch, each * plan.thread + at)) for buffer, at in offsets.items())

    last = _last_uses(steps)
    unplaced = {buffer for buffer in last if buffer.contents is None} - {*plan.inputs, *plan.outputs, plan.status}
    for segment in plan.segments:
        offsets, segment.workspace.length = _pack(segment.steps, unplaced, last)
        plan.places.update((buffer, (segment.workspace, offset)) for buffer, offset in offsets.items())
    for buffer, (scratch, offset) in in_scratch.items():
        workspace, start = plan.places[scratch]
        plan.places[buffer] = workspace, start + offset
    return plan
