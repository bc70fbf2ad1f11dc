"""Reads an MPS graph in any of its three containers, and checks what it declares."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from .. import flat
from ..ir.dtypes import DType
from ..ir.errors import Error, explaining
from .checks import checked_shape, entry, leading_array
from .schema import GRAPH, HEADER, IDENTIFIER, DataType, data_type

OLD_RELEASES = "ExecuTorch 0.2 or 0.3, whose MPS format is incompatible; export it again with a release from 0.4 to 1.4"
_PYTHON_NUMBER = 8  # Bytes. The exporter stores a scalar this wide, whatever type it declares.


class Declared(NamedTuple):
    type: DataType
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.type.name}{list(self.shape)}"

    @property
    def nbytes(self) -> int:
        return -(-math.prod(self.shape) * self.type.bits // 8)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def has_header(data: memoryview) -> bool:
    return data[:8] == bytes(4) + IDENTIFIER


def _declared(tensor: flat.Record) -> Declared:
    if tensor.num_dims != len(tensor.dims):
        raise Error(f"it claims {tensor.num_dims} dimensions, but lists {len(tensor.dims)}")
    return Declared(data_type(tensor.datatype), checked_shape(tensor.dims))


class Blob:
    """`constants` holds packed types as their bytes, and complex ones as pairs along a last axis."""

    def __init__(self, data: memoryview) -> None:
        self._has_header = has_header(data)
        with self.suspecting_old_releases():
            if self._has_header:
                _, _, start, size = HEADER.unpack(flat.span(data, 0, HEADER.size, "the header"))
                segment = flat.span(data, start, size, "the constant segment") if size else data[:0]
                graph = flat.read(data[HEADER.size :], GRAPH)
            else:
                segment, graph = data[:0], flat.read(data, GRAPH, size_prefixed=data[4:8] != IDENTIFIER)
            self._check(graph, segment)

    def _check(self, graph: flat.Record, segment: memoryview) -> None:
        self.nodes: tuple[flat.Record, ...] = graph.mps_nodes
        self.input_ids: tuple[int, ...] = graph.input_ids
        self.output_ids: tuple[int, ...] = graph.output_ids
        if any(node.operation is None for node in self.nodes):
            raise Error("a node has no kind")
        self.values: list[Declared] = []
        for number, tensor in enumerate(graph.mps_values):
            with explaining(f"tensor {number}"):
                self.values.append(_declared(tensor))
        self.inputs, self.outputs = ([self.declared(id) for id in ids] for ids in (self.input_ids, self.output_ids))
        self.constants: dict[int, np.ndarray] = {}
        for id in dict.fromkeys(graph.constant_ids):
            with explaining(f"constant {id}"):
                self.constants[id] = self._constant(self.declared(id), graph.mps_values[id], segment)

    def _constant(self, declared: Declared, tensor: flat.Record, segment: memoryview) -> np.ndarray:
        data = tensor.constant_buffer.storage if tensor.constant_buffer else segment[:0]
        if not data:
            data = flat.span(segment, tensor.segment_offset, tensor.constant_buffer_size, "its data")
        elif not self._has_header and len(data) > max(
            declared.nbytes, _PYTHON_NUMBER * (math.prod(declared.shape) == 1)
        ):
            # The old releases number their types differently, which shows only in the sizes.
            raise Error(f"{len(data)} bytes are too many for {declared}")
        if declared.type.is_packed:
            return leading_array(data, DType.UINT8, [declared.nbytes])
        return leading_array(data, declared.type.carrier, declared.shape + (2,) * declared.type.is_complex)

    def declared(self, id: int) -> Declared:
        return entry(self.values, id, "tensor")

    @contextmanager
    def suspecting_old_releases(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            if self._has_header:
                raise
            raise Error(f"{error}. The graph has no header, so it may come from {OLD_RELEASES}") from None

    def describe(self, title: str) -> list[tuple[str, str, str]]:
        stored = sum(array.nbytes for array in self.constants.values())
        counts: dict[str, Sized] = {"node": self.nodes, "tensor": self.values, "constant": self.constants}
        summary = ", ".join(counted(len(items), noun) for noun, items in counts.items()) + f" of {stored:,} bytes"
        kinds = Counter(node.operation.kind for node in self.nodes)
        return [(title, "MPSBackend", summary), *(("  node", kind, str(count)) for kind, count in kinds.most_common())]
