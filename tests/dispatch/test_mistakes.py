"""Files as people save them, and what is said of their mistakes."""

import json
import random
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
from dispatching import addition, call, model, resource, save, show, tensor

from directrix import Error
from directrix.dispatch.script import run_model
from directrix.dispatch.settings import Settings

TEXT = json.dumps(addition(), indent=2)
SAVES = {
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "CR and comments": f"// a\n{TEXT}".replace("\n", "\r").encode(),
    "CRLF and comments": f"// é\n/* a\nb */{TEXT}// end".replace("\n", "\r\n").encode(),
    "trailing commas": TEXT.replace("3\n", "3,\n").replace("}\n", "},\n").encode(),
    "trailing text": f"{TEXT}\n}}".encode(),
    "a repeated resource": TEXT.replace('"A": {', '"A": 0, "A": {').encode(),
    "a repeated field": TEXT.replace('"resource": "A"', '"resource": "A", "resource": "B"').encode(),
    "capitals": TEXT.replace('"print"', '"PRINT"').replace('"desc"', '"Desc"').encode(),
}


@pytest.mark.parametrize("data", SAVES.values(), ids=SAVES)
def test_files_as_people_save_them(dispatch, data):
    assert dispatch(data).texts == {"A": "11, 22, 33"}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{\r\n"\xc3\xa9": 1 "b": 2}', "model.json: line 2, column 8: it is not JSON: Missing a comma"),
        (TEXT.encode("utf-16"), "it is not UTF-8, at byte 0"),
        (TEXT.replace('"A"', '"é"').encode("cp1252"), "it is not UTF-8, at byte 24"),
        (b"", "The document is empty"),
        (b"[" * 100000, "nested too deeply"),
        (b"[]", "must be an object, but is []"),
        (b'{"Resources": {}}', "resources is required; is 'Resources' meant to be it?"),
    ],
    ids=range(7),
)
def test_what_is_no_model(dispatch, data, message):
    assert message in dispatch(data, status=1).err


def changed(path, value):
    """`addition` with the value at a path replaced or, given a text that starts with "=", its key."""
    source = addition()
    *steps, key = (int(step) if step.isdigit() else step for step in path.split("."))
    parent = reduce(getitem, steps, source)
    if isinstance(value, str) and value.startswith("="):
        parent[value[1:]] = parent.pop(key)
    else:
        parent[key] = value
    return source


DESC, FILE = "dispatchables.add.desc", {"sourcePath": "data.npy"}
MISTAKES = [
    ("resources.A.initialValuesDataType", "FLAOT32", "resources.A.initialValuesDataType: ", "did you mean 'FLOAT32'?"),
    ("resources.A.initialValuesDataType", None, "resources.A: initialValuesDataType is required"),
    ("resources.A.initialValues", "=initalValues", "resources.A: initialValues is required; is 'initalValues' meant"),
    ("resources.A.initialValues", "defered", "did you mean 'deferred'?"),
    ("resources.A.initialValues", "deferred", "commands[1].bindings.ATensor: 'A' is deferred"),
    ("resources.A.initialValues", [], "resources.A.initialValues: there must be at least one value"),
    ("resources.A.initialValues", [1, True], "resources.A.initialValues[1]: must be a number"),
    ("resources.A.initialValues", {"valu": 1, "valueCount": 3}, "for 'valu', did you mean 'value'?"),
    ("resources.A.initialValues", {"value": 1, **FILE}, "value and sourcePath exclude each other"),
    ("resources.A.initialValues", FILE, "holds INT32, but initialValuesDataType is FLOAT32"),
    ("resources.A.initialValues", {"sourcePath": "Data.npy"}, "initialValues.sourcePath: ", "did you mean 'data.npy'?"),
    ("resources.A.initialValues", {"sourcePath": "broken.npy"}, "resources.A.initialValues: cannot read broken.npy"),
    ("resources.A.initialValues", {"sourcePath": "broken.png"}, "resources.A.initialValues: cannot read broken.png"),
    ("resources.A.initialValues", {"sourcePath": "."}, "is a folder"),
    ("resources.A.initialValues", [1, 2], "commands[1].bindings: ", "ATensor must cover", "12, but is 8 bytes"),
    ("resources.A.sizeInBytes", 8, "resources.A.sizeInBytes: must be at least 12"),
    ("resources.A.sizeInBytes", 2**62, "resources.A: ", "memory"),
    ("resources.my data", resource([300], "UINT8"), 'resources["my data"].initialValues[0]: ', "0 to 255, but is 300"),
    ("resources.A", resource([1.5], "INT32"), "initialValues[0]: must be a whole number"),
    ("dispatchables.add.type", "DML_OPERATOR_ELEMENTWISE_ADD", "add.type: ", "did you mean 'ELEMENT_WISE_ADD'?"),
    ("dispatchables.add.type", "onxx", "dispatchables.add.type: ", "did you mean 'onnx'?"),
    ("dispatchables.add.dmlCompileType", "DmlCompileGrap", "did you mean 'DmlCompileGraph'?"),
    ("dispatchables.add.executionFlags", ["NONE", "VOLATILE"], "executionFlags[1]: ", "'DESCRIPTORS_VOLATILE'"),
    ("dispatchables.add.bindings", {"ATensor": "A"}, "dispatchables.add.bindings: ", "is not OWNED_BY_DML"),
    (DESC, "=descr", "dispatchables.add: desc is required; is 'descr' meant"),
    (f"{DESC}.BTensor", "=bTensor", f"{DESC}: BTensor is required; is 'bTensor' meant"),
    (f"{DESC}.BTensor.Sizes", [3, -1], f"{DESC}.BTensor.Sizes[1]: must be a whole number from 1"),
    (f"{DESC}.BTensor.Sizes", [4], f"{DESC}: DML_OPERATOR_ELEMENT_WISE_ADD: BTensor.Sizes must be [3]"),
    (f"{DESC}.BTensor.DimensionCount", 2, f"{DESC}.BTensor.Sizes: must be a list of 2"),
    (f"{DESC}.BTensor.Flags", "OWNED_BY_DML", "dispatchables.add: ", "BTensor must be bound"),
    ("commands.0.type", "dispach", "commands[1].type: ", "did you mean 'dispatch'?"),
    ("commands.0.dispatchable", "Add", "commands[1].dispatchable: ", "did you mean 'add'?"),
    ("commands.0.bindings.BTensor", "=BTensr", "commands[1].bindings.BTensr: ", "did you mean 'BTensor'?"),
    ("commands.0.bindings.BTensor", "b", "commands[1].bindings.BTensor: there is no resource 'b'; did you mean 'B'?"),
    ("commands.0.bindings.BTensor", ["A", "B"], "commands[1].bindings.BTensor: it takes 1 resource, not 2"),
    ("commands.0.bindings.BTensor", {"name": "B", "elementOffset": 1}, "must be a multiple of 16"),
    ("commands.1", show("C"), "commands[2].resource: there is no resource 'C'"),
    ("commands.1", save("A", "a.npy", dimensions=[2, 2]), "commands[2].dimensions: ", "needs 16 bytes"),
    ("commands.1", save("A", "a.png"), "commands[2]: dimensions is required"),
    ("commands.1", save("A", "a.png", dimensions=[1, 2, 1, 1]), "commands[2].dimensions: ", "1, 3 or 4 channels"),
    ("commands.1", save("A", "data.npy/a.dat"), "commands[2].targetPath: ", "data.npy is not a folder"),
    ("commands.1", save("A", "."), "commands[2].targetPath: ", "is a folder"),
    ("commands.1", save("A", "a\0"), "commands[2].targetPath: cannot write"),
]


