"""Models and operators on a GPU beside PyTorch, with inputs and outputs on the device. It exports what it needs."""

from __future__ import annotations

import argparse
import copy
import os
import subprocess
import sys
import tempfile
import timeit
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import torch
from models import FOLDER, WORKLOADS, Workload, decoder, pictures, tokens
from timing import geometric_mean, medians, print_header, print_row, relative_error

import directrix

TOLERANCE = 1e-4

# PyTorch 2.11's best milliseconds in float16 on an H100, by batch: eager as a CUDA graph, or as `--compiled` runs it.
RECORDED = {
    "resnet50": {1: 0.450, 32: 1.65},
    "mobilenetv2": {1: 0.321, 32: 0.854},
    "vit": {1: 0.622, 32: 3.29},
    "bert": {1: 0.530, 32: 2.68},
    "minilm-export": {1: 0.206, 32: 0.714},
}
# The tiles were fitted to the times of the models above, and not of these.
UNTUNED = (
    WORKLOADS["convnext"],
    Workload("regnet", pictures, "RegNetForImageClassification", (("num_labels", 1000),)),
    Workload("gpt2-prompt", lambda: tokens(128), "GPT2Model", (("use_cache", False),)),
)
MODELS = {name: WORKLOADS[name] for name in RECORDED} | {workload.name: workload for workload in UNTUNED}
DECODER = decoder("gpt2-seeded", "GPT2LMHeadModel", 12, 12, 64)

_SQUARE, _TABLE = "float[8192, 8192]", "float[1000, 64] a, float[50000, 64] b"
# The inputs, ONNX nodes from them to y, and the same in PyTorch. Integers index the first input's rows.
OPERATORS = {
    "copy": (f"{_SQUARE} a", "y = Identity(a)", torch.clone),
    "relu": (f"{_SQUARE} a", "y = Relu(a)", torch.relu),
    "transpose": (f"{_SQUARE} a", "y = Transpose(a)", lambda a: a.T.contiguous()),
    "mean of rows": (f"{_SQUARE} a", "y = ReduceMean<axes = [1]>(a)", lambda a: a.mean(1, True)),
    "mean of columns": (f"{_SQUARE} a", "y = ReduceMean<axes = [0]>(a)", lambda a: a.mean(0, True)),
    "softmax along rows": (f"{_SQUARE} a", "y = Softmax(a)", lambda a: a.softmax(1)),
    "softmax down columns": (f"{_SQUARE} a", "y = Softmax<axis = 0>(a)", lambda a: a.softmax(0)),
    "layer norm": (
        f"{_SQUARE} a, float[8192] b",
        "y = LayerNormalization(a, b)",
        lambda a, b: torch.layer_norm(a, b.shape, b),
    ),
    "GEMM, float16": ("float16[8192, 8192] a, float16[8192, 8192] b", "y = MatMul(a, b)", torch.matmul),
    "scatter-add of rows": (
        f"{_TABLE}, int64[50000, 1] c",
        'y = ScatterND<reduction = "add">(a, c, b)',
        lambda a, b, c: a.index_add(0, c[:, 0], b),
    ),
    "scatter-add of elements": (
        f"{_TABLE}, int64[50000, 64] c",
        'y = ScatterElements<reduction = "add">(a, c, b)',
        lambda a, b, c: a.scatter_add(0, c, b),
    ),
}

FIRST_RESULT = """
import sys, time, numpy
feeds = dict(numpy.load(sys.argv[2]))
start = time.perf_counter()
import directrix
directrix.load(sys.argv[1], "cuda").run(feeds)
print(time.perf_counter() - start)
"""


class Case(NamedTuple):
    name: str
    batch: int
    is_half: bool
    folder: Path

    def feeds(self) -> dict[str, np.ndarray]:
        return tokens(128, self.batch) if "input_ids" in MODELS[self.name].feeds() else pictures(self.batch)

    def path(self) -> Path:
        name = f"{self.name}-fixed{self.batch}"
        fixed = replace(MODELS[self.name], name=name, feeds=self.feeds, free_sizes={}, example=None)
        return fixed.path(self.folder, self.is_half)


@cache
def _module(name: str) -> torch.nn.Module:
    return MODELS[name].module().cuda()


def _typed(arrays: dict[str, np.ndarray], is_half: bool) -> dict[str, np.ndarray]:
    return {key: x.astype(np.float16) if is_half and x.dtype.kind == "f" else x for key, x in arrays.items()}


def _bound(model: directrix.Model, tensors: dict[str, torch.Tensor]):
    context = model.context()
    for name, tensor in tensors.items():
        context.bind(name, tensor)
    return context.evaluate


def _milliseconds(calls: dict) -> list[float]:
    return [1000 * seconds for seconds in medians(calls, 3, 0.05, pause=0.02).values()]


