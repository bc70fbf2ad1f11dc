"""A JSON Schema for model files, derived from the operators' descs, with which an editor completes and checks them."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping
from typing import Any

from ..directml.descs import OPERATOR_PREFIX, OperatorDesc
from ..directml.enums import ENUMERATIONS, c_name, c_prefix
from ..directml.fields import Field, fields_of
from ..directml.json_descs import OPERATOR_NAMES, UNION_MEMBERS
from ..directml.json_entries import NOT_FINITE
from .operators import COMPILE_TYPES
from .shader_views import FORMAT_PREFIX, FORMATS

Schema = dict[str, Any]
_TEXT, _TRUTH, _WHOLE = {"type": "string"}, {"type": "boolean"}, {"type": "integer", "minimum": 0}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _list(item: Schema, **limits: int) -> Schema:
    return {"type": "array", "items": item, **limits}


def _named(member: Schema) -> Schema:
    return {"type": "object", "additionalProperties": member}


def _object(required: Mapping[str, Schema], **optional: Schema) -> Schema:
    return {"type": "object", "properties": {**required, **optional}, "required": list(required)}


def _names(names: Iterable[str], prefix: str = "") -> Schema:
    return {"enum": list(dict.fromkeys(each for name in names for each in (name, prefix + name)))}


def _either(*choices: Schema) -> Schema:
    return {"anyOf": list(choices)}


def _any_field(names: Iterable[str], value: Schema | None = None) -> Schema:
    return _either(*(_object({name: value or {}}) for name in names))


def _by_type(keys: Iterable[str], cases: Iterable[tuple[Schema, Schema]]) -> Schema:
    """An object whose other fields depend on its type. Each case is the type's names, and those fields."""
    spellings, listed = list(keys), list(cases)
    kinds = {"enum": [name for names, _ in listed for name in names["enum"]]}
    branches = [{"if": _any_field(spellings, names), "then": fields} for names, fields in listed]
    return _object({}, **dict.fromkeys(spellings, kinds)) | _any_field(spellings) | {"allOf": branches}


def _flat_or_nested(keys: list[str], fields: Schema) -> Schema:
    return {"if": _any_field(keys), "then": _object({}, **dict.fromkeys(keys, fields)), "else": fields}


def _field(field: Field) -> Schema:
    item = _ref(field.item_type)
    return _list(item) if field.is_array else item


def _fields(kind: type[OperatorDesc], is_fused: bool) -> Schema:
    fields = [field for field in fields_of(kind) if field.kind == "attribute" or not is_fused]
    required = {field.name: _field(field) for field in fields if not field.optional}
    return _object(required, **{field.name: _field(field) for field in fields if field.optional})


def _enumeration(kind: Any) -> Schema:
    names = _names(kind.__members__, c_prefix(kind))
    return _either(names, _list(names)) if issubclass(kind, enum.Flag) else names


def _operator_parts() -> Schema:
    real, data_type = _ref("float"), _ref("DML_TENSOR_DATA_TYPE")
    buffer = _object(
        {"DataType": data_type, "Sizes": _list(_WHOLE, minItems=1)},
        Flags=_ref("DML_TENSOR_FLAGS"),
        DimensionCount=_WHOLE,
        Strides=_list(_WHOLE),
        TotalTensorSizeInBytes=_WHOLE,
        GuaranteedBaseOffsetAlignment=_WHOLE,
    )
    activations = (
        (_names([name], OPERATOR_PREFIX), _flat_or_nested(["Desc", "desc"], _fields(kind, is_fused=True)))
        for name, kind in OPERATOR_NAMES.items()
        if getattr(kind, "fuses_into", None) is not None
    )
    return {
        "uint": _WHOLE,
        "int": {"type": "integer"},
        "bool": _TRUTH,
        "float": _either({"type": "number"}, _names([*NOT_FINITE, "NaN", "Inf", "-Inf"])),
        "scalar_union": _either(real, _object({}, **dict.fromkeys(UNION_MEMBERS, real) | {"Bytes": _list(_WHOLE)})),
        "scale_bias": _object({"Scale": real, "Bias": real}),
        "size_2d": _object({"Width": _WHOLE, "Height": _WHOLE}),
        "tensor": _object({}, Type=_ref("DML_TENSOR_TYPE")) | _flat_or_nested(["Desc"], buffer),
        "operator_desc": _by_type(["Type", "type"], activations),
        **{c_name(kind): _enumeration(kind) for kind in ENUMERATIONS},
        **{OPERATOR_PREFIX + name: _fields(kind, is_fused=False) for name, kind in OPERATOR_NAMES.items()},
    }


