"""ONNX's recurrent layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.scalar import Scalar
from ..ops import activations, recurrent
from ..ops.movement import move_axis
from .elementwise import TUNABLE
from .registry import choice, operator

# Each activation, and the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Scalar], dict[str, float]]] = {
    **{name: (getattr(activations, name.lower()), {}) for name in ("Sigmoid", "Tanh", "Relu", "Softsign", "Softplus")},
    **{name: TUNABLE[name] for name in ("LeakyRelu", "ThresholdedRelu", "HardSigmoid", "Elu")},
    "Affine": (activations.affine, {"alpha": 1.0, "beta": 0.0}),
    "ScaledTanh": (activations.scaled_tanh, {"alpha": 1.0, "beta": 1.0}),
}


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[recurrent.Activation]:
    """Each takes the next alpha and the next beta, if it has a use for them."""
    unused = {"alpha": iter(alphas), "beta": iter(betas)}
    spellings = {name.lower(): name for name in _ACTIVATIONS}

    def tuned(name: str) -> recurrent.Activation:
        function, defaults = choice("an activation", spellings.get(name.lower(), name), _ACTIVATIONS)
        values = [next(unused[parameter], default) for parameter, default in defaults.items()]
        return lambda x: function(x, *values)

    return [tuned(name) for name in names]


def _recurrent(
    run: Callable[..., Sequence[Tensor]],
    defaults: list[str],
    x: Tensor,
    weights: Sequence[Tensor | None],
    states: Sequence[Tensor | None],
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> Sequence[Tensor]:
    backward = choice("direction", direction, {"forward": [False], "reverse": [True], "bidirectional": [False, True]})
    names = activations or defaults * len(backward)
    if len(names) < len(defaults) * len(backward):
        raise Error(f"{len(defaults) * len(backward)} activations are needed, but {len(names)} were given")
    functions = _activations(names, activation_alpha, activation_beta)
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
