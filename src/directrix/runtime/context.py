"""Evaluation contexts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..backends.device import Action, Device
from ..ir.errors import Error
from .execution import Execution
from .values import DeviceArray, as_array, check_shape, is_plain, plain_copy, unknown_name

if TYPE_CHECKING:
    from .model import Engine


class Context:
    """Binds values to a model's inputs and outputs, and evaluates it. Use one context in each thread.

    Arrays are bound by reference: each evaluation reads what they hold then.
    """

    def __init__(self, engine: Engine, device: Device) -> None:
        self._engine, self._device, signature = engine, device, engine.signature
        self._variants, residence = engine.on(device)
        self._execution = Execution(residence, engine.threads)
        self._signature = signature
        self._ports = {port.name: port for port in signature.outputs + signature.inputs}
        self._input_names = dict.fromkeys(port.name for port in signature.inputs)
        self._inputs: dict[str, np.ndarray] = {}
        self._outputs: dict[str, np.ndarray] = {}
        self._results: dict[str, np.ndarray] = {}
        # With every array bound and plain, an evaluation is the previous one's actions again.
        self._replay: list[Action] | None = None
        self.reset()

    def bind(self, name: str, value: Any) -> None:
        """Binds an input, or the memory that an output is written to."""
        if name not in self._ports:
            raise unknown_name(name, "input or output", self._ports)
        port = self._ports[name]
        array = as_array(port, value)
        if name in self._input_names:
            check_shape(port, array.shape)
            self._inputs[name] = array
        elif name in self._signature.in_place:
            raise Error(f"{name!r} is written over the input {self._signature.in_place[name]!r}, and cannot be bound")
        elif array.flags.writeable and (isinstance(value, np.ndarray) or hasattr(value, "__dlpack__")):
            self._outputs[name] = array
        else:
            raise Error(f"the output {name!r} must be bound to a writable array")
        self._replay = None

    def evaluate(self) -> None:
        """Runs the model, and returns when its results are ready."""
        if self._replay is not None:
            self._execution.repeat(self._replay)
        else:
            self._results = {}
            self._results, self._replay = self._evaluate(self._inputs, self._outputs)

    def __getitem__(self, name: str) -> np.ndarray:
        for values in (self._results, self._inputs):
            if name in values:
                return values[name]
        if name not in self._ports:
            raise unknown_name(name, "input or output", self._ports)
        raise Error(f"{name!r} has no value yet; {'bind it' if name in self._input_names else 'evaluate'} first")

    def clear(self) -> None:
        """Forgets all bindings and results."""
        self._inputs, self._outputs, self._results, self._replay = {}, {}, {}, None

    def reset(self) -> None:
        """Sets the state that the model keeps between evaluations back to zeros."""
        shapes: list[Any] = [port.shape for port in self._signature.state]
        zeros = (np.zeros(shape, port.dtype) for shape, port in zip(shapes, self._signature.state, strict=True))
        self._state = [DeviceArray(self._device.hold(array), array.shape) for array in zeros]
        self._replay = None

    def cancel(self) -> None:
        """Called from another thread, makes the evaluation in progress raise `Error` after its current kernel."""
        self._execution.cancel()

    def run(self, inputs: Any) -> dict[str, np.ndarray]:
        """Evaluates on `inputs` alone, ignoring what is bound, and returns new arrays."""
        if not hasattr(inputs, "items"):
            raise Error(f"inputs are given as a dict from name to array, not as a {type(inputs).__name__}")
        arrays = {}
        for name, value in inputs.items():
            if name not in self._input_names:
                raise unknown_name(name, "input", self._input_names)
            arrays[name] = as_array(self._ports[name], value)
        self._replay = None
        return self._evaluate(arrays, {})[0]

    def _evaluate(
        self, inputs: dict[str, np.ndarray], bound: dict[str, np.ndarray]
    ) -> tuple[dict[str, np.ndarray], list[Action] | None]:
        signature = self._signature
        if len(inputs) < len(self._input_names):
            missing = (f"{port.name!r} ({port.type})" for port in signature.inputs if port.name not in inputs)
            raise Error(f"no value was given for the input {' or '.join(missing)}")
        targets = {**bound, **{output: inputs[name] for output, name in signature.in_place.items()}}
        usable = {name: array if is_plain(array) else plain_copy(array) for name, array in inputs.items()}
        if targets:
            self._separate(usable, targets)
        arrays = [usable[name] for name in self._input_names] + self._state
        variant, sizes = self._variants.find(arrays) or self._engine.obtain(self._variants, arrays)

        def provide(number: int, shape: tuple[int, ...]) -> Any:
            slot = variant.executable.outputs[number].slot
            if slot in variant.executable.input_slots:
                return arrays[variant.executable.input_slots.index(slot)]
            name = signature.outputs[number].name
            if (array := bound.get(name)) is not None and array.shape != shape:
                raise Error(f"the output {name!r} has the shape {list(shape)}, but is bound to {list(array.shape)}")
            return array if array is not None and is_plain(array) else None

        outputs, actions = self._execution.run(variant, sizes, arrays, provide)
        results = {port.name: array for port, array in zip(signature.outputs, outputs, strict=False)}
        is_direct = len(targets) == len(results) and not variant.peeks and len(variant.workspace_bytes) == 1
        for name, target in targets.items():
            if results[name] is not target:
                target[...] = results[name]
                results[name], is_direct = target, False
        return results, actions if is_direct and all(usable[name] is inputs[name] for name in inputs) else None

    def _separate(self, inputs: dict[str, np.ndarray], targets: dict[str, np.ndarray]) -> None:
        """Copies any input that an output would overwrite while it is still being read."""
        for output, target in targets.items():
            if not target.flags.writeable:
                raise Error(f"{self._signature.in_place[output]!r} is updated in place, so it must be writable")
            for name, array in inputs.items():
                if name != self._signature.in_place.get(output) and np.may_share_memory(array, target):
                    inputs[name] = array.copy()
            for other, array in targets.items():
                if other != output and np.shares_memory(array, target):
                    raise Error(f"the outputs {output!r} and {other!r} are bound to overlapping memory")
