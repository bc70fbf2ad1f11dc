"""Graphs from the writer, for the kinds, types and fields that the exporter never uses. NumPy is the oracle."""

import ml_dtypes
import numpy as np
import pytest
from exported import CASES, HERE, assert_close
from onnx_models import normal
from programs import traced

import directrix
from directrix.mps import GraphWriter
from directrix.mps.graphs import GraphModel
from directrix.mps.schema import DATA_TYPES, KINDS
from directrix.passes.pipeline import make_plan

X, Y, IMAGE = normal(0, 3, 4), normal(1, 4), normal(2, 1, 2, 4, 5)
Z, W = (X + 1j * Y).astype(np.complex64), (Y[::-1] - 2j * X).astype(np.complex64)
WHOLE = np.arange(-6, 6, dtype=np.int32).reshape(3, 4)
PADDED = np.pad(IMAGE, ((0, 0), (0, 0), (0, 1), (2, 0)))
BY_HAND = {"Min": np.minimum, "Max": np.maximum, "Atan2": np.arctan2}


def check_node(device_name, kind, inputs, expected, **fields):
    """`inputs` and `expected` map a node's fields to arrays."""
    graph = GraphWriter()
    ids = {field: graph.input(array.shape, array.dtype) for field, array in inputs.items()}
    ids |= {field: graph.output(array.shape, array.dtype) for field, array in expected.items()}
    graph.node(kind, **ids, **fields)
    found = directrix.load(graph.to_bytes(), device_name).run(
        {f"input_{at}": x for at, x in enumerate(inputs.values())}
    )
    assert_close(found, {f"output_{at}": array for at, array in enumerate(expected.values())})


def test_every_kind_has_a_test():
    exported = set()
    for name in CASES:
        exported |= {
            kind for title, kind, _ in directrix.load(HERE / "cases" / name).details if title.strip() == "node"
        }
    assert len(KINDS) == 90
    assert exported | BY_HAND.keys() == KINDS.keys()


NODES = [
    *((kind, [X, Y], function(X, Y), {}) for kind, function in BY_HAND.items()),
    ("Max", [WHOLE, Y], np.maximum(WHOLE, Y).astype(np.float32), {}),
    ("Add", [X, Y], X, {"alpha": 0.0}),
    ("Addmm", [Y[:3], X, X.T.copy()], 0.5 * Y[:3] - 2 * X @ X.T, {"beta": 0.5, "alpha": -2.0}),
    ("Round", [np.float32([0.5, 1.5, -2.5])], np.float32([0, 2, -2]), {}),
    ("Log2", [np.float32(2) ** np.arange(60, dtype=np.float32)], np.arange(60, dtype=np.float32), {}),
    (
        "Div",
        [np.float32([1, -1, 1]), np.float32([0.1, np.inf, 0])],
        np.float32([9, -1, np.inf]),
        {"rounding_mode": "floor"},
    ),
    ("Remainder", [np.int64([2**60 + 1]), np.int64([-7])], np.int64([(2**60 + 1) % -7]), {}),
    ("Clamp", [WHOLE], np.maximum(WHOLE, 0), {"min_max": (0, np.inf)}),
    ("Softmax", [np.float16([0, 0, 0])], np.float32([1 / 3] * 3), {"dim": -1, "half_to_float": True}),
    ("Cast", [WHOLE], WHOLE.astype(np.uint16), {"dtype": "uint16"}),
    ("Full", [], np.int64([3, 3]), {"shape": [2], "fill_value": 3.0, "dtype": "float32"}),
    ("Arange", [], np.arange(0, 0.3, 0.1, np.float32), {"end": 0.3, "step": 0.1, "dtype": "float32"}),
    (
        "Conv2D",
        [IMAGE, np.ones((1, 2, 1, 1), np.float32)],
        PADDED.sum(1, keepdims=True)[..., ::2],
        {"stride_x": 2, "padding_left": 2, "padding_bottom": 1},
    ),
    *(
        (kind, [Z, W], function(Z, W), {})
        for kind, function in (("Mul", np.multiply), ("Div", np.divide), ("Ne", np.not_equal))
    ),
    ("Sub", [Z, Y], Z - 2 * Y, {"alpha": 2.0}),
    ("Abs", [Z], abs(Z), {}),
    ("Exp", [Z], np.exp(Z), {}),
    ("MatMul", [Z, W.T.copy()], Z @ W.T, {}),
    ("Permute", [Z], Z.T, {"perm": [1, 0]}),
    ("Cast", [Z], Z.real, {"dtype": "float32"}),
]


@pytest.mark.parametrize(("kind", "inputs", "expected", "fields"), NODES, ids=[row[0] for row in NODES])
def test_node(kind, inputs, expected, fields, device_name):
    named = {f"input{at}_id": array for at, array in enumerate(inputs, 1)}
    check_node(device_name, kind, named, {"output_id": expected}, **fields)


