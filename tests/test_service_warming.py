"""After `warm_up`, or with the cache that `compile` filled, no call compiles."""

import itertools
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx_models import from_text, normal, onnx_runtime

import directrix
from directrix.backends.cpu.target import host_instruction_sets

SIZES = (1, 2, 3, 32, 64)
ZIP_MAP = "y = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 5, 6]>(p)"

# Each model, with the shapes of its inputs for two free sizes.
MODELS = {
    "broadcast": (
        "(float[a, 4] x, float[b, 4] z) => (float[?, 4] y) { y = Add(x, z) }",
        lambda a, b: [{"x": (a, 4), "z": (b, 4)}] if a == b or 1 in (a, b) else [],
    ),
    "unnamed": (
        "(float[a, b] x, float[?, ?] z) => (float[?, ?] y) { y = MatMul(x, z) }",
        lambda a, b: [{"x": (a, b), "z": (b, c)} for c in (1, a, b, 5)],
    ),
    "squeezed": (
        "(float[a, b, 3] x) => (float[] y) { s = Squeeze(x) y = Neg(s) }",
        lambda a, b: [{"x": (a, b, 3)}],
    ),
    "branching on equal sizes": (
        """(float[a, b] x) => (float[?, ?] y) {
            rows = Shape<end = 1>(x) columns = Shape<start = 1>(x) same = Equal(rows, columns)
            y = If(same) <then_branch = t () => (float[?, ?] p) { p = Transpose(x) },
                          else_branch = e () => (float[?, ?] q) { q = Concat<axis = 0>(x, x) }> }""",
        lambda a, b: [{"x": (a, b)}],
    ),
    "stages": (
        """(float[a, b] x, float[b] z) => (float[?] y) <float zero = {0}, int64[1] flat = {-1}> {
            sum = Add(x, z) parts = SplitToSequence<axis = 0>(sum) joined = ConcatFromSequence<axis = 0>(parts)
            row = Reshape(joined, flat) text = Cast<to = 8>(row) back = Cast<to = 1>(text) y = Relu(back) }""",
        lambda a, b: [{"x": (a, b), "z": (b,)}],
    ),
}


def check_every_size(model, proto, shapes):
    before = model.compilations
    for a, b in itertools.product(SIZES, repeat=2):
        for each in shapes(a, b):
            feeds = {name: normal(at, *shape) for at, (name, shape) in enumerate(each.items())}
            np.testing.assert_allclose(model.run(feeds)["y"], onnx_runtime(proto, feeds)[0], atol=2e-5)
            assert model.compilations == before, each


@pytest.mark.parametrize("has_sample", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_no_call_compiles_after_warming_up(name, has_sample, device_name):
    proto, shapes = from_text(MODELS[name][0]), MODELS[name][1]
    samples = [{key: normal(0, *shape) for key, shape in shapes(1, 1)[0].items()}] * has_sample
    model = directrix.load(proto, device_name, 1)
    model.warm_up(*samples)
    check_every_size(model, proto, shapes)
    again = directrix.load(proto, device_name, 1)
    again.warm_up(*samples)
    assert again.compilations == 0


@pytest.mark.parametrize("name", ["broadcast", "stages"])
def test_the_command_compiles_ahead_for_a_stated_target(name, tmp_path):
    proto, shapes = from_text(MODELS[name][0]), MODELS[name][1]
    onnx.save(proto, tmp_path / "model.onnx")
    np.savez(tmp_path / "sample.npz", **{key: normal(0, *shape) for key, shape in shapes(2, 2)[0].items()})
    arguments = ["compile", "model.onnx", "--input", "sample.npz", "--target", f"cpu:{host_instruction_sets()[-1]}"]
    subprocess.run([sys.executable, "-m", "directrix", *arguments], cwd=tmp_path, check=True)
    check_every_size(directrix.load(proto, threads=1), proto, shapes)


def test_warming_up_from_a_full_cache_does_not_parse(monkeypatch):
    proto = from_text(MODELS["broadcast"][0])
    directrix.load(proto).compile()
    monkeypatch.delattr("directrix.loading.Source.parsed")
    model = directrix.load(proto)
    model.warm_up()
    assert model.run({"x": np.ones((3, 4), "f"), "z": np.ones((1, 4), "f")})["y"].sum() == 24


def test_a_sample_settles_ranks_and_axes_and_leaves_sizes_free(device_name):
    text = """(float[] x, int64[2] shape, int64[1] axes) => (float[?] y) {
        r = Reshape(x, shape) y = ReduceMax<keepdims = 0>(r, axes) }"""
    model = directrix.load(from_text(text), device_name)
    with pytest.raises(directrix.Error, match=r"no sample was given.*rank of 'x'"):
        model.warm_up()
    model.warm_up({"x": normal(0, 24), "shape": [4, 6], "axes": [1]})
    before = model.compilations
    for shape in (5, 7), (1, 9), (3, 3), (1, 1):
        x = normal(1, shape[0] * shape[1])
        assert np.array_equal(model.run({"x": x, "shape": shape, "axes": [1]})["y"], x.reshape(shape).max(1))
    assert model.compilations == before


def test_sizes_that_strides_do_not_bring_down_to_one():
    text = "(float[1, 1, n] x) => (float[] y) { p = MaxPool<kernel_shape = [1], strides = [256]>(x) y = Squeeze(p) }"
    model = directrix.load(from_text(text))
    model.warm_up()
    before = model.compilations
    assert [model.run({"x": normal(0, 1, 1, n)})["y"].shape for n in (9, 700)] == [(), (3,)]
    assert model.compilations == before


def test_made_up_axes_are_not_passed_off_as_warm():
    model = directrix.load(from_text("(float[n, 3] x, int64[1] axes) => (float[?, ?] y) { y = ReduceMax(x, axes) }"))
    with pytest.raises(directrix.Error, match=r"no sample.*values of its integer inputs"):
        model.warm_up()


def test_a_classifier_with_maps_for_results_warms_up_unaided(device_name):
    proto = from_text(f"(float[n, 3] x) => (seq(map(int64, float)) y) {{ p = Softmax(x) {ZIP_MAP} }}")
    proto.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 1))
    model = directrix.load(proto, device_name)
    model.warm_up()
    before = model.compilations
    for rows in SIZES:
        assert (
            model.run({"x": np.zeros((rows, 3), "f")})["y"] == [pytest.approx(dict.fromkeys((4, 5, 6), 1 / 3))] * rows
        )
    assert model.compilations == before


def test_fixed_dimensions_are_compiled_in():
    model = directrix.load(from_text(MODELS["unnamed"][0]))
    model.warm_up(dimensions={"a": 5})
    counts = [model.compilations]
    for rows in (5, 6):
        model.run({"x": normal(0, rows, 7), "z": normal(0, 7, 9)})
        counts.append(model.compilations)
    assert np.diff(counts).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.warm_up({"x": normal(0, 2, 3)}), "no value was given for the input 'z'"),
        (lambda model: model.warm_up({"x": normal(0, 2), "z": normal(0, 2)}), r"must be float32\[a, b\]"),
        (lambda model: model.warm_up({"x": normal(0, 2, 3), "z": normal(0, 2)}), "do not broadcast"),
        (lambda model: model.warm_up([1]), "given as a dict"),
        (lambda model: model.warm_up(dimensions={"c": 1}), "no free dimension 'c'"),
        (lambda model: model.compile("cuda:120"), "nothing here can run"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(directrix.Error, match=message):
        call(directrix.load(from_text(MODELS["stages"][0])))
