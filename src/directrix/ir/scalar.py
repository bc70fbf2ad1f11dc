"""Scalar expressions: the value of one element. The constructors check types and simplify."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from .dtypes import DType
from .errors import Error
from .expr import Expr, Replace, walk
from .index import Atom, Index, Size, bounds, nonnegative
from .semantics import COMPARISONS, OPERATIONS, compute


def _operator(operation: str, swapped: bool = False) -> Any:
    def method(self: Scalar, other: Operand) -> Scalar:
        return apply(operation, other, self) if swapped else apply(operation, self, other)

    return method


class Scalar(Expr):
    """`==` is identity, as for every expression; compare values with `equals` and `differs`."""

    dtype: DType

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    equals, differs = _operator("eq"), _operator("ne")

    def __neg__(self) -> Scalar:
        return apply("neg", self)

    def __abs__(self) -> Scalar:
        return apply("abs", self)

    def __invert__(self) -> Scalar:
        return self ^ (-1 if self.dtype.kind == "i" else self.dtype.highest)

    def __bool__(self) -> bool:
        raise TypeError("a scalar expression has no truth value; use select")

    def to(self, dtype: DType) -> Scalar:
        if dtype is self.dtype:
            return self
        # Halves convert through float32, which is exact. Only float64 must round in one step.
        via_single = self.dtype.is_half or (dtype.is_half and self.dtype is not DType.FLOAT64)
        if via_single and DType.FLOAT32 not in (dtype, self.dtype):
            return self.to(DType.FLOAT32).to(dtype)
        if isinstance(self, Apply) and self.operation == "cast":
            source = self.operands[0]
            if source.dtype is dtype and dtype.kind == self.dtype.kind and dtype.bits < self.dtype.bits:
                return source
        return _folded("cast", dtype, self)

    def reinterpret(self, dtype: DType) -> Scalar:
        return self if dtype is self.dtype else _folded("bitcast", dtype, self)

    def widened(self) -> Scalar:
        return self.to(self.dtype.widened)


Operand: TypeAlias = Scalar | Index | float


@dataclass(frozen=True, eq=False)
class Const(Scalar):
    dtype: DType
    value: Any

    @property
    def array(self) -> np.ndarray:
        return np.array(self.value, self.dtype.numpy)


@dataclass(frozen=True, eq=False)
class Variable(Scalar):
    """A value that a combiner or a fold supplies."""

    is_variable = True
    dtype: DType


@dataclass(frozen=True, eq=False, repr=False)
class Apply(Scalar):
    operation: str
    dtype: DType
    operands: tuple[Scalar, ...]

    def parts(self) -> Iterable[Any]:
        return self.operands

    def rebuild(self, new: Replace) -> Scalar:
        operands = [new(operand) for operand in self.operands]
        match self.operation:
            case "cast":
                return operands[0].to(self.dtype)
            case "bitcast":
                return operands[0].reinterpret(self.dtype)
            case "select":
                return select(*operands)
        # Most rebuilding only moves loads, and leaves nothing to check or to simplify.
        pairs = zip(operands, self.operands, strict=True)
        if all(a is b or (a.dtype is b.dtype and type(a) is not Const) for a, b in pairs) and (
            len(operands) == 1 or operands[0] is not operands[1]
        ):
            return Apply(self.operation, self.dtype, tuple(operands))
        return apply(self.operation, *operands)


@dataclass(frozen=True, eq=False)
class FromIndex(Scalar):
    index: Index
    dtype = DType.INT64

    def parts(self) -> Iterable[Any]:
        return (self.index,)

    def rebuild(self, new: Replace) -> Scalar:
        return from_index(new(self.index))


@dataclass(frozen=True, eq=False)
class NonNegative(Scalar):
    index: Index
    dtype = DType.BOOL

    def parts(self) -> Iterable[Any]:
        return (self.index,)

    def rebuild(self, new: Replace) -> Scalar:
        return reaches(new(self.index), 0)


@dataclass(frozen=True, eq=False, repr=False)
class Lookup(Atom):
    """An int64 value used as a position."""

    value: Scalar

    def parts(self) -> Iterable[Any]:
        return (self.value,)

    def rebuild(self, new: Replace) -> Size:
        return to_index(new(self.value))

    def _bounds(self) -> tuple[int, int]:
        return DType.INT64.lowest, DType.INT64.highest


def const(value: Any, dtype: DType) -> Const:
    if dtype.is_integer:
        if isinstance(value, float) and not math.isfinite(value):
            raise Error(f"{dtype} cannot hold {value}")
        return Const(dtype, (int(value) - dtype.lowest) % (1 << dtype.bits) + dtype.lowest)
    if not dtype.is_float:
        return Const(dtype, bool(value))
    with np.errstate(over="ignore"):
        return Const(dtype, float(dtype.numpy.type(value)))


TRUE, FALSE = const(True, DType.BOOL), const(False, DType.BOOL)


def from_index(index: Size) -> Scalar:
    return FromIndex(index) if isinstance(index, Index) else const(index, DType.INT64)


def to_index(value: Scalar) -> Size:
    value = value.to(DType.INT64)
    return value.value if isinstance(value, Const) else value.index if isinstance(value, FromIndex) else Lookup(value)


def as_scalar(value: Operand, dtype: DType) -> Scalar:
    if isinstance(value, Scalar):
        return value
    return from_index(value).to(dtype) if isinstance(value, Index) else const(value, dtype)


def _folded(operation: str, dtype: DType, *operands: Any) -> Scalar:
    if all(isinstance(operand, Const) for operand in operands):
        value = compute(operation, dtype, *(operand.array for operand in operands))[()]
        # A constant does not keep the payload of a NaN.
        if operation != "bitcast" or value == value:
            return const(value, dtype)
    return Apply(operation, dtype, operands)


def _unified(operation: str, operands: Sequence[Operand]) -> list[Scalar]:
    dtypes = list(dict.fromkeys(operand.dtype for operand in operands if isinstance(operand, Scalar)))
    if len(dtypes) != 1:
        raise Error(f"the operands of {operation} must have one type, but have {' and '.join(map(str, dtypes))}")
    return [as_scalar(operand, dtypes[0]) for operand in operands]


def _is(value: Scalar, number: float) -> bool:
    return isinstance(value, Const) and value is const(number, value.dtype)


def _identity(operation: str, a: Scalar, b: Scalar) -> Scalar | None:
    """A simpler form of `a <operation> b` that agrees for every value, NaN and signed zero included."""
    dtype = a.dtype
    if a is not b and not isinstance(a, Const) and not isinstance(b, Const):
        return None
    neutral = {
        "add": -0.0,
        "sub": 0,
        "mul": 1,
        "div": 1,
        "pow": 1,
        "max": dtype.lowest,
        "min": dtype.highest,
        "and": -1,
        "or": 0,
        "xor": 0,
    }.get(operation)
    if neutral is not None:
        if _is(b, neutral):
            return a
        if _is(a, neutral) and operation not in ("sub", "div", "pow"):
            return b
    if operation in ("and", "or", "min", "max") and a is b:
        return a
    if operation == "and" and (_is(a, 0) or _is(b, 0)):
        return const(0, dtype)
    if operation == "or" and (_is(a, -1) or _is(b, -1)):
        return const(-1, dtype)
    if operation == "pow" and isinstance(b, Const) and b.value in (2, 3):
        return a * a if b.value == 2 else a * a * a
    return None


def apply(operation: str, *arguments: Operand) -> Scalar:
    operands = _unified(operation, arguments)
    dtype = operands[0].dtype
    if dtype.kind not in OPERATIONS[operation][0]:
        raise Error(f"{operation} is not defined for {dtype}")
    result = DType.BOOL if operation in COMPARISONS else dtype
    if dtype.is_half:
        return apply(operation, *(operand.widened() for operand in operands)).to(result)
    if len(operands) == 2 and (simpler := _identity(operation, *operands)) is not None:
        return simpler
    return _folded(operation, result, *operands)


def select(condition: Scalar, if_true: Operand, if_false: Operand) -> Scalar:
    if condition.dtype is not DType.BOOL:
        raise Error(f"a condition must be bool, but is {condition.dtype}")
    a, b = _unified("select", (if_true, if_false))
    if isinstance(condition, Const) or a is b:
        return b if condition is FALSE else a
    if b is FALSE:
        return condition & a
    return Apply("select", a.dtype, (condition, a, b))


def maximum(a: Operand, b: Operand) -> Scalar:
    return apply("max", a, b)


def minimum(a: Operand, b: Operand) -> Scalar:
    return apply("min", a, b)


def is_nan(value: Scalar) -> Scalar:
    return value.differs(value) if value.dtype.is_float else FALSE


def reaches(position: Size, bound: Size) -> Scalar:
    """The condition `position >= bound`."""
    margin = position - bound
    if isinstance(margin, int) or nonnegative(margin) or nonnegative(-1 - margin):
        return TRUE if nonnegative(margin) else FALSE
    return NonNegative(margin)


def pick(choices: Sequence[Scalar], which: Size) -> Scalar:
    value = choices[0] if choices else const(0, DType.INT64)
    for position, choice in enumerate(choices[1:], 1):
        value = select(reaches(which, position), choice, value)
    return value


def conjuncts(condition: Scalar) -> list[Scalar]:
    def is_both(expr: Any) -> bool:
        return isinstance(expr, Apply) and expr.operation == "and"

    if is_both(condition):
        return [part for part in walk([condition], is_both) if not is_both(part)]
    return [] if condition is TRUE else [condition]


def all_of(conditions: Iterable[Scalar]) -> Scalar:
    parts = dict.fromkeys(part for condition in conditions for part in conjuncts(condition))
    everything: Scalar = TRUE
    return reduce(lambda a, b: a & b, parts, everything)


def in_range(positions: Sequence[Size], shape: Sequence[Size]) -> Scalar:
    conditions = []
    for at, extent in zip(positions, shape, strict=True):
        low, high = bounds(at)
        if low < 0 or not isinstance(extent, int) or high >= extent:
            conditions.append(reaches(at, 0) & reaches(extent - 1, at))
    return all_of(conditions)


def ordinal(key: Scalar) -> Scalar:
    """A signed integer that orders as `key` does. NaN is the greatest, and the two zeros are equal."""
    key = key.widened()
    signed = key.dtype.signed
    if key.dtype.is_float:
        bits = key.reinterpret(signed)
        return select(is_nan(key), signed.highest, select(bits < 0, -(bits & signed.highest), bits))
    return key if key.dtype.kind == "i" else key.to(signed) ^ signed.lowest