def test_layer_norm_gives_its_statistics(device_name):
    mean, factor = X.mean(1, keepdims=True), 1 / np.sqrt(X.var(1, keepdims=True) + 0.25)
    expected = {"output1_id": (X - mean) * factor, "output2_id": mean, "output3_id": factor}
    check_node(device_name, "LayerNorm", {"input1_id": X}, expected, normalized_shape=[4], eps=0.25)


@pytest.mark.parametrize("container", ["header", "plain", "size-prefixed"])
def test_constants_of_every_type_in_every_container(container, device_name, tmp_path):
    graph, expected = GraphWriter(), {}
    for at, (name, *_) in enumerate(DATA_TYPES.values()):
        dtype = np.complex64 if "complex" in name else getattr(ml_dtypes, name, name)
        values = np.array([0, 7, 1, 3, 5]) * (1 - 0.5j if "complex" in name else -1 if name[:3] == "int" else 1)
        parts = [graph.constant(values, name), graph.constant(values[:2], name)]
        graph.node("Cat", input_ids=parts, output_id=graph.output([7], name))
        expected[f"output_{at}"] = np.concatenate([values, values[:2]]).astype(dtype)
    graph.save(tmp_path / "graph.bin", container)
    assert_close(directrix.load(tmp_path / "graph.bin", device_name).run({}), expected, 0, 0)


def test_four_bit_inputs_keep_their_sign(device_name):
    levels = np.array([-8, -1, 7], ml_dtypes.int4)
    check_node(device_name, "Cast", {"input1_id": levels}, {"output_id": np.float32([-8, -1, 7])}, dtype="float32")


@pytest.mark.parametrize(
    ("stored", "has_zeros", "rows", "columns", "group"),
    [("int4", False, 320, 256, 32), ("uint4", True, 320, 256, 64), ("int4", True, 5, 9, 3), ("int8", True, 4, 8, 4)],
)
def test_dequantized_weights(stored, has_zeros, rows, columns, group, device_name):
    generator, graph = np.random.default_rng(0), GraphWriter()
    levels = generator.integers(0, 16, (rows, columns)) - 8 * (stored[0] == "i")
    scales, zeros = (
        normal(0, rows, columns // group) / 16,
        generator.integers(0, 8, (rows, columns // group)) * has_zeros,
    )
    x, weights, transposed = graph.input([2, columns]), graph.tensor(levels.shape), graph.tensor(levels.shape[::-1])
    graph.node(
        "DequantizePerChannelGroup",
        input1_id=graph.constant(levels, stored),
        scales_id=graph.constant(scales),
        zero_points_id=graph.constant(zeros, stored) if has_zeros else -1,
        group_size=group,
        output_id=weights,
    )
    graph.node("Permute", input1_id=weights, perm=[1, 0], output_id=transposed)
    graph.node("MatMul", input1_id=x, input2_id=transposed, output_id=graph.output([2, rows]))
    data, given = graph.to_bytes(), normal(1, 2, columns)
    expected = given @ ((levels - zeros.repeat(group, 1)) * scales.repeat(group, 1)).T
    assert_close(directrix.load(data, device_name).run({"input_0": given}), {"output_0": expected.astype(np.float32)})


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_four_bit_weights_stay_packed(dtype, device):
    graph, size = GraphWriter(), 1024
    levels = graph.constant(np.random.default_rng(0).integers(-8, 8, (size, size)), "int4")
    x, weights, transposed = graph.input([1, size]), graph.tensor([size, size]), graph.tensor([size, size])
    scales, bias = graph.constant(normal(0, size, size // 64), dtype), graph.constant(normal(1, size), dtype)
    graph.node("Cast", input1_id=x, output_id=x, dtype=dtype)
    graph.node("DequantizePerChannelGroup", input1_id=levels, scales_id=scales, group_size=64, output_id=weights)
    graph.node("Permute", input1_id=weights, perm=[1, 0], output_id=transposed)
    graph.node("Addmm", input1_id=bias, input2_id=x, input3_id=transposed, output_id=graph.output([1, size]))
    model = GraphModel(memoryview(graph.to_bytes()))
    program = traced(lambda x: model.trace({"input_0": x}).values(), [np.zeros((1, size), np.float32)])
    plan = make_plan(program, device.target.machine())
    assert sum(buffer.contents.nbytes for buffer in plan.constants()) < 0.6 * size * size
    assert plan.segments[0].workspace.length < 16 * size


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda graph: graph.node("Relu"), "not a kind"),
        (lambda graph: graph.node("Exp", input_id=0), "no field 'input_id'; its fields are input1_id"),
        (lambda graph: graph.constant([8], "int4"), "cannot hold"),
        (lambda graph: graph.input([2], "float8"), "not an MPS data type"),
        (lambda graph: graph.to_bytes("zip"), "container"),
    ],
)
def test_the_writer_explains_mistakes(write, message):
    with pytest.raises(directrix.Error, match=message):
        write(GraphWriter())
