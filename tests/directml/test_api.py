"""Devices, bindings, graphs, the builder and the C structs, as users call them."""

import ctypes
import inspect
import runpy
from pathlib import Path

import numpy as np
import pytest
from onnx_models import normal

import directrix
import directrix.directml as dml
from directrix.directml import abi
from directrix.directml.descs import OPERATORS

F32, T, OWNED = dml.TensorDataType.FLOAT32, dml.TensorDataType, dml.TensorFlags.OWNED_BY_DML
SQUARE = dml.TensorDesc(F32, [24, 24])


@pytest.fixture
def device(device_name):
    return dml.Device(name=device_name)


def test_a_gpu_is_a_preference():
    assert repr(dml.Device(True, True)).endswith("GPU" if len(directrix.devices()) > 1 else "CPU")
    assert repr(dml.Device(use_gpu=False)) == "dml.Device on CPU"


def test_bind_points():
    points = dml.bind_points(dml.GemmDesc(ATensor=SQUARE, BTensor=SQUARE, OutputTensor=SQUARE))
    assert points.inputs == [("ATensor", 1, True), ("BTensor", 1, True), ("CTensor", 1, False)]
    assert points.outputs == [("OutputTensor", 1, True)]
    (point,) = dml.bind_points(dml.JoinDesc(InputTensors=[SQUARE] * 3, Axis=0)).inputs
    assert (point.name, point.count, point.required) == ("InputTensors", 3, True)


TRANSPOSED = dml.TensorDesc(F32, [24, 24], [1, 24])
GAPPY = dml.TensorDesc(F32, [12, 24], [48, 1])


@pytest.mark.parametrize(
    ("desc", "expected"),
    [
        (dml.ElementWiseAddDesc(ATensor=SQUARE, BTensor=SQUARE, OutputTensor=SQUARE), lambda x: x + x),
        (dml.ElementWiseSubtractDesc(ATensor=SQUARE, BTensor=TRANSPOSED, OutputTensor=SQUARE), lambda x: x - x.T),
        (dml.ElementWiseIdentityDesc(InputTensor=SQUARE, OutputTensor=TRANSPOSED), lambda x: x.T),
        (dml.ElementWiseNegateDesc(InputTensor=GAPPY, OutputTensor=GAPPY), lambda x: x * np.tile([[-1], [1]], (12, 1))),
        (
            dml.CumulativeSummationDesc(
                InputTensor=SQUARE, OutputTensor=SQUARE, Axis=1, AxisDirection=1, HasExclusiveSum=True
            ),
            lambda x: x[:, ::-1].cumsum(1)[:, ::-1] - x,
        ),
    ],
)
def test_in_place(desc, expected, device):
    x = np.round(normal(0, 24, 24) * 9)
    buffer = device.create_buffer(x)
    table = device.compile_operator(desc).bind([buffer] * len(desc.slots("input")), [buffer])
    for _ in range(2):
        table.dispatch()
        x = expected(x)
        np.testing.assert_array_equal(buffer.read(np.float32, (24, 24)), x)


def test_adam_in_place_matches_adam_out_of_place(device):
    names = [
        "InputParameters",
        "InputFirstMoment",
        "InputSecondMoment",
        "Gradient",
        "OutputParameters",
        "OutputFirstMoment",
        "OutputSecondMoment",
    ]
    desc = dml.AdamOptimizerDesc(
        **{f"{name}Tensor": SQUARE for name in names}, TrainingStepTensor=dml.TensorDesc(T.UINT32, [1])
    )
    adam, step = device.compile_operator(desc), np.uint32([2])
    for order in ([0, 1, 2], [3, 0, 1]):
        arrays, expected = [abs(normal(seed, 24, 24)) for seed in range(4)], list(np.empty((3, 24, 24), np.float32))
        adam.dispatch([*arrays, step], expected)
        adam.dispatch([*arrays, step], [arrays[at] for at in order])
        np.testing.assert_array_equal([arrays[at] for at in order], expected)


