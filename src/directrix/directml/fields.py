"""The kinds of field that an operator desc can declare. Everything else about a field is derived from these."""

from __future__ import annotations

import dataclasses
import numbers
import typing
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from typing import Annotated, Any, NamedTuple

import numpy as np

from .enums import TensorDataType as T
from .enums import c_name
from .tensors import ScaleBias, Size2D, TensorDesc, listed, member, refusal, whole_number

Types = tuple[T, ...]
FLOATS: Types = (T.FLOAT32, T.FLOAT16)
UNSIGNED: Types = (T.UINT8, T.UINT16, T.UINT32, T.UINT64)
SIGNED: Types = (T.INT8, T.INT16, T.INT32, T.INT64)
NUMBERS = FLOATS + SIGNED + UNSIGNED
EVERY_TYPE = (*NUMBERS, T.FLOAT64)
TRUTHS: Types = (T.UINT8, T.UINT32)
BYTES: Types = (T.INT8, T.UINT8)
POSITIONS: Types = (T.UINT32, T.UINT64)
INDICES = (*POSITIONS, T.INT32, T.INT64)

# A tensor has the type of the desc's first such tensor, unless it is annotated with types of its own, or with a
# field whose type it shares when that is present, as in Annotated[Input, Like("ATensor")].
Input = Annotated[TensorDesc, "input", "tensor"]
Output = Annotated[TensorDesc, "output", "tensor"]
OptionalInput = Annotated[TensorDesc | None, "input", "tensor"]
OptionalOutput = Annotated[TensorDesc | None, "output", "tensor"]
Inputs = Annotated[Sequence[TensorDesc], "input", "tensor_array"]
Outputs = Annotated[Sequence[TensorDesc], "output", "tensor_array"]

# The length of the arrays that follow it. It is filled in when left out.
Count = Annotated[int, "attribute", "uint", "count"]
UInt = Annotated[int, "attribute", "uint"]
Int = Annotated[int, "attribute", "int"]
Float = Annotated[float, "attribute", "float"]
OptionalFloat = Annotated[float, "attribute", "float", "optional"]
Bool = Annotated[bool, "attribute", "bool"]
UInts = Annotated[Sequence[int], "attribute", "uint_array"]
Ints = Annotated[Sequence[int], "attribute", "int_array"]
Floats = Annotated[Sequence[float], "attribute", "float_array"]
# DML_SCALAR_UNION, of the data type in the field before it.
Number = Annotated[float, "attribute", "scalar_union"]
Extent = Annotated[Size2D, "attribute", "size_2d"]
Prescale = Annotated[ScaleBias | None, "attribute", "scale_bias"]
# Operator descs with no tensors of their own.
Activation = Annotated[Any | None, "attribute", "operator_desc"]
Activations = Annotated[Sequence[Any], "attribute", "operator_desc_array"]

UNSET: Any = None


class Like(NamedTuple):
    field: str


@dataclasses.dataclass(frozen=True)
class Field:
    """`type` is a kind of field, as above, or the C name of `enumeration`."""

    name: str
    kind: str
    type: str
    optional: bool
    is_count: bool = False
    count: str | None = None
    data_type_field: str | None = None
    enumeration: Any = None
    types: Types | None = None
    like: str | None = None

    @property
    def is_array(self) -> bool:
        return self.type.endswith("_array")

    @property
    def item_type(self) -> str:
        return self.type.removesuffix("_array")


@cache
def _fields_of(desc: Any) -> tuple[Field, ...]:
    hints, found = typing.get_type_hints(desc, include_extras=True), []
    count = data_type = None
    for name in (declared.name for declared in dataclasses.fields(desc)):
        hint = hints[name]
        if isinstance(hint, type) and issubclass(hint, IntEnum):
            data_type = name if hint is T else data_type
            found.append(Field(name, "attribute", c_name(hint), False, enumeration=hint))
            continue
        base, kind, form, *notes = typing.get_args(hint)
        count = name if "count" in notes else count
        found.append(
            Field(
                name,
                kind,
                form,
                optional="optional" in notes or type(None) in typing.get_args(base),
                is_count="count" in notes,
                count=count if form.endswith("_array") else None,
                data_type_field=data_type if form == "scalar_union" else None,
                types=next((note for note in notes if type(note) is tuple), None),
                like=next((note.field for note in notes if isinstance(note, Like)), None),
            )
        )
    return tuple(found)


def fields_of(desc: Any) -> tuple[Field, ...]:
    """Of a desc or its class, in the order of the C struct."""
    return _fields_of(desc if isinstance(desc, type) else type(desc))


def _real(name: str, value: Any) -> Any:
    if not isinstance(value, numbers.Real):
        raise refusal(name, "must be a number", repr(value))
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def _single(name: str, value: Any) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(_real(name, value)))


def _instance(name: str, value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise refusal(name, f"must be a {kind.__name__}", repr(value))
    return value


def _item(name: str, form: str, value: Any) -> Any:
    match form:
        case "uint":
            return whole_number(name, value)
        case "int":
            return whole_number(name, value, -(1 << 31), 1 << 31)
        case "float":
            return _single(name, value)
        case "bool":
            return bool(_real(name, bool(value) if isinstance(value, np.bool_) else value))
        case "scalar_union":
            return _real(name, value)
        case "size_2d":
            return Size2D(whole_number(name, _instance(name, value, Size2D).width), whole_number(name, value.height))
        case "scale_bias":
            return ScaleBias(_single(name, _instance(name, value, ScaleBias).Scale), _single(name, value.Bias))
        case "tensor":
            return _instance(name, value, TensorDesc)
    return value


def normalized(field: Field, value: Any) -> Any:
    """`value` as the C struct would hold it."""
    if value is None:
        return None
    if field.enumeration:
        return member(field.name, field.enumeration, value)
    if field.is_array:
        return tuple(_item(f"each of {field.name}", field.item_type, item) for item in listed(field.name, value))
    return _item(field.name, field.type, value)
