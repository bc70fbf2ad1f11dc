"""Models and contexts, as users call them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_models import from_text, normal, onnx_runtime
from processes import in_children, needs_fork
from programs import model_of, relative_error

import directrix
from directrix.ir.build import loop
from directrix.ops.elementwise import elementwise

W = normal(0, 96, 80)


def layer(device_name="cpu", **options):
    return directrix.load(
        from_text("(float[n, 96] x) => (float[n, 80] y) { p = MatMul(x, w) y = Relu(p) }", w=W), device_name, **options
    )


def check(model, rows, seed=1):
    x = normal(seed, rows, 96)
    assert relative_error(model.run({"x": x})["y"], np.maximum(x @ W, 0)) < 1e-6


def test_each_free_dimension_costs_at_most_one_more_compile(device_name):
    proto = from_text(
        """(float[batch, length, 32] x, float[?, ?] mask) => (float[batch, length, 32] y)
        <int64[4] split = {0, 0, 4, 8}, int64[2] middle = {1, 2}> {
            heads = Reshape(x, split)
            q = Transpose<perm = [0, 2, 1, 3]>(heads) k = Transpose<perm = [0, 2, 3, 1]>(heads)
            scores = MatMul(q, k) wide = Unsqueeze(mask, middle) masked = Add(scores, wide) weights = Softmax(masked)
            mixed = MatMul(weights, q) back = Transpose<perm = [0, 2, 1, 3]>(mixed)
            shape = Shape(x) y = Reshape(back, shape) }"""
    )
    model = directrix.load(proto, device_name)
    for batch, length in [(1, 5), (1, 9), (1, 1), (2, 2), (3, 70), (1, 33), (5, 1), (4, 4)]:
        feeds = {"x": normal(0, batch, length, 32), "mask": normal(1, batch, length)}
        assert relative_error(model.run(feeds)["y"], onnx_runtime(proto, feeds)[0]) < 1e-6
    assert model.compilations == 3


def test_inputs_that_set_sizes_become_symbols_and_axes_are_guarded(device_name):
    text = """(float[24] x, int64[2] shape, int64[1] axes) => (float[?] y) {
        r = Reshape(x, shape) y = ReduceMax<keepdims = 0>(r, axes) }"""
    model, x = directrix.load(from_text(text), device_name), normal(0, 24)
    for shape, axis, compilations in [((4, 6), 0, 1), ((2, 12), 0, 2), ((8, 3), 0, 2), ((8, 3), 1, 3), ((-1, 4), 1, 4)]:
        np.testing.assert_array_equal(
            model.run({"x": x, "shape": shape, "axes": [axis]})["y"], x.reshape(shape).max(axis)
        )
        assert model.compilations == compilations


def test_a_context_reads_bound_arrays_afresh_and_never_overwrites_its_results(device_name):
    context, x = layer(device_name).context(), normal(1, 7, 96)
    context.bind("x", x)
    context.evaluate()
    first, expected = context["y"], np.maximum(x @ W, 0)
    x *= -1
    context.evaluate()
    assert relative_error(first, expected) < 1e-6
    assert relative_error(context["y"], np.maximum(x @ W, 0)) < 1e-6
    context.clear()
    with pytest.raises(directrix.Error, match="no value yet"):
        context["y"]


@pytest.mark.parametrize("is_strided", [False, True])
def test_outputs_go_to_bound_memory(is_strided, device_name):
    context = layer(device_name).context()
    x, y = (np.zeros((7, width), np.float32, "F" if is_strided else "C") for width in (96, 80))
    context.bind("x", x)
    context.bind("y", y)
    for seed in range(4):
        x[...] = normal(seed, 7, 96)
        context.evaluate()
        assert context["y"] is y
        assert relative_error(y, np.maximum(x @ W, 0)) < 1e-6
        context.run({"x": normal(9, 300, 96)})


def test_an_output_may_overlap_an_input(device_name):
    context = directrix.load(
        from_text("(float[40, 40] x) => (float[40, 40] y) { y = Transpose(x) }"), device_name
    ).context()
    x = normal(0, 40, 40)
    original = x.copy()
    context.bind("x", x)
    context.bind("y", x)
    for expected in (original.T, original):
        context.evaluate()
        np.testing.assert_array_equal(x, expected)


def test_results_can_stay_on_the_device_and_feed_another_call(device_name):
    context = directrix.load(from_text("(float[3] x) => (float[3] y) { y = Add(x, x) }"), device_name).context()
    context.keep_on_device("y")
    context.bind("x", [1, 2, 3])
    for _ in range(2):
        context.evaluate()
        context.bind("x", context["y"])
    assert context["y"].numpy().tolist() == [4, 8, 12]
    if device_name == "cpu":
        assert np.from_dlpack(context["y"]).tolist() == [4, 8, 12]


def test_results_do_not_depend_on_the_thread_count():
    x = normal(1, 3000, 96)
    results = [layer(threads=threads).run({"x": x})["y"] for threads in (1, 2, 7)]
    np.testing.assert_array_equal(results[0], results[1])
    np.testing.assert_array_equal(results[0], results[2])


def test_concurrent_callers_share_one_model(device_name):
    model = layer(device_name, threads=3)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda seed: check(model, 200 + seed, seed), range(300)))
    assert model.compilations == 2


@needs_fork
def test_a_model_survives_a_fork_in_the_middle_of_a_call():
    model, stop, x = layer(threads=2), threading.Event(), normal(1, 2000, 96)
    expected = model.run({"x": x})["y"]

    def keep_busy():
        while not stop.is_set():
            model.run({"x": x})

    def child():
        assert all(np.array_equal(model.run({"x": x})["y"], expected) for _ in range(20))
        assert np.allclose(model.run({"x": x[:50]})["y"], expected[:50], atol=1e-5)
        assert any(thread.name == "directrix" for thread in threading.enumerate())

    with ThreadPoolExecutor(1) as pool:
        pool.submit(keep_busy)
        codes = in_children(child, 4)
        stop.set()
    assert codes == [0] * 4


def test_cancelling_ends_an_endless_loop(device):
    def endless(x):
        return loop(1 << 47, [x], lambda _, value: [elementwise(lambda element: element + 1, value)])

    context = model_of(endless, [normal(0, 4)], device).context()
    context.bind("x0", normal(0, 4))
    with ThreadPoolExecutor(1) as pool:
        evaluation = pool.submit(context.evaluate)
        while not evaluation.done():
            context.cancel()
            threading.Event().wait(0.01)
    with pytest.raises(directrix.Error, match="cancelled"):
        evaluation.result()


def test_bounds_computed_from_the_data_may_be_negative(device_name):
    text = """(float[9] x, float[4] bounds) => (float[?] y, int64[?] counted) <int64 one = {1}> {
        peaks = CumSum(bounds, zero) whole = Cast<to = 7>(peaks) a, b, c, d = Split<num_outputs = 4>(whole)
        y = Slice(x, a, b) first = Squeeze(c) last = Squeeze(d) counted = Range(first, last, one) }"""
    model, x = directrix.load(from_text(text, zero=np.int64(0)), device_name), normal(0, 9)
    for a, b, c, d in [(2, 5, 1, 4), (-4, -1, -3, 2), (-99, 3, -5, -2), (7, -7, 3, 0)]:
        results = model.run({"x": x, "bounds": np.diff([0, a, b, c, d]).tolist()})
        np.testing.assert_array_equal(results["y"], x[a:b])
        np.testing.assert_array_equal(results["counted"], np.arange(c, d))
    assert model.compilations == 1


def test_a_negative_size_from_the_data_is_an_error(device_name):
    text = """(float[1] n) => (float[?] y) {
        summed = CumSum(n, zero) size = Cast<to = 7>(summed) y = ConstantOfShape(size) }"""
    model = directrix.load(from_text(text, zero=np.int64(0)), device_name)
    assert model.run({"n": [3]})["y"].tolist() == [0, 0, 0]
    with pytest.raises(directrix.Error, match="negative"):
        model.run({"n": [-3]})


def test_a_repeated_call_sees_every_change_in_its_inputs(device_name):
    text = "(float[n] x, int64[1] at) => (float[n] y, float[1] z) { y = Neg(x)  z = Gather(x, at) }"
    model, base, first = directrix.load(from_text(text), device_name), np.arange(9, dtype=np.float32), np.array([0])
    model.run({"x": base[:4], "at": first})
    given = base[:4], base[2:6], base
    for x, results in [(x, model.run({"x": x, "at": first})) for x in given]:
        np.testing.assert_array_equal(results["y"], -x)
    for wrong, message in (({"at": np.array([9])}, "Gather"), ({"x": base.view(np.int32)}, "int32"), ({"w": 1}, "'w'")):
        model.run({"x": base, "at": first})
        with pytest.raises(directrix.Error, match=message):
            model.run({"x": base, "at": first} | wrong)
