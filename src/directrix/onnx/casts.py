"""ONNX's conversions, tests of special values, and constants."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx

from ..ir.build import coded, tabulate
from ..ir.dtypes import Coding, DType, ElementType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.scalar import Scalar, is_nan
from ..ops.codings import Rounding, bits_in, convert, decoded
from ..ops.elementwise import arithmetic, elementwise
from ..ops.shapes import only_element
from .handles import as_tensor
from .movement import counts_in
from .registry import NeedsHost, choice, on_host, operator
from .tensors import any_element_type, type_code, type_of

_THRESHOLDS = {"up": 0.0, "nearest": 0.5, "down": 1.0}
_SPECIAL_NAMES = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}


@operator("Cast")
def _cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    target, rounding = any_element_type(to), Rounding(bool(saturate), choice("round_mode", round_mode, _THRESHOLDS))
    if Coding.STRING not in (x.coding, target):
        return convert(x, target, rounding)
    if x.coding is not target:
        raise NeedsHost
    return x


@operator("CastLike")
def _cast_like(x: Tensor, like: Tensor, **rounding: Any) -> Tensor:
    return _cast(x, to=type_code(like.element_type), **rounding)


def _written(x: np.ndarray) -> list[str]:
    """Floats get the fewest digits that read back as the same value, and no exponent."""
    if not type_of(x).is_float:
        return [str(int(value)) for value in x.flat]
    texts = (np.format_float_positional(value, trim="-") for value in x.astype(np.result_type(x, np.float32)).flat)
    return [_SPECIAL_NAMES.get(text, text) for text in texts]


def _number(text: str, target: ElementType) -> float:
    try:
        if not target.is_integer:
            return float(text)
        return (int(text) if text.strip().lstrip("+-").isdecimal() else int(float(text))) % (1 << 64)
    except (ValueError, OverflowError):
        raise Error(f"cannot read {text[:80]!r} as {target}") from None


@on_host("Cast")
def _cast_text(x: np.ndarray, *, to: int, saturate: int = 1, round_mode: str = "up") -> np.ndarray:
    target = any_element_type(to)
    if target is Coding.STRING:
        return np.array(_written(x), object).reshape(x.shape)
    numbers = np.array([_number(text, target) for text in x.flat], np.uint64 if target.is_integer else np.float64)
    with np.errstate(over="ignore"):
        if target is Coding.FLOAT8E8M0:
            numbers = onnx.numpy_helper.to_float8e8m0(numbers, bool(saturate), round_mode)
        elif saturate and isinstance(target, Coding) and target.is_float:
            numbers = onnx.numpy_helper.saturate_cast(numbers, target.numpy)
        return numbers.astype(target.numpy).reshape(x.shape)


@on_host("CastLike")
def _cast_text_like(x: np.ndarray, like: np.ndarray, **rounding: Any) -> np.ndarray:
    return _cast_text(x, to=type_code(type_of(like)), **rounding)


@operator("BitCast")
def _bit_cast(x: Tensor, *, to: int) -> Tensor:
    source, target = x.element_type, any_element_type(to)
    if target is Coding.STRING or bits_in(source) != bits_in(target):
        raise Error(f"cannot reinterpret {source} as {target}, which has another width")
    storage = target.storage if isinstance(target, Coding) else target

    def element(value: Scalar) -> Scalar:
        return value.to(storage) if DType.BOOL in (source, target) else value.reinterpret(storage)

    return coded(elementwise(element, x), target if isinstance(target, Coding) else None)


@operator("IsNaN")
def _is_nan(x: Tensor) -> Tensor:
    return arithmetic(is_nan, decoded(x))


@operator("IsInf")
def _is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return arithmetic(
        lambda v: (v.equals(math.inf) & detect_positive) | (v.equals(-math.inf) & detect_negative), decoded(x)
    )


@operator("ConstantOfShape")
def _constant_of_shape(shape: Tensor, *, value: np.ndarray | None = None) -> Tensor:
    sizes, filling = counts_in(shape), as_tensor(np.zeros((), np.float32) if value is None else value)
    element = only_element(filling)
    return coded(tabulate(sizes, lambda *_: element), filling.coding)
