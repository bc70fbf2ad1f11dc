"""Builds tensor programs. There is no builder object: each tensor remembers the node that made it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from .dtypes import Coding, DType
from .errors import Error
from .expr import free, serials
from .graph import Block, Branch, Check, Constant, Loop, Map, Measure, Node, Scatter, Sort, Tensor
from .guards import Undecidable, equal, shown
from .index import LARGEST_SIZE, LONGEST_SIZE, Axis, Size, Symbol, least
from .limits import require_allowed_shape
from .loops import open_axes
from .scalar import TRUE, Const, Scalar, to_index


def _defined(node: Node) -> tuple[Tensor, ...]:
    follows_peek = any(tensor.would_peek for tensor in node.inputs)
    for tensor in node.outputs:
        tensor.source, tensor.follows_peek = node, follows_peek
    return node.outputs


def _like(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
    return tuple(Tensor.of(tensor.shape, tensor.element_type) for tensor in tensors)


def constant(value: Any, dtype: DType | None = None) -> Tensor:
    array = np.asarray(value, dtype.numpy if dtype else None)
    return _defined(Constant((Tensor(array.shape, DType.of(array.dtype)),), array))[0]


def tabulate(shape: Iterable[Size], element: Callable[..., Scalar]) -> Tensor:
    """The tensor whose element at each position is `element(*position)`."""
    axes, positions = open_axes(shape)
    value = element(*positions)
    return _defined(Map((Tensor(tuple(axis.extent for axis in axes), value.dtype),), axes, value))[0]


def copy(tensor: Tensor) -> Tensor:
    return tabulate(tensor.shape, lambda *at: tensor[at])


def coded(tensor: Tensor, coding: Coding | None) -> Tensor:
    """The same integers, standing for elements of `coding`, or for themselves."""
    if tensor.coding is not coding:
        tensor = copy(tensor)
        tensor.coding = coding
    return tensor


def scatter(
    base: Tensor,
    extents: Iterable[Size],
    update: Callable[..., tuple[Sequence[Size | Scalar], Scalar]],
    *,
    when: Callable[..., Scalar] = lambda *_: TRUE,
    combine: str | None = None,
    distinct: bool = False,
) -> Tensor:
    """`base` with `update(*point) -> (position, value)` applied at each point of `extents`, in order."""
    axes, point = open_axes(extents)
    position, value = update(*point)
    if value.dtype is not base.dtype:
        raise Error(f"cannot write {value.dtype} values into a {base.dtype} tensor")
    index = tuple(to_index(at) if isinstance(at, Scalar) else at for at in position)
    return _defined(Scatter(_like([base]), base, axes, index, value, when(*point), combine, distinct))[0]


def sort(keys: Tensor, descending: bool = False, limit: Size | None = None) -> Tensor:
    """The positions that order the last axis of `keys`; only the first `limit`, if given."""
    *rows, length = keys.shape
    output = Tensor((*rows, length if limit is None else least(limit, length)), DType.INT64)
    return _defined(Sort((output,), keys, descending))[0]


def measure(value: Scalar, limit: Size = LARGEST_SIZE, requires: tuple[Scalar, str] | None = None) -> Size:
    """A size that the data determines: `value`, clamped between 0 and `limit`. `requires` is as in `require`."""
    symbol = Symbol("measured", limit=limit)
    checks = [Check((), *requires)] if requires else []
    vars(symbol).update(checks=checks, source=Measure((), value.to(DType.INT64), symbol))
    return symbol


def require(tensor: Tensor, condition: Scalar, message: str) -> Tensor:
    """Makes any call that uses `tensor`, which the caller has just made, fail unless `condition` holds."""
    if isinstance(condition, Const):
        if not condition.value:
            raise Error(message)
        return tensor
    tensor.checks += (check := Check((), condition, message),)
    tensor.follows_peek |= any(read.would_peek for read in check.inputs)
    return tensor


def _require_alike(what: str, expected: Sequence[Tensor], found: Sequence[Tensor]) -> None:
    for a, b in zip(expected, found, strict=True):
        if a.dtype is not b.dtype or a.rank != b.rank or not all(map(equal, a.shape, b.shape)):
            raise Error(f"{what} differ: {a.dtype}{shown(a.shape)} and {b.dtype}{shown(b.shape)}")


def _reshaped(tensor: Tensor, like: Tensor) -> Tensor:
    """`tensor` under another spelling of its shape."""
    return tensor if tensor.shape == like.shape else tabulate(like.shape, lambda *at: tensor[at])


def loop(
    count: Size, initial: Sequence[Tensor], step: Callable[..., Sequence[Tensor]], conditional: bool = False
) -> tuple[Tensor, ...]:
    """Runs `carried = step(round, *carried)` `count` times; if `conditional`, only while `carried[0]` is true."""
    start, counter, parameters = next(serials), Axis(count), _like(initial)
    results = step(counter, *parameters)
    _require_alike("a loop's values before and after a round", parameters, results)
    results = tuple(map(_reshaped, results, parameters))
    body = Block(parameters, traced_nodes(results, start), results, {at: at for at in range(len(results))})
    return _defined(Loop(_like(initial), tuple(initial), counter, body, conditional))


def branch(
    condition: Tensor, if_true: Callable[[], Sequence[Tensor]], if_false: Callable[[], Sequence[Tensor]]
) -> tuple[Tensor, ...]:
    start = next(serials)
    first, second = tuple(if_true()), tuple(if_false())
    _require_alike("the results of the two branches", first, second)
    arms = [Block((), traced_nodes(arm, start), arm) for arm in (first, tuple(map(_reshaped, second, first)))]
    return _defined(Branch(_like(first), condition, *arms))


def traced_nodes(results: Iterable[Tensor], since: int = -1) -> tuple[Node, ...]:
    """The nodes that `results` need, made after the serial `since`, in the order they were made."""
    found: set[Node] = set()
    pending: list[Any] = list(results)
    while pending:
        value = pending.pop()
        for node in (getattr(value, "source", None), *getattr(value, "checks", ())):
            if node is not None and node.serial > since and node not in found:
                found.add(node)
                pending += (*node.inputs, *node.symbols())
        if isinstance(value, Symbol):
            pending += free(value.limit)
    return tuple(sorted(found, key=lambda node: node.serial))


@contextmanager
def labelled(origin: str) -> Iterator[list[Any]]:
    """Gives `origin` to the nodes that are made inside, for the tensors that are added to the list.

    Where they have an origin already, it follows the new one. Every operator of every front end passes through here, so
    this is also where results are held to the limits.
    """
    start = next(serials)
    results: list[Any] = []
    yield results
    for tensor in results:
        if isinstance(tensor, Tensor):
            require_allowed_shape([size if isinstance(size, int) else 1 for size in tensor.shape])
            if any(not isinstance(size, int) and size.length > LONGEST_SIZE for size in tensor.shape):
                raise Undecidable("the formula for its shape has grown too long; give its inputs fixed sizes")
    for node in Block((), traced_nodes(results, start), ()).every_node():
        node.origin = (": ".join((origin, *node.origin)),)


def program(inputs: Sequence[Tensor], outputs: Sequence[Tensor], updates: Mapping[int, int] | None = None) -> Block:
    """The block that computes `outputs`. Output `o` is written over input `updates[o]`."""
    updates = dict(updates or {})
    for output, position in updates.items():
        _require_alike("an updated input and its new value", [inputs[position]], [outputs[output]])
    results = tuple(
        _reshaped(value, inputs[updates[at]]) if at in updates else value for at, value in enumerate(outputs)
    )
    return Block(tuple(inputs), traced_nodes(results), results, updates)
