"""Reads and writes FlatBuffers whose schemas are described as data.

    POINT = Table("Point", x=FLOAT32, y=FLOAT32, label=STRING)
    PATH = Table("Path", points=Vector(POINT))
    read(write(PATH(points=[POINT(x=1.0)]), PATH), PATH).points[0].x

Reading decodes the whole buffer and checks every offset and length on the way, so what it returns is plain data.
An absent number is its default, an absent vector is empty, and an absent string, table, struct or union is None.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

from flatbuffers import Builder, number_types

from .ir.errors import Error, explaining

DEEPEST = 64  # Tables inside tables.
STEPS_PER_BYTE = 16  # Parts may be shared, so without a limit a small buffer could decode to an enormous tree.


class Record(SimpleNamespace):
    """A table or struct. `vars` gives its fields, and `kind` is its name in the schema."""

    __slots__ = ("kind",)
    kind: str

    def __init__(self, kind: str, /, **fields: Any) -> None:
        super().__init__(**fields)
        self.kind = kind


def span(data: memoryview, start: int, size: int, what: str) -> memoryview:
    """`size` bytes of `data`, which must hold them."""
    if start < 0 or size < 0 or start + size > len(data):
        raise Error(f"{what} needs bytes {start} to {start + size}, but there are only {len(data)}")
    return data[start : start + size]


class _Source:
    def __init__(self, data: memoryview) -> None:
        self.data, self.steps, self.depth = data, STEPS_PER_BYTE * len(data), 0

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise Error("the buffer refers to its own parts too often")

    def follow(self, at: int) -> int:
        return at + UINT32.read(self, at)

    def elements(self, at: int, size: int) -> tuple[int, memoryview]:
        """Where the elements of the vector at `at` start, and their bytes."""
        return at + 4, span(self.data, at + 4, UINT32.read(self, at) * size, "a vector")


class Type:
    """Values are stored out of line and reached by an offset, unless the type is `inline`."""

    inline, size, alignment = False, 4, 4
    default: Any = None

    def read(self, source: _Source, at: int) -> Any:
        raise NotImplementedError

    def write(self, builder: Builder, value: Any) -> int:
        """Prepends `value`, and returns its offset."""
        raise NotImplementedError

    def read_member(self, source: _Source, at: int) -> Any:
        return self.read(source, at if self.inline else source.follow(at))

    def prepare(self, builder: Builder, value: Any) -> Callable[[], Any]:
        """Writes what must precede the enclosing table or vector, and returns how to write the member itself."""
        if self.inline:
            return lambda: self.write(builder, value)
        offset = self.write(builder, value)
        return lambda: builder.PrependUOffsetTRelative(offset)


@dataclass
class Number(Type):
    flags: Any
    default: Any = 0
    inline = True

    def __post_init__(self) -> None:
        self.size = self.alignment = self.flags.bytewidth

    def defaulting(self, default: Any) -> Number:
        return replace(self, default=default)

    def read(self, source: _Source, at: int) -> Any:
        return self.flags.packer_type.unpack(span(source.data, at, self.size, "a number"))[0]

    def write(self, builder: Builder, value: Any) -> int:
        try:
            builder.Prepend(self.flags, value)
        except (TypeError, OverflowError, struct.error):
            raise Error(f"{value!r} is not a value of type {self.flags.name}") from None
        return builder.Offset()


BOOL = Number(number_types.BoolFlags, False)
INT8, INT16, INT32, INT64 = (Number(getattr(number_types, f"Int{bits}Flags")) for bits in (8, 16, 32, 64))
UINT8, UINT16, UINT32, UINT64 = (Number(getattr(number_types, f"Uint{bits}Flags")) for bits in (8, 16, 32, 64))
FLOAT32, FLOAT64 = Number(number_types.Float32Flags, 0.0), Number(number_types.Float64Flags, 0.0)


class _Bytes(Type):
    """A vector of bytes, read as a view of the buffer."""

    default = memoryview(b"")

    def read(self, source: _Source, at: int) -> Any:
        return source.elements(at, 1)[1]

    def write(self, builder: Builder, value: Any) -> int:
        return builder.CreateByteVector(bytes(value))


class _String(Type):
    def read(self, source: _Source, at: int) -> Any:
        text = source.elements(at, 1)[1]
        source.spend(len(text))
        return str(text, "utf-8", "backslashreplace")

    def write(self, builder: Builder, value: Any) -> int:
        if not isinstance(value, str):
            raise Error(f"{value!r} is not a string")
        return builder.CreateString(value)


BYTES, STRING = _Bytes(), _String()


@dataclass
class Vector(Type):
    """Read as a tuple. `require_length` may refuse it before any element is read."""

    element: Type
    require_length: Callable[[int], None] | None = None
    default = ()

    def read(self, source: _Source, at: int) -> Any:
        size = self.element.size
        start, data = source.elements(at, size)
        if self.require_length:
            self.require_length(len(data) // size)
        source.spend(len(data) // size)
        if isinstance(self.element, Number):
            return tuple(number for (number,) in self.element.flags.packer_type.iter_unpack(data))
        return tuple(self.element.read_member(source, at) for at in range(start, start + len(data), size))

    def write(self, builder: Builder, value: Any) -> int:
        if not hasattr(value, "__len__"):
            raise Error(f"{value!r} is not a sequence")
        members = [self.element.prepare(builder, element) for element in value]
        builder.StartVector(self.element.size, len(members), self.element.alignment)
        for write_member in reversed(members):
            write_member()
        return builder.EndVector()


class _Composite(Type):
    def __init__(self, name: str, /, **fields: Type) -> None:
        self.name, self.fields = name, fields

    def __call__(self, **values: Any) -> Record:
        """A record with these values, and defaults for the other fields."""
        for name in values.keys() - self.fields.keys():
            raise Error(f"{self.name} has no field '{name}'; its fields are {', '.join(self.fields)}")
        return Record(self.name, **{name: values.get(name, field.default) for name, field in self.fields.items()})


class Struct(_Composite):
    """Numbers and structs at fixed, naturally aligned places."""

    inline = True

    def __init__(self, name: str, /, **fields: Type) -> None:
        super().__init__(name, **fields)
        self.alignment = max(field.alignment for field in fields.values())
        self.offsets, end = {}, 0
        for key, field in fields.items():
            self.offsets[key] = end + -end % field.alignment
            end = self.offsets[key] + field.size
        self.size = end + -end % self.alignment

    def read(self, source: _Source, at: int) -> Any:
        return self(**{name: field.read(source, at + self.offsets[name]) for name, field in self.fields.items()})

    def write(self, builder: Builder, value: Any) -> int:
        builder.Prep(self.alignment, self.size)
        end = self.size
        for name, field in reversed(self.fields.items()):
            builder.Pad(end - self.offsets[name] - field.size)
            field.write(builder, getattr(value, name))
            end = self.offsets[name]
        return builder.Offset()


class Union(Type):
    """A table's field that holds one of several tables or structs. Listed members have the tags 1, 2, 3..."""

    def __init__(self, members: Sequence[_Composite] | Mapping[int, _Composite]) -> None:
        self.members = dict(members if isinstance(members, Mapping) else enumerate(members, 1))
        self.tags = {member.name: tag for tag, member in self.members.items()}

    def member(self, tag: int) -> _Composite:
        if tag not in self.members:
            raise Error(f"the tag {tag} is unknown")
        return self.members[tag]

    def write(self, builder: Builder, value: Any) -> int:
        return self.members[self.tags[value.kind]].write(builder, value)