@pytest.mark.parametrize("case", MISTAKES, ids=lambda case: case[2])
def test_a_mistake_is_found_before_anything_runs(refused, case):
    np.save("data.npy", np.int32([1, 2, 3]))
    for name in ("broken.npy", "broken.png"):
        Path(name).write_bytes(b"\x93NUMPY broken")
    message = refused(changed(*case[:2]))
    assert all(part in message for part in case[2:]), message


@pytest.mark.parametrize(
    ("path", "value", "notice"),
    [
        (f"{DESC}.BTensor.Stride", [0], f"{DESC}.BTensor.Stride: this field is ignored; did you mean 'Strides'?"),
        (f"{DESC}.BTensor", tensor(3, 9, DimensionCount=1), "Sizes: only 1 of its 2 entries are used"),
        ("commands.0.bindings.CTensor", "B", "commands[0].bindings.CTensor: there is no bind point 'CTensor'"),
        ("commands.0.comment", "a remark", None),
    ],
)
def test_what_dxdispatch_lets_pass_is_only_pointed_out(dispatch, path, value, notice):
    printed = dispatch(changed(path, value))
    assert printed.texts == {"A": "11, 22, 33"}
    assert notice in printed.err if notice else not printed.err


def test_names_stay_text(dispatch):
    assert dispatch(model({"\x1b[2J{é}": resource([1])})).texts == {"\\x1b[2J{é}": "1"}


def places(value, path=()):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield (*path, key)
        yield from places(value[key], (*path, key))


@pytest.mark.seeds(4)
def test_any_wrong_value_is_refused_with_a_message(seed, tmp_path, device_name):
    source, draw = addition(), random.Random(seed)
    source["resources"] |= {
        "C": resource({"valueCount": 3, "valueStart": 1, "valueDelta": 1}, "INT8", sizeInBytes=16),
        "D": resource([{"type": "UINT8", "value": 1}], "UNKNOWN"),
    }
    source["dispatchables"] |= {
        "fill": {"type": "FILL_VALUE_CONSTANT", "OutputTensor": tensor(3), "ValueDataType": "FLOAT32"},
        "sum": source["dispatchables"]["add"] | {"type": "ELEMENT_WISE_ADD1"},
    }
    source["dispatchables"]["fill"]["Value"] = {"Float32": 1}
    source["dispatchables"]["sum"]["desc"] = source["dispatchables"]["sum"]["desc"] | {
        "FusedActivation": {"Type": "ACTIVATION_ELU", "Desc": {"Alpha": 1}}
    }
    source["commands"] += [
        call("fill", OutputTensor=[{"name": "C", "elementOffset": 0}]),
        save("A", "a", dimensions=[1]),
    ]
    settings, refusals = Settings(len, len, output_path=tmp_path, adapter=device_name, threads=1), 0
    for *steps, key in draw.choices(list(places(source)), k=100):
        faulty = json.loads(json.dumps(source))
        wrong = draw.choice([None, True, -1, 1.5, 2**64, 10**400, "", "nan", [], [[]], {}, {"Desc": 0}])
        reduce(getitem, steps, faulty)[key] = wrong
        (tmp_path / "model.json").write_text(json.dumps(faulty))
        try:
            run_model(tmp_path / "model.json", settings)
        except Error as error:
            refusals += "model.json: " in str(error)
    assert refusals > 70
