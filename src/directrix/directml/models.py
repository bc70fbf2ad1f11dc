"""PyDirectML's way of running a built graph: arrays in, and arrays out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..ir.errors import Error
from .compiled import CompiledOperator
from .graphs import Graph
from .memory import form_of
from .tensors import TensorDesc, refusal

if TYPE_CHECKING:
    from .expressions import Expression


def _strided(memory: np.ndarray, desc: TensorDesc) -> np.ndarray:
    """4-bit tensors stay as their bytes."""
    if desc.is_four_bit:
        return memory
    return np.lib.stride_tricks.as_strided(memory, desc.sizes, [step * memory.itemsize for step in desc.steps])


def _zeros_for(desc: TensorDesc) -> np.ndarray:
    dtype = form_of(desc).dtype
    return np.zeros(-(-desc.total_tensor_size_in_bytes // dtype.bytes), dtype.numpy)


class Binding:
    """A copy of `data`, converted to the type of the graph input `expr`.

    `data` is the tensor's memory: as many elements as its strides span. Where that differs from the number that its
    sizes give, it may instead be the tensor itself.
    """

    def __init__(self, expr: Expression, data: Any) -> None:
        if expr.source.node is not None:
            raise Error("a Binding is for an expression that input_tensor made")
        self.expression, desc, values = expr, expr.get_output_desc(), np.asarray(data)
        self.memory = _zeros_for(desc)
        span = desc.span_bytes // self.memory.itemsize
        if values.dtype.kind not in "biuf":
            raise refusal(f"the data for input {expr.source.position}", "must be numbers", values.dtype)
        if values.size in (span, self.memory.size):
            self.memory[: values.size] = values.reshape(-1)
        elif values.size == math.prod(desc.sizes) and not desc.is_four_bit:
            view = _strided(self.memory, desc)
            view[...] = wanted = values.reshape(desc.sizes).astype(view.dtype)
            if not np.array_equal(view, wanted, equal_nan=True):
                raise Error(f"the data for input {expr.source.position} must repeat as its strides {desc.strides} do")
        else:
            raise refusal(f"the data for input {expr.source.position}", f"must have {span} elements", values.size)


class Model(CompiledOperator):
    """A built graph. Run it with `Device.compute`, or initialize, bind and dispatch it like any compiled operator."""

    def __init__(self, outputs: Sequence[Expression], graph: Graph, *settings: Any) -> None:
        super().__init__(graph, *settings)
        self.outputs = list(outputs)
        self._initialized_with: list[Binding] | None = None

    def initialize(self, inputs: Any = ()) -> None:
        super().initialize(inputs)
        self._initialized_with = None

    def _memories(self, bindings: Sequence[Binding], is_owned: bool) -> list[np.ndarray | None]:
        bound = {binding.expression.source.position: binding.memory.view(np.uint8) for binding in bindings}
        return [bound.get(at) if each.is_owned == is_owned else None for at, each in enumerate(self.graph.inputs)]

    def compute(self, inputs: Sequence[Binding], outputs: Sequence[Expression]) -> list[np.ndarray]:
        if len({binding.expression.source for binding in inputs}) < len(inputs):
            raise Error("an input has more than one Binding")
        if missing := [at for at, output in enumerate(outputs) if output not in self.outputs]:
            raise Error(f"output {missing[0]} is not one that the graph was built with")
        # A Binding never changes, so the same ones need no second look.
        owned = [binding for binding in inputs if binding.expression.desc.is_owned]
        if owned != self._initialized_with:
            self.initialize(self._memories(inputs, is_owned=True))
            self._initialized_with = owned
        descs = [terminal.descs[0] for terminal in self.graph.outputs]
        results = [_zeros_for(desc) for desc in descs]
        self.dispatch(self._memories(inputs, is_owned=False), results)
        return [_strided(results[at], descs[at]) for at in map(self.outputs.index, outputs)]
