"""ATen's element-wise operators. Operands are converted to the type of the result, as PyTorch's promotion has it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ...ir.dtypes import DType
from ...ir.errors import Error
from ...ir.graph import Tensor
from ...ir.index import Index
from ...ir.scalar import Scalar, apply, const, from_index, is_nan, maximum, minimum, select
from ...ops import activations, functions
from ...ops.elementwise import elementwise, full
from ...ops.movement import split
from ...ops.shapes import axis_in
from .registry import Operand, operator


def as_tensor(value: Operand) -> Tensor:
    """A number becomes a tensor of rank 0 that holds it exactly."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, Index):
        return full((), from_index(value), DType.INT64)
    return full((), value, {bool: DType.BOOL, int: DType.INT64}.get(type(value), DType.FLOAT64))


def pointwise(function: Callable[..., Scalar], dtype: DType, *operands: Operand, inside: DType | None = None) -> Tensor:
    """Computes in `dtype`, or in `inside`. Halves are widened, and rounded once."""
    working = (inside or dtype).widened
    return elementwise(lambda *values: function(*(x.to(working) for x in values)).to(dtype), *map(as_tensor, operands))


def _category(dtype: DType) -> int:
    return {"b": 0, "f": 2}.get(dtype.kind, 1)


def promoted(*operands: Operand) -> DType:
    """PyTorch's common type. Numbers, and then tensors of rank 0, count only if they are of a higher category."""

    def weight(operand: Operand) -> tuple[int, int]:
        return _category(as_tensor(operand).dtype), min(operand.rank, 1) if isinstance(operand, Tensor) else -1

    heaviest = max(map(weight, operands))
    dtypes = {as_tensor(operand).dtype for operand in operands if weight(operand) == heaviest}
    widest = max(dtypes, key=lambda dtype: (dtype.bits, dtype.kind == "u"))
    if heaviest == (2, -1) or (widest.is_half and len(dtypes) > 1):
        return DType.FLOAT32
    if widest.kind == "u" and any(dtype.kind == "i" for dtype in dtypes):
        return DType[f"INT{min(2 * widest.bits, 64)}"]
    return widest


def _primitive(operation: str) -> Callable[..., Scalar]:
    return lambda *values: apply(operation, *values)


def _rounding(function: Callable[[Scalar], Scalar]) -> Callable[[Scalar], Scalar]:
    return lambda x: function(x) if x.dtype.is_float else x


def _arithmetic(function: Callable[..., Scalar]) -> Callable[..., Scalar]:
    """Lets `function` take bools, as 0 and 1."""
    return lambda *values: function(*(x.to(DType.INT32) if x.dtype is DType.BOOL else x for x in values))


UNARY: dict[str, Callable[[Scalar], Scalar]] = {
    **{
        name: _primitive(name)
        for name in ("neg", "abs", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos")
    },
    **{name: _rounding(_primitive(name)) for name in ("floor", "ceil", "round")},
    **{
        name: getattr(functions, name)
        for name in ("tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh")
    },
    "trunc": _rounding(functions.truncate),
    "sign": _arithmetic(functions.sign_or_zero),
    "exp2": lambda x: apply("pow", 2, x),
    "log2": lambda x: functions.logarithm(x, 2),
    "log10": lambda x: functions.logarithm(x, 10),
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / apply("sqrt", x),
    "relu": activations.relu,
    "sigmoid": activations.sigmoid,
    "bitwise_not": lambda x: x ^ const(-1, x.dtype),
}
BINARY: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "mul": _arithmetic(Scalar.__mul__),
    "minimum": minimum,
    "maximum": maximum,
    "pow": functions.power,
    "atan2": _primitive("atan2"),
    "fmod": _primitive("rem"),
    "remainder": functions.floor_remainder,
    "floor_divide": functions.floor_divide,
    **{f"bitwise_{name}": _primitive(name) for name in ("and", "or", "xor")},
    **{f"logical_{name}": _primitive(name) for name in ("and", "or", "xor")},
    **dict.fromkeys(("bitwise_left_shift", "__lshift__"), _primitive("shl")),
    **dict.fromkeys(("bitwise_right_shift", "__rshift__"), _primitive("shr")),
}
TESTS: dict[str, Callable[[Scalar], Scalar]] = {
    "isnan": is_nan,
    "isinf": lambda x: abs(x.to(DType.FLOAT64) if not x.dtype.is_float else x).equals(math.inf),
    "logical_not": lambda x: ~x.to(DType.BOOL),
}
COMPARISONS: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "eq": Scalar.equals,
    "ne": Scalar.differs,
    **{name: getattr(Scalar, f"__{name}__") for name in ("lt", "le", "gt", "ge")},
}


