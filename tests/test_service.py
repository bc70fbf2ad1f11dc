"""What a long-lived process needs: threads, forks, pickling, flat memory and Ctrl-C."""

import ctypes
import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import tracemalloc
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import from_text, normal
from processes import in_children, limit_files, needs_fork, on_linux
from programs import relative_error

import directrix
from directrix.backends import host
from directrix.backends.cpu.jit import Library, llvm
from directrix.cli.files import write_outputs
from directrix.onnx.graphs import Graph
from directrix.runtime import variants, weights
from directrix.runtime.engine import thread_count

W, X = normal(0, 96, 80), normal(1, 5, 96)
LAYER = from_text("(float[n, 96] x) => (float[n, 80] y) { y = MatMul(x, w) }", w=W)
# It counts to `limit`, which it never reaches if that is negative.
COUNTER = from_text(
    """(int64 limit) => (int64 y) <int64 zero = {0}, int64 one = {1}, bool yes = {1}> {
        y = Loop("", yes, zero) <body = b (int64 i, bool c, int64 n) => (bool more, int64 next) {
            next = Add(n, one) done = Equal(next, limit) more = Not(done) }> }"""
)
STATEFUL = Path(__file__).parent / "mps" / "cases" / "stateful_initial_value.pte"


def check(model, x=X):
    assert relative_error(model.run({"x": x})["y"], x @ W) < 1e-6
    return model


def mappings():
    return Path("/proc/self/maps").read_text().splitlines()


