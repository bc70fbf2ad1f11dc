"""Damaged models give a result or an `Error`, and no model's code leaves its buffers. `--seeds 100` tries harder."""

import contextlib
import random
from pathlib import Path

import mutants
import numpy as np
import pytest
from guard_pages import fence_every_buffer, fenced
from onnx_models import from_text, normal, onnx_runtime, single_node
from processes import in_child, on_linux

import directrix
from directrix.backends.cpu.device import CpuQueue
from directrix.backends.cpu.target import host_instruction_sets

pytestmark = on_linux
MUTANTS = 40


@pytest.mark.seeds(2)
@pytest.mark.parametrize("reader", mutants.READERS, ids=lambda reader: reader.__name__)
def test_mutants(reader, seed, tmp_path, monkeypatch):
    def attempt():
        fence_every_buffer(at_end=seed % 2 == 0)
        np.seterr(all="ignore")
        ran = 0
        for number in range(seed * MUTANTS, (seed + 1) * MUTANTS):
            Path("mutant").write_text(str(number))
            with contextlib.suppress(directrix.Error):
                reader(random.Random(number))
                ran += 1
        assert ran or seed > 1, "no mutant got as far as running"

    monkeypatch.chdir(tmp_path)
    mutants.node_tests()
    assert (fault := in_child(attempt)) is None, f"mutant {Path('mutant').read_text()}: {fault}"


@pytest.mark.parametrize(("at_end", "shift"), [(True, 4), (False, -4)])
def test_the_guard_pages_catch_one_stray_element(at_end, shift):
    def stray():
        CpuQueue.send = lambda self, key, array, before: kept.ctypes.data + shift
        directrix.load(from_text("(float[5] x) => (float[5] y) { y = Neg(x) }")).run({"x": normal(0, 5)})

    kept = fenced(20, at_end)
    assert "Segmentation fault" in in_child(stray)


def _convolution(random):
    rank, kind = random.choice([1, 2, 2, 2, 3]), random.choice(["Conv", "Conv", "Conv", "ConvTranspose"])
    kernel = random.choice([[2, 3, 4, 7, 11], [1, 3, 3, 3, 5], [3]][rank - 1], rank).tolist()
    stride, dilation = random.choice([(1, 1)] * 4 + [(2, 1), (1, 2)]).tolist()
    geometry = {"strides": [stride] * rank, "dilations": [dilation] * rank, "pads": random.integers(0, 3, 2 * rank)}
    channels, filters = random.integers(40, 90, 2)
    sizes = [(400, 1500), (20, 50), (8, 13)][rank - 1]
    calls = [{"x": (batch, channels, *random.integers(*sizes, rank))} for batch in (1, 2)]
    w = normal(0, *((filters, channels) if kind == "Conv" else (channels, filters)), *kernel)
    return single_node(kind, {"x": normal(0, *calls[0]["x"]), "w": w}, ["w"], free=["x"], **geometry)[0], calls


def _attention(random):
    heads, depth = random.integers(1, 5), random.choice([5, 16, 33, 64])
    text = f"""(float[b, {heads}, m, {depth}] q, float[b, {heads}, n, {depth}] k, float[b, {heads}, n, {depth}] v,
        float[m, n] mask) => (float[] y) {{
        t = Transpose<perm = [0, 1, 3, 2]>(k)  s = MatMul(q, t)  a = Add(s, mask)  p = Softmax(a)  y = MatMul(p, v)
    }}"""
    sizes = [(1, *random.integers(250, 520, 2)), (2, *random.integers(1, 400, 2)), (3, 1, random.integers(1, 9))]
    return from_text(text), [
        {"q": (b, heads, m, depth), "k": (b, heads, n, depth), "v": (b, heads, n, depth), "mask": (m, n)}
        for b, m, n in sizes
    ]


def _depthwise_chain(random):
    narrow, wide, last = random.integers(3, 25), random.integers(50, 130), random.integers(3, 40)
    window, stride = random.choice([3, 3, 5]), random.integers(1, 3)
    text = f"""(float[n, {narrow}, h, w] x) => (float[] y) {{
        wide = Conv(x, a, bias)  lit = Relu(wide)
        deep = Conv<group = {wide}, pads = {random.integers(0, 3, 4).tolist()}, strides = [{stride}, {stride}]>(lit, b)
        kept = HardSwish(deep)  y = Conv(kept, c)
    }}"""
    shapes = {"a": (wide, narrow, 1, 1), "b": (wide, 1, window, window), "c": (last, wide, 1, 1), "bias": (wide,)}
    calls = [
        {"x": (n, narrow, *random.integers(*sizes, 2))} for n, sizes in ((1, (50, 110)), (2, (5, 80)), (3, (5, 7)))
    ]
    return from_text(text, **{name: normal(1, *shape) for name, shape in shapes.items()}), calls


@pytest.mark.seeds(3)
@pytest.mark.parametrize("draw", [_convolution, _attention, _depthwise_chain], ids=lambda draw: draw.__name__[1:])
def test_tiled_and_transformed_kernels_between_guard_pages(draw, seed):
    proto, shapes = draw(random := np.random.default_rng(seed))
    calls = [{name: normal(random, *shape) for name, shape in each.items()} for each in shapes]
    expected = [onnx_runtime(proto, feeds)[0] for feeds in calls]

    def attempt():
        fence_every_buffer(at_end=seed % 3 < 2)
        model = directrix.load(
            proto, "cpu:avx2" if seed % 4 == 1 and "avx2" in host_instruction_sets() else "cpu", 1 + 2 * (seed % 2)
        )
        for feeds, wanted in zip(calls, expected, strict=True):
            (found,) = model.run(feeds).values()
            np.testing.assert_allclose(found, wanted, 0, 2e-5 * np.abs(wanted).max())

    assert (fault := in_child(attempt)) is None, fault
