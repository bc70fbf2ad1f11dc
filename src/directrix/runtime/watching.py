"""What a front end shows of a model's insides, for debugging."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..ir.graph import Tensor

# Is told of each operation as it is traced: its label, and its results by name.
Watch = Callable[[str, Mapping[str, Tensor]], None]


class Operation(NamedTuple):
    """A node or an instruction, with the names of the tensors that it reads and writes."""

    label: str
    reads: Sequence[str]
    writes: Sequence[str]


class Recording:
    """A `Watch` that keeps what it is told. A name that is written again becomes NAME@2, NAME@3 and so on."""

    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self.tensors: dict[str, Tensor] = {}
        self._names: dict[Tensor, str] = {}
        self._writes: dict[str, int] = {}

    def __call__(self, label: str, results: Mapping[str, Tensor]) -> None:
        reads, writes = self._nearest_named(list(results.values())), []
        for name, tensor in results.items():
            count = self._writes[name] = self._writes.get(name, 0) + 1
            writes.append(name if count == 1 else f"{name}@{count}")
            self.tensors[writes[-1]], self._names[tensor] = tensor, writes[-1]
        self.operations.append(Operation(label, reads, writes))

    def _nearest_named(self, pending: list[Tensor]) -> list[str]:
        seen: dict[Tensor, None] = {}
        while pending:
            if (tensor := pending.pop()) not in seen:
                seen[tensor] = None
                pending += tensor.source.inputs if tensor.source and tensor not in self._names else ()
        return [self._names[tensor] for tensor in seen if tensor in self._names]
