"""ONNX's If and Loop.

They compile whole where shapes stay fixed. Otherwise the host takes the branch or counts the rounds, and the graphs
inside compile by themselves.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..ir.build import branch, coded, constant, loop, scatter, tabulate
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.expr import free
from ..ir.graph import Measure, Tensor
from ..ir.index import LARGEST_SIZE, Axis, Size, clamp
from ..ir.known import constant_in
from ..ir.scalar import from_index
from ..ops.elementwise import full
from ..ops.shapes import axis_in, only_element
from ..runtime.values import on_host as downloaded
from .graphs import Graph
from .movement import size_in
from .ports import port_of
from .registry import NeedsHost, on_host, operator
from .scopes import Body

# A loop's body is traced up to three times, so outer loops beyond this many count their rounds on the host.
_MOST_NESTED_LOOPS = 3


@contextmanager
def or_on_host() -> Iterator[None]:
    """What is wrong in a graph that may never run is no error. The host runs it only if it must."""
    try:
        yield
    except Error:
        raise NeedsHost from None


def only_tensors(values: Sequence[Any]) -> list[Tensor]:
    if not all(isinstance(value, Tensor) for value in values):
        raise NeedsHost
    return list(values)


def _with_fixed_shapes(results: Sequence[Tensor]) -> list[Tensor]:
    """The results of a loop or branch, unless sizes inside it depend on data or on the round."""
    source = results[0].source if results else None
    for node in (node for block in (source.blocks() if source else ()) for node in block.every_node()):
        sizes = free(*(size for tensor in node.outputs for size in tensor.shape))
        if isinstance(node, Measure) or any(isinstance(size, Axis) for size in sizes):
            raise NeedsHost
    return list(results)


def _scalar(tensor: Tensor) -> Tensor:
    return tabulate((), lambda: only_element(tensor).to(DType.BOOL))


def _host_scalar(value: Any, name: str) -> Any:
    if (array := np.asarray(downloaded(value))).size != 1:
        raise Error(f"{name} must be a single value, but has the shape {list(array.shape)}")
    return array.item()


@operator("If")
def _if(condition: Tensor, *, then_branch: Body, else_branch: Body) -> list[Any]:
    if (truth := constant_in(condition)) is not None:
        return (then_branch if truth else else_branch)()
    with or_on_host():
        return _with_fixed_shapes(
            branch(_scalar(condition), lambda: only_tensors(then_branch()), lambda: only_tensors(else_branch()))
        )


@on_host("If", downloads=False)
def _if_on_host(condition: Any, *, then_branch: Body, else_branch: Body) -> list[Any]:
    return (then_branch if _host_scalar(condition, "the condition") else else_branch)()


def _probe(tensor: Tensor) -> Tensor:
    return Tensor.of(tensor.shape, tensor.element_type)


def collecting_loop(count: Size, initial: list[Tensor], step: Any, conditional: bool = False) -> list[Tensor]:
    """A loop whose `step` gives, after the carried tensors, more that are stacked over the rounds."""
    carried = len(initial)
    samples = step(Axis(count), *map(_probe, initial))[carried:]
    if conditional and samples:
        raise NeedsHost
    stacks = [coded(full((count, *sample.shape), 0, sample.dtype), sample.coding) for sample in samples]

    def stacked(stack: Tensor, round: Size, value: Tensor) -> Tensor:
        return scatter(stack, value.shape, lambda *at: ((round, *at), value[at]), distinct=True)

    def whole_step(round: Size, *values: Tensor) -> list[Tensor]:
        results = step(round, *values[:carried])
        pairs = zip(values[carried:], results[carried:], strict=True)
        return [*results[:carried], *(stacked(stack, round, value) for stack, value in pairs)]

    return _with_fixed_shapes(loop(count, [*initial, *stacks], whole_step, conditional))


def _loop_depth(graph: Graph) -> int:
    inner = ((node, each) for node in graph.nodes for each in node.subgraphs.values())
    return max((node.is_loop + _loop_depth(each) for node, each in inner), default=0)


def require_shallow(body: Body) -> None:
    if _loop_depth(body.graph) >= _MOST_NESTED_LOOPS:
        raise NeedsHost


def require_results(body: Body, least: int) -> None:
    if len(body.graph.outputs) < least:
        raise Error(f"its graph has {len(body.graph.outputs)} outputs, but needs at least {least}")


@operator("Loop")
def _loop(limit: Tensor | None = None, proceed: Tensor | None = None, *initial: Any, body: Body) -> list[Tensor]:
    require_results(body, 1 + len(initial))
    require_shallow(body)
    count = LARGEST_SIZE if limit is None else clamp(size_in(limit, may_be_negative=True), 0, LARGEST_SIZE)

    def step(round: Size, *values: Tensor) -> list[Tensor]:
        number = tabulate((), lambda: from_index(round))
        again, *results = only_tensors(body(number, constant(True), *values, round=round))
        return [_scalar(again), *results]

    with or_on_host():
        carried = only_tensors(initial)
        if proceed is None or (constant_in(proceed) and constant_in(step(Axis(count), *map(_probe, carried))[0])):
            return collecting_loop(count, carried, lambda *state: step(*state)[1:])
        return collecting_loop(count, [_scalar(proceed), *carried], lambda at, _, *state: step(at, *state), True)[1:]


def stack_rounds(values: Sequence[Any], body: Body, output: int, axis: int = 0) -> np.ndarray:
    if not values:
        port = port_of(body.graph.declared[output])
        shape = [size if isinstance(size, int) else 0 for size in port.shape or ()]
        return np.moveaxis(np.zeros((0, *shape), port.dtype), 0, axis)
    if len(shapes := {value.shape for value in values}) > 1:
        raise Error(f"the output {body.graph.outputs[output]!r} changes shape from round to round: {sorted(shapes)}")
    return np.stack(list(map(downloaded, values)), axis_in(axis, len(values[0].shape) + 1))


@on_host("Loop", downloads=False)
def _loop_on_host(limit: Any = None, proceed: Any = None, *carried: Any, body: Body) -> list[Any]:
    require_results(body, first := 1 + len(carried))
    collected: list[list[Any]] = [[] for _ in body.graph.outputs[first:]]
    again = proceed
    for round in itertools.count() if limit is None else range(_host_scalar(limit, "the trip count")):
        if proceed is not None and not _host_scalar(again, "the condition"):
            break
        results = body(np.array(round, np.int64), np.array(True) if proceed is None else again, *carried, round=round)
        again, carried = results[0], tuple(results[1:first])
        for values, value in zip(collected, results[first:], strict=True):
            values.append(value)
    return [*carried, *(stack_rounds(values, body, at) for at, values in enumerate(collected, first))]
