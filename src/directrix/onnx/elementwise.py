"""ONNX's element-wise operators."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from ..ir.build import measure, tabulate
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import concrete
from ..ir.index import Size, ceil_div, greatest
from ..ir.known import sizes_in
from ..ir.scalar import Scalar, apply, as_scalar, from_index, maximum, minimum, select
from ..ops import activations
from ..ops.elementwise import arithmetic, elementwise
from ..ops.functions import power, sign
from ..ops.shapes import only_element
from .registry import operator

_UNARY: dict[str, Callable[[Scalar], Scalar]] = {
    **{name: partial(apply, name.lower()) for name in ("Abs", "Neg", "Sqrt", "Exp", "Log", "Tanh", "Erf")},
    **{name: partial(apply, name.lower()) for name in ("Floor", "Ceil", "Round")},
    "Reciprocal": lambda x: 1 / x,
    "Not": lambda x: ~x,
    "BitwiseNot": lambda x: ~x,
    "Sign": sign,
    "Relu": activations.relu,
    "Sigmoid": activations.sigmoid,
    "Softplus": activations.softplus,
    "Softsign": activations.softsign,
    "HardSwish": lambda x: x * activations.hard_sigmoid(x, 1 / 6, 0.5),
}
_BINARY: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    **{name: partial(apply, name.lower()) for name in ("Add", "Sub", "Mul", "Div", "And", "Or", "Xor")},
    **{f"Bitwise{name}": partial(apply, name.lower()) for name in ("And", "Or", "Xor")},
    "Equal": lambda a, b: a.equals(b),
    "Less": lambda a, b: a < b,
    "LessOrEqual": lambda a, b: a <= b,
    "Greater": lambda a, b: a > b,
    "GreaterOrEqual": lambda a, b: a >= b,
    "PRelu": activations.leaky_relu,
}
_VARIADIC: dict[str, Callable[..., Scalar]] = {
    "Sum": lambda *values: reduce(Scalar.__add__, values),
    "Mean": lambda *values: reduce(Scalar.__add__, values) / len(values),
    "Min": lambda *values: reduce(minimum, values),
    "Max": lambda *values: reduce(maximum, values),
}


def _register(name: str, function: Callable[..., Scalar]) -> None:
    if name in _UNARY:
        operator(name)(lambda x: arithmetic(function, x))
    elif name in _BINARY:
        operator(name)(lambda a, b: arithmetic(function, a, b))
    else:
        operator(name)(lambda first, *rest: arithmetic(function, first, *rest))


for _table in (_UNARY, _BINARY, _VARIADIC):
    for _name in _table:
        _register(_name, _table[_name])


@operator("Pow")
def _pow(base: Tensor, exponent: Tensor) -> Tensor:
    return elementwise(power, base, exponent)


@operator("Where")
def _where(condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    return elementwise(select, condition, if_true, if_false)


@operator("Clip")
def _clip(
    x: Tensor, low: Tensor | None = None, high: Tensor | None = None, *, min: float = -math.inf, max: float = math.inf
) -> Tensor:
    def bound(given: Tensor | None, attribute: float, default: float) -> Any:
        return only_element(given).widened() if given else attribute if x.dtype.is_float else default

    return arithmetic(
        lambda v: activations.clip(v, bound(low, min, x.dtype.lowest), bound(high, max, x.dtype.highest)), x
    )


@operator("LeakyRelu")
def _leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return arithmetic(lambda value: activations.leaky_relu(value, alpha), x)


@operator("Elu")
def _elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return arithmetic(lambda value: activations.elu(value, alpha), x)


@operator("HardSigmoid")
def _hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return arithmetic(lambda value: activations.hard_sigmoid(value, alpha, beta), x)


@operator("Gelu")
def _gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return arithmetic(activations.gelu_tanh if approximate == "tanh" else activations.gelu, x)


@operator("Range")
def _range(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    first, last, step = (only_element(tensor).widened() for tensor in (start, limit, delta))
    count: Size
    if start.dtype.is_float:
        count = measure(select(step.equals(0), 0, apply("ceil", (last - first) / step)))
    else:
        (low,), (high,), (stride,) = (sizes_in(tensor, may_be_negative=True) for tensor in (start, limit, delta))
        if (stride := concrete(stride)) == 0:
            raise Error("delta cannot be 0")
        count = greatest(ceil_div(high - low if stride > 0 else low - high, abs(stride)), 0)
        first, step = from_index(low).to(first.dtype), as_scalar(stride, step.dtype)
    return tabulate([count], lambda at: (first + as_scalar(at, step.dtype) * step).to(start.dtype))
