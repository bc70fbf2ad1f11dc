"""Runs programs in NumPy. It folds constants and is the twin that back ends are tested against."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .dtypes import DType
from .errors import CompilerFault, Error
from .expr import walk
from .graph import Block, Branch, Check, Constant, Load, Loop, Map, Measure, Node, Scatter, Sort
from .index import Axis, Greatest, Least, Polynomial, Quotient, Remainder, Size, slope
from .loops import Combiner, Contract, Fold, Looping, Pick, Reduce, Scan
from .scalar import TRUE, Apply, Const, FromIndex, Lookup, NonNegative, apply
from .semantics import compute


class _Scope:
    """Values of expressions, as arrays with one dimension for each open axis. Inner axes come first."""

    def __init__(self, tensors: Mapping[Any, Any], values: dict[Any, Any], axes: tuple[Axis, ...] = ()) -> None:
        self.tensors, self.values, self.axes = tensors, values, axes

    def bind(self, variables: Mapping[Any, Any], axes: tuple[Axis, ...] = ()) -> _Scope:
        kept = {expr: value for expr, value in self.values.items() if expr.free.isdisjoint(variables)}
        return _Scope(self.tensors, kept | dict(variables), axes + self.axes)

    def open(self, axes: tuple[Axis, ...]) -> _Scope:
        rank = len(axes) + len(self.axes)
        ranges = {
            axis: np.arange(self.size(axis.extent)).reshape(-1, *[1] * (rank - 1 - at)) for at, axis in enumerate(axes)
        }
        return self.bind(ranges, axes)

    def size(self, size: Size) -> int:
        return int(self(size))

    def __call__(self, root: Any) -> Any:
        if isinstance(root, int):
            return np.int64(root)
        values = self.values
        for expr in walk([root], lambda expr: expr not in values and not self._is_whole(expr)):
            if expr not in values:
                with np.errstate(all="ignore"):
                    values[expr] = self._evaluate(expr)
        return values[root]

    def _is_whole(self, expr: Any) -> bool:
        return isinstance(expr, Looping | Load)

    def _evaluate(self, expr: Any) -> Any:
        match expr:
            case Const():
                return expr.array
            case Apply(operation, dtype, operands):
                return compute(operation, dtype, *map(self, operands))
            case Polynomial(items):
                return sum(math.prod(map(self, atoms), start=np.int64(factor)) for atoms, factor in items)
            case Quotient(a, b):
                return self(a) // np.maximum(self(b), 1)
            case Remainder(a, b):
                return self(a) % np.maximum(self(b), 1)
            case Least(a, b):
                return np.minimum(self(a), self(b))
            case Greatest(a, b):
                return np.maximum(self(a), self(b))
            case Lookup(value) | FromIndex(value):
                return np.asarray(self(value), np.int64)
            case NonNegative(index):
                return np.asarray(self(index) >= 0)
            case Pick(source, position):
                return self(source)[position]
            case Load():
                return self._load(expr)
            case Reduce():
                return self._reduce(expr)
            case Contract():
                return self._contract(expr)
            case Scan():
                return self._scan(expr)
            case Fold():
                return self._fold(expr)
        raise CompilerFault(f"{type(expr).__name__} has no value here")

    def _load(self, load: Load) -> np.ndarray:
        array = self.tensors[load.tensor]
        if array.size == 0:
            return np.zeros((), array.dtype)
        steps = [[slope(at, axis) for at in load.index] for axis in self.axes]
        if load.inside is TRUE and load.free <= set(self.axes) and all(type(s) is int for row in steps for s in row):
            # A strided view, which makes repacking weights a single copy.
            origin = self.bind(dict.fromkeys(self.axes, np.int64(0)))
            start = array[(*(slice(origin.size(at), None) for at in load.index), ...)]
            shape = [self.size(axis.extent) if axis in load.free else 1 for axis in self.axes]
            strides = [int(np.dot(np.array(row, np.int64), np.array(array.strides, np.int64))) for row in steps]
            return np.lib.stride_tricks.as_strided(start, shape, strides, writeable=False)
        index = tuple(np.clip(self(at), 0, extent - 1) for at, extent in zip(load.index, array.shape, strict=True))
        return np.where(self(load.inside), array[index], np.zeros((), array.dtype))

    def _spread(self, value: np.ndarray, axes: Sequence[Axis]) -> np.ndarray:
        """`value` with every dimension present, and those of `axes` at full length."""
        lengths = [self.size(axis.extent) if axis in axes else 1 for axis in self.axes]
        return np.broadcast_to(value, np.broadcast_shapes(value.shape, tuple(lengths)))

    def _combine(self, combiner: Combiner, left: Sequence[Any], right: Sequence[Any]) -> list[np.ndarray]:
        scope = _Scope({}, dict(zip(combiner.left + combiner.right, (*left, *right), strict=True)))
        return list(np.broadcast_arrays(*map(scope, combiner.results), *left, *right))[: len(left)]

    def _reduce(self, loop: Reduce) -> list[np.ndarray]:
        inner, count = self.open(loop.axes), len(loop.axes)
        values = np.broadcast_arrays(*(inner._spread(inner(value), loop.axes) for value in loop.values))
        rows = [value.reshape(math.prod(value.shape[:count]), *value.shape[count:]) for value in values]
        state = [self(value) for value in loop.combiner.identity]
        while length := len(rows[0]):
            if length % 2:
                state = self._combine(loop.combiner, [row[-1, ...] for row in rows], state)
            halves = ([row[first : length // 2 * 2 : 2] for row in rows] for first in (0, 1))
            rows = self._combine(loop.combiner, *halves)
        return state

    def _contract(self, loop: Contract) -> list[np.ndarray]:
        inner, exact = self.open(loop.axes), DType.FLOAT64 if loop.dtype.is_float else loop.dtype
        left, right = (inner._spread(inner(side.to(exact)), loop.axes) for side in (loop.left, loop.right))
        labels = list(range(left.ndim))
        return [np.asarray(np.einsum(left, labels, right, labels, labels[len(loop.axes) :])).astype(loop.dtype.numpy)]

    def _scan(self, loop: Scan) -> list[np.ndarray]:
        along = self.axes.index(loop.axis)
        values = np.broadcast_arrays(*(self._spread(self(value), [loop.axis]) for value in loop.values))
        rows = [np.moveaxis(value, along, 0).copy() for value in values]
        state = [self(value) for value in loop.combiner.identity]
        for at in range(len(rows[0])):
            state = self._combine(loop.combiner, state, [row[at, ...] for row in rows])
            for row, value in zip(rows, state, strict=True):
                row[at] = value
        return [np.moveaxis(row, 0, along) for row in rows]

    def _fold(self, loop: Fold) -> list[np.ndarray]:
        state = [self(value) for value in loop.initial]
        for step in range(self.size(loop.axis.extent)):
            inner = self.bind({loop.axis: np.int64(step), **dict(zip(loop.state, state, strict=True))})
            if not (active := inner(loop.proceed)).any():
                break
            state = [np.where(active, inner(new), old) for new, old in zip(loop.following, state, strict=True)]
        return state


def _scatter(node: Scatter, outer: _Scope) -> np.ndarray:
    result, scope = outer.tensors[node.base].copy(), outer.open(node.axes)
    values, wanted, *index = (scope._spread(np.asarray(scope(expr)), node.axes).ravel() for expr in node.expressions())
    for at, extent in zip(index, result.shape, strict=True):
        wanted = wanted & (at >= 0) & (at < extent)
    for point in np.flatnonzero(wanted):
        position, value = tuple(at[point] for at in index), values[point]
        if node.combine:
            dtype = node.value.dtype
            merged: Any = apply(node.combine, Const(dtype, result[position].item()), Const(dtype, value.item()))
            value = merged.array
        result[position] = value
    return result


def _sort(keys: np.ndarray, descending: bool) -> np.ndarray:
    keys = keys.astype(DType.of(keys.dtype).widened.numpy)
    if descending:
        return keys.shape[-1] - 1 - np.argsort(keys[..., ::-1], kind="stable")[..., ::-1]
    return np.argsort(keys, kind="stable")


def run_node(node: Node, tensors: dict[Any, Any], sizes: dict[Any, Any]) -> Sequence[np.ndarray]:
    scope = _Scope(tensors, dict(sizes))
    match node:
        case Constant():
            return [node.value]
        case Map():
            inner = scope.open(node.axes)
            return [inner._spread(inner(node.value), node.axes)]
        case Scatter():
            return [_scatter(node, scope)]
        case Sort():
            return [_sort(tensors[node.keys], node.descending)[..., : scope.size(node.output.shape[-1])]]
        case Measure():
            sizes[node.symbol] = np.clip(scope(node.value), 0, scope(node.symbol.limit))
            return []
        case Check():
            if not scope(node.value):
                raise Error(": ".join((*node.origin[:1], node.message)))
            return []
        case Branch():
            return _run_block(node.if_true if tensors[node.condition] else node.if_false, [], tensors, sizes)
        case Loop():
            carried = [tensors[tensor] for tensor in node.initial]
            for step in range(scope.size(node.counter.extent)):
                if node.conditional and not carried[0]:
                    break
                carried = _run_block(node.body, carried, tensors, sizes | {node.counter: np.int64(step)})
            return carried
    raise CompilerFault(f"cannot interpret {type(node).__name__}")


def _run_block(block: Block, arguments: Sequence[Any], tensors: dict[Any, Any], sizes: dict[Any, Any]) -> list[Any]:
    tensors.update(zip(block.parameters, arguments, strict=True))
    for node in block.nodes:
        tensors.update(zip(node.outputs, run_node(node, tensors, sizes), strict=True))
    return [tensors[result] for result in block.results]


def interpret(block: Block, inputs: Sequence[np.ndarray], sizes: Mapping[Any, int] | None = None) -> list[np.ndarray]:
    values = {symbol: np.int64(value) for symbol, value in (sizes or {}).items()}
    return [np.array(result) for result in _run_block(block, inputs, {}, values)]
