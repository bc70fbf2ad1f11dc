"""DirectML's enumerations, under PyDirectML's short names. `abi` has them under the header's."""

from __future__ import annotations

import re
from enum import IntEnum, IntFlag
from typing import Any


def upper_snake(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z]|2D)|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).upper()


def c_name(kind: type) -> str:
    return f"DML_{upper_snake(kind.__name__)}"


def c_prefix(kind: type) -> str:
    """What the header puts before each member's name."""
    return re.sub("(?<=FLAG)S$", "", c_name(kind)) + "_"


class AxisDirection(IntEnum):
    INCREASING = 0
    DECREASING = 1


class ConvolutionDirection(IntEnum):
    FORWARD = 0
    BACKWARD = 1


class ConvolutionMode(IntEnum):
    CONVOLUTION = 0
    CROSS_CORRELATION = 1


class DepthSpaceOrder(IntEnum):
    DEPTH_COLUMN_ROW = 0
    COLUMN_ROW_DEPTH = 1


class ExecutionFlags(IntFlag):
    NONE = 0
    ALLOW_HALF_PRECISION_COMPUTATION = 1
    DISABLE_META_COMMANDS = 2
    DESCRIPTORS_VOLATILE = 4


class InterpolationMode(IntEnum):
    NEAREST_NEIGHBOR = 0
    LINEAR = 1


class IsInfinityMode(IntEnum):
    EITHER = 0
    POSITIVE = 1
    NEGATIVE = 2


class MatrixTransform(IntEnum):
    NONE = 0
    TRANSPOSE = 1


class MultiheadAttentionMaskType(IntEnum):
    NONE = 0
    KEY_SEQUENCE_LENGTH = 1
    KEY_SEQUENCE_END_START = 2
    KEY_QUERY_SEQUENCE_LENGTH_START_END = 3
    BOOLEAN = 4


class PaddingMode(IntEnum):
    CONSTANT = 0
    EDGE = 1
    REFLECTION = 2
    SYMMETRIC = 3
    WRAP = 4


class QuantizationType(IntEnum):
    NONE = 0
    SCALE = 1
    SCALE_ZERO_POINT = 2


class RandomGeneratorType(IntEnum):
    PHILOX_4X32_10 = 0


class RecurrentNetworkDirection(IntEnum):
    FORWARD = 0
    BACKWARD = 1
    BIDIRECTIONAL = 2


class ReduceFunction(IntEnum):
    ARGMAX = 0
    ARGMIN = 1
    AVERAGE = 2
    L1 = 3
    L2 = 4
    LOG_SUM = 5
    LOG_SUM_EXP = 6
    MAX = 7
    MIN = 8
    MULTIPLY = 9
    SUM = 10
    SUM_SQUARE = 11


class RoundingMode(IntEnum):
    HALVES_TO_NEAREST_EVEN = 0
    TOWARD_ZERO = 1
    TOWARD_INFINITY = 2


class TensorDataType(IntEnum):
    UNKNOWN = 0
    FLOAT32 = 1
    FLOAT16 = 2
    UINT32 = 3
    UINT16 = 4
    UINT8 = 5
    INT32 = 6
    INT16 = 7
    INT8 = 8
    FLOAT64 = 9
    UINT64 = 10
    INT64 = 11
    UINT4 = 12
    INT4 = 13


class TensorFlags(IntFlag):
    NONE = 0
    OWNED_BY_DML = 1


class TensorType(IntEnum):
    INVALID = 0
    BUFFER = 1


ENUMERATIONS: list[Any] = [
    kind for kind in list(globals().values()) if getattr(kind, "__base__", 0) in (IntEnum, IntFlag)
]