def _on_device(arrays: dict[str, np.ndarray]) -> dict[str, torch.Tensor]:
    return {key: torch.from_numpy(array).cuda() for key, array in arrays.items()}


def _synchronized(call):
    def run() -> None:
        call()
        torch.cuda.synchronize()

    return run


def _as_graph(module, inputs):
    for _ in range(2):
        module(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        module(*inputs)
    # The graph does not keep what it reads alive.
    return _synchronized(lambda held=(module, inputs): graph.replay())


def _compiled(module, inputs):
    torch.compiler.reset()
    inputs = [x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x for x in inputs]
    module = copy.deepcopy(module).to(memory_format=torch.channels_last)
    options = {"max_autotune": True, "coordinate_descent_tuning": True, "freezing": True}
    with torch._inductor.config.patch(options):
        return _as_graph(torch.compile(module, dynamic=False), inputs)


def startup(cases: list[Case]) -> None:
    print("Seconds from importing Directrix to the first result, in a new process\n")
    print_header("model", "empty cache", "full cache")
    for case in cases:
        with tempfile.NamedTemporaryFile(suffix=".npz") as feeds:
            np.savez(feeds.name, **_typed(case.feeds(), case.is_half))
            command = [sys.executable, "-c", FIRST_RESULT, case.path(), feeds.name]
            print_row([case.name, *(float(subprocess.check_output(command)) for _ in range(2))])


@torch.no_grad()
def compare(case: Case, compiles: bool) -> tuple[float | None, bool]:
    """The ratio to the recorded time, if there is one, and whether the result is accurate enough."""
    dtype, on_host = torch.float16 if case.is_half else torch.float32, _typed(case.feeds(), case.is_half)
    expected = _module(case.name)(*_on_device(case.feeds()).values()).cpu()
    module, inputs = copy.deepcopy(_module(case.name)).to(dtype), _on_device(on_host)
    model, output = directrix.load(case.path(), "cuda"), torch.empty(expected.shape, dtype=dtype, device="cuda")
    calls = {
        "directrix": _bound(model, inputs | {"output": output}),
        "from the host": partial(model.run, on_host),
        "graph": _as_graph(module, list(inputs.values())),
    }
    if compiles:
        calls["compiled"] = _compiled(module, list(inputs.values()))
    times = _milliseconds(calls)
    error, peer_error = (relative_error(found.float().cpu(), expected) for found in (output, module(*inputs.values())))
    recorded = RECORDED.get(case.name, {}).get(case.batch) if case.is_half else None
    ratio = recorded / times[0] if recorded else None
    peers = *times[2:], *([] if compiles else [""]), recorded or "", ratio or ""
    kind = str(dtype).removeprefix("torch.")
    print_row([case.name, kind, case.batch, *times[:2], *peers, f"{error:.1e}", f"{peer_error:.1e}"])
    return ratio, error <= (2 * peer_error if case.is_half else TOLERANCE)


def _decoder(folder: Path) -> Path:
    return DECODER.path(folder, True)


def _free_minilm(folder: Path) -> Path:
    return WORKLOADS["minilm-export"].path(folder, True)


@torch.no_grad()
def changing_inputs(folder: Path) -> bool:
    """MiniLM's architecture in float16, on new tensors in each call."""
    model, generator = directrix.load(_free_minilm(folder), "cuda"), np.random.default_rng(0)
    module = copy.deepcopy(_module("minilm-export")).half()
    context = model.context()
    context.keep_on_device("output")

    def on_device(length: int, batch: int = 1) -> dict[str, torch.Tensor]:
        return _on_device(tokens(length, batch))

    def ours(inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        for key, value in inputs.items():
            context.bind(key, value)
        context.evaluate()
        return torch.from_dlpack(context["output"])

    for batch, length in [(1, 128), (2, 50)]:
        ours(on_device(length, batch))
    compilations = model.compilations
    streams = {
        "1 x 128, new addresses": [on_device(128) for _ in range(200)],
        "100 shapes, each new": [on_device(8 + n // 4, 1 + n % 4) for n in generator.permutation(480)[:100].tolist()],
        "16 shapes in turn": [on_device(8 + 8 * (n % 16)) for n in range(200)],
    }
    print_header("MiniLM, float16", "Directrix", "PyTorch eager", "compiles")
    for name, stream in streams.items():
        calls = {"ours": ours, "eager": lambda inputs: _synchronized(lambda: module(*inputs.values()))()}
        times = [
            np.median([timeit.timeit(partial(call, inputs), number=1) for inputs in stream]) for call in calls.values()
        ]
        print_row([name, *(1000 * float(seconds) for seconds in times), model.compilations - compilations])
    return all(
        relative_error(ours(stream[3]).cpu(), module(*stream[3].values()).cpu()) < 5e-3 for stream in streams.values()
    )


@torch.no_grad()
def decoding(folder: Path) -> bool:
    """GPT-2 in float16 on one token after 127, with its cache on the device."""
    module, inputs = DECODER.module().cuda().half(), _on_device(_typed(DECODER.feeds(), True))
    model, expected = directrix.load(_decoder(folder), "cuda"), module(*inputs.values())
    outputs = {
        port.name: torch.empty_like(x, memory_format=torch.contiguous_format)
        for port, x in zip(model.outputs, expected, strict=True)
    }
    calls = {"ours": _bound(model, inputs | outputs), "eager": _synchronized(lambda: module(*inputs.values()))}
    print_header("float16", "Directrix", "PyTorch eager")
    print_row(["GPT-2, one token", *_milliseconds(calls)])
    return relative_error(outputs["output"].float().cpu(), expected[0].float().cpu()) < 1e-2


def operator(name: str) -> bool:
    declared, nodes, peer = OPERATORS[name]
    text = f'<ir_version: 9, opset_import: ["": 17]> g ({declared}) => ({declared.partition("[")[0]}[] y) {{ {nodes} }}'
    model, generator = directrix.load(onnx.parser.parse_model(text), "cuda"), np.random.default_rng(0)

    def sample(port) -> np.ndarray:
        if port.dtype.kind == "i":
            return generator.integers(model.inputs[0].shape[0], size=port.shape)
        return generator.standard_normal(port.shape, np.float32).astype(port.dtype)

    inputs = _on_device({port.name: sample(port) for port in model.inputs})
    expected = peer(*inputs.values())
    output = torch.empty_like(expected)
    calls = {"ours": _bound(model, inputs | {"y": output}), "peer": _synchronized(partial(peer, *inputs.values()))}
    print_row([name, *(round(1000 * time) for time in _milliseconds(calls))])
    return (output - expected).float().norm() <= (
        1e-3 if output.dtype is torch.float16 else TOLERANCE
    ) * expected.float().norm()


def speed(cases: list[Case], compiled: list[str]) -> list[Case]:
    """The cases whose results are outside the tolerance."""
    print("Medians in ms; errors against PyTorch in float32\n")
    peers = "eager as a CUDA graph", "torch.compile", "recorded best", "recorded / ours"
    print_header("model", "type", "batch", "Directrix", "host to host", *peers, "error", "PyTorch's error")
    ratios, wrong = defaultdict(list), []
    for case in cases:
        ratio, is_right = compare(case, case.name in compiled and case.is_half)
        ratios[case.batch] += [ratio] if ratio else []
        wrong += [] if is_right else [case]
    for batch, found in ratios.items():
        if found:
            print_row(["geometric mean", "float16", batch, *[""] * 5, geometric_mean(found), "", ""])
    return wrong


def main() -> None:
    parts = ["startup", "speed", "float32", "shapes", "decoding", "operators"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--compiled", nargs="+", choices=MODELS, default=[], help="adds torch.compile, at minutes each")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="where exported models are kept")
    arguments = parser.parse_args()
    parts, folder = arguments.parts, arguments.folder
    needs_models = not {"startup", "speed"}.isdisjoint(parts)
    halves = [
        Case(name, batch, True, folder) for batch in arguments.batches for name in arguments.models if needs_models
    ]
    singles = [Case(name, 1, False, folder) for name in arguments.models if name in RECORDED and "float32" in parts]
    with ProcessPoolExecutor(len(halves + singles) + 2, get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        exports = [pool.submit(case.path) for case in halves + singles]
        exports += [pool.submit(_free_minilm, folder)] if "shapes" in parts else []
        exports += [pool.submit(_decoder, folder)] if "decoding" in parts else []
        for export in exports:
            export.result()
    torch.backends.cudnn.allow_tf32 = False
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    with tempfile.TemporaryDirectory() as empty:
        os.environ["DIRECTRIX_CACHE_DIR"] = empty
        if "startup" in parts:
            startup(halves[: len(arguments.models)])
            print()
        timed = (halves if "speed" in parts else []) + singles
        wrong = speed(timed, arguments.compiled) if timed else []
        print()
        if "shapes" in parts and not changing_inputs(folder):
            sys.exit("MiniLM on changing inputs is outside the tolerance")
        if "decoding" in parts and not decoding(folder):
            sys.exit("GPT-2's decoding step is outside the tolerance")
        if "operators" in parts:
            print_header("microseconds", "Directrix", "PyTorch")
            wrong += [name for name in OPERATORS if not operator(name)]
        if wrong:
            sys.exit(f"outside the tolerance: {wrong}")


if __name__ == "__main__":
    main()
