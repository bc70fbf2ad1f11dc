"""Whole models on a GPU beside PyTorch, with inputs and outputs on the device. It exports them on first use."""

from __future__ import annotations

import argparse
import copy
import os
import sys
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from models import FOLDER, WORKLOADS, tokens
from timing import medians, print_header, print_row, relative_error

import directrix

TOLERANCE = 1e-4


def _synchronized(call):
    def run() -> None:
        call()
        torch.cuda.synchronize()

    return run


def _as_graph(call):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


@torch.inference_mode()
def compare(name: str, is_half: bool, folder: Path) -> bool:
    workload, dtype = WORKLOADS[name], torch.float16 if is_half else torch.float32
    exact = workload.module().cuda()
    inputs = {key: torch.from_numpy(array).cuda() for key, array in workload.feeds().items()}
    expected = exact(*inputs.values()).cpu()
    module = copy.deepcopy(exact).to(dtype)
    inputs = {key: value.to(dtype) if value.is_floating_point() else value for key, value in inputs.items()}

    start = time.perf_counter()
    context = directrix.load(workload.path(folder, is_half), "cuda").context()
    output = torch.empty(expected.shape, dtype=dtype, device="cuda")
    for key, value in {**inputs, "output": output}.items():
        context.bind(key, value)
    context.evaluate()
    first = time.perf_counter() - start

    def eager() -> torch.Tensor:
        return module(*inputs.values())

    error, peer_error = (relative_error(result.float().cpu(), expected) for result in (output, eager()))
    on_host = {key: value.cpu().numpy() for key, value in inputs.items()}
    host_context = directrix.load(workload.path(folder, is_half), "cuda").context()
    calls = {
        "directrix": context.evaluate,
        "from the host": lambda: host_context.run(on_host),
        "eager": _synchronized(eager),
        "graph": _synchronized(_as_graph(eager)),
    }
    times = [1000 * seconds for seconds in medians(calls, 3, 0.1, pause=0).values()]
    print_row([name, str(dtype).removeprefix("torch."), *times, f"{error:.1e}", f"{peer_error:.1e}", first])
    return error <= (2 * peer_error if is_half else TOLERANCE)


@torch.inference_mode()
def changing_inputs(folder: Path) -> bool:
    """MiniLM's architecture in float16, on new tensors in each call."""
    workload, generator = WORKLOADS["minilm-export"], np.random.default_rng(0)
    model, module = directrix.load(workload.path(folder, True), "cuda"), workload.module().cuda().half()
    context = model.context()
    context.keep_on_device("output")

    def on_device(length: int, batch: int = 1) -> dict[str, torch.Tensor]:
        return {key: torch.from_numpy(array).cuda() for key, array in tokens(length, batch).items()}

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
        "200 shapes, each new": [on_device(8 + n // 4, 1 + n % 4) for n in generator.permutation(480)[:200].tolist()],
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


def _export(case: tuple[str, bool, Path]) -> None:
    WORKLOADS[case[0]].path(case[2], case[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    exported = [name for name, workload in WORKLOADS.items() if not workload.hub]
    parser.add_argument(
        "--models", nargs="+", choices=exported, default=["resnet50", "mobilenetv2", "vit", "bert", "minilm-export"]
    )
    parser.add_argument("--types", nargs="+", choices=["float16", "float32"], default=["float16", "float32"])
    parser.add_argument("--folder", type=Path, default=FOLDER, help="where exported models are kept")
    arguments = parser.parse_args()
    cases = [(name, kind == "float16", arguments.folder) for kind in arguments.types for name in arguments.models]
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        list(pool.map(_export, cases))
    torch.backends.cudnn.allow_tf32 = False
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; medians in ms; errors against float32\n")
    times = ("Directrix", "Directrix, host to host", "PyTorch eager", "eager as a CUDA graph")
    print_header("model", "type", *times, "error", "PyTorch's error", "first result, s")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["DIRECTRIX_CACHE_DIR"] = cache
        if wrong := [case[:2] for case in cases if not compare(*case)]:
            sys.exit(f"outside the tolerance: {wrong}")
        print()
        if not changing_inputs(arguments.folder):
            sys.exit("MiniLM on changing inputs is outside the tolerance")


if __name__ == "__main__":
    main()