def test_disjoint_ranges_of_one_buffer(device):
    row, buffer = dml.TensorDesc(F32, [4]), device.create_buffer(np.arange(12, dtype=np.float32))
    a, b, out = (dml.BufferBinding(buffer, 16 * at, 16) for at in (0, 2, 1))
    device.compile_operator(dml.ElementWiseMultiplyDesc(ATensor=row, BTensor=row, OutputTensor=row)).dispatch(
        {"BTensor": b, "ATensor": a}, [out]
    )
    assert buffer.read(np.float32).tolist() == [0, 1, 2, 3, 0, 9, 20, 33, 8, 9, 10, 11]


@pytest.mark.parametrize("flags", [0, 7])
def test_owned_inputs_are_copied_at_initialization(flags, device):
    desc = dml.GemmDesc(ATensor=SQUARE, BTensor=dml.TensorDesc(F32, OWNED, [24, 24]), OutputTensor=SQUARE)
    operator, x, result = (
        device.compile_operator(desc, flags),
        np.round(normal(0, 24, 24)),
        np.empty((24, 24), np.float32),
    )
    for seed in (1, 2):
        weights = np.round(normal(seed, 24, 24))
        operator.initialize({"BTensor": weights})
        expected, weights[:] = x @ weights, 0
        operator.dispatch([x], [result])
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("data_type", [T.INT4, T.UINT4])
def test_four_bit_tensors(data_type, device):
    low = -8 if data_type is T.INT4 else 0
    reals, levels = dml.TensorDesc(F32, [3, 5]), dml.TensorDesc(data_type, [3, 5])
    parameters = {
        "QuantizationType": 2,
        "QuantizationTensors": [dml.TensorDesc(F32, [3, 1]), dml.TensorDesc(data_type, [3, 1])],
    }
    x, scale, zeros = normal(0, 3, 5) * 4, np.float32([[0.5], [1], [2]]), np.array([[1], [7], [low]])
    expected = np.clip(np.rint(x / scale) + zeros, low, low + 15).astype(int)

    def packed(values):
        return np.uint8(np.append(values & 15, 0).reshape(-1, 2) @ [1, 16])

    found, back = np.zeros(8, np.uint8), np.empty_like(x)
    device.compile_operator(dml.QuantizeDesc(InputTensor=reals, OutputTensor=levels, **parameters)).dispatch(
        [x, scale, packed(zeros)], [found]
    )
    np.testing.assert_array_equal(found, packed(expected))
    device.compile_operator(dml.DequantizeDesc(InputTensor=levels, OutputTensor=reals, **parameters)).dispatch(
        [found, scale, packed(zeros)], [back]
    )
    np.testing.assert_array_equal(back, (expected - zeros) * scale)


def test_wild_indices_neither_fail_nor_stray(device):
    row, indices = dml.TensorDesc(F32, [4]), dml.TensorDesc(T.INT64, [4])
    x, wild, result = np.float32([1, 2, 3, 4]), np.array([2**63 - 1, -(2**63), 4, 1]), np.zeros(4, np.float32)
    common = {"InputTensor": row, "IndicesTensor": indices, "OutputTensor": row, "Axis": 0}
    device.compile_operator(dml.GatherDesc(**common, IndexDimensions=1)).dispatch([x, wild], [result])
    assert result.tolist() == [4, 1, 4, 2]
    device.compile_operator(dml.ScatterDesc(**common, UpdatesTensor=row)).dispatch([x, wild, -x], [result])
    assert result.tolist() == [1, -4, 3, 4]


def test_attention_over_a_cache_that_grows_in_place(device):
    """Decoding token by token gives what one causal pass over the prompt gives."""
    query, key, value = normal(0, 1, 5, 8), normal(1, 1, 5, 4), normal(2, 1, 5, 4)
    scores = np.einsum("thd,sd->hts", query[0].reshape(5, 2, 4), key[0]) + np.triu(np.full((5, 5), -np.inf), 1)
    expected = (np.exp(scores) / np.exp(scores).sum(-1, keepdims=True) @ value[0]).swapaxes(0, 1).reshape(1, 5, 8)
    caches = [device.create_buffer(np.full((1, 1, 9, 4), np.nan, np.float32)) for _ in range(2)]
    for start, stop in [(0, 3), (3, 4), (4, 5)]:
        parts = [np.ascontiguousarray(x[:, start:stop]) for x in (query, key, value)]
        descs, cache, result = (
            [dml.TensorDesc(F32, part.shape) for part in parts],
            dml.TensorDesc(F32, [1, 1, 9, 4]),
            np.empty_like(parts[0]),
        )
        desc = dml.MultiheadAttention1Desc(
            QueryTensor=descs[0],
            KeyTensor=descs[1],
            ValueTensor=descs[2],
            PastSequenceLengthsTensor=dml.TensorDesc(T.INT32, [1]),
            OutputTensor=descs[0],
            OutputPresentKeyTensor=cache,
            OutputPresentValueTensor=cache,
            Scale=1,
            QueryHeadCount=2,
            KeyValueHeadCount=1,
        )
        device.compile_operator(desc).dispatch([*parts, *[None] * 8, np.int32([start])], [result, *caches])
        np.testing.assert_allclose(result, expected[:, start:stop], atol=1e-6)


