"""What a long-lived process sees: its memory over time, its idle workers, and its speed beside another process.

    python benchmarks/service.py [memory] [calls] [idle] [sharing] [--model FILE]

It reads /proc, so it needs Linux. All but `memory` need a quiet machine, and the last two at least two cores.
"""

from __future__ import annotations

import argparse
import gc
import mmap
import multiprocessing
import os
import statistics
import tempfile
import threading
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from timing import print_header, print_row

import directrix
from directrix.runtime.samples import made_up

DIGITS = Path(__file__).parents[1] / "examples" / "digits.onnx"
SECONDS = 4


def from_text(graph: str, **weights: np.ndarray) -> bytes:
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> graph {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    return model.SerializeToString()


def layer(seed: int) -> bytes:
    weights = np.random.default_rng(seed).random((256, 256), np.float32)
    return from_text("(float[n, 256] x) => (float[n, 256] y) { p = MatMul(x, w) y = Softmax(p) }", w=weights)


def call_of(source: Path) -> Callable[[], object]:
    model = directrix.load(source)
    feeds = {port.name: made_up(port, {"n": 64}) for port in model.inputs if port.required}
    model.run(feeds)
    return lambda: model.run(feeds)


def resident_megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6


def memory(_: Path) -> None:
    model, x = directrix.load(same := layer(0), threads=1), np.ones((1000, 256), np.float32)
    model.warm_up()
    trials: dict[str, tuple[int, Callable[[int], object]]] = {
        "calls": (100_000, lambda _: model.run({"x": x[:1]})),
        "shapes": (1000, lambda at: model.run({"x": x[: 1 + at * 377 % 1000]})),
        "loads from the cache, each dropped": (200, lambda _: directrix.load(same, threads=1).run({"x": x[:4]})),
        "loads that compile, each dropped": (
            200,
            lambda at: directrix.load(layer(at + 1), threads=1).run({"x": x[:4]}),
        ),
    }
    print_header("Resident MB over", "after a tenth", "after half", "after all")
    for name, (count, action) in trials.items():
        readings = []
        for at in range(count):
            action(at)
            if at + 1 in (count // 10, count // 2, count):
                readings.append(f"{resident_megabytes():.1f}")
        print_row([f"{count:,} {name}", *readings])


def calls(_: Path) -> None:
    """Code with a loop costs the main thread more, as it watches for Ctrl-C."""
    graphs = {
        "Neg": "(float[4] x) => (float[4] y) { y = Neg(x) }",
        "Loop of two rounds": """(float[4] x) => (float[4] y) <int64 rounds = {2}> { y = Loop(rounds, "", x)
            <body = b (int64 i, bool c, float[4] v) => (bool d, float[4] w) { d = Identity(c) w = Neg(v) }> }""",
    }
    print_header("Smallest call", "`run`, us", "bound, us")
    for name, graph in graphs.items():
        model, feeds = directrix.load(from_text(graph)), {"x": np.ones(4, np.float32)}
        context = model.context()
        context.bind("x", feeds["x"])
        context.bind("y", np.ones(4, np.float32))
        ways = ("model.run(feeds)", "context.evaluate()")
        names = {"model": model, "feeds": feeds, "context": context}
        print_row([name, *(min(timeit.repeat(way, number=1000, repeat=50, globals=names)) * 1e3 for way in ways)])


def idle(source: Path) -> None:
    call = call_of(source)
    clocks = [time.pthread_getcpuclockid(each.ident) for each in threading.enumerate() if each.name == "directrix"]

    def spent_in(seconds: float) -> float:
        before = sum(map(time.clock_gettime, clocks))
        time.sleep(seconds)
        return 1e3 * (sum(map(time.clock_gettime, clocks)) - before) / len(clocks)

    spins = []
    for _ in range(50):
        call()
        spins.append(spent_in(0.02))
    print_header("Workers", "each spins after a call, median ms", "at most", "in the next second")
    print_row([len(clocks), statistics.median(spins), max(spins), spent_in(1)])


def calls_per_second(source: Path, barrier: threading.Barrier) -> float:
    call = call_of(source)
    barrier.wait()
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < SECONDS:
        call()
        count += 1
    return count / elapsed


def sharing(source: Path) -> None:
    spawn = multiprocessing.get_context("spawn")

    def rates(count: int) -> list[float]:
        with spawn.Manager() as manager, ProcessPoolExecutor(count, spawn) as pool:
            return list(pool.map(calls_per_second, [source] * count, [manager.Barrier(count)] * count))

    (alone,), together = rates(1), rates(2)
    print_header("Model", "calls a second, alone", "kept by one of two processes", "and by the other")
    print_row([source.name, f"{alone:.0f}", *(f"{rate / alone:.0%}" for rate in together)])


def main() -> None:
    parts = {part.__name__: part for part in (memory, calls, idle, sharing)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--model", type=Path, default=DIGITS, help="for idle and sharing")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DIRECTRIX_CACHE_DIR"] = folder
        for name in arguments.parts or parts:
            parts[name](arguments.model)
            print()


if __name__ == "__main__":
    main()
