"""Evaluation contexts."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..backends.arrays import Array, DeviceArray
from ..backends.device import Action, Device
from ..ir.errors import Error
from .engine import Engine, NeedsStages
from .execution import Execution
from .runner import Runner
from .values import as_value, check_shape, is_writable, overlap, plain, unknown_name


def _require_bound_shape(name: str, shape: tuple[int, ...], array: Array) -> None:
    if array.shape != shape:
        raise Error(f"the output {name!r} has the shape {list(shape)}, but is bound to {list(array.shape)}")


class Context:
    """Binds values to a model's inputs and outputs, and evaluates it. Use one context in each thread.

    Arrays are bound by reference: each evaluation reads what they hold then.
    """

    def __init__(self, engine: Engine, device: Device) -> None:
        self._engine, self._device, self._signature = engine, device, engine.signature
        self._variants, residence = engine.on(device)
        self._execution = Execution(residence, engine.threads)
        self._runner = Runner(engine, device, self._execution)
        self._input_ports = {port.name: port for port in engine.signature.inputs + engine.signature.overridable}
        self._required = dict.fromkeys(port.name for port in engine.signature.inputs if port.required)
        self._output_ports = {port.name: port for port in engine.signature.outputs}
        self._inputs: dict[str, Array] = {}
        self._outputs: dict[str, Array] = {}
        self._kept: set[str] = set()
        self._results: dict[str, Array] = {}
        # With every array bound and usable where it lies, an evaluation is the previous one's actions again.
        self._replay: list[Action] | None = None
        self.reset()

    def bind(self, name: str, value: Any) -> None:
        """Binds an input, or the memory that an output is written to."""
        port = self._input_ports.get(name) or self._output_ports.get(name)
        if port is None:
            raise unknown_name(name, "input or output", self._input_ports | self._output_ports)
        array = as_value(port, value, self._device)
        if name in self._input_ports:
            if isinstance(array, Array):
                check_shape(port, array.shape)
            self._inputs[name] = array
        elif name in self._signature.in_place:
            raise Error(f"{name!r} is written over the input {self._signature.in_place[name]!r}, and cannot be bound")
        elif port.is_plain and hasattr(value, "__dlpack__") and is_writable(array):
            self._outputs[name] = array
        else:
            raise Error(f"the output {name!r} must be bound to a writable array")
        self._replay = None

    def keep_on_device(self, *names: str) -> None:
        """Has these outputs come back as new `DeviceArray`s, with no copy to the host."""
        for name in names:
            if name not in self._output_ports:
                raise unknown_name(name, "output", self._output_ports)
            self._outputs.pop(name, None)
        self._kept.update(names)
        self._replay = None

    def evaluate(self) -> None:
        """Runs the model, and returns when its results are ready."""
        if self._replay is not None:
            self._execution.perform(self._replay)
        else:
            self._results = {}
            self._results, self._replay = self._evaluate(self._inputs, self._outputs)

    def __getitem__(self, name: str) -> Any:
        for values in (self._results, self._inputs):
            if name in values:
                return values[name]
        if name not in self._input_ports and name not in self._output_ports:
            raise unknown_name(name, "input or output", self._input_ports | self._output_ports)
        raise Error(f"{name!r} has no value yet; {'bind it' if name in self._input_ports else 'evaluate'} first")

    def clear(self) -> None:
        """Forgets all bindings and results."""
        self._inputs, self._outputs, self._kept, self._results, self._replay = {}, {}, set(), {}, None

    def reset(self) -> None:
        """Sets the state that the model keeps between evaluations back to its start."""
        ports: Any = self._signature.state
        starts = (np.full(port.shape, self._signature.initial_state.get(port.name, 0), port.dtype) for port in ports)
        self._state: list[Array] = [DeviceArray.of(self._device, start) for start in starts]
        self._replay = None

    def cancel(self) -> None:
        """Called from another thread, makes the evaluation in progress raise `Error` after its current kernel."""
        self._runner.is_cancelled = True
        self._execution.cancel()

    def run(self, inputs: Any) -> dict[str, Any]:
        """Evaluates on `inputs` alone, ignoring what is bound, and returns new arrays."""
        if not hasattr(inputs, "items"):
            raise Error(f"inputs are given as a dict from name to array, not as a {type(inputs).__name__}")
        arrays, ports = {}, self._input_ports
        for name, value in inputs.items():
            if name not in ports:
                raise unknown_name(name, "input", ports)
            arrays[name] = as_value(ports[name], value, self._device)
        self._replay = None
        return self._evaluate(arrays, {})[0]

    def _evaluate(
        self, inputs: dict[str, Array], bound: dict[str, Array]
    ) -> tuple[dict[str, Array], list[Action] | None]:
        if inputs.keys() != self._required.keys() or self._engine.is_staged:
            if missing := [self._input_ports[name] for name in self._required if name not in inputs]:
                listed = " or ".join(f"{port.name!r} ({port.type})" for port in missing)
                raise Error(f"no value was given for the input {listed}")
            return self._in_stages(inputs, bound), None
        usable, targets = {name: plain(inputs[name]) for name in self._required}, bound
        if self._signature.in_place:
            targets = bound | {output: inputs[name] for output, name in self._signature.in_place.items()}
        if targets:
            self._separate(usable, targets)
        arrays = [*usable.values(), *self._state]
        try:
            variant, sizes = self._variants.find(arrays) or self._engine.obtain(self._variants, arrays)
        except NeedsStages:
            return self._in_stages(inputs, bound), None
        provide = (lambda number, shape: self._memory_for(number, shape, bound)) if bound or self._kept else None
        outputs, actions = self._execution.prepare(variant, sizes, arrays, provide)
        self._execution.perform(actions)
        results = dict(zip(self._output_ports, outputs, strict=False))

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
        results = dict(zip(self._output_ports, self._runner.evaluate(inputs, self._kept), strict=True))
        for name, target in bound.items():
            _require_bound_shape(name, results[name].shape, target)
        for name, target in bound.items():
            if isinstance(target, np.ndarray):
                target[...] = results[name]
            else:
                self._device.write(target.address, results[name])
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
            for other, array in targets.items():
                if other != output and overlap(array, target):
                    raise Error(f"the outputs {output!r} and {other!r} are bound to overlapping memory")
