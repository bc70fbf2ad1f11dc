"""Evaluation contexts."""

from __future__ import annotations

import contextlib
import itertools
from typing import Any

import numpy as np

from ..backends.arrays import Array, DeviceArray
from ..backends.device import Action, Device
from ..ir.errors import Error
from .engine import Engine, NeedsStages
from .execution import Execution
from .images import Picture, array_to_image, is_picture
from .runner import Runner
from .signature import Port
from .state import State
from .values import as_array, as_inputs, as_value, check_shape, is_writable, on_host, overlap, plain, unknown_name


def _require_bound_shape(name: str, shape: tuple[int, ...], array: Array) -> None:
    if array.shape != shape:
        raise Error(f"the output {name!r} has the shape {list(shape)}, but is bound to {list(array.shape)}")


def _require_disjoint(targets: dict[str, Array]) -> None:
    for first, second in itertools.combinations(targets, 2):
        if overlap(targets[first], targets[second]):
            raise Error(f"the outputs {first!r} and {second!r} are bound to overlapping memory")


def _fill(port: Port, target: Any, result: Any) -> Any:
    """Puts a result into the caller's picture, list or dict."""
    if result is None:
        return None
    if port.item is None:
        return array_to_image(on_host(result), port, target)
    target.clear()
    (target.update if port.kind == "map" else target.extend)(result)
    return target


