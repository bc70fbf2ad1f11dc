"""ONNX's sequences and optionals.

A sequence whose length and positions are known while tracing is just a list of tensors, and costs nothing. The same
functions serve the host, on lists of arrays, for the rest.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir.build import coded, constant
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.index import Size
from ..ir.known import constant_in, sizes_in
from ..ops import movement
from ..ops.shapes import axis_in
from ..runtime.values import Items
from ..runtime.values import on_host as downloaded
from .registry import F, NeedsHost, on_host, operator
from .scopes import Body, Scope, TracingScope
from .tensors import type_of


def _anywhere(name: str) -> Callable[[F], F]:
    return lambda function: operator(name)(on_host(name, downloads=False)(function))


def _value(scope: Scope, array: np.ndarray) -> Any:
    return constant(array) if isinstance(scope, TracingScope) else array


def _sequence(value: Any) -> Items:
    if not isinstance(value, Items):
        raise Error("its input is not a sequence")
    return value


def _alike(items: Any) -> Items:
    types = {str(type_of(item)) for item in items if hasattr(item, "dtype")}
    if len(types) > 1:
        raise Error(f"a sequence cannot hold both {' and '.join(sorted(types))}")
    return Items(items)


def _position(given: Any, length: int, last: int) -> int:
    if len(given.shape) > 1 or any(size != 1 for size in given.shape):
        raise Error("the position must be a single value")
    position = constant_in(given) if isinstance(given, Tensor) else downloaded(given).item()
    if position is None:
        raise NeedsHost
    if not -length <= position <= last:
        raise Error(f"the position {position} is outside a sequence of {length}")
    return position + length * (position < 0)


@_anywhere("Identity")
def _identity(x: Any) -> list[Any]:
    return [x]


@_anywhere("Optional")
def _optional(x: Any = None, *, type: Any = None) -> list[Any]:
    return [x]


@_anywhere("OptionalHasElement")
def _optional_has_element(x: Any = None, *, scope: Scope) -> Any:
    return _value(scope, np.array(x is not None))


@_anywhere("OptionalGetElement")
def _optional_get_element(x: Any) -> list[Any]:
    if x is None:
        raise Error("the optional is empty")
    return [x]


@_anywhere("SequenceEmpty")
def _sequence_empty(*, dtype: int = 1) -> Items:
    return Items()


@_anywhere("SequenceConstruct")
def _sequence_construct(*items: Any) -> Items:
    return _alike(items)


@_anywhere("SequenceLength")
def _sequence_length(items: Items, *, scope: Scope) -> Any:
    return _value(scope, np.array(len(_sequence(items)), np.int64))


@_anywhere("SequenceAt")
def _sequence_at(items: Items, position: Any) -> Any:
    return items[_position(position, len(_sequence(items)), len(items) - 1)]


@_anywhere("SequenceInsert")
def _sequence_insert(items: Items, item: Any, position: Any = None) -> Items:
    _alike([*_sequence(items)[:1], item])
    at = len(items) if position is None else _position(position, len(items), len(items))
    return Items([*items[:at], item, *items[at:]])


@_anywhere("SequenceErase")
def _sequence_erase(items: Items, position: Any = None) -> Items:
    at = _position(np.array(-1) if position is None else position, len(_sequence(items)), len(items) - 1)
    return Items([*items[:at], *items[at + 1 :]])


@_anywhere("SequenceMap")
def _sequence_map(items: Items, *others: Any, body: Body) -> list[Items]:
    if any(isinstance(other, Items) and len(other) != len(_sequence(items)) for other in others):
        raise Error("the sequences differ in length")
    columns = (other if isinstance(other, Items) else itertools.repeat(other) for other in others)
    rows = [body(*row, round=at) for at, row in enumerate(zip(_sequence(items), *columns, strict=False))]
    return [Items(row[at] for row in rows) for at in range(len(body.graph.outputs))]


def _chunks(whole: Size, split: list[Any] | None, is_scalar: bool) -> list[Any]:
    if split is not None and not is_scalar:
        return split
    chunk = 1 if split is None else split[0]
    if not isinstance(whole, int) or not isinstance(chunk, int):
        raise NeedsHost
    if chunk < 1:
        raise Error(f"it cannot split into parts of {chunk}")
    return [min(chunk, whole - start) for start in range(0, whole, chunk)]


@operator("SplitToSequence")
def _split_to_sequence(x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1) -> Items:
    axis = axis_in(axis, x.rank)
    if split is not None and not isinstance(split.size, int):
        raise NeedsHost
    sizes = _chunks(x.shape[axis], sizes_in(split) if split else None, split is None or split.rank == 0)
    parts = movement.split(x, axis, sizes)
    return Items(coded(part if split or keepdims else movement.squeeze(part, [axis]), x.coding) for part in parts)


@on_host("SplitToSequence")
def _split_on_host(x: np.ndarray, split: np.ndarray | None = None, *, axis: int = 0, keepdims: int = 1) -> Items:
    axis = axis_in(axis, x.ndim)
    sizes = _chunks(x.shape[axis], None if split is None else split.ravel().tolist(), split is None or not split.ndim)
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise Error(f"parts of {sizes} do not make up an axis of {x.shape[axis]}")
    parts = np.split(x, np.cumsum(sizes), axis)[:-1]
    return Items(part if split is not None or keepdims else part.squeeze(axis) for part in parts)


def _filled(items: Items) -> Items:
    if not _sequence(items):
        raise Error("the sequence is empty")
    return items


@operator("ConcatFromSequence")
def _concat_from_sequence(items: Items, *, axis: int, new_axis: int = 0) -> Tensor:
    parts = [movement.unsqueeze(item, [axis]) if new_axis else item for item in _filled(items)]
    return coded(movement.concatenate(parts, axis), items[0].coding)


@on_host("ConcatFromSequence")
def _concat_on_host(items: Items, *, axis: int, new_axis: int = 0) -> np.ndarray:
    try:
        return (np.stack if new_axis else np.concatenate)(_filled(items), axis)
    except ValueError as error:
        raise Error(str(error)) from None
