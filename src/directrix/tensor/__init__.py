"""Tensor operations for custom kernels, named and shaped as NumPy's. They build code, which is compiled and fused.

Operands have one element type, which Python numbers take on. NumPy's own functions of these names work too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..ir import graph, scalar
from ..ir.build import constant, tabulate
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.scalar import Scalar
from ..ops import activations, functions, indexing, linear, movement, normalization, reductions, selection
from ..ops import einsum as equations
from ..ops import elementwise as maps
from .sizes import FreeSize, formula, formulas, public

Axes = int | Sequence[int] | None


def asarray(value: Any, dtype: Any = None) -> Tensor:
    """A tensor as it is, or a number, a list or an array as a constant."""
    if isinstance(value, FreeSize):
        value = Tensor(maps.full((), value.formula, DType.INT64))
    if not isinstance(value, Tensor):
        return Tensor(constant(np.array(value, dtype)))
    return value if dtype is None else astype(value, dtype)


def _operands(*values: Any) -> list[graph.Tensor]:
    """Numbers take the type of the first tensor or array."""
    typed = next((value for value in values if isinstance(value, Tensor | np.ndarray)), None)
    if typed is None:
        typed = np.array(0, np.float32 if any(isinstance(value, float) for value in values) else np.int64)
    if not DType.of(typed.dtype).is_float and any(isinstance(value, float | np.floating) for value in values):
        raise Error(f"a float cannot be combined with {typed.dtype}; use astype first")
    return [asarray(value, None if isinstance(value, Tensor | np.ndarray) else typed.dtype).traced for value in values]


def _elementwise(function: Callable[..., Scalar]) -> Callable[..., Tensor]:
    return lambda *values: Tensor(maps.arithmetic(function, *_operands(*values)))


def _primitive(*names: str) -> list[Callable[..., Tensor]]:
    return [_elementwise(partial(scalar.apply, name)) for name in names]


def _divide(a: Scalar, b: Scalar) -> Scalar:
    if not a.dtype.is_float:
        raise Error(f"/ is not defined for {a.dtype}; use // or astype")
    return a / b


add, subtract, multiply, negative, absolute = _primitive("add", "sub", "mul", "neg", "abs")
minimum, maximum, less, less_equal, equal, not_equal = _primitive("min", "max", "lt", "le", "eq", "ne")
bitwise_and, bitwise_or, bitwise_xor, left_shift, right_shift = _primitive("and", "or", "xor", "shl", "shr")
sqrt, exp, expm1, log, log1p = _primitive("sqrt", "exp", "expm1", "log", "log1p")
sin, cos, tanh, erf, floor, ceil, rint = _primitive("sin", "cos", "tanh", "erf", "floor", "ceil", "round")
divide, floor_divide, remainder = map(_elementwise, (_divide, functions.floor_divide, functions.floor_remainder))
power, invert = _elementwise(functions.power), _elementwise(Scalar.__invert__)
sign, isnan = map(_elementwise, (functions.sign, scalar.is_nan))
greater, greater_equal = map(_elementwise, (Scalar.__gt__, Scalar.__ge__))
square = _elementwise(lambda x: x * x)
relu, sigmoid, gelu = map(_elementwise, (activations.relu, activations.sigmoid, activations.gelu))


def clip(x: Any, low: Any = None, high: Any = None) -> Tensor:
    x = asarray(x) if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def where(condition: Any, if_true: Any, if_false: Any) -> Tensor:
    return Tensor(maps.elementwise(scalar.select, asarray(condition).traced, *_operands(if_true, if_false)))


def astype(x: Tensor, dtype: Any) -> Tensor:
    return Tensor(maps.cast(x.traced, DType.of(dtype)))


def full(shape: Any, value: Any, dtype: Any = np.float32) -> Tensor:
    return broadcast_to(asarray(value, dtype), shape)


def arange(count: Any, dtype: Any = np.int64) -> Tensor:
    return astype(Tensor(tabulate([formula(count)], scalar.from_index)), dtype)


def _axes(x: Tensor, axis: Axes) -> list[int]:
    return list(range(x.ndim) if axis is None else axis if isinstance(axis, Sequence) else [axis])


def _reduction(reducer: reductions.Reducer, small_integers_become: Any = None) -> Callable[..., Tensor]:
    def reduce(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
        if small_integers_become and not x.traced.dtype.is_float and x.dtype != np.uint64:
            x = astype(x, small_integers_become)
        return Tensor(reductions.along(x.traced, _axes(x, axis), keepdims, reducer))

    return reduce


sum, prod = _reduction(reductions.total, np.int64), _reduction(reductions.product, np.int64)
mean, max, min = _reduction(reductions.mean, np.float64), *map(_reduction, (reductions.largest, reductions.smallest))


def argmax(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return Tensor(reductions.arg_extreme(x.traced, _axes(x, axis), keepdims, True))


def argmin(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return Tensor(reductions.arg_extreme(x.traced, _axes(x, axis), keepdims, False))


def cumsum(x: Tensor, axis: int) -> Tensor:
    return Tensor(reductions.cumulative((x if x.dtype.kind != "b" else astype(x, np.int64)).traced, axis, "add"))


def softmax(x: Tensor, axis: Axes = -1) -> Tensor:
    return Tensor(normalization.softmax(x.traced, _axes(x, axis)))


def top_k(x: Tensor, count: Any, axis: int = -1, largest: bool = True) -> tuple[Tensor, ...]:
    """The values, and their positions."""
    return tuple(map(Tensor, selection.top_k(x.traced, formula(count), axis, largest)))


def matmul(a: Any, b: Any) -> Tensor:
    return Tensor(linear.matmul(*_operands(a, b)))  # type: ignore[arg-type]


def einsum(equation: str, *operands: Any) -> Tensor:
    return Tensor(equations.einsum(equation, *_operands(*operands)))


def reshape(x: Tensor, *shape: Any) -> Tensor:
    return Tensor(movement.reshape(x.traced, formulas(shape[0] if len(shape) == 1 else shape)))


def transpose(x: Tensor, *axes: Any) -> Tensor:
    order = axes[0] if len(axes) == 1 else axes or None
    return Tensor(movement.transpose(x.traced, range(x.ndim)[::-1] if order is None else _axes(x, order)))


def broadcast_to(x: Tensor, shape: Any) -> Tensor:
    return Tensor(movement.expand(x.traced, tuple(formulas(shape))))


def concatenate(parts: Sequence[Any], axis: int = 0) -> Tensor:
    return Tensor(movement.concatenate(_operands(*parts), axis))


def stack(parts: Sequence[Any], axis: int = 0) -> Tensor:
    return Tensor(movement.stack(_operands(*parts), axis))


def pad(x: Tensor, widths: Sequence[tuple[Any, Any]], mode: str = "constant", constant_values: float = 0) -> Tensor:
    before, after = map(formulas, zip(*widths, strict=True))
    return Tensor(movement.pad(x.traced, before, after, mode, scalar.const(constant_values, x.traced.dtype)))


def take(x: Any, indices: Any, axis: int) -> Tensor:
    """An index out of range fails the call."""
    return Tensor(indexing.gather(asarray(x).traced, asarray(indices).traced, axis))


def take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return Tensor(indexing.gather_elements(x.traced, indices.traced, axis))


def _sliced(x: Tensor, axis: int, key: slice) -> Tensor:
    step, size = 1 if key.step is None else int(key.step), x.traced.shape[axis]
    first, last = (0, size) if step > 0 else (size, -size - 1)
    start, stop = first if key.start is None else formula(key.start), last if key.stop is None else formula(key.stop)
    return Tensor(movement.slice_axis(x.traced, axis, start, stop, step))


def _indexed(x: Tensor, key: Any) -> Tensor:
    keys = key if isinstance(key, tuple) else (key,)
    entries = [each for each in keys if each is not None and each is not ...]
    picks = [each for each in entries if not isinstance(each, slice)]
    if len(entries) > x.ndim or (len(picks) > 1 and any(asarray(each).ndim for each in picks)):
        raise Error(f"an index for {x} has at most {x.ndim} entries, and only slices beside an array")
    if [each is ... for each in keys].count(True) > 1:
        raise Error("an index has at most one ellipsis")
    axis, skipped = 0, x.ndim - len(entries)
    for each in keys:
        if each is ...:
            axis += skipped
        elif each is None:
            x, axis = Tensor(movement.unsqueeze(x.traced, [axis])), axis + 1
        elif isinstance(each, slice):
            x, axis = _sliced(x, axis, each), axis + 1
        else:
            x, axis = take(x, each, axis), axis + asarray(each).ndim
    return x


class Tensor(NDArrayOperatorsMixin):
    """A value in a kernel. Its elements do not exist yet, and the sizes in its `shape` may be `FreeSize`s."""

    def __init__(self, traced: graph.Tensor) -> None:
        if traced.coding:
            raise Error(f"tensor operations cannot compute with {traced.coding}")
        self.traced, self.dtype, self.ndim = traced, traced.dtype.numpy, traced.rank
        self.shape, self.size = tuple(map(public, traced.shape)), public(traced.size)

    astype, reshape, transpose, clip, __getitem__ = astype, reshape, transpose, clip, _indexed
    sum, prod, mean, max, min, argmax, argmin, cumsum = sum, prod, mean, max, min, argmax, argmin, cumsum
    T = property(transpose)

    def __array_ufunc__(self, function: Any, method: str, *values: Any, out: Any = None, **options: Any) -> Any:
        # Tensors never change, so `x += y` makes a new one, as it would for a number.
        if method != "__call__" or options or (out and out[0] is not self):
            return NotImplemented
        return self.__array_function__(function, (), values, {})

    def __array_function__(self, function: Any, types: Any, values: Any, options: Any) -> Any:
        if function.__name__ not in __all__:
            raise Error(f"directrix.tensor has no {function.__name__}")
        return globals()[function.__name__](*values, **options)

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise Error("a tensor's elements are not known while it is compiled; use where, or register a kernel on arrays")

    __bool__ = __float__ = __index__ = __array__

    def __iter__(self) -> Any:
        return (self[at] for at in range(self.shape[0]))

    def __repr__(self) -> str:
        return repr(self.traced)


__all__ = ["FreeSize"] + [
    name for name, value in globals().items() if getattr(value, "__module__", None) == __name__ and name[0] != "_"
]
