"""Users' kernels: how they are called, and what they may ask for while they run."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...backends.arrays import Array, DeviceArray
from ...backends.device import Device
from ...backends.memory import empty
from ...ir.dtypes import ElementType
from ...ir.errors import Error
from ...runtime.resources import as_shape
from ..tensors import element_type_named
from .schema import Inferrer, NodeInfo, users_code


@dataclass(frozen=True, eq=False)
class Kernel:
    domain: str
    name: str
    function: Callable[..., Any]
    device: str | None
    since: int | None
    types: Mapping[str, Collection[ElementType]]
    infer_shapes: Inferrer | None = None
    is_factory: bool = False
    has_dynamic_shapes: bool = False
    is_traced: bool = False


class Call:
    """A user's function, with the attributes that it takes. It must take those that are `given`."""

    def __init__(self, function: Any, given: Mapping[str, Any], defaults: Mapping[str, Any], edges: int) -> None:
        if not callable(function):
            raise Error(f"its kernel must be a function, but is a {type(function).__name__}")
        self._function = function
        try:
            parameters = dict(inspect.signature(function).parameters)
        except ValueError:  # Some built-in functions keep their parameters to themselves.
            parameters = {}
        kinds = [each.kind for each in parameters.values()]
        takes_any = inspect.Parameter.VAR_KEYWORD in kinds
        if not takes_any and (refused := given.keys() - parameters.keys()):
            raise Error(f"its kernel does not take the attribute {min(refused)!r}")

        def is_wanted(name: str, default: Any) -> bool:
            if name not in parameters:
                return takes_any and default is not None
            return default is not None or parameters[name].default is inspect.Parameter.empty

        self._named = {name: value for name, value in defaults.items() if is_wanted(name, value)} | dict(given)
        self._takes_context = "context" in parameters and "context" not in self._named
        needed = sum(
            each.kind <= each.POSITIONAL_OR_KEYWORD and each.default is each.empty
            for name, each in parameters.items()
            if name not in self._named and name != "context"
        )
        self._least = max(needed, edges) if inspect.Parameter.VAR_POSITIONAL in kinds else needed

    def __call__(self, inputs: Sequence[Any], context: KernelContext | None = None, **bodies: Any) -> Any:
        """Omitted inputs at the end are left to the function's own defaults, where it has them."""
        arguments = list(inputs)
        while arguments and arguments[-1] is None:
            arguments.pop()
        arguments += [None] * (self._least - len(arguments))
        named = self._named | bodies | ({"context": context} if self._takes_context else {})
        with users_code("kernel"):
            return self._function(*arguments, **named)


class KernelContext:
    """One call of a kernel. Its arrays are NumPy's on a CPU, and `DeviceArray`s on a GPU, where `stream` is set."""

    def __init__(self, node: NodeInfo, device: Device, stream: int | None) -> None:
        self.node, self.stream, self._device = node, stream, device
        self.outputs: list[Array | None] = [None] * len(node.outputs)
        self._temporaries: list[Array] = []

    def temporary(self, shape: int | Sequence[int], dtype: Any = np.uint8) -> Array:
        """Uninitialised memory, which lasts until the work that the kernel queues is done."""
        sizes, kind = as_shape(shape), element_type_named(dtype)
        is_on_host = self.stream is None or kind.is_handle
        self._temporaries.append(
            empty(sizes, kind.numpy) if is_on_host else DeviceArray.empty(self._device, sizes, kind)
        )
        return self._temporaries[-1]

    def output(self, number: int = 0, shape: int | Sequence[int] | None = None, dtype: Any = None) -> Array | None:
        """An output to fill, or None if the node omits it. What was not inferred must be given."""
        if number >= len(self.outputs) or (edge := self.node.outputs[number]) is None:
            return None
        if self.outputs[number] is None:
            shape, dtype = edge.shape if shape is None else shape, edge.dtype if dtype is None else dtype
            if shape is None or dtype is None:
                raise Error(f"nothing infers the {'shape' if shape is None else 'type'} of output {number}; pass it")
            self.outputs[number] = self.temporary(shape, dtype)
        return self.outputs[number]
