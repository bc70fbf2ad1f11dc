"""ONNX and MPS models as dispatchables. A tensor that a command leaves unbound gets memory of its own."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backends.arrays import DeviceArray
from ..backends.device import Action
from ..backends.memory import empty
from ..directml.json_entries import Entry, advice
from ..ir.dtypes import Coding, DType
from ..ir.errors import Error
from ..ir.known import SMALL
from ..loading import load
from ..runtime.devices import find_device
from ..runtime.signature import Port
from ..runtime.values import check_shape, on_host
from .dispatchables import Environment, Launch
from .paths import source_path
from .resources import Binding, Bindings, Resource

Shape = tuple[int, ...]
_ONNX_TYPES = {"float32": "FLOAT", "float64": "DOUBLE"}


def _overrides(entry: Entry, field: str, flags: Mapping[str, int]) -> dict[str, int]:
    members = found.members() if (found := entry.get(field)) else {}
    return {name: size.whole() for name, size in members.items()} | dict(flags)


def _notice_unknown(entry: Entry, what: str, names: Collection[str], known: Collection[str]) -> None:
    """Flags go to every model, so one that does not fit this model may be meant for another."""
    for name in names:
        if name not in known:
            entry.notice(f"the model has no {what} {name!r}; {advice(name, known)}")


@dataclass
class _Tensor:
    """An input or output in one command. `shape` is None until it is known."""

    port: Port
    binding: Binding | None
    shape: Shape | None

    @property
    def stored(self) -> Resource | None:
        return self.binding.resource if self.binding and not self.binding.resource.is_deferred else None

    @property
    def fits_a_buffer(self) -> bool:
        return self.port.item is None and isinstance(self.port.element_type, DType)

    @property
    def may_set_sizes(self) -> bool:
        """If so, it must be on the host."""
        return self.port.element_type.is_integer and math.prod(self.shape or ()) <= SMALL

    def blank(self, shape: Shape) -> Any:
        """What stands in for a resource, on the host."""
        port = self.port
        if port.item is not None:
            return {} if port.kind == "map" else []
        values = empty(shape, port.dtype)
        values[...] = "" if port.element_type is Coding.STRING else 0
        return values


class Model:
    announcement = ""

    def __init__(self, entry: Entry, environment: Environment) -> None:
        settings, self._device = environment.settings, environment.device
        self._settings, path = settings, source_path(entry, settings.input_path)
        names = _overrides(entry, "freeDimensionNameOverrides", settings.onnx_free_dim_name_override)
        meanings = _overrides(entry, "freeDimensionDenotationOverrides", settings.onnx_free_dim_denotation_override)
        with entry.explaining():
            self._model = load(path, self._device.name, settings.threads)
        ports = self._model.inputs + self._model.outputs
        self._names = [port.name for port in ports]
        free = {
            (port.name, axis): size
            for port in ports
            for axis, size in enumerate(port.shape or ())
            if not isinstance(size, int)
        }
        denotations = {(port.name, axis): text for port in ports for axis, text in enumerate(port.denotations) if text}
        # The sizes of free dimensions, by input or output and axis.
        self._sizes = {
            place: size
            for place, name in free.items()
            if (size := names.get(name or "", meanings.get(denotations.get(place, "")))) is not None
        }
        unset = {name for name, _ in free.keys() - self._sizes.keys()}
        self._is_static = unset.isdisjoint(port.name for port in self._model.inputs)
        _notice_unknown(entry, "free dimension", names, dict.fromkeys(filter(None, free.values())))
        _notice_unknown(entry, "dimension denotation", meanings, dict.fromkeys(denotations.values()))
        _notice_unknown(entry, "input or output", settings.binding_shape, self._names)
        # One context holds the model's state from command to command.
        self._context = self._model.context()

    def _tensor(self, port: Port, bindings: Bindings, is_input: bool) -> _Tensor:
        binding = bindings.one(port.name)
        shape = self._settings.binding_shape.get(port.name) or (binding and binding.shape) or None
        if binding and binding.offset:
            raise binding.entry.mistake("a model's tensor starts where its resource does, so it takes no elementOffset")
        if binding and is_input:
            binding.stored()
        if is_input and shape is None:
            declared = enumerate(port.shape or ())
            shape = tuple(n if isinstance(n, int) else self._sizes.get((port.name, axis), 1) for axis, n in declared)
        tensor = _Tensor(port, binding, shape)
        if binding and not tensor.fits_a_buffer:
            raise binding.entry.mistake(f"{port.name!r} is {port.type}, which a resource cannot hold")
        if shape is not None:
            with (binding or bindings).entry.explaining():
                check_shape(port, shape)
                for axis, size in enumerate(shape):
                    if (wanted := self._sizes.get((port.name, axis), size)) != size:
                        raise Error(f"axis {axis} of {port.name!r} is overridden to {wanted}, but is bound as {size}")
                if tensor.stored:
                    tensor.stored.require_room(shape, port.dtype)
        return tensor

    def _memory(self, tensor: _Tensor, shape: Shape, is_input: bool) -> Any:
        stays_on_host = not tensor.fits_a_buffer or (is_input and tensor.may_set_sizes)
        if resource := tensor.stored:
            return (resource.on_host if stays_on_host else resource.view)(shape, tensor.port.dtype)
        blank = tensor.blank(shape)
        return blank if stays_on_host else DeviceArray.of(find_device(self._device.name), blank)

    def _bind(self, inputs: list[_Tensor], outputs: list[_Tensor]) -> dict[str, Shape | None]:
        """Binds the inputs and compiles. Gives the outputs' shapes, as far as they are known before running."""
        self._context.clear()
        for tensor in inputs:
            self._context.bind(tensor.port.name, self._memory(tensor, tensor.shape or (), is_input=True))
        shapes = self._context.output_shapes()
        for tensor in outputs:
            if not tensor.fits_a_buffer:
                shapes[tensor.port.name] = None
            elif (shape := shapes[tensor.port.name]) is not None:
                self._check_output(tensor, shape)
        return shapes

    @staticmethod
    def _check_output(tensor: _Tensor, shape: Shape) -> None:
        if tensor.shape not in (None, shape):
            raise Error(f"{tensor.port.name!r} has the shape {list(shape)}, but is bound as {list(tensor.shape or ())}")
        if tensor.stored:
            tensor.stored.require_room(shape, tensor.port.dtype)

    def _show(self, side: str, port: Port, resource: str, shape: str) -> None:
        kind = str(port.element_type)
        fields = {"Resource": resource, "Data Type": _ONNX_TYPES.get(kind, kind.upper()), "Shape": shape}
        if self._settings.print_onnx_bindings:
            for line in (f"{side} Tensor '{port.name}':", *(f"  {k:9} = {v}" for k, v in fields.items()), ""):
                self._settings.say(line)

    def _show_binding(self, side: str, tensor: _Tensor, computed: Shape | None) -> None:
        """DxDispatch knows an output's shape in advance only if no input has a free dimension left."""
        port = tensor.port
        shape: Any = computed if tensor.shape is None and (self._is_static or tensor.stored) else tensor.shape
        if shape is None:
            shape = [size if isinstance(size, int) else -1 for size in port.shape or ()]
        is_known = -1 not in shape and (port.shape is not None or isinstance(shape, tuple))
        resource = "explicit" if tensor.stored else "implicit" if is_known else "deferred"
        self._show(
            side, port, f"{resource} ({'DirectX' if tensor.fits_a_buffer else 'CPU'})", f"[{','.join(map(str, shape))}]"
        )

    def _deliver(self, tensor: _Tensor, is_bound: bool) -> None:
        if tensor.binding is None or (tensor.stored and is_bound):
            return
        if (values := on_host(self._context.raw(tensor.port.name))) is None:
            raise Error(f"the model left its optional output {tensor.port.name!r} empty")
        self._check_output(tensor, values.shape)
        if tensor.stored:
            tensor.stored.buffer.write(np.ascontiguousarray(values).reshape(-1).view(np.uint8))
        else:
            tensor.binding.resource.result = values.copy()
            self._show("Output", tensor.port, "resolved", "".join(f"[{size}]" for size in values.shape))

    def plan(self, command: Entry, bindings: Bindings) -> Launch:
        bindings.check_names(self._names, self._names)
        inputs = [self._tensor(port, bindings, is_input=True) for port in self._model.inputs]
        outputs = [self._tensor(port, bindings, is_input=False) for port in self._model.outputs]
        targets = [tensor.binding.resource.name for tensor in outputs if tensor.binding]
        if shared := [name for name in targets if targets.count(name) > 1]:
            raise bindings.entry.mistake(f"the resource {shared[0]!r} can take only one of the outputs")
        planned: dict[str, Shape | None] = {}
        # Sizes that an earlier command computes are not there yet.
        if not any(tensor.may_set_sizes and tensor.stored and tensor.stored.is_written for tensor in inputs):
            with bindings.entry.explaining():
                planned = self._bind(inputs, outputs)
        for tensor in outputs:
            if tensor.binding:
                resource, shape = tensor.binding.resource, planned.get(tensor.port.name)
                resource.is_written, resource.expected = True, None if shape is None else (shape, tensor.port.dtype)

        @contextmanager
        def launch() -> Iterator[Action]:
            shapes = self._bind(inputs, outputs)
            for tensor in inputs:
                self._show_binding("Input", tensor, None)
            for tensor in outputs:
                self._show_binding("Output", tensor, shape := shapes[tensor.port.name])
                if shape is not None:
                    self._context.bind(tensor.port.name, self._memory(tensor, shape, is_input=False))
            yield self._context.evaluate
            for tensor in outputs:
                self._deliver(tensor, is_bound=shapes[tensor.port.name] is not None)

        return launch
