"""Operators and serialized graphs as dispatchables."""

import random
from pathlib import Path

import numpy as np
import pytest
from dispatching import addition, call, model, resource, show, tensor, zeros

import directrix.directml as dml
from directrix import Error, flat
from directrix.directml import serialized as fb


@pytest.mark.parametrize(
    ("compile_type", "line"),
    [("DmlCompileOp", "Compile Op"), ("DmlCompileGraph", "Compiling op using IDMLDevice1::CompileGraph")],
)
def test_owned_optional_and_fused(dispatch, compile_type, line):
    owned = {"Type": "DML_TENSOR_TYPE_BUFFER", "Desc": tensor(2, 2, Flags=["DML_TENSOR_FLAG_OWNED_BY_DML"])}
    gemm = {
        "type": "DML_OPERATOR_GEMM",
        "ATensor": tensor(1, 2, Strides=[], TotalTensorSizeInBytes=0),
        "BTensor": owned,
        "OutputTensor": tensor(1, 2),
        "TransA": "NONE",
        "TransB": "DML_MATRIX_TRANSFORM_TRANSPOSE",
        "Alpha": 1,
        "Beta": 0,
        "FusedActivation": {"type": "ACTIVATION_LEAKY_RELU", "desc": {"Alpha": 0.5}},
        "dmlCompileType": compile_type,
        "executionFlags": "DISABLE_META_COMMANDS",
        "bindings": {"BTensor": "w"},
    }
    resources = {"x": resource([1, 2]), "w": resource([3, 4, 5, -6])}
    # The first dispatch overwrites the weights' resource, of which the operator has its own copy.
    twice = [call("gemm", ATensor="x", OutputTensor="w")] * 2
    printed = dispatch(model(resources, {"gemm": gemm}, *twice, show("w")))
    assert (printed.texts, printed.out.splitlines()[1], printed.err) == ({"w": "11, -3.5, 5, -6"}, line, "")


def test_arrays_of_bindings_with_offsets(dispatch):
    join = {"InputCount": 3, "InputTensors": [tensor(2), tensor(1), tensor(1)], "OutputTensor": tensor(4), "Axis": 0}
    parts = [
        {"name": "x", "elementOffset": 4, "elementCount": 2},
        "x",
        {"name": "x", "elementOffset": 2, "elementSizeInBytes": 16},
    ]
    resources = {"x": resource(list(range(9))), "y": zeros(8)}
    command = call("join", InputTensors=parts, OutputTensor={"name": "y", "elementOffset": 4})
    printed = dispatch(model(resources, {"join": {"type": "JOIN", "desc": join}}, command, show("y")))
    assert printed.numbers("y") == [0, 0, 0, 0, 4, 5, 0, 8]


@pytest.mark.parametrize(
    ("kind", "value", "text"),
    [
        ("FLOAT16", {"UInt16": 0x3C00}, "1"),
        ("FLOAT32", {"Int32": 0, "Float32": "-inf"}, "-inf"),
        ("UINT64", 2**64 - 1, str(2**64 - 1)),
    ],
)
def test_scalar_unions(dispatch, kind, value, text):
    fill = {"type": "FILL_VALUE_CONSTANT", "OutputTensor": tensor(1, kind=kind), "ValueDataType": kind, "Value": value}
    source = model({"y": zeros(1, kind)}, {"fill": fill}, call("fill", OutputTensor="y"), show("y"))
    assert dispatch(source).texts == {"y": text}


def test_a_second_run_compiles_nothing(dispatch, monkeypatch):
    dispatch(addition())
    monkeypatch.delattr("directrix.runtime.compiler.compile_trace")
    assert dispatch(addition()).texts == {"A": "11, 22, 33"}


def stored(kind, data=None, **fields):
    return fb.ATTRIBUTE(val=fb.VALUES[kind](**fields or {"data": data}))