def test_a_graph_with_a_constant_and_edges_that_reinterpret(device):
    words, halves = dml.TensorDesc(T.UINT32, [24, 24]), dml.TensorDesc(T.UINT16, [24, 24], [48, 2])
    graph = dml.GraphDesc(
        InputCount=2,
        OutputCount=2,
        Nodes=[
            dml.OperatorGraphNodeDesc(dml.CastDesc(InputTensor=halves, OutputTensor=words), "low halves"),
            dml.ConstantGraphNodeDesc(normal(1, 24, 24)),
            dml.OperatorGraphNodeDesc(dml.ElementWiseAddDesc(ATensor=TRANSPOSED, BTensor=SQUARE, OutputTensor=SQUARE)),
        ],
        InputEdges=[dml.InputGraphEdgeDesc(1, 2, 0)],
        IntermediateEdges=[dml.IntermediateGraphEdgeDesc(1, 0, 2, 1), dml.IntermediateGraphEdgeDesc(2, 0, 0, 0)],
        OutputEdges=[dml.OutputGraphEdgeDesc(2, 0, 1), dml.OutputGraphEdgeDesc(0, 0, 0)],
    )
    x, bits, sums = normal(0, 24, 24), np.empty((24, 24), np.uint32), np.empty((24, 24), np.float32)
    device.compile_graph(graph).dispatch([None, x], [bits, sums])
    np.testing.assert_array_equal(sums, x.T + normal(1, 24, 24))
    np.testing.assert_array_equal(bits, sums.view(np.uint32) & 0xFFFF)


def test_a_graph_fuses(device, monkeypatch, capsys):
    graph = dml.GraphBuilder(device)
    x, weights = dml.input_tensor(graph, 0, SQUARE), dml.input_tensor(graph, 1, dml.TensorDesc(F32, OWNED, [24, 24]))
    y = dml.activation_tanh(dml.gemm(x, weights) * 0.5 + x) - 1
    monkeypatch.setenv("DIRECTRIX_DEBUG", "1")
    a, b = normal(0, 24, 24), normal(1, 24, 24)
    (found,) = device.compute(
        graph.build(dml.ExecutionFlags.NONE, [y]), [dml.Binding(x, a), dml.Binding(weights, b)], [y]
    )
    np.testing.assert_allclose(found, np.tanh(a @ b / 2 + a) - 1, atol=1e-5)
    assert capsys.readouterr().err.count("  kernel(") == 1


def test_compute_uses_its_own_bindings_after_another_initialization(device):
    x = dml.input_tensor(graph := dml.GraphBuilder(device), 0, dml.TensorDesc(F32, OWNED, [2]))
    model, bindings = graph.build(dml.ExecutionFlags.NONE, [y := -x]), [dml.Binding(x, [1, 2])]
    for _ in range(2):
        assert device.compute(model, bindings, [y])[0].tolist() == [-1, -2]
        model.initialize([np.float32([7, 7])])


