"""ONNX's control flow.

It compiles whole where shapes stay fixed. Otherwise the host takes the branch or counts the rounds, and the graphs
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
from ..ir.guards import equal
from ..ir.index import LARGEST_SIZE, Axis, Size, clamp
from ..ir.known import constant_in, sizes_in
from ..ir.scalar import from_index
from ..ops.elementwise import full
from ..ops.movement import flip, move_axis, reshape
from ..ops.shapes import axis_in, only_element
from ..runtime.values import on_host as downloaded
from .graphs import Graph
from .ports import port_of
from .registry import NeedsHost, on_host, operator
from .scopes import Body

# A loop's body is traced up to three times, so outer loops beyond this many count their rounds on the host.
_MOST_NESTED_LOOPS = 3


@contextmanager
def _or_on_host() -> Iterator[None]:
    """What is wrong in a graph that may never run is no error. The host runs it only if it must."""
    try:
        yield
    except Error:
        raise NeedsHost from None


def _tensors(values: Sequence[Any]) -> list[Tensor]:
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
    with _or_on_host():
        return _with_fixed_shapes(
            branch(_scalar(condition), lambda: _tensors(then_branch()), lambda: _tensors(else_branch()))
        )


@on_host("If", downloads=False)
def _if_on_host(condition: Any, *, then_branch: Body, else_branch: Body) -> list[Any]:
    return (then_branch if _host_scalar(condition, "the condition") else else_branch)()


def _probe(tensor: Tensor) -> Tensor:
    return Tensor.of(tensor.shape, tensor.element_type)


def _collecting_loop(count: Size, initial: list[Tensor], step: Any, conditional: bool = False) -> list[Tensor]:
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


def _require_results(body: Body, least: int) -> None:
    if len(body.graph.outputs) < least:
        raise Error(f"its graph has {len(body.graph.outputs)} outputs, but needs at least {least}")


@operator("Loop")
def _loop(limit: Tensor | None = None, proceed: Tensor | None = None, *initial: Any, body: Body) -> list[Tensor]:
    _require_results(body, 1 + len(initial))
    if _loop_depth(body.graph) >= _MOST_NESTED_LOOPS:
        raise NeedsHost
    count = LARGEST_SIZE if limit is None else clamp(sizes_in(reshape(limit, ()), True)[0], 0, LARGEST_SIZE)

    def step(round: Size, *values: Tensor) -> list[Tensor]:
        number = tabulate((), lambda: from_index(round))
        again, *results = _tensors(body(number, constant(True), *values, round=round))
        return [_scalar(again), *results]

    with _or_on_host():
        carried = _tensors(initial)
        if proceed is None or (constant_in(proceed) and constant_in(step(Axis(count), *map(_probe, carried))[0])):
            return _collecting_loop(count, carried, lambda *state: step(*state)[1:])
        return _collecting_loop(count, [_scalar(proceed), *carried], lambda at, _, *state: step(at, *state), True)[1:]


def _stack(values: Sequence[Any], body: Body, output: int, axis: int = 0) -> np.ndarray:
    if not values:
        port = port_of(body.graph.declared[output])
        shape = [size if isinstance(size, int) else 0 for size in port.shape or ()]
        return np.moveaxis(np.zeros((0, *shape), port.dtype), 0, axis)
    if len(shapes := {value.shape for value in values}) > 1:
        raise Error(f"the output {body.graph.outputs[output]!r} changes shape from round to round: {sorted(shapes)}")
    return np.stack(list(map(downloaded, values)), axis_in(axis, len(values[0].shape) + 1))


@on_host("Loop", downloads=False)
def _loop_on_host(limit: Any = None, proceed: Any = None, *carried: Any, body: Body) -> list[Any]:
    _require_results(body, first := 1 + len(carried))
    collected: list[list[Any]] = [[] for _ in body.graph.outputs[first:]]
    again = proceed
    for round in itertools.count() if limit is None else range(_host_scalar(limit, "the trip count")):
        if proceed is not None and not _host_scalar(again, "the condition"):
            break
        results = body(np.array(round, np.int64), np.array(True) if proceed is None else again, *carried, round=round)
        again, carried = results[0], tuple(results[1:first])
        for values, value in zip(collected, results[first:], strict=True):
            values.append(value)
    return [*carried, *(_stack(values, body, at) for at, values in enumerate(collected, first))]


def _per_tensor(name: str, given: Sequence[int], count: int) -> Sequence[int]:
    if len(given) not in (0, count):
        raise Error(f"{name} has {len(given)} entries for {count} tensors")
    return given or [0] * count


class _Scanning:
    """A Scan's attributes: an axis and whether to reverse it, for each tensor that is scanned or collected."""

    def __init__(
        self,
        operands: Sequence[Any],
        body: Body,
        num_scan_inputs: int,
        scan_input_axes: Sequence[int] = (),
        scan_input_directions: Sequence[int] = (),
        scan_output_axes: Sequence[int] = (),
        scan_output_directions: Sequence[int] = (),
        directions: Sequence[int] = (),
    ) -> None:
        if not 1 <= num_scan_inputs <= len(operands):
            raise Error(f"num_scan_inputs is {num_scan_inputs}, but it has {len(operands)} inputs")
        self.carried = len(operands) - num_scan_inputs
        _require_results(body, self.carried)
        collected = len(body.graph.outputs) - self.carried
        self.inputs = list(
            zip(
                _per_tensor("scan_input_axes", scan_input_axes, num_scan_inputs),
                _per_tensor("scan_input_directions", scan_input_directions or directions, num_scan_inputs),
                strict=True,
            )
        )
        self.outputs = list(
            zip(
                _per_tensor("scan_output_axes", scan_output_axes, collected),
                _per_tensor("scan_output_directions", scan_output_directions, collected),
                strict=True,
            )
        )


