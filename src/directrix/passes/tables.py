"""Finds the constants of which a call reads only a few rows, such as a vocabulary's embeddings."""

from __future__ import annotations

from ..ir.index import terms
from ..ir.kernel import Buffer, Plan, Read
from ..ir.scalar import Lookup

_SMALLEST_TABLE = 1 << 22  # Bytes.
# Shorter rows are read in greater numbers, and longer ones are streamed. Both do better in large pages.
_ROW_BYTES = range(1 << 10, 1 << 16)


def _picks_a_row(read: Read) -> bool:
    steps = (step for atoms, step in terms(read.offset).items() if any(isinstance(atom, Lookup) for atom in atoms))
    return any(step * read.dtype.bytes in _ROW_BYTES for step in steps)


def lookup_tables(plan: Plan) -> set[Buffer]:
    reads = [read for kernel in plan.kernels() for read in kernel.reads]
    large = [read for read in reads if (data := read.buffer.contents) is not None and data.nbytes >= _SMALLEST_TABLE]
    return {read.buffer for read in large} - {read.buffer for read in large if not _picks_a_row(read)}
