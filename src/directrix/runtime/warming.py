"""Compiles ahead of time whatever later calls may need.

One size-generic variant serves most calls, but its guards may set apart a size of 1, or two sizes that are equal. So
each sample is tried again with such sizes, and those that the model refuses are passed over. A whole model is only
traced for this, with every free size a symbol. One in stages has to run, and its sizes become symbols by varying.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..backends.device import Target
from ..ir.errors import Error, explaining
from ..ir.index import LARGEST_SIZE
from .devices import find_device
from .engine import Engine, NeedsStages
from .executable import Fact
from .files import digest_of
from .samples import check_dimensions, made_up, shape_for, stretched, variations
from .signature import Port
from .values import as_inputs, check_shape, on_host

_EXAMPLE_SIZE = 32  # Large enough for most windows, and divisible by most strides.
_MOST_VARIATIONS = 256

Values = Mapping[str, Any]


class _Blank(NamedTuple):
    """Stands for an array whose elements tracing may not look at."""

    shape: tuple[int, ...]


class _Sample:
    """Inputs that can be had at other sizes. `sizes` has one for each free dimension that is not `fixed`."""

    def __init__(self, ports: Sequence[Port], values: Values, fixed: Mapping[str, int]) -> None:
        self._values, self._axes = values, {}
        self._free: dict[Any, int] = {}
        for port in ports:
            if isinstance(value := values.get(port.name), np.ndarray | _Blank):
                check_shape(port, value.shape)
                axes: list[Any] = []
                for at, size in enumerate(value.shape):
                    name = port.shape[at] if port.shape else None
                    if isinstance(name, int) or name in fixed:
                        axes.append(fixed.get(str(name), size) if isinstance(name, str) else size)
                    else:
                        axes.append((name or (port.name, at), size))
                        self._free[axes[-1]] = size
                self._axes[port.name] = axes
        self.sizes = tuple(self._free.values())

    def at(self, sizes: Sequence[int], has_floats: bool) -> Values:
        chosen, values = dict(zip(self._free, sizes, strict=True)), dict(self._values)
        for name, axes in self._axes.items():
            value, shape = values[name], tuple(chosen.get(axis, axis) for axis in axes)
            is_read = isinstance(value, np.ndarray) and (has_floats or value.dtype.kind in "iu")
            values[name] = stretched(value, shape) if is_read else _Blank(shape)
        return values


class Warming:
    """`run` evaluates the model with code for `target`."""

    def __init__(self, engine: Engine, target: Target, run: Callable[[Values], Any], fixed: Mapping[str, int]) -> None:
        self._engine, self._run, self._fixed = engine, run, fixed
        self._variants, self._signature = engine.for_target(target), engine.signature
        self._ports = self._signature.inputs + self._signature.overridable
        check_dimensions(fixed, self._ports)
        # Remembered, as a warm start would otherwise parse and trace the model only to be refused again.
        self._entry = f"refused-{target.name}"
        self._refused: set[str] = (engine.cache and engine.cache.read(self._entry)) or set()

    def cover(self, samples: Sequence[Values]) -> None:
        known = len(self._refused)
        try:
            for sample in samples:
                self._cover_given(sample)
            if not samples:
                self._cover_unaided()
        finally:
            self._engine.release()
        if self._engine.cache and len(self._refused) > known:
            self._engine.cache.write(self._entry, self._refused)

    def _whole_or_staged(self, values: Values, cover: Callable[[bool], object]) -> object:
        if not self._engine.needs_stages(values):
            try:
                return cover(False)
            except NeedsStages:
                self._engine.note_staged()
        return cover(True)

    def _cover_given(self, inputs: Values) -> None:
        ports = {port.name: port for port in self._ports}
        values = {name: on_host(value) for name, value in as_inputs(ports, inputs, find_device("cpu")).items()}
        sample = _Sample(self._ports, values, self._fixed)
        self._whole_or_staged(values, partial(self._explore, sample, [sample.sizes]))

    def _cover_unaided(self) -> None:
        required = self._engine.required
        with explaining("with made-up inputs, as no sample was given"):
            # Code that was traced without looking at any value serves them all.
            if not self._engine.is_staged:
                with contextlib.suppress(NeedsStages):
                    self._guess({name: _Blank(shape_for(port, self._fixed)) for name, port in required.items()}, False)
                    return
            values = {name: made_up(port, self._fixed) for name, port in required.items()}
            self._whole_or_staged(values, partial(self._guess, values))
            if not self._engine.is_staged:
                raise Error("the values of its integer inputs decide the model's code")

    def _guess(self, values: Values, is_staged: bool) -> None:
        sample = _Sample(self._ports, values, self._fixed)
        count = len(sample.sizes)
        starts = [tuple(_EXAMPLE_SIZE * (at + 1) for at in range(count)), (_EXAMPLE_SIZE,) * count, (1,) * count]
        # Running, unlike tracing, costs more as sizes grow.
        start = self._explore(sample, starts[::-1] if is_staged else starts, is_staged)
        if all(isinstance(value, _Blank) for value in values.values()):
            # Strides may have brought all of those sizes down to 1, which real ones are not.
            self._accepts(sample.at([_EXAMPLE_SIZE * size for size in start], False), False)

    def _explore(self, sample: _Sample, starts: Sequence[tuple[int, ...]], is_staged: bool) -> tuple[int, ...]:
        """Goes on from the first of `starts` that the model accepts, and returns it."""
        start = next((sizes for sizes in starts[:-1] if self._accepts(sample.at(sizes, is_staged), is_staged)), None)
        if start is None:
            self._attempt(sample.at(start := starts[-1], is_staged), is_staged)
        for sizes in dict.fromkeys(itertools.islice(variations(start), _MOST_VARIATIONS)):
            self._accepts(sample.at(sizes, is_staged), is_staged)
        return start

    def _accepts(self, values: Values, is_staged: bool) -> bool:
        key = None if is_staged else _digest(values)
        if key not in self._refused:
            with contextlib.suppress(Error):
                self._attempt(values, is_staged)
                return True
        if key:
            self._refused.add(key)
        return False

    def _attempt(self, values: Values, is_staged: bool) -> None:
        if is_staged:
            self._run(values)
            return
        arrays = [values[port.name] for port in self._signature.inputs]
        arrays += (_Blank(shape_for(port, {})) for port in self._signature.state)
        self._variants.obtain(arrays, self._engine.progress, self._varies)

    def _varies(self, fact: Fact, value: int) -> bool:
        if fact.is_value:
            return 0 <= value <= LARGEST_SIZE
        shape = (self._signature.inputs + self._signature.state)[fact.input].shape
        return shape is None or not (isinstance(shape[fact.position], int) or shape[fact.position] in self._fixed)


def _digest(values: Values) -> str:
    known = [(name, x.shape, isinstance(x, np.ndarray) and digest_of(x.tobytes())) for name, x in values.items()]
    return digest_of(repr(known).encode())
