"""Tensor descs, and the small structs that operator descs hold."""

from __future__ import annotations

import enum
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.index import dense_strides
from .enums import TensorDataType, TensorFlags

MOST_DIMENSIONS = 8
UINT_LIMIT = 1 << 32
_NIBBLES = {TensorDataType.UINT4: DType.UINT8, TensorDataType.INT4: DType.INT8}


def element_type(data_type: TensorDataType) -> DType:
    """4-bit elements are computed in 8."""
    return _NIBBLES.get(data_type) or DType[data_type.name]


def element_bits(data_type: TensorDataType) -> int:
    return 4 if data_type in _NIBBLES else element_type(data_type).bits


def padded(nbytes: int) -> int:
    """DirectML counts memory in fours."""
    return nbytes + -nbytes % 4


def refusal(field: str, rule: str, value: Any) -> Error:
    if isinstance(value, enum.Enum):
        value = value.name
    return Error(f"{field} {rule}, but is {list(value) if isinstance(value, tuple) else value}")


def whole_number(field: str, value: Any, low: int = 0, limit: int = UINT_LIMIT) -> int:
    if not hasattr(value, "__index__") or not low <= operator.index(value) < limit:
        raise refusal(field, f"must be a whole number from {low} to {limit - 1}", repr(value))
    return operator.index(value)


def listed(field: str, values: Any) -> tuple[Any, ...]:
    if not isinstance(values, Sequence | np.ndarray) or isinstance(values, str):
        raise refusal(field, "must be a list", repr(values))
    return tuple(values)


def member(field: str, kind: Any, value: Any) -> Any:
    is_flags = issubclass(kind, enum.Flag)
    valid = range(sum(kind) + 1) if is_flags else list(kind)
    if not hasattr(value, "__index__") or operator.index(value) not in valid:
        raise refusal(
            field, f"must be {'made of' if is_flags else 'one of'} {', '.join(kind.__members__)}", repr(value)
        )
    return kind(operator.index(value))


class TensorPolicy(enum.Enum):
    """The strides that a desc gets when it names none: packed, or channels-last."""

    default = enum.auto()
    interleaved_channel = enum.auto()


@dataclass(frozen=True, init=False, repr=False)
class TensorDesc:
    """DML_BUFFER_TENSOR_DESC. Positional forms, each with an optional tail:

    TensorDesc(data_type, sizes, strides or policy)
    TensorDesc(data_type, flags, sizes, strides or policy, total_tensor_size_in_bytes, guaranteed_base_offset_alignment)
    """

    data_type: TensorDataType
    flags: TensorFlags
    sizes: list[int]
    strides: list[int] | None
    total_tensor_size_in_bytes: int
    guaranteed_base_offset_alignment: int

    def __init__(self, data_type: int, *arguments: Any, **named: Any) -> None:
        if arguments and isinstance(arguments[0], int):
            named["flags"], arguments = arguments[0], arguments[1:]
        self._set(data_type, *arguments, **named)

    def _set(
        self,
        data_type: int,
        sizes: Sequence[int],
        strides: Sequence[int] | TensorPolicy | None = None,
        total_tensor_size_in_bytes: int | None = None,
        guaranteed_base_offset_alignment: int = 0,
        *,
        flags: int = 0,
        tensor_policy: TensorPolicy = TensorPolicy.default,
    ) -> None:
        if not member("DataType", TensorDataType, data_type):
            raise refusal("DataType", "must name a type", "UNKNOWN")
        sizes = [whole_number("each of Sizes", size, 1) for size in listed("Sizes", sizes)]
        if not 1 <= len(sizes) <= MOST_DIMENSIONS:
            raise refusal("Sizes", f"must have 1 to {MOST_DIMENSIONS} dimensions", sizes)
        if isinstance(strides, TensorPolicy):
            tensor_policy = strides
            strides = None
        if strides is None and tensor_policy is TensorPolicy.interleaved_channel and len(sizes) > 2:
            strides = dense_strides(sizes, (0, *range(2, len(sizes)), 1))
        if strides is not None:
            strides = [whole_number("each of Strides", stride) for stride in listed("Strides", strides)]
            if len(strides) != len(sizes):
                raise refusal("Strides", f"must have {len(sizes)} entries, like Sizes", strides)
        fields = vars(self)
        fields.update(
            data_type=TensorDataType(data_type), flags=member("Flags", TensorFlags, flags), sizes=sizes, strides=strides
        )
        if max(self.span, math.prod(sizes)) >= UINT_LIMIT:
            raise refusal("Sizes", f"must span at most {UINT_LIMIT - 1} elements", sizes)
        least = padded(self.span_bytes)
        total = least if total_tensor_size_in_bytes is None else total_tensor_size_in_bytes
        alignment = whole_number("GuaranteedBaseOffsetAlignment", guaranteed_base_offset_alignment)
        if alignment & (alignment - 1) or 0 < alignment < self.element_type.bytes:
            raise refusal(
                "GuaranteedBaseOffsetAlignment", "must be 0, or a power of two no smaller than an element", alignment
            )
        if whole_number("TotalTensorSizeInBytes", total, limit=1 << 64) < least:
            raise refusal("TotalTensorSizeInBytes", f"must be at least {least} for these sizes and strides", total)
        fields.update(total_tensor_size_in_bytes=int(total), guaranteed_base_offset_alignment=alignment)

    def __repr__(self) -> str:
        layout = (
            f"{self.sizes}, {self.strides}, {self.total_tensor_size_in_bytes}, {self.guaranteed_base_offset_alignment}"
        )
        return f"TensorDesc(TensorDataType.{self.data_type.name}, TensorFlags.{self.flags.name}, {layout})"

    def __hash__(self) -> int:
        return hash(repr(self))

    @property
    def element_type(self) -> DType:
        return element_type(self.data_type)

    @property
    def is_four_bit(self) -> bool:
        return self.data_type in _NIBBLES

    @property
    def is_owned(self) -> bool:
        return TensorFlags.OWNED_BY_DML in self.flags

    @property
    def steps(self) -> tuple[int, ...]:
        """The strides, spelled out, with 0 for an axis of size 1."""
        strides = dense_strides(self.sizes) if self.strides is None else self.strides
        return tuple(stride * (size > 1) for size, stride in zip(self.sizes, strides, strict=True))

    @property
    def span(self) -> int:
        """The elements from the first to the last."""
        return 1 + sum((size - 1) * step for size, step in zip(self.sizes, self.steps, strict=True))

    @property
    def span_bytes(self) -> int:
        return -(-self.span * element_bits(self.data_type) // 8)

    @property
    def layout(self) -> tuple[Any, ...]:
        """Equal for descs that read the same bytes as the same tensor."""
        return self.data_type, tuple(self.sizes), self.steps

    def overlaps_itself(self) -> bool:
        reach = 1
        for step, size in sorted(zip(self.steps, self.sizes, strict=True)):
            if size > 1 and step < reach:
                break
            reach += (size - 1) * step
        else:
            return False
        if math.prod(self.sizes) > self.span:
            return True
        # Interleaved axes need not collide.
        offsets = sum(np.ix_(*(np.arange(size) * step for size, step in zip(self.sizes, self.steps, strict=True))))
        return len(np.unique(offsets)) < math.prod(self.sizes)


@dataclass(frozen=True)
class ScaleBias:
    """DML_SCALE_BIAS."""

    Scale: float = 1.0
    Bias: float = 0.0


@dataclass(unsafe_hash=True)
class Size2D:
    """DML_SIZE_2D. It can be changed, as in PyDirectML, so a desc keeps a copy."""

    width: int
    height: int
