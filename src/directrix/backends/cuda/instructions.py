"""The GPU's own exponential and reciprocal, for kernels whose results are rounded to 16 bits.

They are good to a few units in the last place of float32, at a fraction of the math library's instructions.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ...ir.dtypes import DType
from ...ir.expr import Replace, rewrite, walk
from ...ir.scalar import Apply, Const, Scalar
from ...passes.mathlib.exponential import one_plus_erf


@dataclass(frozen=True, eq=False)
class Instruction(Scalar):
    """Triton source, with a place for each operand."""

    template: str
    operands: tuple[Scalar, ...]
    dtype = DType.FLOAT32

    def parts(self) -> Iterable[Any]:
        return self.operands

    def rebuild(self, new: Replace) -> Scalar:
        return Instruction(self.template, tuple(map(new, self.operands)))


# Triton's own spends three more instructions on subnormal results.
EXP2 = 'tl.inline_asm_elementwise("ex2.approx.ftz.f32 $0, $1;", "=f,f", [{}], tl.float32, True, 1)'
# The same 32 bits, but Triton cannot tell.
OPAQUE = 'tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [{0}], {0}.dtype, True, 1)'


def _exp2(x: Scalar) -> Scalar:
    return Instruction(EXP2, (x,))


def _exp(x: Scalar) -> Scalar:
    return _exp2(x * math.log2(math.e))


def _one_plus_tanh(x: Scalar) -> Scalar:
    return 2 / (1 + _exp(-2 * x))


_ONE_PLUS = {"erf": lambda x: one_plus_erf(x, _exp2, degree=4), "tanh": _one_plus_tanh}


def uncast(value: Scalar) -> Scalar:
    """`value` before any conversions between floats."""
    while isinstance(value, Apply) and value.operation == "cast" and value.operands[0].dtype.is_float:
        (value,) = value.operands
    return value


def _functions(expr: Any) -> Scalar | None:
    match expr:
        case Apply("exp", DType.FLOAT32, (x,)):
            return _exp(x)
        case Apply("add", DType.FLOAT32, (Const(_, 1), term) | (term, Const(_, 1))):
            match uncast(term):
                case Apply(operation, DType.FLOAT32, (x,)) if operation in _ONE_PLUS:
                    return _ONE_PLUS[operation](x)
    return None


def _arithmetic(expr: Any) -> Scalar | None:
    match expr:
        # Other quotients stay exact, as they may be floored or compared.
        case Apply("div", DType.FLOAT32, (a, b)) if any(getattr(part, "template", "") == EXP2 for part in walk([b])):
            return Instruction("{} / {}", (a, b))
        case Apply("min" | "max" as operation, DType.FLOAT32, operands):
            return Instruction(f"tl.{operation}imum({{}}, {{}}, tl.PropagateNan.ALL)", operands)
    return None


def approximated(exprs: Iterable[Any]) -> tuple[Any, ...]:
    return rewrite(rewrite(exprs, _functions), _arithmetic)
