"""Recurrent layers. The whole sequence runs as one compiled loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..ir.build import loop, scatter, tabulate
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.index import Size
from ..ir.scalar import TRUE, Scalar, from_index, minimum, select, to_index
from .activations import clip
from .elementwise import cast, full
from .linear import gemm
from .movement import layer_at, narrow, reshape, stack
from .shapes import require_rank, require_shape

Activation = Callable[[Scalar], Scalar]
# Takes a step's projected input, [batch, gates * hidden], and the state; gives the next state, hidden part first.
Cell = Callable[[Callable[[Size, Size], Scalar], Sequence[Tensor]], Sequence[Tensor]]


@dataclass(frozen=True)
class Direction:
    """One direction of a layer. Weights are [gates * hidden, inputs], and `bias` is the input's, then the state's."""

    weights: Tensor
    recurrence: Tensor
    bias: Tensor | None
    activations: Sequence[Activation]
    is_backward: bool
    limit: float | None = None

    def gate(self, number: int) -> Activation:
        """An activation, applied after clipping to `limit`."""
        function, limit = self.activations[number], self.limit
        return function if limit is None else lambda value: function(clip(value, -limit, limit))

    @property
    def hidden(self) -> Size:
        return self.recurrence.shape[1]

    def recur(self, state: Tensor, first_gate: int, gates: int) -> Tensor:
        rows = narrow(self.recurrence, 0, first_gate * self.hidden, gates * self.hidden)
        return gemm(state, cast(rows, state.dtype), None, 1, 0, False, True)

    def bias_at(self, column: Size, of_state: bool, dtype: DType) -> Scalar | float:
        return 0.0 if self.bias is None else self.bias[column + of_state * self.weights.shape[0]].to(dtype)


def _unroll(
    x: Tensor, layer: Direction, gates: int, initial: Sequence[Tensor | None], lengths: Tensor | None, cell: Cell
) -> Sequence[Tensor]:
    """Every step's output, [steps, batch, hidden], then the final state. Steps past a sequence's length give zeros."""
    require_rank(x, "the input", 3, 3)
    require_rank(layer.recurrence, "the recurrence", 2, 2)
    (steps, batch, width), hidden, wide = x.shape, layer.hidden, x.dtype.widened
    require_shape(layer.weights, "the weights", (gates * hidden, width))
    require_shape(layer.recurrence, "the recurrence", (gates * hidden, hidden))
    expected = [(layer.bias, "the bias", [2 * gates * hidden]), (lengths, "the sequence lengths", [batch])]
    for tensor, name, shape in (*expected, *((state, "the initial state", [batch, hidden]) for state in initial)):
        if tensor is not None:
            require_shape(tensor, name, shape)
    flat = gemm(cast(reshape(x, (steps * batch, width)), wide), cast(layer.weights, wide), None, 1, 0, False, True)
    projected = tabulate(
        (steps, batch, gates * hidden), lambda t, b, j: flat[t * batch + b, j] + layer.bias_at(j, False, wide)
    )

    def step(turn: Size, outputs: Tensor, *state: Tensor) -> Sequence[Tensor]:
        def time(row: Size) -> Size:
            length = steps if lengths is None else to_index(minimum(lengths[row].to(DType.INT64), from_index(steps)))
            return length - 1 - turn if layer.is_backward else turn

        def is_active(row: Size, _: Size) -> Scalar:
            return TRUE if lengths is None else from_index(turn) < lengths[row].to(DType.INT64)

        following = [
            tabulate(old.shape, lambda *at, old=old, new=new: select(is_active(*at), new[at], old[at]))
            for old, new in zip(state, cell(lambda row, column: projected[time(row), row, column], state), strict=True)
        ]

        def output(row: Size, unit: Size) -> tuple[Sequence[Size], Scalar]:
            return (time(row), row, unit), following[0][row, unit].to(x.dtype)

        return scatter(outputs, (batch, hidden), output, when=is_active, distinct=True), *following

    start = [full((batch, hidden), 0, wide) if state is None else cast(state, wide) for state in initial]
    outputs, *final = loop(steps, [full((steps, batch, hidden), 0, x.dtype), *start], step)
    return outputs, *(cast(state, x.dtype) for state in final)


def rnn(x: Tensor, layer: Direction, initial: Sequence[Tensor | None], lengths: Tensor | None) -> Sequence[Tensor]:
    def cell(projected: Callable[[Size, Size], Scalar], state: Sequence[Tensor]) -> Sequence[Tensor]:
        recurred, activation = layer.recur(state[0], 0, 1), layer.gate(0)

        def element(row: Size, unit: Size) -> Scalar:
            return activation(projected(row, unit) + recurred[row, unit] + layer.bias_at(unit, True, recurred.dtype))

        return [tabulate(state[0].shape, element)]

    return _unroll(x, layer, 1, initial, lengths, cell)


def gru(
    x: Tensor, layer: Direction, initial: Sequence[Tensor | None], lengths: Tensor | None, linear_before_reset: bool
) -> Sequence[Tensor]:
    """Gates are ordered update, reset, candidate."""

    def cell(projected: Callable[[Size, Size], Scalar], state: Sequence[Tensor]) -> Sequence[Tensor]:
        (previous,), gate_function, candidate_function, hidden = state, layer.gate(0), layer.gate(1), layer.hidden
        recurred = layer.recur(previous, 0, 3 if linear_before_reset else 2)

        def from_state(row: Size, column: Size) -> Scalar:
            return recurred[row, column] + layer.bias_at(column, True, recurred.dtype)

        def gate(number: int, row: Size, unit: Size) -> Scalar:
            return gate_function(projected(row, number * hidden + unit) + from_state(row, number * hidden + unit))

        after_reset = layer.recur(tabulate(previous.shape, lambda *at: gate(1, *at) * previous[at]), 2, 1)

        def element(row: Size, unit: Size) -> Scalar:
            column, update = 2 * hidden + unit, gate(0, row, unit)
            if linear_before_reset:
                remembered = gate(1, row, unit) * from_state(row, column)
            else:
                remembered = after_reset[row, unit] + layer.bias_at(column, True, recurred.dtype)
            return (1 - update) * candidate_function(projected(row, column) + remembered) + update * previous[row, unit]

        return [tabulate(previous.shape, element)]

    return _unroll(x, layer, 3, initial, lengths, cell)


def lstm(
    x: Tensor,
    layer: Direction,
    initial: Sequence[Tensor | None],
    peepholes: Tensor | None = None,
    lengths: Tensor | None = None,
    couples_gates: bool = False,
) -> Sequence[Tensor]:
    """Gates are ordered input, output, forget, candidate. The state is the hidden values, then the cells."""
    if peepholes is not None:
        require_shape(peepholes, "the peepholes", [3 * layer.hidden])

    def cell(projected: Callable[[Size, Size], Scalar], state: Sequence[Tensor]) -> Sequence[Tensor]:
        gate_function, candidate_function, output_function = layer.gate(0), layer.gate(1), layer.activations[2]
        recurred = layer.recur(state[0], 0, 4)

        def summed(number: int, row: Size, unit: Size, memory: Scalar | None) -> Scalar:
            column = number * layer.hidden + unit
            value = projected(row, column) + recurred[row, column] + layer.bias_at(column, True, recurred.dtype)
            return value if peepholes is None or memory is None else value + peepholes[column].to(value.dtype) * memory

        def next_memory(*at: Size) -> Scalar:
            memory = state[1][at]
            admitted = gate_function(summed(0, at[0], at[1], memory))
            kept = 1 - admitted if couples_gates else gate_function(summed(2, at[0], at[1], memory))
            return kept * memory + admitted * candidate_function(summed(3, at[0], at[1], None))

        memories = tabulate(state[1].shape, next_memory)

        def next_hidden(row: Size, unit: Size) -> Scalar:
            return gate_function(summed(1, row, unit, memories[row, unit])) * output_function(memories[row, unit])

        return tabulate(memories.shape, next_hidden), memories

    return _unroll(x, layer, 4, initial, lengths, cell)


def _direction_of(tensor: Tensor, number: int, count: int) -> Tensor:
    require_shape(tensor, "an operand with one entry for each direction", (count, *tensor.shape[1:]))
    return layer_at(tensor, 0, number)


def in_directions(
    layer: Callable[..., Sequence[Tensor]],
    x: Tensor,
    weights: Sequence[Tensor | None],
    states: Sequence[Tensor | None],
    backward: Sequence[bool],
    activations: Sequence[Activation],
    limit: float | None = None,
) -> list[Tensor]:
    """Calls `layer(x, direction, states, *other weights)` for each entry of `backward`, and stacks the results.

    Weights (the input's, the recurrence, the bias, any others) and states have the direction as their first axis.
    """
    count, results = len(activations) // len(backward), []
    for number, is_backward in enumerate(backward):
        w, r, b, *others = (tensor and _direction_of(tensor, number, len(backward)) for tensor in weights)
        assert w and r
        direction = Direction(w, r, b, activations[number * count :][:count], is_backward, limit)
        results.append(
            layer(x, direction, [state and _direction_of(state, number, len(backward)) for state in states], *others)
        )
    return [stack(parts, -3) for parts in zip(*results, strict=True)]