def _resource() -> Schema:
    real, data_type = _ref("float"), _ref("DML_TENSOR_DATA_TYPE")
    values = _either(
        _list(_either(real, _object({"type": data_type, "value": real}, name=_TEXT)), minItems=1),
        _object({"valueCount": _WHOLE, "value": real}),
        _object({"valueCount": _WHOLE, "valueStart": real, "valueDelta": real}),
        _object({"sourcePath": _TEXT}),
        _names(["deferred"]),
    )
    return _object(
        {"initialValues": values},
        initialValuesDataType=data_type,
        sizeInBytes=_WHOLE,
        resampleSize=_list(_WHOLE, maxItems=4),
        resampleMode=_names(["scale"]),
    )


def _bindings() -> Schema:
    details = _object(
        {"name": _TEXT},
        **dict.fromkeys(("elementCount", "elementOffset", "elementSizeInBytes"), _WHOLE),
        shape=_list(_WHOLE),
        format=_names([*FORMATS, "R32_TYPELESS", "UNKNOWN"], FORMAT_PREFIX),
    )
    return _named(_either(_TEXT, details, _list(_either(_TEXT, details))))


def _dispatchable() -> Schema:
    source, sizes = {"sourcePath": _TEXT}, _named(_WHOLE)
    compiled = {"executionFlags": _ref("DML_EXECUTION_FLAGS"), "bindings": _ref("bindings")}
    kinds = {
        "onnx": _object(source, freeDimensionNameOverrides=sizes, freeDimensionDenotationOverrides=sizes),
        "mps": _object(source),
        "hlsl": _object(source | {"compilerArgs": _list(_TEXT)}, compiler=_names(["dxc"])),
        "dmlSerializedGraph": _object(source, **compiled),
    }
    operators = (
        (
            _names([name], OPERATOR_PREFIX),
            _object({}, dmlCompileType=_names(COMPILE_TYPES), **compiled)
            | _flat_or_nested(["desc", "Desc"], _ref(OPERATOR_PREFIX + name)),
        )
        for name in OPERATOR_NAMES
    )
    return _by_type(["type"], [*((_names([name]), fields) for name, fields in kinds.items()), *operators])


def _command() -> Schema:
    commands = {
        "dispatch": _object(
            {"dispatchable": _TEXT, "bindings": _ref("bindings")},
            threadGroupCount=_list(_WHOLE, minItems=3, maxItems=3),
        ),
        "print": _object({"resource": _TEXT}, verbose=_TRUTH),
        "writeFile": _object({"resource": _TEXT, "targetPath": _TEXT}, dimensions=_list(_WHOLE)),
    }
    return _by_type(["type"], ((_names([name]), fields) for name, fields in commands.items()))


def model_schema() -> Schema:
    parts = {"resources": _named(_resource()), "dispatchables": _named(_dispatchable()), "commands": _list(_command())}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A model for directrix dispatch",
        # Visual Studio Code's words for what the reader allows beyond JSON.
        "allowComments": True,
        "allowTrailingCommas": True,
        **_object(parts),
        "definitions": {"bindings": _bindings(), **_operator_parts()},
    }
