"""The declarations against DirectML's schema, and the documentation's worked examples."""

import ctypes
import json
from pathlib import Path

import numpy as np
import pytest

import directrix.directml as dml
from directrix.directml import abi
from directrix.directml.descs import OPERATORS
from directrix.directml.fields import fields_of

SHARED = Path(__file__).parents[3] / "shared" / "directml"
pytestmark = pytest.mark.skipif(not SHARED.exists(), reason="needs ../shared/directml")


def shared(name, default):
    return json.loads((SHARED / name).read_text()) if SHARED.exists() else default


SCHEMA, EXPECTED = shared("operators.json", {"operators": []}), shared("examples/expected.json", {})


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


def initial_values(resource):
    values, dtype = resource["initialValues"], resource["initialValuesDataType"].lower()
    if isinstance(values, list):
        return np.array([float(value) if isinstance(value, str) else value for value in values], dtype)
    if "value" in values:
        return np.full(values["valueCount"], values["value"], dtype)
    return (values["valueStart"] + values["valueDelta"] * np.arange(values["valueCount"])).astype(dtype)


@pytest.mark.parametrize("name", EXPECTED)
def test_worked_example(name, device_name):
    model, device = shared(f"examples/{name}", None), dml.Device(name=device_name)
    arrays = {key: initial_values(resource) for key, resource in model["resources"].items()}
    buffers, printed = {key: device.create_buffer(array) for key, array in arrays.items()}, {}
    for command in model["commands"]:
        if command["type"] == "print":
            printed[command["resource"]] = buffers[command["resource"]].read(arrays[command["resource"]].dtype)
            continue
        entry = model["dispatchables"][command["dispatchable"]]
        desc = dml.desc_from_json(entry["type"], entry["desc"])
        bound = {
            key: [buffers[each] for each in value] if isinstance(value, list) else buffers[value]
            for key, value in command["bindings"].items()
        }
        sides = (
            {point.name: bound[point.name] for point in side if point.name in bound} for side in dml.bind_points(desc)
        )
        device.compile_operator(desc).dispatch(*sides)
    assert printed.keys() == EXPECTED[name].keys() - {"tolerance", "note"}
    for key, found in printed.items():
        defined = [(at, float(value)) for at, value in enumerate(EXPECTED[name][key]) if value is not None]
        np.testing.assert_allclose(
            found[[at for at, _ in defined]], [value for _, value in defined], 0, EXPECTED[name]["tolerance"]
        )