def test_the_builder_infers_outputs(device):
    graph = dml.GraphBuilder(device)
    x = dml.input_tensor(graph, 0, dml.TensorDesc(F32, [1, 2, 4, 6], dml.TensorPolicy.interleaved_channel))
    bias = dml.input_tensor(graph, 1, dml.TensorDesc(T.INT32, [1, 2, 4, 6], [0, 1, 0, 0]))
    left, right = dml.split(x, 3, [2, 4])
    values, indices = dml.top_k1(x, axis=3, k=2)
    pooled = dml.max_pooling(x, [2, 2], [2, 2], output_indices=True)
    data = normal(0, 1, 4, 6, 2)
    image = data.transpose(0, 3, 1, 2)
    expected = {
        dml.join([right, left], 3): np.roll(image, -2, 3),
        values: -np.sort(-image)[..., :2],
        indices: np.argsort(-image)[..., :2].astype(np.uint32),
        pooled.values: image.reshape(1, 2, 2, 2, 3, 2).max((3, 5)),
        dml.add(
            x, dml.cast(bias, output_type=F32), dml.FusedActivation(dml.OperatorType.ACTIVATION_LEAKY_RELU, 0.5)
        ): np.maximum(*(np.float32(k) * (image + np.float32([[[3]], [[-1]]])) for k in (1, 0.5))),
        dml.if_(dml.logical_greater_than(x, -x), x, 1 / x): np.where(image > 0, image, 1 / image),
        dml.clip1(bias, min=0, max=2): np.broadcast_to(np.int32([[[2]], [[0]]]), image.shape),
        dml.up_sample_2d(x, dml.Size2D(2, 1), dml.InterpolationMode.NEAREST_NEIGHBOR): image.repeat(2, 3),
        dml.slice(x, [0, 0, 1, 0], [1, 2, 3, 6], [1, 1, 1, -2]): image[:, :, 1:, ::-2],
        dml.fill_value_sequence(graph, 5, 2, output_sizes=[3], output_type=T.INT8): np.int8([5, 7, 9]),
        dml.reinterpret(x, T.UINT8, [192], None): data.view(np.uint8).ravel(),
        x: image,
    }
    model = graph.build(dml.ExecutionFlags.NONE, list(expected))
    bindings = [dml.Binding(x, data.astype(np.float64).ravel()), dml.Binding(bias, [3.0, -1.0])]
    for found, wanted in zip(
        device.compute(model, bindings, list(expected)[::-1]), list(expected.values())[::-1], strict=True
    ):
        np.testing.assert_array_equal(found, wanted, strict=True)


def test_every_operator_has_a_builder_function():
    assert all(callable(getattr(dml, kind.name.lower())) for kind in OPERATORS.values())
    assert list(inspect.signature(dml.gemm).parameters)[:8] == [
        "a",
        "b",
        "c",
        "trans_a",
        "trans_b",
        "alpha",
        "beta",
        "fused_activation",
    ]
    assert list(inspect.signature(dml.gather).parameters)[:4] == ["input", "indices", "axis", "index_dimensions"]


def test_structs_that_the_caller_declared(device):
    pointer, uint = ctypes.c_void_p, ctypes.c_uint32

    def struct(*fields):
        kind = type("Own", (ctypes.Structure,), {"_fields_": [(f"f{at}", kind) for at, (kind, _) in enumerate(fields)]})
        return kind(*(value for _, value in fields))

    sizes = (uint * 2)(24, 24)
    buffer = struct(
        (uint, 1),
        (uint, 0),
        (uint, 2),
        (pointer, ctypes.addressof(sizes)),
        (pointer, None),
        (ctypes.c_uint64, 2304),
        (uint, 0),
    )
    tensor = struct((ctypes.c_int32, 1), (pointer, ctypes.addressof(buffer)))
    at = ctypes.cast(ctypes.pointer(tensor), pointer)
    gemm = abi.DML_GEMM_OPERATOR_DESC(at, at.value, None, at, abi.DML_MATRIX_TRANSFORM_TRANSPOSE, 0, 2.0, 0.0, None)
    operator = struct((ctypes.c_int32, abi.DML_OPERATOR_GEMM), (pointer, ctypes.addressof(gemm)))
    assert (ctypes.sizeof(gemm), ctypes.sizeof(abi.DML_SCALAR_UNION), ctypes.sizeof(abi.DML_BUFFER_TENSOR_DESC)) == (
        56,
        8,
        48,
    )
    x, result = np.round(normal(0, 24, 24)), np.empty((24, 24), np.float32)
    for form in (
        operator,
        ctypes.byref(operator),
        ctypes.pointer(operator),
        ctypes.addressof(operator),
        pointer(ctypes.addressof(operator)),
    ):
        device.compile_operator(form).dispatch([x, x], [result])
        np.testing.assert_array_equal(result, 2 * x.T @ x)


def test_training_reaches_95_percent(device_name):
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "train_with_directml.py")
    assert example["main"](device_name) > 0.95