class Context:
    """Binds values to a model's inputs and outputs, and evaluates it. Use one context in each thread.

    Arrays are bound by reference: each evaluation reads what they hold then.
    """

    def __init__(self, engine: Engine, device: Device, state: State | None = None) -> None:
        self._engine, self._device, self._signature = engine, device, engine.signature
        self._variants, residence = engine.on(device)
        self._execution = Execution(residence, engine.threads)
        self._runner = Runner(engine, device, self._execution)
        self._input_ports = {port.name: port for port in engine.signature.inputs + engine.signature.overridable}
        self._required = engine.required
        self._output_ports = {port.name: port for port in engine.signature.outputs}
        self._images = [port for port in engine.signature.outputs if port.kind == "image"]
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, Array] = {}
        # Outputs that are bound to something other than an array, and what they became.
        self._containers: dict[str, Any] = {}
        self._filled: dict[str, Any] = {}
        self._kept: set[str] = set()
        self._results: dict[str, Any] = {}
        # With every array bound and usable where it lies, an evaluation is the previous one's actions again.
        self._replay: list[Action] | None = None
        self._state = state or State(device)
        self._state_arrays = self._state.arrays_for(engine.signature)

    def bind(self, name: str, value: Any, **picture: Any) -> None:
        """Binds an input, or what an output is written to. None unbinds. Keywords are those of `Picture`."""
        port = self._input_ports.get(name) or self._output_ports.get(name)
        if port is None:
            raise unknown_name(name, "input or output", self._input_ports | self._output_ports)
        if picture:
            value = Picture(value, **picture)
        if value is None:
            self._unbind(name)
        elif name in self._input_ports:
            value = as_value(port, value, self._device)
            if isinstance(value, Array):
                check_shape(port, value.shape)
            self._inputs[name] = value
        else:
            self._bind_output(port, value)
        self._replay = None

    def _bind_output(self, port: Port, value: Any) -> None:
        name = port.name
        if name in self._signature.in_place:
            raise Error(f"{name!r} is written over the input {self._signature.in_place[name]!r}, and cannot be bound")
        container = {"sequence": list, "map": dict}.get(port.kind)
        if isinstance(value, container) if container else is_picture(value):
            self._unbind(name)
            self._containers[name] = value
        elif container:
            raise Error(f"the output {name!r} is {port.type}, so it must be bound to a {container.__name__}")
        elif hasattr(value, "__dlpack__") and is_writable(array := as_array(port, value, self._device)):
            self._unbind(name)
            self._outputs[name] = array
        else:
            raise Error(f"the output {name!r} must be bound to a writable array")

    def _unbind(self, name: str) -> None:
        for bindings in (self._inputs, self._containers, self._outputs):
            bindings.pop(name, None)
        self._kept.discard(name)

    def keep_on_device(self, *names: str) -> None:
        """Has these outputs come back as new `DeviceArray`s, with no copy to the host."""
        for name in names:
            if name not in self._output_ports:
                raise unknown_name(name, "output", self._output_ports)
        for name in names:
            self._outputs.pop(name, None)
            self._containers.pop(name, None)
        self._kept.update(names)
        self._replay = self._execution.shortcut = None

    def evaluate(self) -> None:
        """Runs the model, and returns when its results are ready."""
        if self._replay is not None:
            self._execution.perform(self._replay)
        else:
            self._results, self._filled = {}, {}
            is_unbound = not (self._outputs or self._containers or self._kept)
            if is_unbound and (shortcut := self._execution.shortcut) and (results := shortcut(self._inputs)):
                self._results = results
                return
            self._results, self._replay = self._evaluate(self._inputs, self._outputs)
            for name, target in self._containers.items():
                self._filled[name] = _fill(self._output_ports[name], target, self._results[name])

    def output_shapes(self) -> dict[str, tuple[int, ...] | None]:
        """Compiles for what is bound, without running.

        None stands for a shape that is known only once the model has run, and for an output that cannot be bound.
        """
        shapes: dict[str, tuple[int, ...] | None] = dict.fromkeys(self._output_ports)
        if not self._engine.needs_stages(self._inputs):
            arrays = [*(plain(self._inputs[name]) for name in self._required), *self._state_arrays]
            with contextlib.suppress(NeedsStages):
                variant, sizes = self._variants.find(arrays) or self._engine.obtain(self._variants, arrays)
                for name, shape, output in zip(shapes, variant.output_shapes, variant.executable.outputs, strict=False):
                    if output.segment == 0 and name not in self._signature.in_place:
                        shapes[name] = shape(sizes)
        return shapes

    def __getitem__(self, name: str) -> Any:
        """A result, or what an input is bound to. An image output is an image, unless it is bound to an array."""
        if name in self._filled:
            return self._filled[name]
        value = self.raw(name)
        if self._images and isinstance(value, np.ndarray) and name in self._results and name not in self._outputs:
            port = self._output_ports[name]
            return self._filled.setdefault(name, array_to_image(value, port)) if port.kind == "image" else value
        return value

    def raw(self, name: str) -> Any:
        """As `context[name]`, but an image stays a tensor."""
        for values in (self._results, self._inputs):
            if name in values:
                return values[name]
        if name not in self._input_ports and name not in self._output_ports:
            raise unknown_name(name, "input or output", self._input_ports | self._output_ports)
        raise Error(f"{name!r} has no value yet; {'bind it' if name in self._input_ports else 'evaluate'} first")

    def clear(self) -> None:
        """Forgets all bindings and results."""
        self._inputs, self._outputs, self._kept, self._results, self._replay = {}, {}, set(), {}, None
        self._containers, self._filled = {}, {}

    def reset(self) -> None:
        """Sets the state that the model keeps between evaluations back to its start, for all contexts that share it."""
        self._state.reset()

    def cancel(self) -> None:
        """Called from another thread, makes the evaluation in progress raise `Error` after its current kernel."""
        self._runner.is_cancelled = True
        self._execution.cancel()

    def run(self, inputs: Any) -> dict[str, Any]:
        """Evaluates on `inputs` alone, ignoring what is bound, as `Model.run` does."""
        if (shortcut := self._execution.shortcut) and type(inputs) is dict and (results := shortcut(inputs)):
            return results
        arrays = as_inputs(self._input_ports, inputs, self._device)
        self._replay = None
        results = self._evaluate(arrays, {})[0]
        if self._images and any(map(is_picture, inputs.values())):
            results |= {port.name: _fill(port, None, results[port.name]) for port in self._images}
        return results

    def _load_code(self) -> None:
        for variant in self._variants.ready:
            self._execution.load(variant)

    def _evaluate(self, inputs: dict[str, Any], bound: dict[str, Array]) -> tuple[dict[str, Any], list[Action] | None]:
        if self._engine.needs_stages(inputs):
            return self._in_stages(inputs, bound), None
        usable, targets = {name: plain(inputs[name]) for name in self._required}, bound
        if self._signature.in_place:
            targets = bound | {output: inputs[name] for output, name in self._signature.in_place.items()}
        if targets:
            self._separate(usable, targets)
        arrays = [*usable.values(), *self._state_arrays]
        try:
            variant, sizes = self._variants.find(arrays) or self._engine.obtain(self._variants, arrays)
        except NeedsStages:
            return self._in_stages(inputs, bound), None
        provide = (lambda number, shape: self._memory_for(number, shape, bound)) if bound or self._kept else None
        outputs, actions = self._execution.prepare(variant, sizes, arrays, provide)
        self._execution.perform(actions)
        results = dict(zip(self._output_ports, outputs, strict=False))
        if not provide and not targets:
            self._execution.shortcut = self._execution.shortcut_for(variant, usable, results, actions)

        is_direct = len(targets) == len(results) and variant.is_repeatable
        for name, target in targets.items():
            if results[name] is not target and isinstance(target, np.ndarray):
                target[...] = results[name]
                results[name], is_direct = target, False
        return results, actions if is_direct and all(usable[name] is inputs[name] for name in inputs) else None

    def _in_stages(self, inputs: dict[str, Any], bound: dict[str, Array]) -> dict[str, Any]:
        for name, value in inputs.items():
            if isinstance(value, Array):
                check_shape(self._input_ports[name], value.shape)
        if not bound:
            return dict(zip(self._output_ports, self._runner.evaluate(inputs, self._kept), strict=True))
        _require_disjoint(bound)
        kept = self._kept.union(name for name, target in bound.items() if isinstance(target, DeviceArray))
        results = dict(zip(self._output_ports, self._runner.evaluate(inputs, kept), strict=True))
        bound = {name: target for name, target in bound.items() if results[name] is not None}
        for name, target in bound.items():
            _require_bound_shape(name, results[name].shape, target)
        for name, target in bound.items():
            self._runner.copy(target, results[name])
        return results | bound

    def _memory_for(self, number: int, shape: tuple[int, ...], bound: dict[str, Array]) -> Array | None:
        port = self._signature.outputs[number]
        if (array := bound.get(port.name)) is None:
            return DeviceArray.empty(self._device, shape, port.element_type) if port.name in self._kept else None
        _require_bound_shape(port.name, shape, array)
        return plain(array)

    def _separate(self, inputs: dict[str, Array], targets: dict[str, Array]) -> None:
        """Copies any input that an output would overwrite while it is still being read."""
        for output, target in targets.items():
            updated = self._signature.in_place.get(output)
            if not is_writable(target):
                raise Error(f"{updated!r} is updated in place, so it must be writable")
            for name, array in inputs.items():
                if name != updated and overlap(array, target):
                    inputs[name], copy = self._execution.copier(array)
                    copy()
        _require_disjoint(targets)
