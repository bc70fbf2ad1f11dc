"""Exponentials on AVX-512, which takes a fraction and multiplies by a power of two in one instruction each."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ...ir.dtypes import DType
from ...ir.expr import Replace, rewrite
from ...ir.kernel import Kernel
from ...ir.loops import Pick, Reduce, monoid
from ...ir.scalar import Apply, Const, Scalar
from ...passes.mathlib.exponential import exp_in_parts, one_plus_erf, power_of_fraction
from .assembler import Function, Value, literal

_LANES, _CURRENT_ROUNDING, _DOWNWARD = 16, 4, 9
_ERF_DEGREE = 7


@dataclass(frozen=True, eq=False)
class Scaled(Scalar):
    """`value * 2**floor(exponent)`. An infinite exponent gives zero or infinity, even if `value` is NaN."""

    value: Scalar
    exponent: Scalar
    dtype = DType.FLOAT32

    def parts(self) -> Iterable[Any]:
        return self.value, self.exponent

    def rebuild(self, new: Replace) -> Scalar:
        return Scaled(new(self.value), new(self.exponent))

    def instruction(self, code: Function, value: Value, exponent: Value) -> Value:
        return _call(code, "scalef", value, exponent)


@dataclass(frozen=True, eq=False)
class Fraction(Scalar):
    """`value - floor(value)`, or zero for an infinity."""

    value: Scalar
    dtype = DType.FLOAT32

    def parts(self) -> Iterable[Any]:
        return (self.value,)

    def rebuild(self, new: Replace) -> Scalar:
        return Fraction(new(self.value))

    def instruction(self, code: Function, value: Value) -> Value:
        return _call(code, "reduce", value, literal(_DOWNWARD, "i32"))


def _call(code: Function, name: str, a: Value, b: Value) -> Value:
    flags = literal(-1, "i16"), literal(_CURRENT_ROUNDING, "i32")
    return code.call(f"llvm.x86.avx512.mask.{name}.ps.512", [a, b, a, *flags], a)


def emit_instruction(code: Function, expr: Scaled | Fraction, operands: Iterable[Value]) -> Value:
    return code.by_register(lambda *registers: expr.instruction(code, *registers), _LANES, *operands)


def _exp2(x: Scalar) -> Scalar:
    return Scaled(power_of_fraction(Fraction(x)), x)


def _rule(expr: Any) -> Scalar | None:
    match expr:
        # Softmax. Subtracting the peak rounds the exponent already, by as much as changing its base does.
        case Apply("exp", DType.FLOAT32, (Apply("sub", _, (_, Pick(Reduce(_, _, combiner)))) as shifted,)) if (
            combiner is monoid("max", DType.FLOAT32)
        ):
            return _exp2(shifted * math.log2(math.e))
        case Apply("exp", DType.FLOAT32, (x,)):
            return Scaled(*exp_in_parts(x))
        # GELU. The sum has no use for erf's accuracy near zero.
        case Apply("add", DType.FLOAT32, (Const(_, 1), Apply("erf", _, (x,))) | (Apply("erf", _, (x,)), Const(_, 1))):
            return one_plus_erf(x, _exp2, _ERF_DEGREE)
    return None


def with_short_exponentials(kernel: Kernel) -> Kernel:
    return kernel.with_expressions(rewrite(kernel.expressions(), _rule))