class Table(_Composite):
    """Fields are in slot order, and a union takes two slots. A recursive schema adds to `fields` afterwards."""

    def _slots(self) -> Iterator[tuple[int, str, Type]]:
        slot = -1
        for name, field in self.fields.items():
            slot += 2 if isinstance(field, Union) else 1
            yield slot, name, field

    def read(self, source: _Source, at: int) -> Any:
        source.spend(1 + len(self.fields))
        source.depth += 1
        if source.depth > DEEPEST:
            raise Error(f"tables are nested more than {DEEPEST} deep")
        vtable = at - INT32.read(source, at)
        entries = (UINT16.read(source, vtable) - 4) // 2

        def place(slot: int) -> int | None:
            offset = UINT16.read(source, vtable + 4 + 2 * slot) if slot < entries else 0
            return at + offset if offset else None

        values = {}
        for slot, name, field in self._slots():
            try:
                if (member := place(slot)) is None:
                    values[name] = field.default
                elif isinstance(field, Union):
                    tag = 0 if (tag_at := place(slot - 1)) is None else UINT8.read(source, tag_at)
                    values[name] = field.member(tag).read(source, source.follow(member)) if tag else None
                else:
                    values[name] = field.read_member(source, member)
            except Error as error:  # `explaining` would cost a generator for every field.
                raise Error(f"{self.name}.{name}: {error}") from None
        source.depth -= 1
        return Record(self.name, **values)

    def write(self, builder: Builder, value: Any) -> int:
        members = []
        for slot, name, field in self._slots():
            if (content := getattr(value, name)) is not field.default:
                with explaining(f"{self.name}.{name}"):
                    members.append((slot, name, field.prepare(builder, content)))
                if isinstance(field, Union):
                    members.append((slot - 1, name, UINT8.prepare(builder, field.tags[content.kind])))
        builder.StartObject(2 * len(self.fields))
        for slot, name, write_member in members:
            with explaining(f"{self.name}.{name}"):
                write_member()
            builder.Slot(slot)
        return builder.EndObject()


def read(data: bytes | memoryview, root: Table, *, size_prefixed: bool = False) -> Record:
    view = memoryview(data)
    if size_prefixed:
        view = span(view, 4, UINT32.read(_Source(view), 0), "the size-prefixed buffer")
    return root.read_member(_Source(view), 0)


def write(record: Record, root: Table, identifier: bytes | None = None, *, size_prefixed: bool = False) -> bytes:
    builder = Builder()
    (builder.FinishSizePrefixed if size_prefixed else builder.Finish)(root.write(builder, record), identifier)
    return bytes(builder.Output())
