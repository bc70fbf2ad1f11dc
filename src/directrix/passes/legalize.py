"""Reduces scalar operations to those that every processor has, with no undefined cases left.

Afterwards integer divisors are safe, shifts are in range, floats that become integers fit them, `min` and `max` are
for integers only, and the only 16-bit conversions are between float16 and float32.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from ..ir.dtypes import DType
from ..ir.expr import rewrite
from ..ir.kernel import Kernel
from ..ir.loops import Combiner, Reduce, Scan
from ..ir.scalar import Apply, Const, Scalar, apply, const, is_nan, select
from .mathlib import LIBRARY
from .mathlib.floats import at_least, at_most


def _float_extreme(operation: str, a: Scalar, b: Scalar) -> Scalar:
    if isinstance(a, Const):
        a, b = b, a
    if isinstance(b, Const) and b.value == b.value:
        return (at_least if operation == "max" else at_most)(a, b.value)
    # On x86 the inner choice is one instruction.
    return select(is_nan(a), a, select(a > b if operation == "max" else a < b, a, b))


def _integer_division(operation: str, a: Scalar, b: Scalar) -> Scalar:
    traps = b.equals(0) | b.equals(-1) if b.dtype.kind == "i" else b.equals(0)
    return select(traps, a * b if operation == "div" else 0, apply(operation, a, select(traps, 1, b)))


def _shift(operation: str, a: Scalar, amount: Scalar) -> Scalar:
    bits = a.dtype.bits
    fits = amount.to(a.dtype.unsigned) < bits
    if operation == "shr" and a.dtype.kind == "i":
        return a >> select(fits, amount, bits - 1)
    return select(fits, apply(operation, a, amount & bits - 1), 0)


def _saturate(x: Scalar, dtype: DType) -> Scalar:
    limit = float(dtype.highest + 1)
    below_limit = float(np.nextafter(x.dtype.numpy.type(limit), 0))
    inside = select(is_nan(x), 0, at_most(at_least(x, dtype.lowest), below_limit)).to(dtype)
    return inside if int(below_limit) == dtype.highest else select(x >= limit, dtype.highest, inside)


def _rounded_to_odd(x: Scalar) -> Scalar:
    """A float32 that rounds to 16 bits just as the float64 `x` does."""
    near = x.to(DType.FLOAT32)
    bits, back = near.reinterpret(DType.UINT32), Apply("cast", DType.FLOAT64, (near,))
    truncated = select(abs(back) > abs(x), bits - 1, bits)
    return select(back.equals(x), bits, truncated | 1).reinterpret(DType.FLOAT32)


def _cast(x: Scalar, dtype: DType) -> Scalar | None:
    if dtype is DType.BOOL:
        return x.differs(0)
    if x.dtype.is_float and dtype.is_integer:
        return _saturate(x, dtype)
    if x.dtype is DType.BFLOAT16:
        return (x.reinterpret(DType.UINT16).to(DType.UINT32) << 16).reinterpret(DType.FLOAT32)
    if dtype.is_half and x.dtype is DType.FLOAT64:
        x = _rounded_to_odd(x)
    if dtype is DType.BFLOAT16:
        bits = x.reinterpret(DType.UINT32)
        nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return select(is_nan(x), const(0x7FC0, DType.UINT32), nearest_even).to(DType.UINT16).reinterpret(dtype)
    return x.to(dtype)


@lru_cache(maxsize=256)
def _legal_combiner(combiner: Combiner) -> Combiner:
    return Combiner(combiner.identity, combiner.left, combiner.right, rewrite(combiner.results, _rule))


def _rule(expr: Any) -> Any:
    match expr:
        case Reduce(axes, values, combiner):
            return Reduce(axes, values, _legal_combiner(combiner))
        case Scan(axis, values, combiner):
            return Scan(axis, values, _legal_combiner(combiner))
        case Apply("cast", dtype, (x,)):
            return _cast(x, dtype)
        case Apply("min" | "max" as operation, dtype, (a, b)) if dtype.is_float:
            return _float_extreme(operation, a, b)
        case Apply("min" | "max" as operation, DType.BOOL, (a, b)):
            return a & b if operation == "min" else a | b
        case Apply("lt" | "le" as operation, _, (a, b)) if a.dtype is DType.BOOL:
            return ~a & b if operation == "lt" else ~a | b
        case Apply("div" | "rem" as operation, dtype, (a, b)) if dtype.is_integer:
            return _integer_division(operation, a, b)
        case Apply("shl" | "shr" as operation, _, (a, b)):
            return _shift(operation, a, b)
        case Apply("fma", dtype, (a, b, c)) if dtype.is_integer:
            return a * b + c
        case Apply("abs", dtype, (a,)) if dtype.is_integer:
            return select(a < 0, -a, a)
        case Apply(operation, _, operands) if operation in LIBRARY:
            return LIBRARY[operation](*operands)
    return None


def legalized(exprs: Iterable[Any]) -> tuple[Any, ...]:
    """All at once, so that they go on sharing the loops that some functions become."""
    return rewrite(exprs, _rule)


def legalize(kernel: Kernel) -> Kernel:
    return kernel.with_expressions(legalized(kernel.expressions()))
