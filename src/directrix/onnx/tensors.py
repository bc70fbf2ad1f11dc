"""ONNX element types and stored tensors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from ..backends.memory import empty
from ..ir.dtypes import Coding, DType, ElementType, element_type_of
from ..ir.errors import Error, explaining
from ..ir.limits import require_allowed_shape

ReadFile = Callable[[str], memoryview]

_SPELLINGS = {"FLOAT32": "FLOAT", "FLOAT64": "DOUBLE"}
_TYPES: dict[int, ElementType] = {
    code: each
    for each in (*DType, *Coding)
    if (code := getattr(onnx.TensorProto, _SPELLINGS.get(each.name, each.name), None))
}
ELEMENT_TYPES = tuple(_TYPES.values())
_CODES = {each: code for code, each in _TYPES.items()}
_CONSTANT_TYPES = {"float": np.float32, "int": np.int64, "string": object}


def any_element_type(code: int) -> ElementType:
    if code not in _TYPES:
        raise Error(f"the element type {code or 'UNDEFINED'} is not supported")
    return _TYPES[code]


def element_type(code: int) -> DType:
    """For operators that compute in the type that they are told."""
    if not isinstance(found := any_element_type(code), DType):
        raise Error(f"the element type {found} is not supported here")
    return found


def element_type_named(name: Any) -> ElementType:
    """From our name for it, or from anything that NumPy takes as a type."""
    for each in ELEMENT_TYPES:
        if name is each or (isinstance(name, str) and name == str(each)):
            return each
    try:
        dtype = np.dtype(name)
    except TypeError:
        raise Error(f"{name!r} is not an element type") from None
    return Coding.STRING if dtype.kind in "UT" else element_type_of(dtype)


def type_code(of: ElementType) -> int:
    return _CODES[of]


def type_of(tensor: Any) -> ElementType:
    """The element type of a traced tensor or an array."""
    return getattr(tensor, "element_type", None) or element_type_of(tensor.dtype)


def external_fields(proto: onnx.TensorProto) -> dict[str, str] | None:
    if proto.data_location != onnx.TensorProto.EXTERNAL:
        return None
    return {"location": "", **{entry.key: entry.value for entry in proto.external_data}}


def _text(value: Any) -> Any:
    if isinstance(value, list):
        # A forest has millions of numbers, and a few words over and over.
        if not (value and isinstance(value[0], bytes)):
            return value
        return list(map({item: _text(item) for item in set(value)}.__getitem__, value))
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def _dense(proto: onnx.TensorProto, read_file: ReadFile) -> np.ndarray:
    kind = any_element_type(proto.data_type)
    if kind is Coding.STRING:
        return np.array(_text(list(proto.string_data)), object).reshape(proto.dims)
    if (fields := external_fields(proto)) is None:
        return onnx.numpy_helper.to_array(proto)
    count, data = math.prod(proto.dims), read_file(fields["location"])
    offset, length = int(fields.get("offset", 0)), int(fields.get("length", len(data)))
    if min(offset, length) < 0:
        raise ValueError("its offset or length is negative")
    data = data[offset : offset + length]
    if isinstance(kind, Coding) and kind.bytes == 1:  # It may be packed.
        raw = bytes(data if "length" in fields else data[:count])
        return onnx.numpy_helper.to_array(onnx.TensorProto(data_type=proto.data_type, dims=proto.dims, raw_data=raw))
    return np.frombuffer(data, kind.numpy, count).reshape(proto.dims)


def _from_sparse(proto: onnx.SparseTensorProto, read_file: ReadFile) -> np.ndarray:
    values, positions = _dense(proto.values, read_file), _dense(proto.indices, read_file)
    array = empty(tuple(proto.dims), values.dtype)
    array.fill("" if values.dtype == object else 0)
    array.flat[positions if positions.ndim == 1 else np.ravel_multi_index(tuple(positions.T), array.shape)] = values
    return array


def to_array(proto: onnx.TensorProto | onnx.SparseTensorProto, read_file: ReadFile) -> np.ndarray:
    try:
        require_allowed_shape(proto.dims)
        return _dense(proto, read_file) if isinstance(proto, onnx.TensorProto) else _from_sparse(proto, read_file)
    except (ValueError, OverflowError, IndexError) as error:
        name = (proto if isinstance(proto, onnx.TensorProto) else proto.values).name
        raise Error(f"the data of the tensor {name!r} is truncated or damaged: {error}") from None


def attribute_value(attribute: onnx.AttributeProto, read_file: ReadFile) -> Any:
    try:
        value = onnx.helper.get_attribute_value(attribute)
    except ValueError:
        raise Error(f"the attribute {attribute.name!r} has no value") from None
    return to_array(value, read_file) if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto) else _text(value)


def constant_value(node: onnx.NodeProto, read_file: ReadFile) -> np.ndarray:
    """What a Constant node holds."""
    with explaining(f"Constant {node.name or node.output[0]!r}"):
        if len(node.attribute) != 1:
            raise Error("it must have exactly one value")
        name, value = node.attribute[0].name, attribute_value(node.attribute[0], read_file)
        if isinstance(value, np.ndarray):
            return value
        try:
            return np.array(value, _CONSTANT_TYPES[name.removeprefix("value_").removesuffix("s")])
        except (KeyError, ValueError, TypeError):
            raise Error(f"the attribute {name!r} does not hold a value of its kind") from None


def _standalone(proto: onnx.TensorProto) -> np.ndarray:
    if external_fields(proto) is not None:
        raise Error("the tensor keeps its data in another file")
    return to_array(proto, lambda _: memoryview(b""))


def parse_sequence(data: bytes) -> list[np.ndarray]:
    """A SequenceProto of tensors."""
    try:
        proto = onnx.SequenceProto.FromString(data)
    except DecodeError:
        proto = onnx.SequenceProto()
    if proto.elem_type != proto.TENSOR:
        raise Error("it is not an ONNX sequence of tensors")
    return list(map(_standalone, proto.tensor_values))


def parse_tensor(data: bytes) -> np.ndarray:
    """A TensorProto saved by itself."""
    try:
        return _standalone(onnx.TensorProto.FromString(data))
    except DecodeError:
        raise Error("it is not an ONNX tensor") from None
