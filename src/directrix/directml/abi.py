"""DirectML.h's structs and enumerations for ctypes, and the reading of an operator desc from its struct.

There is a DML_<NAME>_OPERATOR_DESC for every operator. A pointer field takes an address, a `c_void_p`, a ctypes
pointer, or a struct or array to point at, which it then keeps alive.
"""

from __future__ import annotations

import ctypes
import enum
from functools import cache
from typing import Any

import numpy as np

from ..ir.errors import Error, explaining
from . import operators  # noqa: F401 (it fills the table)
from .descs import OPERATOR_PREFIX, OPERATORS, OperatorDesc
from .enums import ENUMERATIONS, TensorDataType, TensorType, c_name, c_prefix
from .fields import Field, fields_of
from .tensors import MOST_DIMENSIONS, ScaleBias, Size2D, TensorDesc, element_type, member, refusal

_POINTER, _UINT, _INT, _FLOAT = ctypes.c_void_p, ctypes.c_uint32, ctypes.c_int32, ctypes.c_float
_MOST_ENTRIES = 1 << 16


def _address(value: Any) -> int | None:
    if isinstance(value, ctypes.Structure | ctypes.Array):
        return ctypes.addressof(value)
    return ctypes.cast(value, _POINTER).value


class _Struct(ctypes.Structure):
    def __setattr__(self, name: str, value: Any) -> None:
        if (name, _POINTER) in self._fields_:
            vars(self)[f"_{name}"], value = value, _address(value)
        super().__setattr__(name, value)


class DML_BUFFER_TENSOR_DESC(_Struct):
    _fields_ = (
        ("DataType", _INT),
        ("Flags", _INT),
        ("DimensionCount", _UINT),
        ("Sizes", _POINTER),
        ("Strides", _POINTER),
        ("TotalTensorSizeInBytes", ctypes.c_uint64),
        ("GuaranteedBaseOffsetAlignment", _UINT),
    )


class DML_TENSOR_DESC(_Struct):
    _fields_ = (("Type", _INT), ("Desc", _POINTER))


class DML_OPERATOR_DESC(_Struct):
    _fields_ = (("Type", _INT), ("Desc", _POINTER))


class DML_SCALE_BIAS(_Struct):
    _fields_ = (("Scale", _FLOAT), ("Bias", _FLOAT))


class DML_SIZE_2D(_Struct):
    _fields_ = (("Width", _UINT), ("Height", _UINT))


class DML_SCALAR_UNION(ctypes.Union):
    _fields_ = (
        ("Bytes", ctypes.c_uint8 * 8),
        *(
            (f"{name}{bits}", getattr(ctypes, f"c_{name.lower()}{bits}"))
            for bits in (8, 16, 32, 64)
            for name in ("Int", "UInt")
        ),
        ("Float32", _FLOAT),
        ("Float64", ctypes.c_double),
    )


_BY_VALUE: dict[str, Any] = {
    "uint": _UINT,
    "int": _INT,
    "float": _FLOAT,
    "bool": _INT,
    "size_2d": DML_SIZE_2D,
    "scalar_union": DML_SCALAR_UNION,
}
_POINTED_AT: dict[str, Any] = {
    "tensor": DML_TENSOR_DESC,
    "operator_desc": DML_OPERATOR_DESC,
    "scale_bias": DML_SCALE_BIAS,
}


@cache
def _struct(number: int) -> Any:
    kind = OPERATORS[number]
    fields = [
        (field.name, _INT if field.enumeration else _BY_VALUE.get(field.type, _POINTER)) for field in fields_of(kind)
    ]
    return type(f"DML_{kind.name}_OPERATOR_DESC", (_Struct,), {"_fields_": fields, "__module__": __name__})


def _enumeration(name: str, prefix: str, members: dict[str, int], base: Any = enum.IntEnum) -> Any:
    """Its members have the header's names, and the short ones as aliases."""
    return base(name, {prefix + key: value for key, value in members.items()} | members, module=__name__)


_TYPES = {"INVALID": 0, **{OPERATORS[number].name: number for number in sorted(OPERATORS)}, "SCATTER_ELEMENTS": 94}
DML_OPERATOR_TYPE = _enumeration("DML_OPERATOR_TYPE", OPERATOR_PREFIX, _TYPES)
C_ENUMERATIONS = [DML_OPERATOR_TYPE] + [
    _enumeration(
        c_name(kind), c_prefix(kind), {key: int(value) for key, value in kind.__members__.items()}, kind.__base__
    )
    for kind in ENUMERATIONS
]
globals().update({kind.__name__: kind for kind in C_ENUMERATIONS})
globals().update(
    (name, value) for kind in C_ENUMERATIONS for name, value in kind.__members__.items() if name.startswith("DML_")
)
_STRUCTS = {f"DML_{name}_OPERATOR_DESC": number for name, number in _TYPES.items() if number}
__all__ = [name for name in (*globals(), *_STRUCTS) if name.startswith("DML_")]


