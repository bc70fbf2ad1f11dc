"""ONNX's element-wise operators and constants."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from ..ir.build import constant, copy, measure, require, tabulate
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import at_least, concrete, shown
from ..ir.index import Size, ceil_div, greatest
from ..ir.known import sizes_in
from ..ir.scalar import Scalar, apply, as_scalar, from_index, is_nan, maximum, minimum, select
from ..ops import activations
from ..ops.elementwise import arithmetic, cast, elementwise, full
from ..ops.functions import power, sign
from ..ops.shapes import only_element
from .registry import operator
from .tensors import element_type

_UNARY: dict[str, Callable[[Scalar], Scalar]] = {
    **{name: partial(apply, name.lower()) for name in ("Abs", "Neg", "Sqrt", "Exp", "Log", "Tanh", "Erf")},
    **{name: partial(apply, name.lower()) for name in ("Floor", "Ceil", "Round")},
    "Reciprocal": lambda x: 1 / x,
    "Not": lambda x: ~x,
    "BitwiseNot": lambda x: ~x,
    "IsNaN": is_nan,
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


@operator("IsInf")
def _is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return arithmetic(lambda v: (v.equals(math.inf) & detect_positive) | (v.equals(-math.inf) & detect_negative), x)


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


@operator("Cast")
def _cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, element_type(to))


@operator("CastLike")
def _cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, like.dtype)


@operator("Identity")
def _identity(x: Tensor) -> Tensor:
    return x


@operator("Dropout")
def _dropout(
    x: Tensor, rate: Tensor | None = None, training: Tensor | None = None, *, ratio: float = 0.5, seed: int = 0
) -> tuple[Tensor, Tensor]:
    mask = full(x.shape, True, DType.BOOL)
    if training is None:
        return x, mask
    is_inert = ~only_element(training) | (only_element(rate).equals(0) if rate else False)
    return require(copy(x), is_inert, "dropout in training mode is not supported"), mask


@operator("Constant")
def _constant(
    *,
    value: np.ndarray | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Tensor:
    choices = [(value, None), (value_float, DType.FLOAT32), (value_floats, DType.FLOAT32)]
    given = [
        choice for choice in (*choices, (value_int, DType.INT64), (value_ints, DType.INT64)) if choice[0] is not None
    ]
    if len(given) != 1:
        raise Error("it must have exactly one value")
    return constant(*given[0])


@operator("ConstantOfShape")
def _constant_of_shape(shape: Tensor, *, value: np.ndarray | None = None) -> Tensor:
    sizes, element = sizes_in(shape), only_element(constant(np.float32(0) if value is None else value))
    if not all(at_least(size, 0) for size in sizes):
        raise Error(f"{shown(sizes)} is not a valid shape")
    return tabulate(sizes, lambda *_: element)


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