def test_threads_share_one_copy_of_the_weights_and_keep_their_results():
    w = normal(0, 512, 512)
    model = directrix.load(from_text("(float[n, 512] x) => (float[n, 512] y) { y = MatMul(x, w) }", w=w), threads=2)
    model.warm_up()
    barrier = threading.Barrier(8)

    def calls(seed):
        context = model.context()
        barrier.wait()
        inputs = [normal(seed * 10 + at, 1 + at // 5, 512) for at in range(10)]
        return context, [(x, each.run({"x": x})["y"]) for x in inputs for each in (model, context)]

    tracemalloc.start()
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(calls, range(8)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2 * w.nbytes
    assert max(relative_error(y, x @ w) for _, pairs in results for x, y in pairs) < 1e-6


def test_python_runs_while_a_model_does():
    """The endless call could not be cancelled, nor the other one made, if it held the GIL."""
    model = directrix.load(COUNTER, threads=2)
    model.warm_up()
    context = model.context()
    with ThreadPoolExecutor(1) as pool:
        endless = pool.submit(context.run, {"limit": -1})
        assert [model.run({"limit": limit})["y"] for limit in range(1, 200)] == list(range(1, 200))
        while not endless.done():
            time.sleep(0.02)
            context.cancel()
    assert "cancelled" in str(endless.exception())


def test_a_pickled_model_carries_its_files_and_settings(tmp_path, device_name, monkeypatch):
    monkeypatch.setattr("directrix.runtime.files._KEPT_IN_MEMORY", 1000)
    onnx.save(pickle.loads(pickle.dumps(LAYER)), tmp_path / "model.onnx", save_as_external_data=True, location="data")
    model = check(directrix.load(tmp_path / "model.onnx", device_name, threads=3))
    data = pickle.dumps(model)
    assert len(data) < 1.1 * W.nbytes
    for name in ("model.onnx", "data"):
        (tmp_path / name).unlink()
    copy = check(pickle.loads(data))
    assert (copy.compilations, copy.device, copy.inputs, copy._engine.threads) == (0, model.device, model.inputs, 3)
    monkeypatch.setenv("DIRECTRIX_CACHE_DIR", str(tmp_path / "elsewhere"))
    assert check(pickle.loads(pickle.dumps(copy))).compilations == 1


def scaling_session(factor):
    registry, options = directrix.OperatorRegistry(), directrix.SessionOptions()
    schema = directrix.Schema("Scale", ["T"], ["T"], types={"T": [np.float32]}, attributes={"offset": float})
    registry.add_operator_set("custom", 1, [schema])
    registry.kernel("custom", "Scale")(lambda x, offset: x * factor + offset)
    options.operators = registry
    proto = from_text("(float[n] x) => (float[n] y) { s = custom.Scale<offset = 1.0>(x) y = Neg(s) }")
    return directrix.InferenceSession(proto.SerializeToString(), options)


def test_models_and_sessions_go_to_a_new_process():
    model, session = check(directrix.load(LAYER)), scaling_session(3)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert relative_error(pool.submit(model.run, {"x": X}).result()["y"], X @ W) < 1e-6
        assert pool.submit(session.run, None, {"x": [1, 2]}).result()[0].tolist() == [-4, -7]
        with pytest.raises(directrix.Error, match="no input 'z'"):
            pool.submit(model.run, {"z": X}).result()


def test_a_pickled_model_starts_its_state_afresh():
    model = directrix.load(STATEFUL)
    feeds = {port.name: np.ones(port.shape, port.dtype) for port in model.inputs}
    model.warm_up()
    first, second = (model.run(feeds)["output_0"] for _ in range(2))
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).run(feeds)["output_0"], first)


@needs_fork
@pytest.mark.parametrize("held", ["state", "compiler", "llvm"])
def test_a_fork_leaves_the_child_no_lock_that_another_thread_held(held):
    model = directrix.load(STATEFUL)
    lock = {"state": model._state_lock, "compiler": variants._compiling, "llvm": llvm.ffi.lib._lock}[held]
    is_held = threading.Event()

    def hold():
        with lock:
            is_held.set()
            time.sleep(0.2)

    threading.Thread(target=hold).start()
    is_held.wait()
    assert in_children(lambda: model.run({port.name: np.ones(port.shape, port.dtype) for port in model.inputs})) == [0]


V1 = {"cpu/job/cpu.cfs_period_us": "50000\n", "cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/\n", {}, 6),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 6),
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "6400000 100000\n"}, 6),
        ("0::/pod/a:b\n", {"pod/cpu.max": "300000 100000\n", "pod/a:b/cpu.max": "500000 100000\n"}, 3),
        ("3:cpuset:/\n2:cpu,cpuacct:/job\n0::/\n", V1 | {"cpu/job/cpu.cfs_quota_us": "200000\n"}, 4),
        ("2:cpu,cpuacct:/docker/unseen\n", V1 | {"cpu/cpu.cfs_quota_us": "200000\n"}, 2),
        (None, {}, 6),
    ],
)
def test_the_default_thread_count_follows_the_quota(membership, files, expected, tmp_path, monkeypatch):
    for name, text in (files | ({"membership": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    monkeypatch.setattr(host, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(host, "_CGROUPS", tmp_path)
    assert thread_count(None) == expected


@on_linux
def test_the_default_thread_count_follows_the_affinity_mask():
    def child():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        check(directrix.load(LAYER), normal(0, 3000, 96))
        assert threading.active_count() == 1

    assert in_children(child) == [0]


@on_linux
def test_idle_workers_sleep():
    check(directrix.load(LAYER, threads=3), normal(0, 3000, 96))
    workers = [Path(f"/proc/self/task/{each.native_id}") for each in threading.enumerate() if each.name == "directrix"]

    def activity():
        time.sleep(0.1)
        lines = (line for worker in workers for line in (worker / "status").read_text().splitlines())
        return [line for line in lines if line.startswith("State") or "ctxt_switches" in line]

    assert len(workers) >= 2
    assert any((first := activity()) == activity() and "running" not in str(first) for _ in range(20))


@on_linux
def test_workers_spin_for_about_a_millisecond_at_most():
    """In processor time, which other work on the machine does not stretch."""

    def child():
        model, x, spins = directrix.load(LAYER, threads=2), normal(0, 3000, 96), []
        for _ in range(11):
            model.run({"x": x})
            (worker,) = (each for each in threading.enumerate() if each.name == "directrix")
            before = time.clock_gettime(clock := time.pthread_getcpuclockid(worker.ident))
            time.sleep(0.03)
            spins.append(time.clock_gettime(clock) - before)
        assert np.median(spins) < 1.5e-3

    assert in_children(child) == [0]


@on_linux
def test_threads_that_share_a_core_waste_little_of_it():
    """A barrier that waited for a descheduled thread would make each kernel cost a whole time slice."""
    layers = " ".join(f"v{at + 1} = MatMul(v{at}, w)" for at in range(20))
    proto = from_text(f"(float[256, 256] v0) => (float[256, 256] v20) {{ {layers} }}", w=normal(0, 256, 256) / 16)

    def child():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        feeds, costs = {"v0": normal(1, 256, 256)}, []
        models = [directrix.load(proto, threads=threads) for threads in (1, 2)]
        for model in models * 7:
            start = time.process_time()
            for _ in range(10):
                model.run(feeds)
            costs.append(time.process_time() - start)
        assert np.median(np.divide(costs[3::2], costs[2::2])) < 1.5

    assert in_children(child) == [0]


def test_a_model_runs_where_no_more_threads_may_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    x = normal(0, 3000, 96)
    check(directrix.load(LAYER, threads=1), x)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    check(directrix.load(LAYER, threads=13), x)


def growth(action, count):
    """The bytes that Python and NumPy hold after `count` rounds, beyond what they held after a tenth as many."""
    tracemalloc.start()
    try:
        held = []
        for rounds in (range(count, count + count // 10), range(count)):
            for number in rounds:
                action(number)
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
        return held[1] - held[0]
    finally:
        tracemalloc.stop()


def test_memory_stays_flat_over_calls_and_shapes():
    model = directrix.load(from_text("(float[n] x) => (float[n] y) { y = Softmax(x) }"), threads=1)
    model.warm_up()
    x = normal(0, 1101)
    assert growth(lambda _: model.run({"x": x[:3]}), 100_000) < 10_000
    assert growth(lambda size: model.run({"x": x[: size + 1]}), 1000) < 10_000


def test_code_that_each_call_needs_for_itself_does_not_pile_up(monkeypatch):
    monkeypatch.setattr(variants, "_MOST_VARIANTS", 3)
    model = directrix.load(from_text("(float[] x) => (float[] y) { y = Neg(x) }"), threads=1)
    bound, x = model.context(), normal(0, 3)
    bound.bind("x", x)
    bound.bind("y", np.zeros_like(x))
    bound.evaluate()

    def libraries():
        gc.collect()
        return sum(type(each) is Library for each in gc.get_objects())

    before = libraries()
    for rank in range(2, 14):
        assert np.array_equal(model.run({"x": np.ones([1] * rank, "f")})["y"], -np.ones([1] * rank))
    assert model.compilations == 13
    assert libraries() <= before + 3
    x += 1
    bound.evaluate()
    np.testing.assert_array_equal(bound["y"], -x)


@on_linux
def test_a_dropped_model_takes_its_code_weights_and_files_with_it():
    data = LAYER.SerializeToString()
    check(directrix.load(data, threads=1))
    gc.collect()
    before = len(mappings()), len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    assert growth(lambda _: check(directrix.load(data, threads=1)), 200) < 50_000
    assert len(mappings()) < before[0] + 20
    assert len(os.listdir("/proc/self/fd")) <= before[1]  # noqa: PTH208


def test_a_dropped_model_does_not_wait_for_the_collector():
    check(directrix.load(LAYER))
    gc.disable()
    try:
        model = check(directrix.load(LAYER))
        engine = weakref.ref(model._engine)
        del model
        assert engine() is None
    finally:
        gc.enable()


def test_a_compiled_model_keeps_only_its_packed_weights(monkeypatch):
    def graphs():
        return sum(type(each) is Graph for each in gc.get_objects())

    monkeypatch.setattr(weights, "_WORTH_COLLECTING", 0)
    gc.collect()
    before, model = graphs(), directrix.load(LAYER)
    assert graphs() > before
    for x in (X, X[:2]):
        check(model, x)
        assert graphs() == before


def press_ctrl_c(times):
    """From another thread, and so only once the main one has let go of the GIL."""

    def press():
        for _ in range(times):
            time.sleep(0.2)
            os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=press).start()


@needs_fork
@pytest.mark.parametrize("way", ["run", "repeated", "bound"])
def test_ctrl_c_stops_an_endless_loop(way):
    def child():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        native = ctypes.pythonapi.PyOS_getsig(signal.SIGINT)
        model, limit = directrix.load(COUNTER), np.array(3)
        context = model.context()
        context.bind("limit", limit)
        context.bind("y", np.array(0))
        call = (
            context.evaluate if way == "bound" else lambda: model.run({"limit": limit if way != "run" else int(limit)})
        )
        call()
        limit[...] = -1
        press_ctrl_c(1)
        with pytest.raises(KeyboardInterrupt):
            call()
        assert model.run({"limit": 7})["y"] == 7
        assert ctypes.pythonapi.PyOS_getsig(signal.SIGINT) == native

    assert in_children(child) == [0]


@needs_fork
def test_a_programs_own_handler_gets_the_first_ctrl_c_to_itself():
    def child():
        model, presses = directrix.load(COUNTER), []
        model.warm_up()
        signal.signal(signal.SIGINT, lambda *_: presses.append(time.monotonic()))
        start = time.monotonic()
        press_ctrl_c(2)
        with pytest.raises(directrix.Error, match="cancelled"):
            model.run({"limit": -1})
        assert presses[-1] >= start + 0.4

    assert in_children(child) == [0]


def interrupt():
    signal.raise_signal(signal.SIGINT)


def interrupt_a_finalizer():
    weakref.finalize(set(), interrupt)
    for _ in range(500):  # The rest of a long compile.
        time.sleep(0.01)


@pytest.mark.parametrize(("reports", "action"), [(0, interrupt), (1, interrupt), (1, interrupt_a_finalizer)])
def test_ctrl_c_stops_a_compile_and_leaves_the_model_usable(reports, action):
    model, countdown = directrix.load(LAYER), iter(range(reports, -99, -1))
    model.on_progress(lambda *_: next(countdown) == 0 and action())
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            check(model)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert gc.isenabled()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(check, model).result().compilations == 1
    check(directrix.load(LAYER))


@needs_fork
@pytest.mark.parametrize("is_killed", [False, True])
def test_a_failed_write_leaves_the_output_file_as_it_was(is_killed, tmp_path):
    (output := tmp_path / "out.npz").write_bytes(b"earlier")

    def child():
        limit_files(1000, is_killed)
        with pytest.raises(directrix.Error, match="cannot write"):
            write_outputs(output, {"y": W})

    assert in_children(child) == [-signal.SIGXFSZ if is_killed else 0]
    assert output.read_bytes() == b"earlier"
    assert len(list(tmp_path.iterdir())) == 1 + is_killed


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and POSIX permissions")
def test_an_output_file_keeps_its_permissions_and_links(tmp_path):
    (output := tmp_path / "out.npz").touch(0o600)
    (link := tmp_path / "latest.npz").symlink_to(output)
    write_outputs(link, {"y": W})
    assert link.is_symlink() and output.stat().st_mode & 0o777 == 0o600
    np.testing.assert_array_equal(np.load(output)["y"], W)
