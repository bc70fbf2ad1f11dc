"""Bindings: the ranges of memory that are given to a graph's inputs and outputs, and the rules that they must keep."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..backends.arrays import Array, DeviceArray, from_dlpack
from ..backends.device import Device
from ..ir.dtypes import DType
from ..ir.errors import Error
from .buffers import Buffer
from .graphs import Graph, Terminal
from .memory import Form, form_of
from .tensors import refusal, whole_number

# A list in binding order, with None for what is absent; or a dict by field name.
Bindings = Sequence[Any] | Mapping[str, Any]
_OFFSET_ALIGNMENT = 16


@dataclass(frozen=True)
class BufferBinding:
    """DML_BUFFER_BINDING. `Buffer` may also be a contiguous array or DLPack tensor. By default it reaches the end."""

    Buffer: Any
    Offset: int = 0
    SizeInBytes: int | None = None


def _whole(value: Any, device: Device, name: str) -> Array:
    """All the bytes of what is bound."""
    if isinstance(value, Buffer):
        if value.memory.device.dlpack != device.dlpack:
            raise refusal(f"the buffer bound to {name}", f"must be on {device.name}", f"on {value.memory.device.name}")
        return value.memory
    if not hasattr(value, "__dlpack__"):
        raise refusal(f"what is bound to {name}", "must be a buffer or an array", type(value).__name__)
    array = value if isinstance(value, np.ndarray) else from_dlpack(value, device)
    if isinstance(array, DeviceArray):
        return replace(array, shape=(array.nbytes,), element_type=DType.UINT8)
    if not (array.flags.c_contiguous and array.dtype.isnative):
        raise Error(
            f"the array bound to {name} must be contiguous and in native byte order; strides go in the tensor desc"
        )
    return array.reshape(-1).view(np.uint8)


def _require_matching_type(value: Any, terminal: Terminal) -> None:
    """Bytes go with any tensor. An array of another type is more likely a slip than a reinterpretation."""
    given, wanted = getattr(value, "dtype", None), form_of(*terminal.descs).dtype
    types = {desc.element_type.numpy for desc in terminal.descs}
    if isinstance(given, np.dtype) and given != np.uint8 and given not in types:
        raise refusal(f"the array bound to {terminal.name}", f"must be {wanted}, or uint8 for raw bytes", given)


def _viewed(whole: Array, offset: int, form: Form) -> Array:
    if isinstance(whole, DeviceArray):
        return replace(whole, address=whole.address + offset, shape=form.shape, element_type=form.dtype)
    return whole[offset:][: math.prod(form.shape) * form.dtype.bytes].view(form.dtype.numpy).reshape(form.shape)


class Region:
    """The memory that a binding gives to a terminal. `array` is that memory as the compiler sees it."""

    def __init__(self, binding: Any, terminal: Terminal, device: Device) -> None:
        if not isinstance(binding, BufferBinding):
            binding = BufferBinding(binding)
        whole, name, descs = _whole(binding.Buffer, device, terminal.name), terminal.name, terminal.descs
        _require_matching_type(binding.Buffer, terminal)
        offset = whole_number(f"the Offset bound to {name}", binding.Offset, limit=whole.nbytes + 1)
        alignment = max(_OFFSET_ALIGNMENT, *(desc.guaranteed_base_offset_alignment for desc in descs))
        if offset % alignment:
            raise refusal(f"the Offset bound to {name}", f"must be a multiple of {alignment}", offset)
        size = whole.nbytes - offset
        if binding.SizeInBytes is not None:
            size = whole_number(f"the SizeInBytes bound to {name}", binding.SizeInBytes, limit=size + 1)
        total = max(desc.total_tensor_size_in_bytes for desc in descs)
        # An array cannot be expected to have DirectML's padding to 4 bytes.
        needed = total if isinstance(binding.Buffer, Buffer) else max(total - 3, *(desc.span_bytes for desc in descs))
        if size < needed:
            raise refusal(f"the range bound to {name}", f"must cover TotalTensorSizeInBytes, {total}", f"{size} bytes")
        self.name, self.array = name, _viewed(whole, offset, form_of(*descs))
        self.start = (whole.ctypes.data if isinstance(whole, np.ndarray) else whole.address) + offset
        self.stop = self.start + min(total, size)
        self.is_writable = not isinstance(whole, np.ndarray) or whole.flags.writeable

    def shared_bytes(self, other: Region) -> int:
        return max(min(self.stop, other.stop) - max(self.start, other.start), 0)


def _in_order(bindings: Bindings, terminals: Sequence[Terminal], kind: str) -> Sequence[Any]:
    names = [terminal.name for terminal in terminals]
    if isinstance(bindings, Mapping):
        flat: dict[str, Any] = {}
        for name, value in bindings.items():
            flat |= (
                {f"{name}[{at}]": item for at, item in enumerate(value)}
                if isinstance(value, list | tuple)
                else {name: value}
            )
        if unknown := flat.keys() - names:
            raise Error(f"there is no {kind} {min(map(str, unknown))}; the {kind}s are {', '.join(names) or 'none'}")
        return [flat.get(name) for name in names]
    if not isinstance(bindings, Sequence) or any(binding is not None for binding in bindings[len(names) :]):
        count = len(bindings) if isinstance(bindings, Sequence) else f"a {type(bindings).__name__}"
        raise Error(f"the {kind}s are a list of up to {len(names)} ({', '.join(names)}), but got {count}")
    return [*bindings, *[None] * len(names)][: len(names)]


def bound_regions(
    graph: Graph, device: Device, bindings: Bindings, kind: str, wants_owned: bool = False
) -> dict[int, Region]:
    """Of the inputs or the outputs, by position. Initialization `wants_owned` tensors, and a dispatch the others."""
    terminals, regions = graph.inputs if kind == "input" else graph.outputs, {}
    for at, (binding, terminal) in enumerate(zip(_in_order(bindings, terminals, kind), terminals, strict=True)):
        if terminal.descs and terminal.is_owned == wants_owned:
            if binding is None:
                raise Error(f"{terminal.name} must be bound, but is missing")
            regions[at] = Region(binding, terminal, device)
        elif binding is not None and terminal.descs:
            owned, moment = ("not OWNED_BY_DML", "dispatch") if wants_owned else ("OWNED_BY_DML", "initialization")
            raise Error(f"{terminal.name} is {owned}, so it must be bound only at {moment}")
        elif binding is not None and graph.operator:
            raise Error(f"{terminal.name} is left out of the desc, so it must not be bound")
    return regions


def shared_regions(graph: Graph, inputs: dict[int, Region], outputs: dict[int, Region]) -> list[tuple[int, int]]:
    """The pairs of an output and an input that are the same memory. Any other overlap is refused."""
    for first, second in itertools.combinations(outputs.values(), 2):
        if first.shared_bytes(second):
            raise Error(f"outputs must not overlap, but {first.name} and {second.name} do")
    rule = (
        "must be the same range or not overlap" if graph.in_place else "must not overlap, as this cannot run in place"
    )
    pairs = []
    for output, target in outputs.items():
        if not target.is_writable:
            raise Error(f"{target.name} must be writable, but is bound to a read-only array")
        for number, source in inputs.items():
            if graph.in_place and (source.start, source.stop) == (target.start, target.stop):
                pairs.append((output, number))
            elif shared := source.shared_bytes(target):
                raise Error(f"{target.name} and {source.name} {rule}, but share {shared} bytes")
    return pairs