def __getattr__(name: str) -> Any:
    """An operator's struct is made when it is first wanted."""
    if name not in _STRUCTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _struct(_STRUCTS[name])


def __dir__() -> list[str]:
    return [*globals(), *_STRUCTS]


def union_value(data: bytes, data_type: TensorDataType) -> Any:
    """The number in the bytes of a DML_SCALAR_UNION."""
    if not data_type:
        return 0
    dtype = element_type(data_type)
    return np.frombuffer(data[: dtype.bytes], dtype.numpy).item()


def _at(address: int | None, kind: Any, name: str) -> Any:
    if not address:
        raise refusal(name, "must point at something", "null")
    return kind.from_address(address)


def _tensor(desc: DML_TENSOR_DESC) -> TensorDesc:
    if desc.Type != TensorType.BUFFER:
        raise refusal("Type", "must be DML_TENSOR_TYPE_BUFFER", desc.Type)
    buffer = _at(desc.Desc, DML_BUFFER_TENSOR_DESC, "Desc")
    if not 1 <= buffer.DimensionCount <= MOST_DIMENSIONS:
        raise refusal("DimensionCount", f"must be from 1 to {MOST_DIMENSIONS}", buffer.DimensionCount)
    array = _UINT * buffer.DimensionCount
    strides = list(array.from_address(buffer.Strides)) if buffer.Strides else None
    tail = (buffer.TotalTensorSizeInBytes, buffer.GuaranteedBaseOffsetAlignment)
    return TensorDesc(buffer.DataType, buffer.Flags, list(_at(buffer.Sizes, array, "Sizes")), strides, *tail)


def _item(field: Field, value: Any, is_nested: bool) -> Any:
    with explaining(field.name):
        match field.item_type:
            case "tensor":
                return _tensor(value)
            case "operator_desc" if is_nested:
                raise Error("a fused activation cannot have one of its own")
            case "operator_desc":
                return _operator(value, is_nested=True)
            case "scale_bias":
                return ScaleBias(value.Scale, value.Bias)
            case "size_2d":
                return Size2D(value.Width, value.Height)
    return value


def _field(struct: Any, field: Field, is_nested: bool) -> Any:
    value = getattr(struct, field.name)
    if field.data_type_field:
        return union_value(
            bytes(value), member(field.data_type_field, TensorDataType, getattr(struct, field.data_type_field))
        )
    if field.count:
        count, most = getattr(struct, field.count), MOST_DIMENSIONS if field.item_type in _BY_VALUE else _MOST_ENTRIES
        if count > most:
            raise refusal(field.count, f"must be at most {most}", count)
        entries = _at(value, (_BY_VALUE | _POINTED_AT)[field.item_type] * count, field.name) if count else ()
        return [_item(field, entry, is_nested) for entry in entries]
    if field.type in _POINTED_AT:
        return _item(field, _POINTED_AT[field.type].from_address(value), is_nested) if value else None
    return _item(field, value, is_nested)


def _operator(desc: DML_OPERATOR_DESC, is_nested: bool = False) -> OperatorDesc:
    if desc.Type not in OPERATORS:
        raise refusal("DML_OPERATOR_DESC.Type", f"must be an operator, from 1 to {max(OPERATORS)}", desc.Type)
    kind = OPERATORS[desc.Type]
    with kind.explaining():
        struct = _at(desc.Desc, _struct(desc.Type), "Desc")
        values = {field.name: _field(struct, field, is_nested) for field in fields_of(kind)}
    return kind(**values)


def desc_from_pointer(pointer: Any) -> OperatorDesc:
    """A copy of a DML_OPERATOR_DESC, from its address, a pointer to it, or any ctypes struct of that layout."""
    if isinstance(pointer, ctypes.Structure) and ctypes.sizeof(pointer) != ctypes.sizeof(DML_OPERATOR_DESC):
        raise refusal("the struct", "must be a DML_OPERATOR_DESC", type(pointer).__name__)
    try:
        address = None if isinstance(pointer, str | bytes) else _address(pointer)
    except ctypes.ArgumentError:
        raise refusal(
            "an operator", "must be a desc, or point at a DML_OPERATOR_DESC", type(pointer).__name__
        ) from None
    return _operator(_at(address, DML_OPERATOR_DESC, "the operator"))
