"""Inputs that are made up, or stretched to other sizes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..ir.dtypes import Coding
from ..ir.errors import Error
from .signature import Port
from .values import unknown_name


def check_dimensions(sizes: Mapping[str, int], ports: Sequence[Port]) -> None:
    names = dict.fromkeys(size for port in ports for size in (port.item or port).shape or () if isinstance(size, str))
    for name, size in sizes.items():
        if name not in names:
            raise unknown_name(name, "free dimension", names)
        if not isinstance(size, int) or size < 0:
            raise Error(f"the dimension {name!r} cannot have the size {size!r}")


def shape_for(port: Port, sizes: Mapping[Any, int]) -> tuple[int, ...]:
    """Free dimensions that `sizes` does not name are 1."""
    if port.shape is None:
        raise Error(f"the rank of {port.name!r} is not declared, so a value for it must be given")
    return tuple(size if isinstance(size, int) else sizes.get(size, 1) for size in port.shape)


def made_up(port: Port, sizes: Mapping[Any, int]) -> Any:
    if port.item:
        item = replace(port.item, shape=port.item.shape or ())
        value = made_up(item, sizes)
        if port.kind == "sequence":
            return [value]
        return {"a" if port.key_type is Coding.STRING else 1: value if item.item or item.shape else value.item()}
    shape = shape_for(port, sizes)
    if port.element_type is Coding.STRING:
        return np.full(shape, "1", object)
    # Ones are valid as indices and as masks.
    values = np.random.default_rng(0).random(shape, np.float32) if port.element_type.is_float else np.ones(shape)
    return np.asarray(values, port.dtype)


def stretched(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """`array`, cut or repeated along each axis."""
    if not array.size or not array.ndim:
        return np.resize(array, shape)
    return array[np.ix_(*(np.arange(new) % old for new, old in zip(shape, array.shape, strict=True)))]


def _apart(sizes: Sequence[int], least: int) -> tuple[int, ...]:
    """Distinct sizes above 1. Each is a multiple of the old one, at `least` so many times, which keeps it divisible."""
    found: list[int] = []
    for size in sizes:
        multiples = itertools.count(least * max(size, 1), max(size, 1))
        found.append(next(each for each in multiples if each > 1 and each not in found))
    return tuple(found)


def variations(sizes: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Other sizes that code may tell apart from these: all different, then with more and more being 1 or equal."""
    yield _apart(sizes, 2)
    yield (1,) * len(sizes)
    base = _apart(sizes, 1)
    choices = [[1, *(other for other in base if other < size)] for size in base]
    for count in range(len(base) + 1):
        for axes in itertools.combinations(range(len(base)), count):
            for values in itertools.product(*(choices[axis] for axis in axes)):
                changes = dict(zip(axes, values, strict=True))
                yield tuple(changes.get(axis, size) for axis, size in enumerate(base))
