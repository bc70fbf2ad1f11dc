"""The LLVM instruction for each legal scalar operation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...ir.dtypes import DType
from ...ir.scalar import Apply
from .assembler import Function, Value, literal, register_type

# Operation: its instruction for floats, signed integers and unsigned ones.
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": (None, "srem", "urem"),
    "and": (None, "and", "and"),
    "or": (None, "or", "or"),
    "xor": (None, "xor", "xor"),
    "shl": (None, "shl", "shl"),
    "shr": (None, "ashr", "lshr"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
}
_INTRINSICS = {
    "min": (None, "smin", "umin"),
    "max": (None, "smax", "umax"),
    "abs": ("fabs",),
    "fma": ("fma",),
    "sqrt": ("sqrt",),
    "floor": ("floor",),
    "ceil": ("ceil",),
    "round": ("roundeven",),
}


def emit_operation(code: Function, expr: Apply, operands: Sequence[Value]) -> Value:
    operation, source = expr.operation, expr.operands[0].dtype
    column: Any = {"f": 0, "i": 1}.get(source.kind, 2)
    match operation:
        case "select":
            return code.select(*operands)
        case "bitcast":
            return code.convert("bitcast", operands[0], register_type(expr.dtype))
        case "cast":
            return _cast(code, operands[0], source, expr.dtype)
        case "neg" if source.is_float:
            return code.make(f"fneg {operands[0]}", operands[0].element, operands[0].lanes)
        case "neg":
            return code.binary("sub", literal(0, operands[0].element), operands[0])
        case _ if operation in _INTRINSICS:
            return code.intrinsic(str(_INTRINSICS[operation][column]), *operands)
    return code.binary(str(_INSTRUCTIONS[operation][column]), *operands)


def _cast(code: Function, value: Value, source: DType, target: DType) -> Value:
    convert, element = code.convert, register_type(target)
    if source is DType.FLOAT16:
        return convert("fpext", convert("bitcast", value, "half"), element)
    if target is DType.FLOAT16:
        return convert("bitcast", convert("fptrunc", value, "half"), element)
    if source.is_float and target.is_float:
        return convert("fpext" if target.bits > source.bits else "fptrunc", value, element)
    if source.is_float:
        return convert("fptosi" if target.kind == "i" else "fptoui", value, element)
    if target.is_float:
        return convert("sitofp" if source.kind == "i" else "uitofp", value, element)
    return convert("trunc" if target.bits < source.bits else "sext" if source.kind == "i" else "zext", value, element)