def _unary(function: Callable[[Scalar], Scalar], is_test: bool) -> Callable[..., Tensor]:
    def run(x: Tensor, *, dtype: DType) -> Tensor:
        return pointwise(function, dtype, x, inside=x.dtype if is_test else None)

    return run


def _binary(function: Callable[[Scalar, Scalar], Scalar], is_test: bool) -> Callable[..., Tensor]:
    def run(a: Operand, b: Operand, *, dtype: DType) -> Tensor:
        if not is_test:
            return pointwise(function, dtype, a, b)
        common = promoted(a, b)
        return elementwise(lambda *pair: function(*(x.to(common) for x in pair)).to(dtype), as_tensor(a), as_tensor(b))

    return run


for _table, _adapter in ((UNARY, _unary), (TESTS, _unary), (BINARY, _binary), (COMPARISONS, _binary)):
    for _name, _function in _table.items():
        operator(_name)(_adapter(_function, _table in (TESTS, COMPARISONS)))  # type: ignore[arg-type]


@operator("add")
def add(a: Operand, b: Operand, alpha: Operand = 1, *, dtype: DType) -> Tensor:
    return pointwise(_arithmetic(lambda a, b, alpha: a + b * alpha), dtype, a, b, alpha)


@operator("sub")
def sub(a: Operand, b: Operand, alpha: Operand = 1, *, dtype: DType) -> Tensor:
    return pointwise(lambda a, b, alpha: a - b * alpha, dtype, a, b, alpha)


@operator("rsub")
def _rsub(a: Operand, b: Operand, alpha: Operand = 1, *, dtype: DType) -> Tensor:
    return sub(b, a, alpha, dtype=dtype)


@operator("div")
def div(a: Operand, b: Operand, rounding_mode: str | None = None, *, dtype: DType) -> Tensor:
    quotients = {None: Scalar.__truediv__, "floor": functions.floor_divide, "trunc": functions.truncate_divide}
    if rounding_mode not in quotients:
        raise Error(f"the rounding mode is 'floor' or 'trunc', not {rounding_mode!r}")
    return pointwise(quotients[rounding_mode], dtype, a, b)


@operator("clamp", "hardtanh")
def clamp(x: Tensor, low: Operand | None, high: Operand | None, *, dtype: DType) -> Tensor:
    limits = (-math.inf if low is None else low, math.inf if high is None else high)
    return pointwise(activations.clip, dtype, x, *limits)


@operator("where")
def where(condition: Tensor, a: Operand, b: Operand, *, dtype: DType) -> Tensor:
    return elementwise(
        lambda flag, a, b: select(flag.to(DType.BOOL), a.to(dtype), b.to(dtype)), condition, as_tensor(a), as_tensor(b)
    )


@operator("masked_fill")
def _masked_fill(x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return where(mask, value, x, dtype=x.dtype)


@operator("leaky_relu")
def _leaky_relu(x: Tensor, slope: Operand, *, dtype: DType) -> Tensor:
    return pointwise(activations.leaky_relu, dtype, x, slope)


@operator("gelu")
def gelu(x: Tensor, approximate: str, *, dtype: DType) -> Tensor:
    if approximate not in ("none", "tanh"):
        raise Error(f"the approximation is 'none' or 'tanh', not {approximate!r}")
    return pointwise(activations.gelu_tanh if approximate == "tanh" else activations.gelu, dtype, x)


@operator("elu")
def _elu(x: Tensor, alpha: Operand, scale: Operand, input_scale: Operand, *, dtype: DType) -> Tensor:
    def element(x: Scalar, alpha: Any, scale: Scalar, input_scale: Scalar) -> Scalar:
        return scale * activations.elu(select(x < 0, x * input_scale, x), alpha)

    return pointwise(element, dtype, x, alpha, scale, input_scale)


@operator("glu")
def _glu(x: Tensor, dim: int, *, dtype: DType) -> Tensor:
    halves = split(x, dim, [x.shape[axis_in(dim, x.rank)] // 2] * 2)
    return pointwise(lambda a, b: a * activations.sigmoid(b), dtype, *halves)


@operator("logit")
def _logit(x: Tensor, eps: float | None, *, dtype: DType) -> Tensor:
    return pointwise(functions.logit, dtype, x if eps is None else clamp(x, eps, 1 - eps, dtype=dtype.widened))
