"""Builds and saves MPS graphs."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import flat
from ..ir.errors import Error
from .checks import checked_shape
from .schema import ABSENT, BUFFER, DATA_TYPES, GRAPH, HEADER, IDENTIFIER, KINDS, MIN_MAX, NODE, TENSOR, DataType

_CODES = {declared.name: code for code, declared in DATA_TYPES.items()} | {"complex64": max(DATA_TYPES)}
_ALIGNMENT = 16
# In the format every default is zero. These are the ones that leave an operator plain.
_DEFAULTS = {
    **dict.fromkeys(("alpha", "beta"), 1.0),
    **dict.fromkeys(("groups", "step", "stride_x", "stride_y", "stride_height", "stride_width"), 1),
    **dict.fromkeys(("dilation_x", "dilation_y", "dilation_height", "dilation_width"), 1),
    "padding_idx": ABSENT,
}


def _code(dtype: Any) -> int:
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    if name not in _CODES:
        raise Error(f"{name!r} is not an MPS data type; they are {', '.join(_CODES)}")
    return _CODES[name]


def _encoded(array: np.ndarray, declared: DataType) -> bytes:
    if declared.is_complex:
        array = np.stack([array.real, array.imag], -1)
    elements = array.astype(declared.carrier.numpy).ravel()
    if not declared.is_packed:
        return elements.tobytes()
    if not np.array_equal(elements << 4 >> 4, array.ravel()):
        raise Error(f"{declared.name} cannot hold these values")
    nibbles = np.pad(elements & 15, (0, elements.size % 2)).astype(np.uint8)
    return (nibbles[::2] | nibbles[1::2] << 4).tobytes()


class GraphWriter:
    """Tensors are integer ids. Types are NumPy's, or the format's names, such as "int4"."""

    def __init__(self) -> None:
        self._tensors: list[flat.Record] = []
        self._nodes: list[flat.Record] = []
        self._inputs: list[int] = []
        self._outputs: list[int] = []
        self._constants: dict[int, bytes] = {}

    def tensor(self, shape: Sequence[int], dtype: Any = "float32") -> int:
        """Declares the result of a node."""
        self._tensors.append(TENSOR(datatype=_code(dtype), num_dims=len(shape), dims=checked_shape(shape)))
        return len(self._tensors) - 1

    def input(self, shape: Sequence[int], dtype: Any = "float32") -> int:
        self._inputs.append(self.tensor(shape, dtype))
        return self._inputs[-1]

    def constant(self, value: Any, dtype: Any = None) -> int:
        array = np.asarray(value)
        data = _encoded(array, DATA_TYPES[_code(dtype or array.dtype)])
        id = self.tensor(array.shape, dtype or array.dtype)
        self._constants[id] = data
        return id

    def output(self, shape: Sequence[int], dtype: Any = "float32") -> int:
        """Declares the result of a node, and has the graph return it."""
        self._outputs.append(self.tensor(shape, dtype))
        return self._outputs[-1]

    def node(self, kind: str, min_max: tuple[float, float] | None = None, **fields: Any) -> None:
        """Appends a node, with the schema's field names. An id that is left out is absent."""
        if kind not in KINDS:
            raise Error(f"{kind!r} is not a kind of MPS node")
        for name, field in KINDS[kind].fields.items():
            if name in ("dtype", "output_dtype") and name in fields:
                fields[name] = _code(fields[name])
            elif name == "num_dims":
                fields.setdefault(name, len(fields.get("dims") or fields.get("perm") or fields.get("shape") or ()))
            elif name in _DEFAULTS or (name.endswith("_id") and field.inline):
                fields.setdefault(name, _DEFAULTS.get(name, ABSENT))
        bounds = min_max and MIN_MAX(min_value=min_max[0], max_value=min_max[1])
        self._nodes.append(NODE(operation=KINDS[kind](**fields), min_max=bounds))

    def to_bytes(self, container: str = "header") -> bytes:
        """With a "header", as ExecuTorch writes it. A "plain" or "size-prefixed" buffer holds its constants inline."""
        if container not in ("header", "plain", "size-prefixed"):
            raise Error(f"the container is 'header', 'plain' or 'size-prefixed', not {container!r}")
        tensors, offset = list(self._tensors), 0
        for id, data in self._constants.items():
            place = {"segment_offset": offset} if container == "header" else {"constant_buffer": BUFFER(storage=data)}
            tensors[id] = TENSOR(**vars(tensors[id]) | place | {"constant_buffer_size": len(data)})
            offset += len(data)
        graph = GRAPH(
            version="0",
            mps_nodes=self._nodes,
            mps_values=tensors,
            input_ids=self._inputs,
            output_ids=self._outputs,
            constant_ids=list(self._constants),
        )
        buffer = flat.write(graph, GRAPH, IDENTIFIER, size_prefixed=container == "size-prefixed")
        if container != "header":
            return buffer
        buffer += bytes(-(HEADER.size + len(buffer)) % _ALIGNMENT)
        padding = bytes(-offset % _ALIGNMENT)
        header = HEADER.pack(0, IDENTIFIER, HEADER.size + len(buffer), offset + len(padding))
        return b"".join((header, buffer, *self._constants.values(), padding))

    def save(self, path: str | os.PathLike[str], container: str = "header") -> None:
        Path(path).write_bytes(self.to_bytes(container))
