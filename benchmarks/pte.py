"""One network as a .pte program for the MPS delegate and as ONNX, beside ExecuTorch's own XNNPACK path.

It needs `pip install executorch==1.4.1`, the last release with the MPS exporter, and exports the models on first use.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import warnings
from pathlib import Path

import torch
from models import FOLDER, WORKLOADS, Workload
from timing import medians, print_header, print_row, relative_error

import directrix

TOLERANCE = 1e-4


def exported(workload: Workload, delegate: str, folder: Path) -> Path:
    path = folder / f"{workload.name}-{delegate}.pte"
    if not path.exists():
        from executorch.backends.apple.mps.partition import MPSPartitioner
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
        from executorch.exir import to_edge_transform_and_lower
        from executorch.exir.backend.backend_details import CompileSpec

        partitioners = {
            "mps": [MPSPartitioner([CompileSpec("use_fp16", bytes([False]))])],
            "xnnpack": [XnnpackPartitioner()],
            "aten": [],
        }
        with warnings.catch_warnings(action="ignore"):
            program = torch.export.export(workload.module(), tuple(map(torch.from_numpy, workload.feeds().values())))
            lowered = to_edge_transform_and_lower(program, partitioner=partitioners[delegate])
            folder.mkdir(parents=True, exist_ok=True)
            path.write_bytes(lowered.to_executorch().buffer)
    return path


def contenders(workload: Workload, folder: Path, threads: int) -> dict:
    from executorch.extension.pybindings import portable_lib

    def ours(path: Path):
        model = directrix.load(path, threads=threads)
        feeds = {port.name: array for port, array in zip(model.inputs, workload.feeds().values(), strict=True)}
        return lambda: next(iter(model.run(feeds).values()))

    portable_lib._unsafe_reset_threadpool(threads)
    peer = portable_lib._load_for_executorch(str(exported(workload, "xnnpack", folder)))
    tensors = list(map(torch.from_numpy, workload.feeds().values()))
    return {
        "mps": ours(exported(workload, "mps", folder)),
        "aten": ours(exported(workload, "aten", folder)),
        "onnx": ours(workload.path(folder)),
        "xnnpack": lambda: peer.forward(tensors)[0].numpy(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=WORKLOADS, default=["resnet18", "mobilenetv2"])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--folder", type=Path, default=FOLDER, help="where exported models are kept")
    arguments = parser.parse_args()
    print(f"{arguments.threads} threads, float32; medians in ms\n")
    print_header(
        "model", ".pte, MPS", ".pte, no delegate", "ONNX", "ExecuTorch XNNPACK", "MPS / ONNX", "XNNPACK / MPS", "error"
    )
    with tempfile.TemporaryDirectory() as cache:
        os.environ["DIRECTRIX_CACHE_DIR"] = cache
        for name in arguments.models:
            calls = contenders(WORKLOADS[name], arguments.folder, arguments.threads)
            error = max(relative_error(call(), calls["xnnpack"]()) for call in calls.values())
            if not error <= TOLERANCE:
                sys.exit(f"{name} differs from ExecuTorch by {error:.1e}")
            mps, _, onnx, xnnpack = times = list(medians(calls, arguments.rounds, 0.4).values())
            ratios = (f"{ratio:.2f}" for ratio in (mps / onnx, xnnpack / mps))
            print_row([name, *(1000 * seconds for seconds in times), *ratios, f"{error:.0e}"])


if __name__ == "__main__":
    main()
