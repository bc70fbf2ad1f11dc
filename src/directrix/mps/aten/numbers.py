"""Operators on plain numbers. Integers may be symbolic sizes, so that a program's shape arithmetic emits no kernel."""

from __future__ import annotations

import math
import operator as python
from collections.abc import Callable
from typing import Any

from ...ir.dtypes import DType
from ...ir.errors import Error
from ...ir.graph import Tensor
from ...ir.guards import at_least, concrete, equal, is_decidable
from ...ir.index import Index, Size, greatest, least
from ...ir.known import sizes_in
from ...ops.elementwise import cast
from ...ops.movement import reshape
from ...ops.shapes import axis_in
from .elementwise import as_tensor, where
from .registry import OPERATORS, Operand, operator


def _by_positive(function: Callable[[Size, Size], Size]) -> Callable[[Size, Size], Size]:
    return lambda a, b: function(a, b) if not is_decidable(b) or at_least(b, 1) else function(concrete(a), concrete(b))


def _same(value: Any) -> Any:
    return value


# Name: its meaning for numbers, for sizes, and the operator that computes it when a value is known only at run time.
_PRIMITIVES: dict[str, tuple[Callable[..., Any], Callable[..., Any] | None, str]] = {
    "add": (python.add, python.add, "add"),
    "sub": (python.sub, python.sub, "sub"),
    "mul": (python.mul, python.mul, "mul"),
    "neg": (python.neg, python.neg, "neg"),
    "floordiv": (python.floordiv, _by_positive(python.floordiv), "floor_divide"),
    "mod": (python.mod, _by_positive(python.mod), "remainder"),
    "sym_max": (max, greatest, "maximum"),
    "sym_min": (min, least, "minimum"),
    "truediv": (python.truediv, None, "div"),
    "sym_float": (float, None, "clone"),
    "sym_int": (int, _same, "trunc"),
    "trunc": (math.trunc, _same, "trunc"),
    "ceil": (math.ceil, _same, "ceil"),
    "round": (round, _same, "round"),
    "sym_not": (python.not_, None, "logical_not"),
    "eq": (python.eq, equal, "eq"),
    "ge": (python.ge, at_least, "ge"),
    "le": (python.le, lambda a, b: at_least(b, a), "le"),
    "gt": (python.gt, lambda a, b: not at_least(b, a), "gt"),
    "lt": (python.lt, lambda a, b: not at_least(a, b), "lt"),
}


def _primitive(on_numbers: Callable[..., Any], on_sizes: Callable[..., Any] | None, name: str) -> Callable[..., Any]:
    is_unary = name in ("neg", "clone", "trunc", "ceil", "round", "logical_not")

    def run(a: Operand, b: Operand | None = None, *, dtype: DType) -> Operand:
        if (b is None) != is_unary:
            raise Error(f"it takes {'one number' if is_unary else 'two numbers'}")
        operands: list[Any] = [a] if b is None else [a, b]
        are_sizes = all(isinstance(operand, int | Index) for operand in operands)
        are_known = all(not isinstance(x, Tensor) and (isinstance(x, float) or is_decidable(x)) for x in operands)
        try:
            if on_sizes and are_sizes and (are_known or dtype is DType.INT64):
                return on_sizes(*operands)
            if are_known:
                return on_numbers(*(concrete(x) if isinstance(x, Index) else x for x in operands))
        except (ArithmeticError, ValueError) as error:
            raise Error(str(error)) from None
        working = DType.BOOL if dtype is DType.BOOL else DType.FLOAT64
        return _item(cast(OPERATORS[f"aten::{name}"]([as_tensor(x) for x in operands], dtype=working)[0], dtype))

    return run


for _name, _meanings in _PRIMITIVES.items():
    operator(f"executorch_prim::{_name}")(_primitive(*_meanings))


@operator("executorch_prim::sym_ite")
def _either(condition: Operand, a: Operand, b: Operand, *, dtype: DType) -> Operand:
    return (
        (a if condition else b) if isinstance(condition, int) else _item(where(as_tensor(condition), a, b, dtype=dtype))
    )


@operator("_local_scalar_dense")
def _item(x: Tensor) -> Operand:
    x = reshape(x, ())
    return sizes_in(x, may_be_negative=True)[0] if x.dtype.is_integer else x


@operator("sym_size")
def _size(x: Tensor, dim: int) -> Size:
    return x.shape[axis_in(dim, x.rank)]


@operator("sym_numel")
def _numel(x: Tensor) -> Size:
    return x.size
