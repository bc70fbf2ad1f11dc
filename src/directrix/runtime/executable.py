"""One compiled variant of a model, as the cache stores it.

A call is summed up by its facts: every dimension of every input, then the few input values that tracing looked at.
They are copied into the frame, and all formulas here are Python source over that frame, `f`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..ir.dtypes import ElementType


class Fact(NamedTuple):
    """A dimension of an input or, with `is_value`, one of its elements."""

    input: int
    position: int
    is_value: bool = False


class Output(NamedTuple):
    slot: int
    dtype: ElementType
    shape: str
    segment: int  # Its size is known when this segment starts.


class Segment(NamedTuple):
    workspace_slot: int
    workspace_bytes: str
    measure_slot: int | None


class Location(NamedTuple):
    """Where a constant lies: at `offset` in the blob with this digest."""

    blob: str
    offset: int


@dataclass(frozen=True, eq=False)
class Executable:
    ranks: tuple[int, ...]
    # The value that each fact is specialised on, or None where it is a run-time argument.
    facts: Mapping[Fact, int | None]
    guard: str
    frame_length: int
    input_slots: tuple[int, ...]
    outputs: tuple[Output, ...]
    status_slot: int
    segments: tuple[Segment, ...]
    constants: Mapping[int, str]  # Slot: digest.
    locations: Mapping[str, Location]
    messages: tuple[str, ...]
    has_loops: bool
    code: Any