def node(kind, inputs, outputs, *attributes):
    """`inputs` and `outputs` are pairs of an edge's name and its sizes."""
    sides = [
        [fb.TENSOR(dataType="DML_TENSOR_DATA_TYPE_FLOAT32", sizes=sizes) for name, sizes in side if name]
        for side in (inputs, outputs)
    ]
    desc = fb.OPERATOR(type=f"DML_OPERATOR_{kind}", inputs=sides[0], outputs=sides[1], attributes=attributes)
    return fb.NODE(desc=desc, name=kind, inputNames=[x for x, _ in inputs], outputNames=[x for x, _ in outputs])


def constant(name, data):
    return fb.NODE(desc=fb.CONSTANT(data=data), name=name, outputNames=[name])


def union(number):
    return stored(
        "scalar_union",
        fb.UNION_BYTES(**dict(zip(fb.UNION_BYTES.fields, np.float32([number, 0]).tobytes(), strict=True))),
    )


def graph():
    """hidden = leaky_relu(x @ weights), and y = clip(2 * [hidden, x, tail] + 1, 0, 20)."""
    leaky = stored("operator_desc", type="DML_OPERATOR_ACTIVATION_LEAKY_RELU", attributes=[stored("float", 0.5)])
    row, long = [1, 2], [1, 5]
    factors = [stored("uint", 0), stored("uint", 0), stored("float", 1), stored("float", 0)]
    limits = [stored("scale_bias", scale=2, bias=1), stored("uint", dml.FLOAT32), union(0), union(20)]
    pieces = [("hidden", row), ("x", row), ("tail", [1, 1])]
    nodes = [
        constant("w", fb.CONSTANT_NAME(name="weights")),
        constant("tail", fb.CONSTANT_DATA(data=np.float32([7]).tobytes())),
        node("GEMM", [("x", row), ("w", [2, 2]), ("", None)], [("hidden", row)], *factors, leaky),
        node("JOIN", pieces, [("all", long)], stored("uint", 3), stored("uint", 1)),
        node("ELEMENT_WISE_CLIP1", [("all", long)], [("y", long)], *limits),
    ]
    return fb.GRAPH(nodes=nodes, graphInputNames=["unused", "x"], graphOutputNames=["y", "hidden"])


@pytest.fixture
def graph_model(dispatch):
    Path("saved").mkdir()
    Path("saved/Partition_0.bin").write_bytes(flat.write(graph(), fb.GRAPH))
    np.float32([3, 5, 4, -6]).tofile("saved/weights.bin")
    resources = {"x": resource([1, 2]), "hidden": zeros(2), "y": zeros(5)}
    entry = {"type": "dmlSerializedGraph", "sourcePath": "saved\\Partition_0.bin"}
    return model(resources, {"graph": entry}, call("graph", x="x", y="y", hidden="hidden"), show("hidden"), show("y"))


def test_a_serialized_graph(dispatch, graph_model):
    assert dispatch(graph_model).texts == {"hidden": "11, -3.5", "y": "20, 0, 3, 5, 15"}


def test_a_graph_without_its_weights(refused, graph_model):
    Path("saved/weights.bin").unlink()
    assert "node 0 ('w'): cannot read" in refused(graph_model)


def test_a_graph_names_its_bind_points(refused, graph_model):
    graph_model["commands"][0] = call("graph", x="x", y="y", hiden="hidden")
    assert "bindings.hiden: there is no bind point 'hiden'; did you mean 'hidden'?" in refused(graph_model)


@pytest.mark.seeds(2)
def test_a_damaged_graph_is_refused_with_a_message(seed):
    draw, whole, refusals = random.Random(seed), flat.write(graph(), fb.GRAPH), 0
    for _ in range(200):
        data = bytearray(whole)
        data[draw.randrange(len(data))] = draw.choice([0, 1, 2, 4, 255])
        try:
            fb.read_graph(memoryview(data), lambda name: memoryview(bytes(16)))
        except Error:
            refusals += 1
    assert refusals > 80
