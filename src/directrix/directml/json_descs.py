"""Operator descs from parsed JSON, as DxDispatch writes them."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from functools import reduce
from operator import or_
from typing import Any

from ..ir.errors import Error, explaining
from .abi import DML_OPERATOR_TYPE, DML_SCALAR_UNION, union_value
from .descs import OPERATORS, OperatorDesc
from .enums import TensorDataType, TensorFlags, c_prefix
from .fields import Field, fields_of
from .tensors import ScaleBias, Size2D, TensorDesc, listed, refusal


def _entry(values: Any, name: str) -> Any:
    if not isinstance(values, Mapping):
        raise refusal(f"what holds {name}", "must be an object", repr(values))
    if values.get(name) is None:
        raise refusal(name, "is required", "missing")
    return values[name]


def _member(name: str, kind: Any, text: Any) -> Any:
    """By its short or its long name. Flags may be a list."""
    if issubclass(kind, enum.Flag) and isinstance(text, list):
        return reduce(or_, (_member(name, kind, each) for each in text), kind(0))
    if not isinstance(text, str) or text.removeprefix(c_prefix(kind)) not in kind.__members__:
        raise refusal(name, f"must be one of {', '.join(kind.__members__)}", repr(text))
    return kind[text.removeprefix(c_prefix(kind))]


def _real(value: Any) -> Any:
    return float(value) if isinstance(value, str) and value.lower() in ("nan", "inf", "-inf") else value


def _tensor(values: Any) -> TensorDesc:
    values = values.get("Desc", values) if isinstance(values, Mapping) else values
    desc = TensorDesc(
        _member("DataType", TensorDataType, _entry(values, "DataType")),
        _member("Flags", TensorFlags, values.get("Flags", [])),
        _entry(values, "Sizes"),
        values.get("Strides"),
        values.get("TotalTensorSizeInBytes"),
        values.get("GuaranteedBaseOffsetAlignment", 0),
    )
    if values.get("DimensionCount", len(desc.sizes)) != len(desc.sizes):
        raise refusal("DimensionCount", f"must be {len(desc.sizes)}, the length of Sizes", values["DimensionCount"])
    return desc


def _union(value: Mapping[str, Any], data_type: TensorDataType) -> Any:
    try:
        members = {name: tuple(entry) if name == "Bytes" else _real(entry) for name, entry in value.items()}
        if len(members) == 1 and hasattr(DML_SCALAR_UNION, *members):
            return union_value(bytes(DML_SCALAR_UNION(**members)), data_type)
    except (TypeError, RuntimeError):
        pass
    raise Error(f"it must be a number, or set one member of DML_SCALAR_UNION, but is {value}")


def _item(field: Field, value: Any, earlier: Mapping[str, Any], is_nested: bool) -> Any:
    if field.enumeration:
        return _member(field.name, field.enumeration, value)
    with explaining(field.name):
        match field.item_type:
            case "tensor":
                return _tensor(value)
            case "operator_desc" if is_nested:
                raise Error("a fused activation cannot have one of its own")
            case "operator_desc":
                return desc_from_json(_entry(value, "Type"), value.get("Desc", value), is_nested=True)
            case "scale_bias":
                return ScaleBias(_real(_entry(value, "Scale")), _real(_entry(value, "Bias")))
            case "size_2d":
                return Size2D(_entry(value, "Width"), _entry(value, "Height"))
            case "scalar_union" if isinstance(value, Mapping):
                return _union(value, earlier[str(field.data_type_field)])
    return _real(value)


def desc_from_json(operator_type: str, values: Mapping[str, Any], is_nested: bool = False) -> OperatorDesc:
    """Every field that is not optional must be present, counts included. A nested activation has no tensors."""
    if not isinstance(operator_type, str) or not DML_OPERATOR_TYPE.__members__.get(operator_type):
        raise refusal("the type", "must name a DirectML operator", repr(operator_type))
    kind = OPERATORS[DML_OPERATOR_TYPE[operator_type]]
    found: dict[str, Any] = {}
    with kind.explaining():
        for field in fields_of(kind):
            is_optional = field.optional or (is_nested and field.kind != "attribute")
            if is_optional and isinstance(values, Mapping) and values.get(field.name) is None:
                continue
            value = _entry(values, field.name)
            items = [
                _item(field, item, found, is_nested)
                for item in (listed(field.name, value) if field.is_array else [value])
            ]
            found[field.name] = items if field.is_array else items[0]
    return kind(**found)
