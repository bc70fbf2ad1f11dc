"""How a shader sees a resource's bytes, by Direct3D's rules: constant buffers' packing, and typed buffers' formats.

Slang lays these out differently on each device, and its CPU and CUDA devices have no typed buffers, so the bytes are
converted on their way in and out.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..directml.json_entries import Entry
from ..ir.errors import Error

REGISTER = 16
_KINDS = {"FLOAT": "f", "UINT": "u", "SINT": "i", "UNORM": "u", "SNORM": "i"}
# The DXGI formats whose channels are alike and whole bytes.
FORMATS = [
    "".join(f"{channel}{bits}" for channel in "RGBA"[:channels]) + f"_{kind}"
    for bits in (32, 16, 8)
    for channels in (1, 2, 3, 4)
    for kind in _KINDS
    if (channels != 3 or bits == 32) and (bits, kind[1:]) not in ((8, "LOAT"), (32, "NORM"))
]
FORMAT_PREFIX = "DXGI_FORMAT_"


def _rounded_up(offset: int, step: int = REGISTER) -> int:
    return offset + -offset % step


def scalar_type(kind: Any) -> np.dtype:
    """Of a scalar, vector or matrix. A bool takes 32 bits."""
    return np.dtype("uint32" if kind.scalar_type.name == "bool" else kind.scalar_type.name)


class Constant(NamedTuple):
    """A scalar, vector or matrix in a constant buffer: `runs` of `run_bytes`, each in a register of its own."""

    path: tuple[str | int, ...]
    layout: Any
    offset: int
    runs: int
    run_bytes: int

    @property
    def stop(self) -> int:
        return self.offset + (self.runs - 1) * _rounded_up(self.run_bytes) + self.run_bytes

    def for_device(self, data: np.ndarray) -> np.ndarray:
        """Its bytes as Slang's device wants them, from all of the buffer's."""
        starts = range(self.offset, self.stop, _rounded_up(self.run_bytes))
        packed = np.concatenate([data[start : start + self.run_bytes] for start in starts])
        if self.layout.size > packed.size:
            return data[self.offset : self.stop].copy()
        is_narrow_bool = self.layout.size < packed.size
        return (packed.view(np.uint32) != 0).view(np.uint8) if is_narrow_bool else packed


def constants(fields: Any, is_row_major: bool) -> Iterator[Constant]:
    """Nothing straddles a register. Structs, array elements and matrices each start one."""
    offset = 0

    def place(path: tuple[str | int, ...], layout: Any) -> Iterator[Constant]:
        nonlocal offset
        kind = layout.type
        match kind.kind.name:
            case "struct":
                offset = _rounded_up(offset)
                for field in layout.fields:
                    yield from place((*path, field.name), field.type_layout)
            case "array":
                for at in range(kind.element_count):
                    offset = _rounded_up(offset)
                    yield from place((*path, at), layout.element_type_layout)
            case "scalar" | "vector" | "matrix" as name:
                runs, length = kind.row_count, kind.col_count
                runs, length = (length, runs) if name == "matrix" and not is_row_major else (runs, length)
                size = scalar_type(kind).itemsize
                offset = _rounded_up(offset, size)
                if runs > 1 or offset % REGISTER + length * size > REGISTER:
                    offset = _rounded_up(offset)
                yield (constant := Constant(path, layout, offset, runs, length * size))
                offset = constant.stop
            case _:
                raise Error(f"the constant {'.'.join(map(str, path))} must be made of numbers")

    for field in fields:
        yield from place((field.name,), field.type_layout)


class Texels(NamedTuple):
    """A typed buffer: elements of `channels` stored numbers, which the shader sees as `width` of its own type."""

    stored: np.dtype
    channels: int
    is_normalized: bool
    seen: np.dtype
    width: int

    @staticmethod
    def of(format: Entry | None, dtype: np.dtype | None, element: Any) -> Texels:
        """With no format, there is one channel of the resource's type."""
        seen, width = scalar_type(element), element.col_count
        if format is None:
            return Texels(seen if dtype is None else dtype, 1, False, seen, width)
        name = format.choice({name: name for name in FORMATS}, "supported format of a typed buffer", FORMAT_PREFIX)
        bits, kind = re.findall(r"\d+", name), name.partition("_")[2]
        return Texels(np.dtype(f"{_KINDS[kind]}{int(bits[0]) // 8}"), len(bits), kind.endswith("NORM"), seen, width)

    @property
    def stride(self) -> int:
        return self.stored.itemsize * self.channels

    def decode(self, data: np.ndarray) -> np.ndarray:
        values = data.view(self.stored).reshape(-1, self.channels)
        if self.is_normalized:
            values = np.maximum(values / np.iinfo(self.stored).max, -1)
        full = np.tile(np.array([0, 0, 0, 1], self.seen), (len(values), 1))
        full[:, : self.channels] = values
        return np.ascontiguousarray(full[:, : self.width]).reshape(-1).view(np.uint8)

    def encode(self, result: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        """Elements that the shader has not changed keep their `earlier` bytes."""
        stored = earlier.copy().view(self.stored).reshape(-1, self.channels)
        is_changed = (result != self.decode(earlier)).reshape(len(stored), -1).any(1)
        values = result.view(self.seen).reshape(-1, self.width)[is_changed, : self.channels]
        if self.stored.kind != "f":
            limits = np.iinfo(self.stored)
            if self.is_normalized:
                values = np.rint(np.nan_to_num(values.astype(np.float64)).clip(-1, 1) * limits.max)
            values = values.clip(limits.min, limits.max)
        with np.errstate(over="ignore"):
            stored[is_changed, : self.width] = values
        return stored.reshape(-1).view(np.uint8)
