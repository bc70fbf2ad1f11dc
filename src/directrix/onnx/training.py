"""The training preview: optimisers, and Gradient."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence

from ..ir import build
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.scalar import const, select
from ..ops import training
from ..ops.gradients import gradients
from ..ops.movement import reshape
from ..ops.shapes import only_element, require_one_type
from .graphs import Node
from .registry import TRAINING, choice, operator
from .scopes import TracingScope


def _each(tensors: Sequence[Tensor], kinds: int, update: Callable[..., Sequence[Tensor]]) -> list[Tensor]:
    """Inputs and outputs come kind by kind: all the parameters, then all the gradients, and so on."""
    count, spare = divmod(len(tensors), kinds)
    if spare or not count:
        raise Error(f"it needs {kinds} inputs for each parameter, but has {len(tensors)}")
    results = []
    for at in range(count):
        require_one_type(*tensors[at::count])
        results.append(update(*tensors[at::count]))
    return [result for kind in zip(*results, strict=True) for result in kind]


@operator("Adagrad", TRAINING)
def _adagrad(
    rate: Tensor,
    step: Tensor,
    *tensors: Tensor,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> list[Tensor]:
    def update(x: Tensor, gradient: Tensor, squares: Tensor) -> list[Tensor]:
        slowed = only_element(rate).to(x.dtype) / (1 + only_element(step).to(x.dtype) * decay_factor)
        return training.adagrad(x, squares, gradient, slowed, epsilon, norm_coefficient)

    return _each(tensors, 3, update)


@operator("Momentum", TRAINING)
def _momentum(
    rate: Tensor, step: Tensor, *tensors: Tensor, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> list[Tensor]:
    looks_ahead = choice("mode", mode, {"standard": False, "nesterov": True})

    def update(x: Tensor, gradient: Tensor, velocity: Tensor) -> list[Tensor]:
        size, added = only_element(rate).to(x.dtype), select(only_element(step) > 0, const(beta, x.dtype), 1)
        return training.momentum(x, velocity, gradient, size, alpha, added, norm_coefficient, looks_ahead)

    return _each(tensors, 3, update)


@operator("Adam", TRAINING)
def _adam(
    rate: Tensor,
    step: Tensor,
    *tensors: Tensor,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> list[Tensor]:
    size, count = only_element(rate), reshape(step, ())
    settings = (alpha, beta), epsilon, norm_coefficient, norm_coefficient_post, count[()] > 0
    return _each(tensors, 4, lambda x, g, first, second: training.adam(x, first, second, g, count, size, *settings))


def _between(node: Node, known: Sequence[str], result: str) -> list[Node]:
    """The nodes before `node` that compute `result` from the names in `known`."""
    needed, found = {result}.difference(known), []
    for earlier in reversed([each for each in node.graph.nodes if each is not node]):
        if not needed.isdisjoint(earlier.outputs):
            found.append(earlier)
            needed = needed.union(earlier.reads).difference(known)
    return found[::-1]


@operator("Gradient", TRAINING)
def _gradient(
    *inputs: Tensor, node: Node, scope: TracingScope, xs: Sequence[str], y: str, zs: Sequence[str] = ()
) -> list[Tensor]:
    """Of a `y` with several elements, it is the sum that is differentiated."""
    names = [*xs, *zs]
    if len(inputs) != len(names) or len(set(names)) != len(names):
        raise Error(f"xs and zs must give a different name to each of its {len(inputs)} inputs")
    for name, x in zip(xs, inputs, strict=False):
        if not x.dtype.is_float:
            raise Error(f"{name!r} is {x.element_type}, so nothing can be differentiated by it")
    # Copies keep apart two inputs that are one tensor.
    sources, inner = list(map(build.copy, inputs[: len(xs)])), copy.copy(scope)
    given = dict(zip(names, [*sources, *inputs[len(xs) :]], strict=True))
    inner.values = scope.values | given

    def forward() -> Tensor:
        for each in _between(node, names, y):
            if each.path >= node.path:
                raise Error(f"{y!r} depends on {each.label}, which comes after it")
            inner.apply(each)
            inner.values |= given
        if not isinstance(result := inner.find(y), Tensor) or not result.dtype.is_float:
            raise Error(f"{y!r} is not a tensor of floats")
        return result

    return gradients(forward, sources)
