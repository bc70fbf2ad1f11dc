"""Resources, which are buffers on the device, and the bindings that offer them to a dispatchable."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..backends.arrays import HOST, Array, view_at
from ..directml import Device
from ..directml.json_entries import Entry, advice, nearest
from ..directml.tensors import padded
from ..ir.dtypes import DType
from ..ir.errors import Error
from .initializers import initial_values


class Resource:
    """`used` of its `size` bytes have initial values. A deferred one has no buffer, but takes a model's `result`."""

    def __init__(self, name: str, entry: Entry, device: Device, folder: Path) -> None:
        values, self.dtype = initial_values(entry, folder)
        self.name, self.is_deferred = name, values is None
        # Whether a command that has been planned writes it.
        self.is_written = False
        # The shape and type of the result at that point in the plan, unless the data decides them.
        self.expected: tuple[tuple[int, ...], np.dtype] | None = None
        self.result: np.ndarray | None = None
        self.size = self.used = 0
        if values is None:
            return
        if not values.size:
            raise entry.required("initialValues").mistake("there must be at least one value")
        self.used, self.size = values.nbytes, entry.read("sizeInBytes", Entry.long, padded(values.nbytes))
        if offset := entry.read("initialValuesOffsetInBytes", Entry.long, 0):
            entry.required("initialValuesOffsetInBytes").notice("as in DxDispatch, the values go at the start anyway")
        if self.used + offset > self.size:
            raise entry.required("sizeInBytes").must_be(f"at least {self.used + offset}, to hold the initial values")
        with entry.explaining():
            self.buffer = device.create_buffer(values, self.size)

    def require_room(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        if (needed := math.prod(shape) * dtype.itemsize) > self.size:
            raise Error(f"{dtype}{list(shape)} needs {needed} bytes, but the resource {self.name!r} has {self.size}")

    def view(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        """The start of the buffer, where it lies."""
        self.require_room(shape, dtype)
        memory = self.buffer.memory
        if memory.device.dlpack[0] == HOST:
            return view_at(memory.address, shape, DType.of(dtype), memory)
        return replace(memory, shape=shape, element_type=DType.of(dtype))

    def on_host(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """To be read before anything else runs."""
        array = self.view(shape, dtype)
        return array if isinstance(array, np.ndarray) else array.numpy()


@dataclass(frozen=True)
class Binding:
    """`count` and `offset` are in elements; a count of zero is the default."""

    entry: Entry
    resource: Resource
    count: int = 0
    offset: int = 0
    element_bytes: int = 0
    shape: tuple[int, ...] = ()
    format: Entry | None = None

    def stored(self) -> Resource:
        if self.resource.is_deferred:
            raise self.entry.mistake(f"{self.resource.name!r} is deferred, so it can only take the output of a model")
        return self.resource


def _binding(entry: Entry, resources: Mapping[str, Resource]) -> Binding:
    is_plain = isinstance(entry.value, str)
    if not is_plain and not isinstance(entry.value, dict):
        raise entry.must_be("a resource's name, or an object with one")
    resource = (entry if is_plain else entry.required("name")).choice(resources, "resource")
    own_bytes = 0 if resource.dtype is None else resource.dtype.itemsize
    if is_plain:
        return Binding(entry, resource, element_bytes=own_bytes)
    if counter := entry.get("counter"):
        raise counter.mistake("no device here has buffers with counters; use InterlockedAdd on a buffer instead")
    count, offset, size = (
        entry.read(name, Entry.long, 0) for name in ("elementCount", "elementOffset", "elementSizeInBytes")
    )
    shape = entry.sizes("shape")
    return Binding(entry, resource, count, offset, size or own_bytes, shape, entry.get("format"))


class Bindings:
    """What an object binds to each bind point, by name."""

    def __init__(self, entry: Entry, resources: Mapping[str, Resource]) -> None:
        self.entry = entry
        self._points = {
            name: [_binding(item, resources) for item in (point.items() if isinstance(point.value, list) else [point])]
            for name, point in entry.members().items()
        }

    def check_names(self, known: Collection[str], wanted: Collection[str]) -> None:
        """DxDispatch passes over an unknown bind point. It is a mistake if one of those `wanted` is left unbound."""
        unbound = [name for name in wanted if name not in self._points]
        for name in self._points:
            if name not in known:
                entry, cause = self.entry.child(name), f"there is no bind point {name!r}"
                if unbound:
                    raise entry.mistake(f"{cause}; {advice(name, unbound if nearest(name, unbound) else known)}")
                entry.notice(f"{cause}, so this is ignored")

    def several(self, name: str, count: int) -> list[Binding]:
        """None, or as many as the bind point takes."""
        if len(found := self._points.get(name, [])) != count and name in self._points:
            raise self.entry.child(name).mistake(f"it takes {count} resource{'s' * (count != 1)}, not {len(found)}")
        return found

    def one(self, name: str) -> Binding | None:
        return next(iter(self.several(name, 1)), None)
