"""Convolutions that are large enough for Winograd transforms and tiles, against float64 sums."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from onnx_models import from_text, normal, onnx_runtime, single_node
from programs import direct_convolution, relative_error

import directrix
from directrix.backends.cpu.target import CpuTarget
from directrix.ir.build import program
from directrix.ir.dtypes import DType
from directrix.ir.graph import Tensor
from directrix.ir.kernel import Choose, Spread
from directrix.onnx.importer import OnnxModel
from directrix.ops.windows import Window
from directrix.passes.pipeline import make_plan


def convolved(x, w, strides, dilations, pads):
    rank = x.ndim - 2
    return direct_convolution(x, w, Window(w.shape[2:], strides, dilations, pads[:rank], pads[rank:]), 1)


def error(found, expected):
    return np.abs(found - expected).max() / np.sqrt(np.mean(np.square(expected)))


def step_kinds(model, feeds):
    parsed = OnnxModel(memoryview(model.SerializeToString()), "test", Path.read_bytes)
    inputs = {name: Tensor(value.shape, DType.of(value.dtype)) for name, value in feeds.items()}
    values = parsed.trace(inputs)
    block = program(list(inputs.values()), [values[port.name] for port in parsed.signature.outputs])
    return {type(step) for step in make_plan(block, CpuTarget("avx512").machine()).segments[0].steps}


@pytest.mark.seeds(14)
def test_random_convolutions(seed, device_name):
    random = np.random.default_rng(seed)
    rank = [1, 2, 1, 2, 3][seed % 5]
    kernel = random.choice([[2, 3, 4, 5, 7, 11], [1, 3, 3, 3, 5], [3]][rank - 1], rank).tolist()
    stride, dilation = [(1, 1), (1, 2), (2, 1), (1, 1), (1, 3), (1, 1), (1, 1)][seed % 7]
    geometry = {"strides": [stride] * rank, "dilations": [dilation] * rank}
    geometry["pads"] = random.integers(0, 4, 2 * rank).tolist()
    channels, filters = random.integers(48, 100, 2)
    w = normal(seed, filters, channels, *kernel)
    model = None
    for call in range(1 + seed % 2):
        spatial = random.integers(*[(500, 3000), (24, 60), (9, 14)][rank - 1], rank)
        x = normal(call, 1 + call, channels, *spatial)
        model = model or directrix.load(
            single_node("Conv", {"x": x, "w": w}, ["w"], free=["x"], **geometry)[0], device_name
        )
        assert error(model.run({"x": x})["y0"], convolved(x, w, **geometry)) < 3e-5


def test_a_value_that_is_not_finite_stays_in_its_window(device_name):
    x, w = normal(0, 1, 64, 56, 56), normal(1, 64, 64, 3, 3)
    geometry = {"strides": [1, 1], "dilations": [1, 1], "pads": [1, 1, 1, 1]}
    proto, feeds = single_node("Conv", {"x": x, "w": w}, ["w"], **geometry)
    assert {Spread, Choose} <= step_kinds(proto, feeds)
    model, spoiled = directrix.load(proto, device_name), x.copy()
    spoiled[0, 3, 5, 6], spoiled[0, 60, 55, 0] = np.inf, np.nan
    for each in (spoiled, x):
        np.testing.assert_allclose(model.run({"x": each})["y0"], convolved(each, w, **geometry), atol=1e-3)


@pytest.mark.parametrize("stride", [2, 8])
def test_transposed(stride, device_name):
    inputs = {"x": normal(0, 1, 128, 301), "w": normal(1, 128, 64, 2 * stride)}
    proto, feeds = single_node("ConvTranspose", inputs, ["w"], strides=[stride], pads=[stride // 2] * 2)
    assert error(directrix.load(proto, device_name).run(feeds)["y0"], onnx_runtime(proto, feeds)[0]) < 3e-5


_MOBILE = """(float[n, 8, h, w] x) => (float[n, 16, ?, ?] y) {
    wide = Conv(x, a, bias)  lit = Relu(wide)
    deep = Conv<group = 96, pads = [1, 1, 1, 1], strides = [STRIDE, STRIDE]>(lit, b, bias)  kept = Relu(deep)
    narrow = Conv(kept, c)  y = Sigmoid(narrow)
}"""
_ATTENTION = """(float[b, 4, n, 32] q, float[b, 4, 32, n] k, float[b, 4, n, 32] v) => (float[b, 4, n, 32] y) {
    scores = MatMul(q, k)  weights = Softmax(scores)  y = MatMul(weights, v)
}"""


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("kind", ["mobile1", "mobile2", "attention"])
def test_chains_in_tiles(kind, threads, device_name):
    if kind == "attention":
        proto, sizes = from_text(_ATTENTION), [(1, 1301 if threads == 1 else 501), (3, 77), (2, 2)]
        shapes = [{"q": (b, 4, n, 32), "k": (b, 4, 32, n), "v": (b, 4, n, 32)} for b, n in sizes]
    else:
        weights = {"a": normal(1, 96, 8, 1, 1), "b": normal(2, 96, 1, 3, 3), "c": normal(3, 16, 96, 1, 1) / 100}
        proto = from_text(_MOBILE.replace("STRIDE", kind[-1]), bias=normal(4, 96), **weights)
        shapes = [{"x": shape} for shape in ((1, 8, 101, 67), (2, 8, 33, 90), (3, 8, 2, 3))]
    calls = [{name: normal(len(name) + at, *shape) for at, (name, shape) in enumerate(each.items())} for each in shapes]
    assert Spread in step_kinds(proto, calls[0])
    model = directrix.load(proto, device_name, threads)
    for feeds in calls:
        assert error(model.run(feeds)["y"], onnx_runtime(proto, feeds)[0]) < 3e-5


def test_a_window_far_larger_than_its_input(device_name):
    x = normal(0, 1, 40, 7, 7)
    proto, feeds = single_node("AveragePool", {"x": x}, kernel_shape=[1 << 20] * 2, strides=[1 << 20] * 2, ceil_mode=1)
    found = directrix.load(proto, device_name).run(feeds)["y0"]
    np.testing.assert_allclose(found, x.mean((2, 3), keepdims=True), atol=1e-6)


@pytest.mark.seeds(12)
def test_products_of_every_proportion(seed, device_name):
    random = np.random.default_rng(seed)
    rows, depth, columns = random.permutation(
        [random.integers(1, 10), random.integers(5, 70), random.integers(300, 2100)]
    )
    flips = {"transA": seed % 2, "transB": seed // 2 % 2}
    a, b = normal(1, rows, depth), normal(2, depth, columns)
    inputs = {
        name: np.ascontiguousarray(x.T if flip else x)
        for name, x, flip in zip("ab", (a, b), flips.values(), strict=True)
    }
    proto, feeds = single_node("Gemm", inputs, [[], ["a"], ["b"]][seed % 3], **flips)
    assert error(directrix.load(proto, device_name).run(feeds)["y0"], a.astype(np.float64) @ b) < 1e-5


def test_half_precision_attention(device_name):
    proto = from_text(_ATTENTION)
    feeds = {"q": normal(0, 1, 4, 301, 32) / 4, "k": normal(1, 1, 4, 32, 301), "v": normal(2, 1, 4, 301, 32)}
    found = directrix.load(proto, device_name, precision="half").run(feeds)["y"]
    assert relative_error(found, onnx_runtime(proto, feeds)[0]) < 2**-7


@pytest.mark.parametrize("depth", [3, 33, 64])
@np.errstate(invalid="ignore")
def test_half_precision_rounds_only_the_operands(depth):
    if not CpuTarget(directrix.runtime.devices.find_device("cpu").target.instruction_set).half:
        pytest.skip("this processor has no bfloat16 products")
    a, b = normal(0, 37, depth), normal(1, depth, 70)
    a[5, -1] = np.inf
    rounded = [each.astype(ml_dtypes.bfloat16).astype(np.float64) for each in (a, b)]
    for weights in (["b"], []):
        proto, feeds = single_node("MatMul", {"a": a, "b": b}, weights)
        found = directrix.load(proto, precision="half").run(feeds)["y0"]
        np.testing.assert_allclose(found, rounded[0] @ rounded[1], atol=1e-5)
