"""What each scalar operation means, in NumPy. Constant folding and the interpreter both read it here."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .dtypes import DType


def _divide(a: Any, b: Any) -> Any:
    """Integers round toward zero, and give zero when divided by zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _fma(a: Any, b: Any, c: Any) -> Any:
    return a.astype(np.float64) * b + c if a.dtype.kind == "f" else a * b + c


# Operation: (the kinds of type it takes, its meaning).
OPERATIONS: dict[str, tuple[str, Callable[..., Any]]] = {
    "add": ("iuf", np.add),
    "sub": ("iuf", np.subtract),
    "mul": ("iuf", np.multiply),
    "div": ("iuf", _divide),
    "rem": ("iuf", np.fmod),
    "fma": ("iuf", _fma),
    "neg": ("iuf", np.negative),
    "abs": ("iuf", np.abs),
    "min": ("biuf", np.minimum),
    "max": ("biuf", np.maximum),
    "and": ("biu", np.bitwise_and),
    "or": ("biu", np.bitwise_or),
    "xor": ("biu", np.bitwise_xor),
    "shl": ("iu", np.left_shift),
    "shr": ("iu", np.right_shift),
    "lt": ("biuf", np.less),
    "le": ("biuf", np.less_equal),
    "eq": ("biuf", np.equal),
    "ne": ("biuf", np.not_equal),
    "sqrt": ("f", np.sqrt),
    "floor": ("f", np.floor),
    "ceil": ("f", np.ceil),
    "round": ("f", np.rint),
    "exp": ("f", np.exp),
    "expm1": ("f", np.expm1),
    "log": ("f", np.log),
    "log1p": ("f", np.log1p),
    "tanh": ("f", np.tanh),
    "erf": ("f", np.vectorize(math.erf, otypes=[np.float64])),
    "sin": ("f", np.sin),
    "cos": ("f", np.cos),
    "atan2": ("f", np.arctan2),
    "pow": ("f", np.power),
}
COMPARISONS = frozenset({"lt", "le", "eq", "ne"})


def _cast(value: Any, dtype: DType) -> Any:
    """Floats become integers by truncation, saturating, with NaN as zero. Integers wrap."""
    if not (DType.of(value.dtype).is_float and dtype.is_integer):
        return value.astype(dtype.numpy)
    wide = value.astype(np.float64)
    too_high = wide >= float(dtype.highest + 1)
    inside = np.where(too_high | np.isnan(wide), 0, np.maximum(wide, dtype.lowest)).astype(dtype.numpy)
    return np.where(too_high, dtype.numpy.type(dtype.highest), inside)


def compute(operation: str, dtype: DType, *operands: Any) -> np.ndarray:
    with np.errstate(all="ignore"):
        if operation == "cast":
            result = _cast(operands[0], dtype)
        elif operation == "bitcast":
            result = operands[0].view(dtype.numpy)
        elif operation == "select":
            result = np.where(*operands)
        else:
            result = OPERATIONS[operation][1](*operands)
        return np.asarray(result).astype(dtype.numpy, copy=False)