def _common_length(lengths: Sequence[Any]) -> Any:
    if not all(equal(length, lengths[0]) for length in lengths):
        raise Error("the scanned inputs differ in length")
    return lengths[0]


@operator("Scan")
def _scan(*operands: Any, opset: int, body: Body, **attributes: Any) -> list[Tensor]:
    if opset < 9 or _loop_depth(body.graph) >= _MOST_NESTED_LOOPS:
        raise NeedsHost
    scanning = _Scanning(_tensors(operands), body, **attributes)
    sources = operands[scanning.carried :]
    scanned = [
        flip(move_axis(x, axis_in(axis, x.rank), 0), [0] * backwards)
        for x, (axis, backwards) in zip(sources, scanning.inputs, strict=True)
    ]

    def row(x: Tensor, round: Size, source: Tensor) -> Tensor:
        return coded(tabulate(x.shape[1:], lambda *at: x[(round, *at)]), source.coding)

    def step(round: Size, *state: Tensor) -> list[Tensor]:
        return _tensors(body(*state, *map(row, scanned, itertools.repeat(round), sources), round=round))

    with _or_on_host():
        results = _collecting_loop(
            _common_length([x.shape[0] for x in scanned]), list(operands[: scanning.carried]), step
        )
    return results[: scanning.carried] + [
        coded(move_axis(flip(y, [0] * backwards), 0, axis_in(axis, y.rank)), y.coding)
        for y, (axis, backwards) in zip(results[scanning.carried :], scanning.outputs, strict=True)
    ]


def _scan_arrays(operands: Sequence[np.ndarray], body: Body, scanning: _Scanning) -> list[np.ndarray]:
    state = operands[: scanning.carried]
    scanned = [
        np.moveaxis(x, axis_in(axis, x.ndim), 0)[:: -1 if backwards else 1]
        for x, (axis, backwards) in zip(operands[scanning.carried :], scanning.inputs, strict=True)
    ]
    rounds = []
    for round in range(_common_length(list(map(len, scanned)))):
        rounds.append(body(*state, *(x[round, ...] for x in scanned), round=round))
        state = rounds[-1][: scanning.carried]
    return [*map(downloaded, state)] + [
        _stack([results[at] for results in rounds[:: -1 if backwards else 1]], body, at, axis)
        for at, (axis, backwards) in enumerate(scanning.outputs, scanning.carried)
    ]


@on_host("Scan")
def _scan_on_host(*operands: Any, opset: int, body: Body, **attributes: Any) -> list[np.ndarray]:
    if opset >= 9:
        return _scan_arrays(operands, body, _Scanning(operands, body, **attributes))
    # In opset 8 every tensor starts with a batch axis, and each of its sequences may have a length of its own.
    lengths, *batched = operands
    scanning = _Scanning(batched, body, **attributes)
    if min(x.ndim - (at >= scanning.carried) for at, x in enumerate(batched)) < 1:
        raise Error("its inputs need a batch axis")
    longest, examples = batched[-1].shape[1], []
    for number in range(_common_length([len(x) for x in (*batched, *([] if lengths is None else [lengths]))])):
        length = longest if lengths is None else int(lengths[number])
        if not 0 <= length <= longest:
            raise Error(f"the sequence length {length} is not between 0 and {longest}")
        state = [x[number, ...] for x in batched[: scanning.carried]]
        results = _scan_arrays([*state, *(x[number, :length] for x in batched[scanning.carried :])], body, scanning)
        padded = (np.pad(y, [(0, longest - length), *[(0, 0)] * (y.ndim - 1)]) for y in results[scanning.carried :])
        examples.append([*results[: scanning.carried], *padded])
    return [_stack([example[at] for example in examples], body, at) for at in range(len(body.graph.outputs))]
