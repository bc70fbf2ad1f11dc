"""ONNX models as dispatchables."""

import re

import numpy as np
import onnx
import pytest
from dispatching import call, model, resource, save, show, tensor, zeros
from onnx_models import from_text

DEFERRED = {"initialValues": "deferred"}


@pytest.fixture(autouse=True)
def files(dispatch):
    stack = from_text("(float[N, 2] a, float[N, 2] b) => (float[?, 2] y) { y = Concat<axis = 0>(a, b) }")
    for value in stack.graph.input:
        value.type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    onnx.save(stack, "stack.onnx")
    onnx.save(from_text("(float[4] x) => (int64[1, ?] y) { y = NonZero(x) }"), "find.onnx")
    onnx.save(from_text("(float[4] x, int64[2] sizes) => (float[?, ?] y) { y = Reshape(x, sizes) }"), "reshape.onnx")


def stacking(*commands, **fields):
    resources = {"a": resource([1, 2, 3, 4]), "b": resource([5, 6, 7, 8]), "y": zeros(8), "later": DEFERRED}
    return model(resources, {"stack": {"type": "ONNX", "sourcePath": "stack.onnx", **fields}}, *commands)


@pytest.mark.parametrize(
    ("fields", "flags", "rows"),
    [
        ({}, [], 1),
        ({"freeDimensionNameOverrides": {"N": 2}}, [], 2),
        ({"freeDimensionDenotationOverrides": {"DATA_BATCH": 2}}, [], 2),
        ({"freeDimensionNameOverrides": {"N": 1}}, ["-f", "N:2"], 2),
        ({}, ["-F", "DATA_BATCH:2"], 2),
        ({}, ["-b", "a:2,2", "--binding_shape=b:2,2"], 2),
    ],
)
def test_free_dimensions(dispatch, fields, flags, rows):
    printed = dispatch(stacking(call("stack", a="a", b="b", y="y"), show("y"), **fields), *flags)
    assert printed.texts["y"] == {1: "1, 2, 5, 6, 0, 0, 0, 0", 2: "1, 2, 3, 4, 5, 6, 7, 8"}[rows]
    assert not printed.err


def test_binding_shapes_implicit_inputs_and_deferred_outputs(dispatch):
    first = call("stack", a={"name": "a", "shape": [1, 2]}, y={"name": "y", "shape": [2, 2]})
    second = call("stack", a={"name": "y", "shape": [2, 2]}, b={"name": "b", "shape": [2, 2]}, y="later")
    printed = dispatch(stacking(first, second, show("later"), save("later", "y.npy")), "-p")
    assert printed.texts == {"later": "1, 2, 0, 0, 5, 6, 7, 8"}
    assert np.load("y.npy").tolist() == [[1, 2], [0, 0], [5, 6], [7, 8]]
    assert "Output Tensor 'y':\n  Resource  = resolved\n  Data Type = FLOAT\n  Shape     = [4][2]\n\n" in printed.out


@pytest.mark.parametrize(
    ("flags", "a", "y"), [([], "[1,2]", ("deferred", "[-1,2]")), (["-f", "N:5"], "[5,2]", ("implicit", "[10,2]"))]
)
def test_a_bare_model(dispatch, flags, a, y):
    printed = dispatch("stack.onnx", "-p", *flags).out
    shown = re.findall(r"Resource  = (\w+) \(DirectX\)\n  Data Type = FLOAT\n  Shape     = (.*)", printed)
    assert shown == [("implicit", a), ("implicit", a), y]
    assert "Dispatch 'stack.onnx': 1 iterations" in printed


def test_an_output_whose_size_depends_on_the_data(dispatch):
    resources = {"x": resource([0, 5, 0, 6]), "y": zeros(3, "INT64"), "later": DEFERRED}
    commands = call("find", x="x", y="y"), call("find", x="x", y="later"), show("y"), show("later")
    printed = dispatch(model(resources, {"find": {"type": "onnx", "sourcePath": "find.onnx"}}, *commands))
    assert printed.texts == {"y": "1, 3, 0", "later": "1, 3"}


def test_sizes_that_an_earlier_command_computes(dispatch):
    fill = {
        "type": "FILL_VALUE_CONSTANT",
        "OutputTensor": tensor(2, kind="INT64"),
        "ValueDataType": "INT64",
        "Value": 2,
    }
    resources = {"x": resource([1, 2, 3, 4]), "sizes": resource([7, 7], "INT64"), "y": DEFERRED}
    commands = call("fill", OutputTensor="sizes"), call("reshape", x="x", sizes="sizes", y="y"), save("y", "y.npy")
    dispatch(model(resources, {"fill": fill, "reshape": {"type": "onnx", "sourcePath": "reshape.onnx"}}, *commands))
    assert np.load("y.npy").tolist() == [[1, 2], [3, 4]]


def test_an_override_for_another_model_is_pointed_out(dispatch):
    assert "the model has no free dimension 'n'; did you mean 'N'?" in dispatch("stack.onnx", "-f", "n:3").err


@pytest.mark.parametrize(
    ("commands", "flags", "message"),
    [
        ([call("stack", A="a")], [], "commands[1].bindings.A: there is no bind point 'A'; did you mean 'a'?"),
        (
            [call("stack", a="a")],
            ["-f", "N:3"],
            "bindings.a: float32[3, 2] needs 24 bytes, but the resource 'a' has 16",
        ),
        ([call("stack", y="y")], ["-f", "N:3"], "float32[6, 2] needs 48 bytes, but the resource 'y' has 32"),
        ([call("stack", a={"name": "a", "shape": [4]})], [], "'a' must be float32[N, 2], but has the shape [4]"),
        ([call("stack", y={"name": "y", "shape": [3, 2]})], [], "'y' has the shape [2, 2], but is bound as [3, 2]"),
        ([call("stack")], ["-f", "N:2", "-b", "a:1,2"], "axis 0 of 'a' is overridden to 2, but is bound as 1"),
        ([call("stack", a={"name": "a", "elementOffset": 2})], [], "takes no elementOffset"),
        ([call("stack", a="later")], [], "'later' is deferred"),
        ([show("later"), call("stack", y="later")], [], "commands[1].resource: 'later' is deferred, and no earlier"),
        ([call("stack", y="later"), save("later", "y.png")], [], "1, 3 or 4 channels, not [2, 2, 1, 1]"),
    ],
)
def test_mistakes(refused, commands, flags, message):
    assert message in refused(stacking(*commands), *flags)


def test_values_that_no_resource_can_hold(dispatch, refused):
    text = """(string[2] words, seq(float[2]) rows, bool[2] x) => (string[2] same, int64 count, bool[2] y) {
        same = Identity(words) count = SequenceLength(rows) y = Not(x) }"""
    onnx.save(from_text(text), "mixed.onnx")
    resources = {"x": resource([1, 0], "UINT8"), "y": DEFERRED, "count": resource([9], "INT64")}
    mixed = {"mixed": {"type": "onnx", "sourcePath": "mixed.onnx"}}
    printed = dispatch(
        model(resources, mixed, call("mixed", x="x", y="y", count="count"), show("y"), show("count")), "-p"
    )
    assert printed.texts == {"y": "0, 1", "count": "0"}
    assert "'words':\n  Resource  = implicit (CPU)\n  Data Type = STRING\n" in printed.out
    assert "is string[2], which a resource cannot hold" in refused(model(resources, mixed, call("mixed", words="x")))
