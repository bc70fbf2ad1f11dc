"""ONNX's Scan. Like Loop, it compiles whole where shapes stay fixed; otherwise the host slices and stacks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir.build import coded, tabulate
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import equal
from ..ir.index import Size
from ..ops.movement import flip, move_axis
from ..ops.shapes import axis_in
from ..runtime.values import on_host as downloaded
from .control import collecting_loop, only_tensors, or_on_host, require_results, require_shallow, stack_rounds
from .registry import NeedsHost, on_host, operator
from .scopes import Body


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
        require_results(body, self.carried)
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


def _common_length(tensors: Sequence[Any]) -> Any:
    if not all(equal(x.shape[0], tensors[0].shape[0]) for x in tensors):
        raise Error("the scanned inputs differ in length")
    return tensors[0].shape[0]


def _require_batches(batched: Sequence[Any], scanning: _Scanning) -> None:
    """In opset 8 every tensor starts with a batch axis, and each of its sequences may have a length of its own."""
    if min(len(x.shape) - (at >= scanning.carried) for at, x in enumerate(batched)) < 1:
        raise Error("its inputs need a batch axis")


def _row(x: Tensor, number: Size) -> Tensor:
    return coded(tabulate(x.shape[1:], lambda *at: x[(number, *at)]), x.coding)


def _scan_tensors(operands: Sequence[Tensor], body: Body, scanning: _Scanning, first: Size = 0) -> list[Tensor]:
    """`first` numbers its first round, so that each example of a batch has random draws of its own."""
    scanned = [
        coded(flip(move_axis(x, axis, 0), [0] * backwards), x.coding)
        for x, (axis, backwards) in zip(operands[scanning.carried :], scanning.inputs, strict=True)
    ]

    def step(round: Size, *state: Tensor) -> list[Tensor]:
        return only_tensors(body(*state, *(_row(x, round) for x in scanned), round=first + round))

    with or_on_host():
        results = collecting_loop(_common_length(scanned), list(operands[: scanning.carried]), step)
    return results[: scanning.carried] + [
        coded(move_axis(flip(y, [0] * backwards), 0, axis), y.coding)
        for y, (axis, backwards) in zip(results[scanning.carried :], scanning.outputs, strict=True)
    ]


@operator("Scan")
def _scan(*operands: Any, opset: int, body: Body, **attributes: Any) -> list[Tensor]:
    require_shallow(body)
    if opset >= 9:
        return _scan_tensors(operands, body, _Scanning(only_tensors(operands), body, **attributes))
    lengths, *batched = operands
    if lengths is not None:
        raise NeedsHost  # Shapes then differ from one example to the next.
    _require_batches(batched, scanning := _Scanning(only_tensors(batched), body, **attributes))

    def example(number: Size) -> list[Tensor]:
        return _scan_tensors([_row(x, number) for x in batched], body, scanning, number * batched[-1].shape[1])

    return collecting_loop(_common_length(batched), [], example)


def _scan_arrays(operands: Sequence[np.ndarray], body: Body, scanning: _Scanning, first: int = 0) -> list[np.ndarray]:
    state = operands[: scanning.carried]
    scanned = [
        np.moveaxis(x, axis_in(axis, x.ndim), 0)[:: -1 if backwards else 1]
        for x, (axis, backwards) in zip(operands[scanning.carried :], scanning.inputs, strict=True)
    ]
    rounds = []
    for round in range(_common_length(scanned)):
        rounds.append(body(*state, *(x[round, ...] for x in scanned), round=first + round))
        state = rounds[-1][: scanning.carried]
    return [*map(downloaded, state)] + [
        stack_rounds([results[at] for results in rounds[:: -1 if backwards else 1]], body, at, axis)
        for at, (axis, backwards) in enumerate(scanning.outputs, scanning.carried)
    ]


def _padded(y: np.ndarray, length: int) -> np.ndarray:
    return np.concatenate([y, np.full((length - len(y), *y.shape[1:]), "" if y.dtype == object else 0, y.dtype)])


@on_host("Scan")
def _scan_on_host(*operands: Any, opset: int, body: Body, **attributes: Any) -> list[np.ndarray]:
    if opset >= 9:
        return _scan_arrays(operands, body, _Scanning(operands, body, **attributes))
    lengths, *batched = operands
    _require_batches(batched, scanning := _Scanning(batched, body, **attributes))
    carried, longest, examples = scanning.carried, batched[-1].shape[1], []
    count = _common_length(batched)
    if lengths is not None and lengths.shape != (count,):
        raise Error(f"sequence_lens must have the shape [{count}], but has {list(lengths.shape)}")
    for number in range(count):
        length = longest if lengths is None else int(lengths[number])
        if not 0 <= length <= longest:
            raise Error(f"the sequence length {length} is not between 0 and {longest}")
        rows = [*(x[number, ...] for x in batched[:carried]), *(x[number, :length] for x in batched[carried:])]
        results = _scan_arrays(rows, body, scanning, number * longest)
        examples.append([*results[:carried], *(_padded(y, longest) for y in results[carried:])])
    return [stack_rounds([example[at] for example in examples], body, at) for at in range(len(body.graph.outputs))]
