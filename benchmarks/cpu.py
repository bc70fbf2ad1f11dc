"""Whole models on the CPU, beside ONNX Runtime and OpenVINO. It fetches or exports them on first use."""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import floors
import numpy as np
import onnx
import onnxruntime
import openvino
from chart import bars
from models import FOLDER, WORKLOADS, Feeds, phonemes, pictures, tokens
from timing import geometric_mean, medians, print_header, print_row, relative_error

import directrix
from directrix.backends.cpu import rates

MODELS = [
    *("resnet18", "resnet50", "resnet50-batch16", "mobilenetv2", "vit", "bert", "whisper-encoder", "gpt2"),
    *("minilm", "minilm-16", "minilm-int8", "minilm-int8-16", "piper"),
]
HALF_MODELS = ["resnet18", "resnet50", "mobilenetv2", "vit", "bert", "minilm", "minilm-16"]
MORE_MODELS = ["convnext", "detr", "whisper-decoder", "swin", "segformer", "deeplab"]
# Nothing was tuned on these: one each for pictures, text and sound.
OTHER_MODELS = ["mobilenetv1", "distilbert", "hifigan"]
TOLERANCE = 1e-4
_RUNTIMES = {
    "Directrix": "import directrix; directrix.load(sys.argv[1]).run(feeds)",
    "ONNX Runtime": "import onnxruntime; onnxruntime.InferenceSession(sys.argv[1]).run(None, feeds)",
}
_PROCESS = """
import sys, numpy
feeds = dict(numpy.load(sys.argv[2]))
{}
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")), flush=True)
"""


def contenders(path: Path, feeds: list[Feeds], threads: int, precision: str = "full") -> dict:
    """Each call runs the model on all of `feeds`, and gives the first output of the last."""
    ours = directrix.load(path, threads=threads, precision=precision)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    core = openvino.Core()
    network = core.read_model(path)
    if len(feeds) == 1:
        network.reshape({name: list(array.shape) for name, array in feeds[0].items()})
    hint = "bf16" if precision == "half" else "f32"
    settings = {"INFERENCE_PRECISION_HINT": hint, "INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return {
        "directrix": lambda: [next(iter(ours.run(each).values())) for each in feeds][-1],
        "onnxruntime": lambda: [session.run(None, each)[0] for each in feeds][-1],
        "openvino": lambda: [request.infer(each, share_inputs=True, share_outputs=True)[0] for each in feeds][-1],
    }


def compare(arguments: argparse.Namespace, cases: dict[str, tuple[str, list[Feeds]]]) -> dict[str, float]:
    """Prints the table for `cases`, each a workload and its inputs, and gives their ratios to the faster peer."""
    peak, bandwidth = rates.peak_flops(arguments.threads), rates.bandwidth(arguments.threads)
    print(f"{arguments.threads} threads, {peak / 1e9:.0f} GFLOP/s, {bandwidth / 1e9:.0f} GB/s; medians in ms\n")
    print_header("model", "Directrix", "ONNX Runtime", "OpenVINO", "direct floor", "vs faster peer", "error")
    ratios = {}
    for title, (name, feeds) in cases.items():
        path = WORKLOADS[name].path(arguments.folder)
        calls = contenders(path, feeds, arguments.threads)
        expected = calls["onnxruntime"]()
        error = relative_error(calls["directrix"](), expected)
        # Quantized models and Piper magnify a last-place difference so much that the peers disagree too.
        if not error <= max(TOLERANCE, 2 * relative_error(calls["openvino"](), expected)):
            sys.exit(f"{title} differs from ONNX Runtime by {error:.1e}")
        ours, *peers = medians(calls, arguments.rounds, 0.25).values()
        work = floors.model_work(path, feeds[0]) if len(feeds) == 1 else None
        floor = 1000 * max(work[0] / peak, work[1] / bandwidth) if work else ""
        ratios[title] = min(peers) / ours
        print_row([title, *(1000 * each for each in (ours, *peers)), floor, f"{ratios[title]:.2f}", f"{error:.0e}"])
    print_row(["geometric mean", *[""] * 4, geometric_mean(list(ratios.values())), ""])
    return ratios


def _as_listed(names: list[str]) -> dict[str, tuple[str, list[Feeds]]]:
    return {name: (name, [WORKLOADS[name].feeds()]) for name in names}


def _stream(seed: int, count: int, longest: int, largest_batch: int) -> list[Feeds]:
    generator = np.random.default_rng(seed)
    return [tokens(generator.integers(4, longest), generator.integers(1, largest_batch + 1)) for _ in range(count)]


def speed(arguments: argparse.Namespace) -> None:
    cases = _as_listed(arguments.models or MODELS)
    if not arguments.models:
        cases["minilm, 12 mixed shapes"] = "minilm", _stream(0, 12, 128, 4)
    ratios = compare(arguments, cases)
    if arguments.chart:
        title = f"Speed against the faster of ONNX Runtime and OpenVINO, {arguments.threads} threads"
        arguments.chart.write_text(bars(title, ratios), encoding="utf-8")


