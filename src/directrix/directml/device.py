"""IDMLDevice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..runtime.devices import devices, find_device
from ..runtime.engine import thread_count
from .abi import desc_from_pointer
from .buffers import Buffer
from .compiled import CompiledOperator
from .descs import OperatorDesc
from .enums import ExecutionFlags
from .expressions import Expression
from .graph_descs import GraphDesc, validated
from .graphs import Graph
from .models import Binding, Model
from .tensors import member


def _typed(desc: Any) -> OperatorDesc:
    return desc if isinstance(desc, OperatorDesc) else desc_from_pointer(desc)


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
        typed = _typed(desc)
        typed.translate()
        return typed

    def compile_operator(self, desc: Any, flags: int = ExecutionFlags.NONE) -> CompiledOperator:
        return CompiledOperator(Graph.of_operator(_typed(desc)), *self.settings(flags))

    def compile_graph(self, desc: GraphDesc, flags: int = ExecutionFlags.NONE) -> CompiledOperator:
        return CompiledOperator(validated(desc), *self.settings(flags))

    def settings(self, flags: int) -> tuple[ExecutionFlags, Any, int]:
        """What a `CompiledOperator` takes after its graph."""
        return member("flags", ExecutionFlags, flags), self._device, self._threads

    def compute(self, model: Model, inputs: Sequence[Binding], outputs: Sequence[Expression]) -> list[np.ndarray]:
        """Runs a built graph. `inputs` includes those that are OWNED_BY_DML."""
        return model.compute(inputs, outputs)
