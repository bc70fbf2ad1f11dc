"""What a long-lived process needs of a GPU. Warming up and debugging are in the suite, under --device=cuda."""

import gc
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from gpus import needs_gpu
from onnx_models import from_text, normal
from processes import in_children
from programs import relative_error

import directrix

pytestmark = needs_gpu
needs_all_of_it = pytest.mark.skipif("PYTEST_XDIST_WORKER" in os.environ, reason="measures the whole GPU's memory")

W, X = normal(0, 1024, 1024) / 32, normal(1, 1100, 1024)
TEXT = "(float[n, 1024] x) => (float[n, 1024] y) { a = MatMul(x, w) y = MatMul(a, w) }"
LAYERS, EXPECTED = from_text(TEXT, w=W).SerializeToString(), X @ W @ W


def assert_right(y, start=0):
    assert relative_error(y, EXPECTED[start : start + len(y)]) < 1e-5


def warm():
    model = directrix.load(LAYERS, "cuda")
    model.warm_up()
    return model


def free_bytes():
    from cuda.bindings import driver

    gc.collect()
    return driver.cuMemGetInfo()[1]


def test_threads_keep_their_results_while_models_come_and_go():
    model = warm()
    compilations = model.compilations

    def calls(start):
        context, results = model.context(), []
        context.keep_on_device("y")
        for number in range(120):
            feeds = {"x": X[start : start + 1 + number // 4]}
            context.bind("x", feeds["x"])
            context.evaluate()
            results += context["y"], (model if number % 30 else warm()).run(feeds)["y"]
        return results

    with ThreadPoolExecutor(8) as pool:
        for start, results in enumerate(list(pool.map(calls, range(8)))):
            for kept, returned in zip(results[::2], results[1::2], strict=True):
                assert_right(kept.numpy(), start)
                assert_right(returned, start)
    assert model.compilations == compilations


def test_another_thread_may_wait_for_the_whole_gpu():
    torch, model = pytest.importorskip("torch"), warm()
    torch.cuda.synchronize()
    with ThreadPoolExecutor(1) as pool:
        calls = pool.submit(lambda: [model.run({"x": X[: 1 + number // 2]})["y"] for number in range(400)])
        while not calls.done():
            torch.cuda.synchronize()
    for y in calls.result():
        assert_right(y)


def test_no_call_compiles_after_the_command(tmp_path):
    (tmp_path / "model.onnx").write_bytes(LAYERS)
    subprocess.run([sys.executable, "-m", "directrix", "compile", tmp_path / "model.onnx", "--target=cuda"], check=True)
    model = directrix.load(LAYERS, "cuda")
    for rows in (1, 2, 100, 1100):
        assert_right(model.run({"x": X[:rows]})["y"])
    assert model.compilations == 0


def test_a_model_goes_to_a_new_process():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_right(pool.submit(warm().run, {"x": X[:5]}).result()["y"])


def test_a_forked_child_is_told_why_not_and_harms_nothing():
    model = warm()
    context, y = model.context(), np.zeros_like(X[:5])
    context.bind("x", X[:5])
    context.bind("y", y)
    calls = context.evaluate, lambda: model.run({"x": X[:5]}), model.context, warm

    def child():
        for call in calls:
            with pytest.raises(directrix.Error, match="does not survive a fork"):
                call()
        assert_right(directrix.load(LAYERS, threads=1).run({"x": X[:5]})["y"])

    for _ in range(2):
        y[:] = 0
        for call in calls:
            call()
        assert_right(y)
        assert in_children(child) == [0]


@needs_all_of_it
def test_contexts_share_one_copy_of_the_weights():
    model = warm()
    before, contexts = free_bytes(), [model.context() for _ in range(32)]
    with ThreadPoolExecutor(8) as pool:
        for results in pool.map(lambda context: context.run({"x": X[:1]}), contexts):
            assert_right(results["y"])
    assert before - free_bytes() < 8 * W.nbytes


@needs_all_of_it
@pytest.mark.parametrize(("kind", "count"), [("calls", 100_000), ("shapes", 1000), ("loads", 200)])
def test_memory_stays_flat(kind, count):
    context = warm().context()
    context.keep_on_device("y")

    def evaluate(rows):
        context.bind("x", X[:rows])
        context.evaluate()

    action = {
        "calls": lambda _: evaluate(3),
        "shapes": lambda number: [context.run({"x": X[: len(X) - number]}) for _ in range(2)],
        "loads": lambda _: [model.run({"x": X[:3]}) for model in [directrix.load(LAYERS, "cuda")] * 2],
    }[kind]
    free = []
    for numbers in (range(0, count, 10), range(count)):
        for number in numbers:
            action(number)
        free.append(free_bytes())
    assert free[0] - free[1] <= 2 * W.nbytes
