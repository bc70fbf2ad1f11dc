"""ONNX element types and stored tensors."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from ..ir.dtypes import DType
from ..ir.errors import Error

_NAMES = {"FLOAT": "FLOAT32", "DOUBLE": "FLOAT64"}


def element_type(code: int) -> DType:
    name = onnx.TensorProto.DataType.Name(code) if code in onnx.TensorProto.DataType.values() else str(code)
    if _NAMES.get(name, name) not in DType.__members__:
        raise Error(f"the element type {name} is not supported")
    return DType[_NAMES.get(name, name)]


def external_fields(proto: onnx.TensorProto) -> dict[str, str] | None:
    if proto.data_location != onnx.TensorProto.EXTERNAL:
        return None
    return {"location": "", **{entry.key: entry.value for entry in proto.external_data}}


def to_array(proto: onnx.TensorProto, read_file: Callable[[str], memoryview]) -> np.ndarray:
    dtype = element_type(proto.data_type).numpy
    try:
        if min(proto.dims, default=0) < 0:
            raise ValueError("a dimension is negative")
        if (fields := external_fields(proto)) is None:
            return onnx.numpy_helper.to_array(proto)
        count, offset = int(np.prod(proto.dims, dtype=object)), int(fields.get("offset", 0))
        return np.frombuffer(read_file(fields["location"]), dtype, count, offset).reshape(proto.dims)
    except (ValueError, OverflowError) as error:
        raise Error(f"the data of the tensor {proto.name!r} is truncated or damaged: {error}") from None


def parse_tensor(data: bytes) -> np.ndarray:
    """A TensorProto saved by itself."""
    try:
        proto = onnx.TensorProto.FromString(data)
    except DecodeError:
        raise Error("it is not an ONNX tensor") from None
    if external_fields(proto) is not None:
        raise Error("the tensor keeps its data in another file")
    return to_array(proto, lambda _: memoryview(b""))
