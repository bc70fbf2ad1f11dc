"""AVX-512 multiplies by a power of two in one instruction, which makes an exponential a third shorter."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ...ir.dtypes import DType
from ...ir.expr import Replace, rewrite
from ...ir.kernel import Kernel
from ...ir.scalar import Apply, Scalar
from ...passes.mathlib.exponential import exp_in_parts
from .assembler import Function, Value, literal

_LANES, _CURRENT_ROUNDING = 16, 4


@dataclass(frozen=True, eq=False)
class Scaled(Scalar):
    """`value * 2**exponent`, for a whole `exponent`."""

    value: Scalar
    exponent: Scalar
    dtype = DType.FLOAT32

    def parts(self) -> Iterable[Any]:
        return self.value, self.exponent

    def rebuild(self, new: Replace) -> Scalar:
        return Scaled(new(self.value), new(self.exponent))


def with_scaled_exponentials(kernel: Kernel) -> Kernel:
    def rule(expr: Any) -> Any:
        is_exp = isinstance(expr, Apply) and (expr.operation, expr.dtype) == ("exp", DType.FLOAT32)
        return Scaled(*exp_in_parts(expr.operands[0])) if is_exp else None

    return kernel.with_expressions(rewrite(kernel.expressions(), rule))


def emit_scaled(code: Function, value: Value, exponent: Value) -> Value:
    def instruction(a: Value, b: Value) -> Value:
        flags = literal(-1, "i16"), literal(_CURRENT_ROUNDING, "i32")
        return code.call("llvm.x86.avx512.mask.scalef.ps.512", [a, b, a, *flags], a)

    return code.by_register(instruction, _LANES, value, exponent)
