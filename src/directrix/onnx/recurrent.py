"""ONNX's recurrent layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ops import activations, recurrent
from ..ops.movement import move_axis
from .registry import choice, operator

_ACTIVATIONS = {"Sigmoid": activations.sigmoid, "Tanh": activations.tanh, "Relu": activations.relu}


def _recurrent(
    run: Callable[..., Sequence[Tensor]],
    defaults: list[str],
    x: Tensor,
    weights: Sequence[Tensor | None],
    states: Sequence[Tensor | None],
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    **parameters: list[float],
) -> Sequence[Tensor]:
    backward = choice("direction", direction, {"forward": [False], "reverse": [True], "bidirectional": [False, True]})
    names = activations or defaults * len(backward)
    if len(names) < len(defaults) * len(backward):
        raise Error(f"{len(defaults) * len(backward)} activations are needed, but {len(names)} were given")
    functions = [choice("an activation", name, _ACTIVATIONS) for name in names]
    if layout:
        x, states = move_axis(x, 0, 1), [state and move_axis(state, 0, 1) for state in states]
    y, *finals = recurrent.in_directions(
        run, x, weights, states, backward, functions[: len(defaults) * len(backward)], clip
    )
    return (move_axis(y, 2, 0), *(move_axis(final, 0, 1) for final in finals)) if layout else (y, *finals)


@operator("RNN")
def _rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    **named: Any,
) -> Sequence[Tensor]:
    return _recurrent(partial(recurrent.rnn, lengths=lengths), ["Tanh"], x, (w, r, b), [h], **named)


@operator("GRU")
def _gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **named: Any,
) -> Sequence[Tensor]:
    run = partial(recurrent.gru, lengths=lengths, linear_before_reset=bool(linear_before_reset))
    return _recurrent(run, ["Sigmoid", "Tanh"], x, (w, r, b), [h], **named)


@operator("LSTM")
def _lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **named: Any,
) -> Sequence[Tensor]:
    run = partial(recurrent.lstm, lengths=lengths, couples_gates=bool(input_forget))
    return _recurrent(run, ["Sigmoid", "Tanh", "Tanh"], x, (w, r, b, peepholes), [h, c], **named)
