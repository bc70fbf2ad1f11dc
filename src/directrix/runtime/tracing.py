"""Traces a model for one call, with the facts that are known to vary left symbolic."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..ir.build import program
from ..ir.graph import Tensor
from ..ir.guards import Guard
from ..ir.index import LARGEST_SIZE, TYPICAL_SIZE, Size, Symbol, terms
from .executable import Fact
from .signature import Port, Signature

# Takes the inputs and state by name; returns the outputs, and the new value of any state that changes.
Tracer = Callable[[Mapping[str, Tensor]], Mapping[str, Tensor]]
# Tells whether a fact with this value should be a run-time argument.
Varies = Callable[[Fact, int], bool]


_SMALL_BATCH, _SOUND_LENGTH = 4, 1 << 13


def _likely(shape: Sequence[int], axis: int) -> int:
    """The size to tune for. Pictures and sounds stay near their example; counts of tokens or rows do not."""
    if len(shape) >= 4:
        return max(shape[axis], TYPICAL_SIZE if axis else _SMALL_BATCH)
    return shape[axis] if axis and shape[axis] >= _SOUND_LENGTH else TYPICAL_SIZE


class Trace:
    """Of `arrays`, those that are not on the host give only their shape."""

    def __init__(self, signature: Signature, tracer: Tracer, arrays: Sequence[Any], varies: Varies) -> None:
        self._arrays, self._varies = arrays, varies
        self._ports = signature.inputs + signature.state
        self._merged: dict[str, str] = {}
        self._run(signature, tracer)
        # Sizes that the model turns out to need equal become one symbol, which makes for simpler code.
        if self._merge_equal_symbols():
            self._run(signature, tracer)

    def _run(self, signature: Signature, tracer: Tracer) -> None:
        self.guards: dict[Guard, None] = {}
        self.facts: dict[Fact, Size] = {}
        self._symbols: dict[str, Symbol] = {}
        inputs = {port.name: self._input(at, port) for at, port in enumerate(self._ports)}
        results = tracer(inputs)
        changed = [port.name for port in signature.state if port.name in results]
        names = [port.name for port in signature.outputs] + changed
        overwritten = {**signature.in_place, **{name: name for name in changed}}
        updates = {names.index(output): list(inputs).index(name) for output, name in overwritten.items()}
        self.program = program(list(inputs.values()), [results[name] for name in names], updates)

    def _size(self, fact: Fact, value: int, name: str | None, likely: int = TYPICAL_SIZE) -> Size:
        size: Size = value
        if name is not None and 0 <= value <= LARGEST_SIZE and self._varies(fact, value):
            key = f"{name}={value}"
            while key in self._merged:
                key = self._merged[key]
            size = self._symbols.setdefault(key, Symbol(key, value, self.guards, likely=likely))
        return self.facts.setdefault(fact, size)

    def _input(self, number: int, port: Port) -> Tensor:
        shape = self._arrays[number].shape
        declared = (None,) * len(shape) if port.shape is None else port.shape
        names = [
            None if isinstance(size, int) else size or f"{port.name}.shape[{at}]" for at, size in enumerate(declared)
        ]
        sizes = tuple(
            self._size(Fact(number, at), shape[at], name, _likely(shape, at)) for at, name in enumerate(names)
        )
        tensor = Tensor.of(sizes, port.element_type)
        if tensor.dtype.is_integer and not tensor.coding and isinstance(self._arrays[number], np.ndarray):
            tensor.peek = partial(self._peek, number)
        return tensor

    def _peek(self, number: int, position: int) -> Size:
        value = int(self._arrays[number].flat[position])
        return self._size(Fact(number, position, True), value, f"{self._ports[number].name}[{position}]")

    def _merge_equal_symbols(self) -> bool:
        for size, relation in self.guards:
            symbols = [atoms[0] for atoms in terms(size) if len(atoms) == 1 and isinstance(atoms[0], Symbol)]
            if relation == "==" and len(symbols) == 2 and size in (symbols[0] - symbols[1], symbols[1] - symbols[0]):
                first, second = sorted(symbol.name for symbol in symbols)
                self._merged[second] = first
        return bool(self._merged)
