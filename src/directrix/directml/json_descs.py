"""Operator descs from parsed JSON, as DxDispatch writes them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .abi import DML_OPERATOR_TYPE, DML_SCALAR_UNION, union_value
from .descs import OPERATOR_PREFIX, OPERATORS, OperatorDesc
from .enums import TensorDataType, TensorFlags, TensorType
from .fields import Field, fields_of
from .json_entries import Entry
from .tensors import ScaleBias, Size2D, TensorDesc

OPERATOR_NAMES = {
    name: OPERATORS[number]
    for name, number in DML_OPERATOR_TYPE.__members__.items()
    if number and not name.startswith(OPERATOR_PREFIX)
}
UNION_MEMBERS = [member[0] for member in DML_SCALAR_UNION._fields_]


def _counted(array: Entry, count: Entry | None) -> list[Entry]:
    """As in C, a count may leave out the end of its array."""
    items = array.items()
    if count is None or count.whole() == len(items):
        return items
    if count.value > len(items):
        raise array.must_be(f"a list of {count.value}, as {count.path} says")
    array.notice(f"only {count.value} of its {len(items)} entries are used, as {count.path} says")
    return items[: count.value]


def _tensor(outer: Entry) -> TensorDesc:
    if (kind := outer.get("Type")) and kind.enumerated(TensorType) != TensorType.BUFFER:
        raise kind.must_be("BUFFER")
    entry = outer.get("Desc") or outer
    count, strides = entry.get("DimensionCount"), entry.get("Strides")
    arguments = (
        entry.required("DataType").enumerated(TensorDataType),
        entry.read("Flags", lambda flags: flags.enumerated(TensorFlags), TensorFlags.NONE),
        [size.whole(1) for size in _counted(entry.required("Sizes"), count)],
        [stride.whole() for stride in _counted(strides, count)] if strides and strides.items() else None,
        entry.read("TotalTensorSizeInBytes", Entry.long, 0) or None,
        entry.read("GuaranteedBaseOffsetAlignment", Entry.whole, 0),
    )
    with entry.explaining():
        return TensorDesc(*arguments)


def _number(entry: Entry) -> Any:
    return entry.value if type(entry.value) is int and abs(entry.value) < 1 << 64 else entry.real()


def _union(entry: Entry, data_type: TensorDataType) -> Any:
    if not isinstance(entry.value, Mapping):
        return _number(entry)
    own = "UINT16" if data_type is TensorDataType.FLOAT16 else data_type.name
    names = sorted(UNION_MEMBERS, key=lambda name: name.upper() != own)
    member = entry.required(*names)
    name = next(name for name in names if entry.get(name))
    try:
        union = DML_SCALAR_UNION(**{name: member.wholes() if name == "Bytes" else _number(member)})
    except (TypeError, RuntimeError):
        raise member.must_be(f"a value of {name}") from None
    return union_value(bytes(union), data_type)


def _item(field: Field, entry: Entry, earlier: Mapping[str, Any], is_nested: bool) -> Any:
    if field.enumeration:
        return entry.enumerated(field.enumeration)
    match field.item_type:
        case "tensor":
            return _tensor(entry)
        case "operator_desc" if is_nested:
            raise entry.mistake("a fused activation cannot have one of its own")
        case "operator_desc":
            return read_operator(entry, is_nested=True)
        case "scale_bias":
            return ScaleBias(entry.required("Scale").real(), entry.required("Bias").real())
        case "size_2d":
            return Size2D(entry.required("Width").whole(), entry.required("Height").whole())
        case "scalar_union":
            return _union(entry, earlier[str(field.data_type_field)])
        case "uint":
            return entry.whole()
        case "int":
            return entry.whole(-(1 << 31), 1 << 31)
        case "bool":
            return entry.value if entry.value in (0, 1) else entry.truth()
    return entry.real()


def _desc(kind: type[OperatorDesc], entry: Entry, is_nested: bool) -> OperatorDesc:
    # Asking for every field first keeps one from being taken for a misspelling of another.
    given = {field.name: entry.get(field.name) for field in fields_of(kind)}
    found: dict[str, Any] = {}
    for field in fields_of(kind):
        if given[field.name] or not (field.optional or (is_nested and field.kind != "attribute")):
            value = entry.required(field.name)
            items = _counted(value, given[field.count]) if field.count else [value]
            values: list[Any] = [_item(field, item, found, is_nested) for item in items]
            found[field.name] = values if field.is_array else values[0]
    with entry.explaining():
        return kind(**found)


def operator_kind(entry: Entry) -> type[OperatorDesc]:
    return entry.choice(OPERATOR_NAMES, "operator", OPERATOR_PREFIX)


def operator_fields(entry: Entry) -> Entry:
    """They are beside the operator's type, or one level down."""
    return entry.get("Desc", "desc") or entry


def read_operator(entry: Entry, is_nested: bool = False) -> OperatorDesc:
    """A DML_OPERATOR_DESC. A nested activation has no tensors."""
    kind, fields = operator_kind(entry.required("type", "Type")), operator_fields(entry)
    if fields is entry and not is_nested and not any(field.name in entry.value for field in fields_of(kind)):
        entry.required("desc")
    return _desc(kind, fields, is_nested)


def desc_from_json(operator_type: str, values: Mapping[str, Any]) -> OperatorDesc:
    """Every field that is not optional must be present, counts included."""
    kind = operator_kind(Entry(operator_type, "the type"))
    return _desc(kind, Entry(values, kind.c_name), is_nested=False)
