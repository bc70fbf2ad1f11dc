"""Runs a model over many files."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..backends.host import available_processors
from ..ir.errors import Error
from ..runtime.model import Model
from ..runtime.signature import Port
from .inputs import batched


@dataclass
class Example:
    """One file. It `is_bare` if its values had no batch axis, and its results then have none either."""

    path: Path
    inputs: dict[str, Any] = field(default_factory=dict)
    is_bare: bool = False
    results: dict[str, Any] = field(default_factory=dict)
    error: str | None = None


def _first_axis(port: Port) -> int | str | None:
    return port.shape[0] if port.shape else None


def _may_follow(output: Port, batch: int | str | None) -> bool:
    """Whether its declaration lets an output have a row for each of an input's."""
    if output.item:
        return output.kind == "sequence" and output.item.kind == "map"
    if output.shape is None:
        return True
    size = _first_axis(output)
    return bool(output.shape) and (size == batch if isinstance(size, int) or isinstance(batch, int) else True)


class Job:
    """`shared` inputs go with every file. Files are stacked along the first axis, where the model shows it a batch."""

    def __init__(self, model: Model, shared: Mapping[str, Any], batch_size: int) -> None:
        self._context, self._outputs, self._shared = model.context(), model.outputs, shared
        self._ports = {port.name: port for port in model.inputs}
        self._batch_size = batch_size
        self._can_stack: bool | None = None

    def _run(self, examples: Sequence[Example]) -> bool:
        """Gives the examples their results, unless the outputs turn out not to have a row for each."""
        inputs, batch = dict(examples[0].inputs), self._batch_axis(examples[0])
        rows = batch if isinstance(batch, int) and self._stacking_key(examples[0]) else len(examples)
        if rows > 1:
            padded = [*examples, *[examples[-1]] * (rows - len(examples))]
            inputs = {name: np.concatenate([each.inputs[name] for each in padded]) for name in inputs}
        self._context.reset()
        results = self._context.run({**self._shared, **inputs})
        has_rows = {
            port.name: _may_follow(port, batch) and _length(results[port.name]) == rows for port in self._outputs
        }
        if self._stacking_key(examples[0]):
            self._can_stack = self._can_stack is not False and all(has_rows.values())
        if rows > 1 and not all(has_rows.values()):
            return False
        for at, example in enumerate(examples):
            for name, value in results.items():
                if has_rows[name]:
                    value = value[at : at + 1]
                    value = value if not example.is_bare else value[0] if isinstance(value, list) else value[0, ...]
                example.results[name] = value
        return True

    def _batch_axis(self, example: Example) -> int | str | None:
        return next((_first_axis(self._ports[name]) for name in example.inputs), None)

    def _stacking_key(self, example: Example) -> tuple[Any, ...]:
        """Equal for examples that can be stacked, and empty for one that cannot."""
        arrays = example.inputs.items()
        if not all(isinstance(value, np.ndarray) and value.shape[:1] == (1,) for _, value in arrays):
            return ()
        return tuple((name, value.shape) for name, value in arrays)

    def _run_alone(self, example: Example) -> None:
        try:
            if not self._run([example]):
                raise Error(f"the model takes {self._batch_axis(example)} rows at once, and does not answer row by row")
        except Error as error:
            example.error = str(error)

    def _run_alike(self, examples: list[Example]) -> None:
        batch = self._batch_axis(examples[0])
        size = batch if isinstance(batch, int) and batch else self._batch_size
        # Unless the model's names promise it, one example must show that the outputs have a row for each.
        if self._can_stack is None and batch and all(_first_axis(port) == batch for port in self._outputs):
            self._can_stack = True
        while examples:
            count = size if self._can_stack else 1
            group, examples = examples[:count], examples[count:]
            with contextlib.suppress(Error):
                if len(group) > 1 and self._run(group):
                    continue
            for example in group:
                self._run_alone(example)
            if len(group) > 1 and not any(example.error for example in group):
                self._can_stack = False

    def over(self, paths: Sequence[Path], read: Callable[[Path], Mapping[str, Any]]) -> Iterator[Example]:
        """The examples in order, each with results or an error. The next batch is read while one runs."""

        def prepared(path: Path) -> Example:
            try:
                return Example(path, *batched(read(path), self._ports))
            except Error as error:
                return Example(path, error=str(error))

        size = self._batch_size
        with ThreadPoolExecutor(min(size, available_processors())) as readers:
            upcoming = readers.map(prepared, paths[:size])
            for start in range(size, len(paths) + size, size):
                examples, upcoming = list(upcoming), readers.map(prepared, paths[start : start + size])
                groups = defaultdict(list)
                for example in examples:
                    if example.error is None:
                        groups[self._stacking_key(example) or example.path].append(example)
                for group in groups.values():
                    self._run_alike(group)
                yield from examples


def _length(value: Any) -> int | None:
    return len(value) if isinstance(value, list) or np.ndim(value) else None