def more(arguments: argparse.Namespace) -> None:
    compare(arguments, _as_listed(MORE_MODELS))


def others(arguments: argparse.Namespace) -> None:
    """Models that nothing was tuned on, and shapes drawn anew in each run."""
    cases, generator = _as_listed(OTHER_MODELS), np.random.default_rng()
    for feeds in _stream(int(generator.integers(1 << 30)), 2, 400, 6):
        cases["minilm {} x {}".format(*feeds["input_ids"].shape)] = "minilm", [feeds]
    height, width, count = generator.integers((200, 200, 10), (500, 500, 120))
    cases[f"detr {height} x {width}"] = "detr", [pictures(1, height, width)]
    cases[f"piper {2 * count}"] = "piper", [phonemes(int(count))]
    compare(arguments, cases)


def half(arguments: argparse.Namespace) -> None:
    print(f"{arguments.threads} threads; medians in ms, and errors against float32\n")
    print_header("model", "Directrix, half", "OpenVINO, bf16", "ratio", "error", "OpenVINO's error")
    ratios = []
    for name, (_, feeds) in _as_listed(arguments.models or HALF_MODELS).items():
        calls = contenders(WORKLOADS[name].path(arguments.folder), feeds, arguments.threads, "half")
        exact = calls.pop("onnxruntime")()
        errors = [f"{relative_error(call(), exact):.1e}" for call in calls.values()]
        ours, theirs = medians(calls, arguments.rounds, 0.25).values()
        ratios.append(theirs / ours)
        print_row([name, 1000 * ours, 1000 * theirs, f"{ratios[-1]:.2f}", *errors])
    print_row(["geometric mean", "", "", geometric_mean(ratios), "", ""])


def _interfaces(path: Path, feeds: Feeds, arguments: argparse.Namespace) -> dict[str, float]:
    """The seconds of a call through each, for a model with one input and one output."""
    model, ours, theirs = directrix.load(path), directrix.InferenceSession(path), onnxruntime.InferenceSession(path)
    context = model.context()
    for name, array in (feeds | model.run(feeds)).items():
        context.bind(name, array)
    interfaces = {
        "Model.run": lambda: model.run(feeds),
        "a bound context": context.evaluate,
        "directrix.InferenceSession": lambda: ours.run(None, feeds),
        "ONNX Runtime": lambda: theirs.run(None, feeds),
    }
    times = medians(interfaces, arguments.rounds, 0.1)
    printed = subprocess.check_output([sys.executable, "-m", "directrix", "bench", path], text=True)
    return {"directrix bench": float(re.search(r"median +(\S+) ms", printed)[1]) / 1000, **times}


def calls(arguments: argparse.Namespace) -> None:
    """The smallest call and a small network, through each interface."""
    text = '<ir_version: 9, opset_import: ["": 19]> g (float[8] x) => (float[8] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), path := Path(os.environ["DIRECTRIX_CACHE_DIR"], "relu.onnx"))
    smallest = _interfaces(path, {"x": np.ones(8, np.float32)}, arguments)
    network = _interfaces(WORKLOADS["mobilenetv2"].path(arguments.folder), pictures(), arguments)
    print_header("interface", "ReLU of 8 floats, us", "mobilenetv2, ms")
    for name, seconds in smallest.items():
        print_row([name, 1e6 * seconds, 1e3 * network[name]])


def _first_result(statement: str, path: Path, folder: str) -> tuple[float, float]:
    """Seconds from the start of a process to its result, and its peak memory in MB."""
    command = [sys.executable, "-c", _PROCESS.format(statement), path, Path(folder, "feeds.npz")]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"DIRECTRIX_CACHE_DIR": folder}) as process:
        kilobytes = int(process.stdout.readline())
        return time.perf_counter() - start, kilobytes / 1000


def startup(arguments: argparse.Namespace) -> None:
    print("From the start of a process to its first result\n")
    print_header("model", "empty cache, s", "full cache, s", "ONNX Runtime, s", "peak, MB", "ONNX Runtime's, MB")
    for name in arguments.models or ("resnet50", "mobilenetv2", "bert", "minilm"):
        with tempfile.TemporaryDirectory() as folder:
            path = WORKLOADS[name].path(arguments.folder)
            np.savez(Path(folder, "feeds.npz"), **WORKLOADS[name].feeds())
            cold, _ = _first_result(_RUNTIMES["Directrix"], path, folder)
            runs = [[_first_result(statement, path, folder) for statement in _RUNTIMES.values()] for _ in range(3)]
            print_row([name, cold, *np.median(runs, 0).T.ravel().tolist()])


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
    parts = {part.__name__: part for part in (speed, more, others, half, calls, startup, shapes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--models", nargs="+", choices=WORKLOADS)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="an SVG file for the ratios of the part called speed")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="where exported models are kept")
    arguments = parser.parse_args()
    for part in arguments.parts:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["DIRECTRIX_CACHE_DIR"] = cache
            parts[part](arguments)
        print()


if __name__ == "__main__":
    main()
