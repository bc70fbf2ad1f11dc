"""Whole models on the CPU, beside ONNX Runtime and OpenVINO. It fetches or exports them on first use."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import floors
import numpy as np
import onnxruntime
import openvino
from models import FOLDER, WORKLOADS, tokens
from timing import geometric_mean, medians, print_header, print_row, relative_error

import directrix
from directrix.backends.cpu import rates

TOLERANCE = 1e-4
_START = """
import sys, time, numpy
feeds = dict(numpy.load(sys.argv[2]))
start = time.perf_counter()
import directrix
model = directrix.load(sys.argv[1])
model.run(feeds)
print(time.perf_counter() - start, model.compilations)
"""


def contenders(path: Path, feeds: dict[str, np.ndarray], threads: int) -> dict:
    ours = directrix.load(path, threads=threads)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    core = openvino.Core()
    network = core.read_model(path)
    network.reshape({name: list(array.shape) for name, array in feeds.items()})
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return {
        "directrix": lambda: next(iter(ours.run(feeds).values())),
        "onnxruntime": lambda: session.run(None, feeds)[0],
        "openvino": lambda: request.infer(feeds, share_inputs=True)[0],
    }


def speed(arguments: argparse.Namespace) -> None:
    peak, bandwidth = rates.peak_flops(arguments.threads), rates.bandwidth(arguments.threads)
    print(f"{arguments.threads} threads, {peak / 1e9:.0f} GFLOP/s, {bandwidth / 1e9:.0f} GB/s; medians in ms\n")
    print_header(
        "model", "Directrix", "ONNX Runtime", "OpenVINO", "floor", "vs ONNX Runtime", "vs faster peer", "error"
    )
    ratios = []
    for name in arguments.models:
        path, feeds = WORKLOADS[name].path(arguments.folder), WORKLOADS[name].feeds()
        operations, nbytes = floors.model_work(path, feeds)
        calls = contenders(path, feeds, arguments.threads)
        error = relative_error(calls["directrix"](), calls["onnxruntime"]())
        if not error <= TOLERANCE:
            sys.exit(f"{name} differs from ONNX Runtime by {error:.1e}")
        ours, *peers = medians(calls, arguments.rounds, 0.4).values()
        ratios.append((peers[0] / ours, min(peers) / ours))
        times = (ours, *peers, max(operations / peak, nbytes / bandwidth))
        print_row(
            [name, *(1000 * seconds for seconds in times), *(f"{ratio:.2f}" for ratio in ratios[-1]), f"{error:.0e}"]
        )
    print_row(["geometric mean", *[""] * 4, *map(geometric_mean, zip(*ratios, strict=True)), ""])


def startup(arguments: argparse.Namespace) -> None:
    print("Seconds from importing Directrix to the first result, in a new process\n")
    print_header("model", "empty cache", "full cache", "compiles with a full cache")
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            np.savez(Path(folder, "feeds.npz"), **WORKLOADS[name].feeds())
            command = [sys.executable, "-c", _START, WORKLOADS[name].path(arguments.folder), Path(folder, "feeds.npz")]
            environment = os.environ | {"DIRECTRIX_CACHE_DIR": folder}
            cold, warm = (subprocess.check_output(command, env=environment, text=True).split() for _ in range(2))
            print_row([name, float(cold[0]), float(warm[0]), warm[1]])


def shapes(arguments: argparse.Namespace) -> None:
    """MiniLM on a stream of sizes."""
    path, generator = WORKLOADS["minilm"].path(arguments.folder), np.random.default_rng(0)

    def fresh() -> directrix.Model:
        os.environ["DIRECTRIX_CACHE_DIR"] = tempfile.mkdtemp(dir=os.environ["DIRECTRIX_CACHE_DIR"])
        return directrix.load(path, threads=arguments.threads)

    model, slowdowns = fresh(), []
    for number in generator.choice(8 * 125, 100, replace=False):
        feeds, compilations, times = tokens(4 + number // 8, 1 + number % 8), model.compilations, []
        for _ in range(4):
            start = time.perf_counter()
            model.run(feeds)
            times.append(time.perf_counter() - start)
        if model.compilations == compilations:
            slowdowns.append(times[0] / np.median(times[1:]))
    print(f"100 shapes took {model.compilations} compiles. A first call over a repeated one: median ", end="")
    print(f"{np.median(slowdowns):.2f}, 95th percentile {np.percentile(slowdowns, 95):.2f}\n")
    print_header("batch x tokens", "specialised, ms", "size-generic, ms", "ratio")
    for batch, length in [(1, 7), (1, 16), (1, 37), (1, 128), (3, 50), (8, 101)]:
        feeds, exact = tokens(length, batch), fresh()
        calls = {"exact": lambda: exact.run(feeds), "generic": lambda: model.run(feeds)}  # noqa: B023
        special, generic = medians(calls, 3 * arguments.rounds, 0.1, pause=0).values()
        print_row([f"{batch} x {length}", 1000 * special, 1000 * generic, f"{generic / special:.2f}"])


def main() -> None:
    parts = {"speed": speed, "startup": startup, "shapes": shapes}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--models", nargs="+", choices=WORKLOADS, default=list(WORKLOADS)[:6])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--folder", type=Path, default=FOLDER, help="where exported models are kept")
    arguments = parser.parse_args()
    for part in arguments.parts:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["DIRECTRIX_CACHE_DIR"] = cache
            parts[part](arguments)
        print()


if __name__ == "__main__":
    main()
