"""IDMLDevice, and PyDirectML's way of running a graph."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir.errors import Error
from ..runtime.devices import devices, find_device
from ..runtime.engine import thread_count
from .abi import desc_from_pointer
from .buffers import Buffer
from .compiled import CompiledOperator
from .descs import OperatorDesc
from .enums import ExecutionFlags
from .expressions import Expression, Model
from .graphs import Graph, GraphDesc
from .memory import form_of
from .tensors import TensorDesc, member, refusal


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


class Device:
    """`use_gpu` is a preference, which falls back to the CPU. `name`, such as "cuda:1", insists.

    Validation is always on, so `use_debug_layer` changes nothing.
    """

    def __init__(
        self,
        use_gpu: bool = True,
        use_debug_layer: bool = False,
        *,
        name: str | None = None,
        threads: int | None = None,
    ) -> None:
        self._device = find_device(name or (devices()[:2][-1] if use_gpu else "cpu"))
        self._threads, self.name = thread_count(threads), self._device.name

    def __repr__(self) -> str:
        return f"dml.Device on {'GPU' if self.name.startswith('cuda') else 'CPU'}"

    def create_buffer(self, contents: Any, size: int = 0) -> Buffer:
        """From an array or bytes, followed by zeros up to any `size`; or from a size in bytes."""
        return Buffer(self._device, contents, size)

    def create_operator(self, desc: Any) -> OperatorDesc:
        """Validates a desc, or the DML_OPERATOR_DESC at a pointer, and returns it as a desc."""
        typed = desc if isinstance(desc, OperatorDesc) else desc_from_pointer(desc)
        typed.translate()
        return typed

    def compile_operator(self, desc: Any, flags: int = ExecutionFlags.NONE) -> CompiledOperator:
        typed = desc if isinstance(desc, OperatorDesc) else desc_from_pointer(desc)
        return CompiledOperator(Graph.of_operator(typed), *self.settings(flags))

    def compile_graph(self, desc: GraphDesc, flags: int = ExecutionFlags.NONE) -> CompiledOperator:
        return CompiledOperator(Graph(desc), *self.settings(flags))

    def settings(self, flags: int) -> tuple[ExecutionFlags, Any, int]:
        """What a `CompiledOperator` takes after its graph."""
        return member("flags", ExecutionFlags, flags), self._device, self._threads

    def compute(self, model: Model, inputs: Sequence[Binding], outputs: Sequence[Expression]) -> list[np.ndarray]:
        """Runs a built graph. `inputs` includes those that are OWNED_BY_DML."""
        terminals = model.graph.inputs
        bound = {binding.expression.source.position: binding.memory for binding in inputs}
        if len(bound) < len(inputs):
            raise Error("an input has more than one Binding")
        owned, others = (
            [
                bound[at].view(np.uint8) if at in bound and terminal.is_owned == is_owned else None
                for at, terminal in enumerate(terminals)
            ]
            for is_owned in (True, False)
        )
        # Bindings never change, so the same ones need no second look.
        identities = [binding for binding in inputs if binding.expression.get_output_desc().is_owned]
        if identities != model.initialized_with:
            model.initialize(owned)
            model.initialized_with = identities
        if missing := [at for at, output in enumerate(outputs) if output not in model.outputs]:
            raise Error(f"output {missing[0]} is not one that the graph was built with")
        results = [_zeros_for(terminal.descs[0]) for terminal in model.graph.outputs]
        model.dispatch(others, results)
        positions = [model.outputs.index(output) for output in outputs]
        return [_strided(results[at], model.graph.outputs[at].descs[0]) for at in positions]
