"""The declarations against DirectML's schema."""

import ctypes
import json
from pathlib import Path

import pytest

import directrix.directml as dml
from directrix.directml import abi
from directrix.directml.descs import OPERATORS
from directrix.directml.fields import fields_of

PATH = Path(__file__).parents[3] / "shared" / "directml" / "operators.json"
SCHEMA = json.loads(PATH.read_text()) if PATH.exists() else {"operators": []}
pytestmark = pytest.mark.skipif(not PATH.exists(), reason="needs ../shared/directml")


def test_the_operators_and_enumerations_are_the_schemas():
    assert sorted(OPERATORS) == sorted(entry["value"] for entry in SCHEMA["operators"]) == list(range(1, 178))
    types = dml.DML_OPERATOR_TYPE
    assert (types.DML_OPERATOR_INVALID, types.DML_OPERATOR_SCATTER, types.DML_OPERATOR_SCATTER_ELEMENTS) == (0, 94, 94)
    for name, members in SCHEMA["enums"].items():
        if name != "DML_FEATURE_LEVEL":
            assert {
                key: int(value) for key, value in getattr(abi, name).__members__.items() if key.startswith("DML_")
            } == members
    assert [name for name, _ in abi.DML_BUFFER_TENSOR_DESC._fields_] == [
        name for name, _ in SCHEMA["structs"]["buffer_tensor_desc"]
    ]


@pytest.mark.parametrize("entry", SCHEMA["operators"], ids=lambda entry: entry["name"])
def test_declaration(entry):
    kind = OPERATORS[entry["value"]]
    assert dml.DML_OPERATOR_TYPE(entry["value"]).name == entry["name"]
    assert getattr(dml, kind.__name__) is kind
    # The pages of the two swishes allow what the schema does not flag.
    assert kind.in_place == (entry["in_place"] or "SWISH" in entry["name"])
    keys = ("name", "kind", "type", "optional", "count", "data_type_field")
    assert [
        {key: getattr(field, key) for key in keys if getattr(field, key) is not None} for field in fields_of(kind)
    ] == entry["fields"]

    struct, offset = getattr(abi, f"DML_{kind.name}_OPERATOR_DESC"), 0
    for field in entry["fields"]:
        is_narrow = field["type"] in ("uint", "int", "float", "bool") or field["type"] in SCHEMA["enums"]
        size, alignment = (4, 4) if is_narrow else (8, 4) if field["type"] == "size_2d" else (8, 8)
        offset += -offset % alignment
        assert (getattr(struct, field["name"]).offset, getattr(struct, field["name"]).size) == (offset, size)
        offset += size
    assert ctypes.sizeof(struct) == offset + -offset % 8
