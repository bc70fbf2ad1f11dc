"""ONNX's element-wise operators."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from ..ir.build import measure
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import concrete
from ..ir.known import known_size
from ..ir.scalar import Scalar, apply, as_scalar, from_index, maximum, minimum, select
from ..ops import activations, functions
from ..ops.elementwise import arithmetic, cast, elementwise, progression
from ..ops.shapes import only_element, range_length, require_one_type
from .registry import choice, operator

_UNARY: dict[str, Callable[[Scalar], Scalar]] = {
    **{name: partial(apply, name.lower()) for name in ("Abs", "Neg", "Sqrt", "Exp", "Log", "Tanh", "Erf")},
    **{name: partial(apply, name.lower()) for name in ("Floor", "Ceil", "Round", "Sin", "Cos", "Expm1", "Log1p")},
    **{name: getattr(functions, name.lower()) for name in ("Tan", "Asin", "Acos", "Atan", "Sign")},
    **{name: getattr(functions, name.lower()) for name in ("Sinh", "Cosh", "Asinh", "Acosh", "Atanh")},
    "Reciprocal": lambda x: 1 / x,
    "Not": lambda x: ~x,
    "BitwiseNot": lambda x: ~x,
    "Relu": activations.relu,
    "Sigmoid": activations.sigmoid,
    "Mish": activations.mish,
    "Softplus": activations.softplus,
    "Softsign": activations.softsign,
    "HardSwish": activations.hard_swish,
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
    **dict.fromkeys(("Sum", "Mean"), Scalar.__add__),
    "Min": minimum,
    "Max": maximum,
}


# Activations, and the defaults of their attributes.
TUNABLE: dict[str, tuple[Callable[..., Scalar], dict[str, float]]] = {
    "LeakyRelu": (activations.leaky_relu, {"alpha": 0.01}),
    "ThresholdedRelu": (activations.thresholded_relu, {"alpha": 1.0}),
    "Elu": (activations.elu, {"alpha": 1.0}),
    "Celu": (activations.celu, {"alpha": 1.0}),
    "Selu": (activations.selu, {"alpha": 1.67326319217681884765625, "gamma": 1.05070102214813232421875}),
    "HardSigmoid": (activations.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "Swish": (activations.swish, {"alpha": 1.0}),
}


def _tuned(name: str, x: Tensor, **attributes: float) -> Tensor:
    function, defaults = TUNABLE[name]
    return arithmetic(lambda value: function(value, *(defaults | attributes).values()), x)


def _combined(name: str, first: Tensor, *rest: Tensor) -> Tensor:
    """A pair at a time, so that fusion can cut a long list into kernels of a sensible size."""
    require_one_type(first, *rest)
    result = reduce(partial(elementwise, lambda a, b: _VARIADIC[name](a.widened(), b.widened())), rest, first)
    if name == "Mean":
        result = elementwise(lambda total: total.widened() / (1 + len(rest)), result)
    return cast(result, first.dtype)


def _unary(name: str, x: Tensor) -> Tensor:
    return arithmetic(_UNARY[name], x)


def _binary(name: str, a: Tensor, b: Tensor) -> Tensor:
    return arithmetic(_BINARY[name], a, b)


for _names, _form in ((_UNARY, _unary), (_BINARY, _binary), (_VARIADIC, _combined), (TUNABLE, _tuned)):
    for _name in _names:
        operator(_name)(partial(_form, _name))


@operator("Pow")
def _pow(base: Tensor, exponent: Tensor) -> Tensor:
    return elementwise(functions.power, base, exponent)


@operator("Mod")
def _mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return arithmetic(partial(apply, "rem") if fmod else functions.floor_remainder, a, b)


@operator("BitShift")
def _bit_shift(x: Tensor, amounts: Tensor, *, direction: str) -> Tensor:
    return arithmetic(partial(apply, choice("direction", direction, {"LEFT": "shl", "RIGHT": "shr"})), x, amounts)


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


@operator("Shrink")
def _shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    real = x.dtype.widened if x.dtype.is_float else DType.FLOAT64
    return elementwise(lambda value: activations.shrink(value.to(real), bias, lambd).to(x.dtype), x)


@operator("Gelu")
def _gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return arithmetic(choice("approximate", approximate, {"none": activations.gelu, "tanh": activations.gelu_tanh}), x)


@operator("Range")
def _range(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    first, last, step = (only_element(tensor).widened() for tensor in (start, limit, delta))
    low, high, stride = map(known_size, (start, limit, delta))
    if low is None or high is None or stride is None:
        if start.dtype.is_float:
            steps = apply("ceil", (last - first) / step)
        else:
            steps = -functions.floor_divide(first.to(DType.INT64) - last.to(DType.INT64), step.to(DType.INT64))
        count = measure(steps, requires=(step.differs(0), "delta cannot be 0"))
    elif (stride := concrete(stride)) == 0:
        raise Error("delta cannot be 0")
    else:
        count = range_length(low, high, stride)
        first, step = from_index(low).to(first.dtype), as_scalar(stride, step.dtype)
    return progression([count], first, step, start.dtype)
