"""What graphs and programs both check before they use a number from the file."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from ..flat import span
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.limits import require_allowed_rank

T = TypeVar("T")

MOST_ELEMENTS = (1 << 31) - 2


def entry(items: Sequence[T], number: int, what: str) -> T:
    if not 0 <= number < len(items):
        raise Error(f"{what} {number} does not exist; there are {len(items)}")
    return items[number]


def checked_shape(sizes: Sequence[int], is_bound: bool = False) -> tuple[int, ...]:
    """An upper bound on a shape allocates nothing, so it may be of any size."""
    require_allowed_rank(len(sizes))
    if min(sizes, default=0) < 0:
        raise Error(f"the shape {list(sizes)} has a negative size")
    if not is_bound and math.prod(filter(None, sizes)) > MOST_ELEMENTS:
        raise Error(f"the shape {list(sizes)} is too large; a tensor may have {MOST_ELEMENTS} elements")
    return tuple(sizes)


def without_ones(shape: Sequence[T]) -> list[T]:
    return [size for size in shape if size != 1]


def leading_array(data: memoryview, dtype: DType, shape: Sequence[int]) -> np.ndarray:
    """The array at the start of `data`, which is not copied."""
    data = span(data, 0, math.prod(shape) * dtype.bytes, f"a constant of {dtype}{list(shape)}")
    array = np.frombuffer(data, np.uint8) != 0 if dtype is DType.BOOL else np.frombuffer(data, dtype.numpy)
    return array.reshape(shape)
