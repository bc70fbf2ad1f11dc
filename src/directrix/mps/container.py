"""Where a .pte file keeps its bytes: inside the FlatBuffer, or in the segments after it."""

from __future__ import annotations

from .. import flat
from ..ir.errors import Error
from .checks import entry
from .program_schema import EXTENDED_HEADER, EXTENDED_IDENTIFIER, PROGRAM

_NEWEST_VERSION = 0
_INLINE, _IN_SEGMENT = 0, 1


class Container:
    def __init__(self, data: memoryview) -> None:
        size, base = len(data), 0
        if data[8:12] == EXTENDED_IDENTIFIER:
            _, _, size, base = EXTENDED_HEADER.unpack(flat.span(data, 0, EXTENDED_HEADER.size, "the header"))
        self.program = flat.read(flat.span(data, 0, size, "the program"), PROGRAM)
        if self.program.version > _NEWEST_VERSION:
            raise Error(f"it has the schema version {self.program.version}; the newest known is {_NEWEST_VERSION}")
        if not base and any(segment.size for segment in self.program.segments):
            raise Error("it lists segments, but its header does not say where they start")
        self._segments = [
            flat.span(data, base + segment.offset, segment.size, f"segment {number}") if segment.size else data[:0]
            for number, segment in enumerate(self.program.segments)
        ]

    def _from_offset(self, offsets: flat.Record, number: int) -> memoryview:
        return entry(self._segments, offsets.segment_index, "segment")[entry(offsets.offsets, number, "buffer") :]

    def constant(self, number: int) -> memoryview:
        """This and `initial_value` run on to the end of their segment."""
        offsets = self.program.constant_segment
        if offsets and offsets.offsets:
            return self._from_offset(offsets, number)
        return entry(self.program.constant_buffer, number, "buffer").storage

    def initial_value(self, segment: int, number: int) -> memoryview:
        return self._from_offset(entry(self.program.mutable_data_segments, segment, "mutable segment"), number)

    def delegate(self, reference: flat.Record | None) -> memoryview:
        if reference is None or reference.location not in (_INLINE, _IN_SEGMENT):
            raise Error("it does not say where its data is")
        if reference.location == _IN_SEGMENT:
            return entry(self._segments, reference.index, "segment")
        return entry(self.program.backend_delegate_data, reference.index, "inline buffer").storage
