"""What the kinds of kernel have in common."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from ...ir.expr import free, substitute
from ...ir.index import Axis, Shape, Size, nonnegative, slope
from ...ir.kernel import Buffer, Kernel, Read, reads_outside_loops
from ...ir.loops import Looping
from ...ir.scalar import Lookup
from ...passes.inline import contains
from ...passes.legalize import legalized
from .expressions import Emitter
from .instructions import approximated
from .target import ALIGNMENT


@dataclass(frozen=True, eq=False)
class Descriptor:
    """A strided array within a buffer, which the copy engine moves in blocks. It reads zeros past the array's ends."""

    buffer: Buffer
    start: Size
    axes: tuple[Axis, ...]
    strides: Shape
    block: tuple[int, ...]

    @staticmethod
    def of(buffer: Buffer, offset: Size, block: dict[Axis, int]) -> Descriptor | None:
        """If the engine can reach `offset`. The last two axes in `block` are the rows and columns of a matrix."""
        axes = tuple(axis for axis in block if axis in free(offset))
        strides: Any = tuple(slope(offset, axis) for axis in axes)
        if axes[-2:] != tuple(block)[-2:] or strides[-1] != 1 or None in strides or not free(*strides).isdisjoint(axes):
            return None
        start = substitute(offset, dict.fromkeys(axes, 0))
        steps = (size * buffer.dtype.bytes for size in (start, axes[-1].extent, *strides[:-1]))
        if contains([offset], Lookup) or not all(nonnegative(step) and step % ALIGNMENT == 0 for step in steps):
            return None
        return Descriptor(buffer, start, axes, strides, tuple(block[axis] for axis in axes))


def outer_reads(exprs: Iterable[Any]) -> list[Read]:
    """The reads that wait for no loop. Those of constants come first, as they need not wait for the last kernel."""
    found = reads_outside_loops(exprs)
    return sorted(
        (read for read in found if not contains([read], Looping)), key=lambda read: read.buffer.contents is None
    )


class Schedule:
    """How a kernel is divided among programs. Twins whose schedules have the same `form` share their code."""

    programs: Size
    warps: int
    stages = 1
    form: Hashable

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        # What the kernel takes, in order.
        self.arguments: list[Buffer | Size | Descriptor] = [*kernel.buffers, *kernel.sizes]

    def legal(self, exprs: Iterable[Any]) -> list[Any]:
        """`exprs` in operations that the GPU has."""
        is_coarse = all(store.buffer.dtype.is_half for store in self.kernel.stores)
        return list(legalized(approximated(exprs) if is_coarse else exprs))

    def emit(self, emitter: Emitter, program: str) -> None:
        raise NotImplementedError
