"""Shape arithmetic: evaluates small tensors while tracing, over symbolic sizes, so that they need no kernel."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from .build import measure
from .dtypes import DType
from .errors import Error
from .expr import rewrite, substitute, walk
from .graph import Constant, Load, Map, Tensor, loads
from .guards import Undecidable, at_least, concrete, equal, example, is_decidable
from .index import LARGEST_SIZE, LONGEST_SIZE, Size, flatten, greatest, least, points
from .limits import MOST_SIZES
from .loops import Contract, Reduce, is_no_loop, positions_of
from .ratios import ratio_of
from .scalar import Apply, Const, FromIndex, NonNegative, Scalar, const, from_index, maximum

T = TypeVar("T")

SMALL = 64  # Elements. Nothing larger is shape arithmetic.
_DEEPEST = 16

_ARITHMETIC: dict[str, Callable[..., Size]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "min": least,
    "max": greatest,
    "abs": lambda a: greatest(a, -a),
}
_DECISIONS: dict[str, Callable[..., bool]] = {
    "eq": equal,
    "ne": lambda a, b: not equal(a, b),
    "le": lambda a, b: at_least(b, a),
    "lt": lambda a, b: not at_least(a, b),
}


def _as_size(value: Any) -> Size | None:
    match value:
        case Const() if value.dtype.is_integer:
            return value.value
        case FromIndex(index):
            return index
        case Apply("cast", DType.INT32, (FromIndex(index),)):
            return index
    return None


def _on_sizes(expr: Apply) -> Scalar | None:
    """Nothing here specialises on a size. What has no formula is left to be measured."""
    operation, is_size = expr.operation, expr.dtype in (DType.INT32, DType.INT64)
    if operation == "cast" and is_size and (ratio := ratio_of(expr.operands[0], may_round=True)):
        return from_index(ratio.rounded("trunc")).to(expr.dtype)
    sizes: list[Any] = [_as_size(operand) for operand in expr.operands]
    if any(size is None for size in sizes):
        return None
    if operation in _DECISIONS:
        return const(_DECISIONS[operation](*sizes), DType.BOOL)
    if operation == "cast" and expr.dtype is DType.BOOL:
        return const(not equal(sizes[0], 0), DType.BOOL)
    if is_size and operation in _ARITHMETIC:
        return from_index(_ARITHMETIC[operation](*sizes)).to(expr.dtype)
    if is_size and operation in ("div", "rem") and not (is_decidable(sizes[1]) and equal(sizes[1], 0)):
        signs = [1 if at_least(size, 0) else -1 for size in sizes]
        top, bottom = map(operator.mul, sizes, signs)
        return from_index(signs[0] * (top // bottom * signs[1] if operation == "div" else top % bottom)).to(expr.dtype)
    return None


class _TooDeep(Exception):
    """Names an element that is so far back that it must be worked out first, on a fresh stack."""


def _resolve(value: Scalar, depth: int) -> Scalar:
    def rule(expr: Any) -> Any:
        match expr:
            case Load(tensor, index) if all(isinstance(at, int) for at in index):
                return _worked_out(tensor, index, depth + 1)
            case Reduce() | Contract() if isinstance(count := points(expr.axes), int) and count <= SMALL:
                is_data = any(load.tensor.would_peek for load in loads([expr]))
                return None if is_data else tuple(_resolve(each, depth) for each in expr.unrolled())
            case NonNegative(index) if is_decidable(index):
                return const(at_least(index, 0), DType.BOOL)
            case Apply():
                with suppress(Undecidable):
                    return _on_sizes(expr)
        return None

    return rewrite([value], rule, is_no_loop)[0]


def _is_formula(value: Scalar) -> bool:
    """A long one is left to a kernel."""
    parts = list(walk([value], lambda expr: isinstance(expr, Apply)))
    length = sum(expr.index.length if isinstance(expr, FromIndex) else 1 for expr in parts)
    return all(isinstance(expr, Apply | Const | FromIndex) for expr in parts) and length <= LONGEST_SIZE


def _worked_out(tensor: Tensor, position: Any, depth: int) -> Scalar | None:
    source = tensor.source
    if isinstance(source, Constant):
        return const(source.value[position], tensor.dtype)
    # Giving up is always right, so the example decides it without a guard.
    if not is_decidable(tensor.size) or example(tensor.size) > SMALL:
        return None
    if not all(at_least(size, at + 1) for size, at in zip(tensor.shape, position, strict=True)):
        return const(0, tensor.dtype)
    if position not in tensor.known:
        if depth > _DEEPEST:
            raise _TooDeep(tensor, position)
        value = None
        for check in tensor.checks:
            if isinstance(holds := _resolve(check.value, depth), Const) and not holds.value:
                raise Error(check.message)
        if tensor.peek:
            value = from_index(tensor.peek(concrete(flatten(position, tensor.shape)))).to(tensor.dtype)
        elif isinstance(source, Map):
            value = _resolve(substitute(source.value, dict(zip(source.axes, position, strict=True))), depth)
        tensor.known[position] = value if value is not None and _is_formula(value) else None
    return tensor.known[position]


def _element(tensor: Tensor, position: Any) -> Scalar | None:
    pending: list[Any] = [(tensor, position)]
    while pending:
        try:
            value = _worked_out(pending[-1][0], pending[-1][1], 0)
            pending.pop()
        except _TooDeep as earlier:
            pending.append(earlier.args)
    return value


def _original(tensor: Tensor) -> Tensor:
    """What `tensor` is a plain copy of, or itself."""
    while isinstance(source := tensor.source, Map) and isinstance(load := source.value, Load) and not tensor.checks:
        positions = positions_of(source.axes)
        if (load.index, load.tensor.shape, load.tensor.coding) != (positions, tensor.shape, tensor.coding):
            break
        tensor = load.tensor
    return tensor


def remembered(function: Callable[[Tensor], T]) -> Callable[[Tensor], T]:
    """Makes a function that measures a tensor do so once, for it and its copies. Its sizes then prove equal."""

    @wraps(function)
    def once(tensor: Tensor) -> T:
        results: Any = _original(tensor).known
        if function not in results:
            results[function] = function(tensor)
        return results[function]

    return once


def _measured(value: Scalar, may_be_negative: bool) -> Size:
    value = value.to(DType.INT64)
    if may_be_negative:
        return measure(value) - measure(-maximum(value, -LARGEST_SIZE))
    return measure(value, requires=(value >= 0, "a size that was computed from the data is negative"))


def sizes_in(tensor: Tensor, may_be_negative: bool = False, may_measure: bool = True) -> list[Size]:
    """The elements of a small integer tensor as sizes. Those that depend on data are measured at run time."""
    if not tensor.dtype.is_integer:
        raise Error(f"expected a tensor of integers, but it holds {tensor.dtype}")
    if (count := concrete(tensor.size)) > MOST_SIZES:
        raise Error(f"a list of sizes or axes may have {MOST_SIZES:,} entries, not {count:,}")
    sizes = []
    for position in np.ndindex(*map(concrete, tensor.shape)):
        size = _as_size(_element(tensor, position))
        if size is None and not may_measure:
            raise Undecidable("a size depends on the data, but is needed before the model runs")
        sizes.append(_measured(tensor[position], may_be_negative) if size is None else size)
    return sizes


def sizes_sought(tensor: Tensor) -> Iterator[tuple[int, Size | None]]:
    """The elements that tracing has asked for, by their offset. One that only the data gives is None."""
    for position, value in tensor.known.items():
        if isinstance(position, tuple):
            yield example(flatten(position, tensor.shape)), _as_size(value)


def known_size(tensor: Tensor) -> Size | None:
    """The one element of a tensor, if it is a whole number that needs no measuring."""
    value = _element(tensor, (0,) * tensor.rank)
    with suppress(Undecidable):
        if value is not None and (ratio := ratio_of(value)) and ratio.bottom == 1:
            return ratio.top
    return None


def constant_in(tensor: Tensor) -> Any:
    """The value of a tensor of one element, or None unless constants and shapes decide it."""
    if tensor.size != 1 or tensor.would_peek:
        return None
    value = _element(tensor, (0,) * tensor.rank)
    return value.value if isinstance(value, Const) else None


def integers_in(tensor: Tensor) -> list[int]:
    """The elements of a tensor that sets a rank or names axes. The compiled code is specialised on them."""
    return [concrete(size) for size in sizes_in(tensor)]
