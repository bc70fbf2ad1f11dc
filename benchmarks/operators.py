"""DirectML operators through a bound dispatch, and small graphs through `run`, beside the fastest peer for each."""

from __future__ import annotations

import argparse
import contextlib
import math
import os
import sys
import tempfile

import numpy as np
import onnx
import onnxruntime
import openvino
import torch
from operator_cases import CASES, Case, Weights
from timing import geometric_mean, medians, print_header, print_row, relative_error

import directrix
import directrix.directml as dml
from directrix.backends.cpu import rates
from directrix.directml.fields import fields_of


def dispatched(case: Case, device: dml.Device):
    graph = dml.GraphBuilder(device)
    owned = [isinstance(array, Weights) for array in case.inputs]
    descs = [
        dml.TensorDesc(dml.TensorDataType[x.dtype.name.upper()], int(flag), x.shape)
        for x, flag in zip(case.inputs, owned, strict=True)
    ]
    buffers = [device.create_buffer(array) for array in case.inputs]
    if case.in_place:
        fields = zip((field.name for field in fields_of(case.directml)), descs + descs[: case.in_place], strict=False)
        model, desc = device.compile_operator(case.directml(**dict(fields))), descs[0]
        results = buffers[: case.in_place]
    else:
        made = case.directml(*(dml.input_tensor(graph, at, desc) for at, desc in enumerate(descs)))
        outputs = list(made) if isinstance(made, tuple) else [made]
        model, desc = graph.build(dml.ExecutionFlags.NONE, outputs), outputs[0].desc
        results = [device.create_buffer(output.desc.total_tensor_size_in_bytes) for output in outputs]
    model.initialize([buffer if flag else None for buffer, flag in zip(buffers, owned, strict=True)])
    table = model.bind([None if flag else buffer for buffer, flag in zip(buffers, owned, strict=True)], results)
    table.dispatch()
    return table.dispatch, results[0].read(desc.element_type.numpy, desc.sizes)


def as_onnx(case: Case) -> tuple[bytes, dict[str, np.ndarray]]:
    names = "abcdefghi"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 19]> g () => () {{ {case.peer} }}')
    feeds = {}
    for name, array in zip(names, case.inputs, strict=False):
        if isinstance(array, Weights):
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
        else:
            feeds[name] = array.astype(np.int64) if array.dtype == np.uint32 else array
            kind = onnx.helper.np_dtype_to_tensor_dtype(feeds[name].dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, array.shape))
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info("y"))
    return model.SerializeToString(), feeds


def loaded(case: Case, threads: int):
    data, feeds = as_onnx(case)
    model = directrix.load(data, threads=threads)
    return lambda: model.run(feeds), model.run(feeds)["y"]


def onnx_peers(case: Case, threads: int) -> dict:
    data, feeds = as_onnx(case)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(data, options)
    peers = {"ONNX Runtime": lambda: session.run(None, feeds)[0]}
    with contextlib.suppress(RuntimeError, openvino.frontend.OpConversionFailure):
        core, settings = openvino.Core(), {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
        request = core.compile_model(core.read_model(data), "CPU", settings).create_infer_request()
        peers["OpenVINO"] = lambda: request.infer(feeds, share_inputs=True, share_outputs=True)[0]
    return peers


def torch_peer(case: Case) -> dict:
    tensors = [torch.from_numpy(np.array(x, np.int64 if x.dtype == np.uint32 else x.dtype)) for x in case.inputs]
    return {"PyTorch": lambda: case.peer(*tensors)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument(
        "--sides", nargs="+", type=int, default=[8, 251, 1024], help="a case has about side squared elements"
    )
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    device, ratios = dml.Device(False, threads=arguments.threads), []
    peak, bandwidth = rates.peak_flops(arguments.threads), rates.bandwidth(arguments.threads)
    print(f"{arguments.threads} threads; microseconds, and in brackets the faster peer's time over ours\n")
    print_header("case", *(f"side {side}" for side in arguments.sides), "floor of the last", "its faster peer")
    for name in arguments.cases:
        cells = []
        for side in arguments.sides:
            case = CASES[name](side)
            dispatch, found = dispatched(case, device) if case.directml else loaded(case, arguments.threads)
            peers = onnx_peers(case, arguments.threads) if isinstance(case.peer, str) else torch_peer(case)
            expected = np.asarray(next(iter(peers.values()))()).reshape(found.shape)
            if case.is_comparable and not relative_error(found, expected) <= 1e-4:
                sys.exit(f"{name} at side {side} differs from its peer by {relative_error(found, expected):.1e}")
            times = medians({"ours": dispatch, **peers}, 5, 0.03, pause=0.06)
            fastest = min(peers, key=times.get)
            ratios.append(times[fastest] / times["ours"])
            cells.append(f"{1e6 * times['ours']:.{1 if times['ours'] < 1e-4 else 0}f} ({ratios[-1]:.1f}x)")
        floor = max(case.operations / peak, sum(array.nbytes for array in (*case.inputs, found)) / bandwidth)
        print_row([name, *cells, math.ceil(1e6 * floor), fastest])
    count = len(arguments.sides)
    print_row(["geometric mean", *(f"{geometric_mean(ratios[at::count])}x" for at in range(count)), "", ""])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["DIRECTRIX_CACHE_DIR"] = cache
        main()
