"""The positions of a plan's sizes and addresses in its frame."""

from __future__ import annotations

from collections.abc import Mapping

from ..ir.index import Size, Symbol, format_index
from ..ir.kernel import Plan
from .device import HEADER, THREADS


class FrameLayout:
    """`given` numbers the symbols that the call supplies, out of `count` values that it copies into the frame."""

    def __init__(self, plan: Plan, given: Mapping[Symbol, int], count: int) -> None:
        self.sizes = {symbol: HEADER + at for symbol, at in given.items()}
        self.sizes[plan.threads] = THREADS
        measured = [segment.measures for segment in plan.segments if segment.measures is not None]
        self.sizes.update((symbol, HEADER + count + at) for at, symbol in enumerate(measured))
        workspaces = [segment.workspace for segment in plan.segments]
        buffers = dict.fromkeys([*plan.inputs, *plan.outputs, plan.status, *workspaces, *plan.constants()])
        first = HEADER + count + len(measured)
        self.addresses = {buffer: first + at for at, buffer in enumerate(buffers)}
        self.length = first + len(buffers)

    def formula(self, size: Size) -> str:
        """Python source for `size`, over a frame called `f`. Loop counters are named by their serial."""
        return format_index(size, lambda atom: f"f[{self.sizes[atom]}]" if atom in self.sizes else f"i{atom.serial}")
