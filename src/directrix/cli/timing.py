"""The commands that time a model."""

from __future__ import annotations

import json
import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from ..ir.errors import Error
from ..loading import load
from ..runtime.engine import thread_count
from ..runtime.files import replacing
from ..runtime.model import Model
from ..runtime.samples import check_dimensions, made_up
from .console import compile_progress, print_rows
from .inputs import read_inputs
from .options import DeviceName, Dimensions, Inputs, Method, ModelPath, Precision, Threads, sizes_given
from .results import described

if TYPE_CHECKING:
    from ..runtime.profile import Event

Seconds = Annotated[float, typer.Option(min=0, help="How long to keep calling it.")]
_NAMED_NODES = 3


def _feeds(model: Model, inputs: list[str] | None, dimensions: list[str] | None) -> dict[str, Any]:
    sizes = sizes_given(dimensions)
    check_dimensions(sizes, model.inputs)
    feeds = read_inputs(inputs, model.inputs)
    feeds |= {port.name: made_up(port, sizes) for port in model.inputs if port.required and port.name not in feeds}
    return feeds


def bench(
    path: ModelPath,
    inputs: Inputs = None,
    dimensions: Dimensions = None,
    seconds: Seconds = 2.0,
    device: DeviceName = "cpu",
    threads: Threads = None,
    precision: Precision = "full",
    method: Method = None,
) -> None:
    """Time a model. Inputs that are not given are made up, with free dimensions of 1 unless --dim sets them."""
    start = time.perf_counter()
    model = load(path, device, threads, precision, method=method)
    feeds = _feeds(model, inputs, dimensions)
    with compile_progress(model):
        model.run(feeds)
    first = time.perf_counter() - start
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        model.run(feeds)
        times.append(1000 * (time.perf_counter() - start))
    print_rows(
        [
            *(
                ("input", f"{name} {list(value.shape) if isinstance(value, np.ndarray) else described(value)}")
                for name, value in feeds.items()
            ),
            ("first result", f"{first:.2f} s ({'compiled' if model.compilations else 'from the cache'})"),
            ("median", f"{statistics.median(times):.4g} ms over {len(times)} calls"),
            ("fastest", f"{min(times):.4g} ms"),
        ]
    )


def _floors(events: Sequence[Event], model: Model, threads: int | None) -> list[float]:
    """The least time that each kernel could take. Only a CPU's rates are measured."""
    if not model.device.startswith("cpu"):
        return []
    from ..backends.cpu.rates import bandwidth, peak_flops

    peak, rate = peak_flops(thread_count(threads)), bandwidth(thread_count(threads))
    return [max(event.operations / peak, event.nbytes / rate) for event in events]


def _table(events: Sequence[Event], floors: Sequence[float], top: int) -> Iterator[Sequence[Any]]:
    whole = sum(event.seconds for event in events)
    yield "kernel", "us", "share", "GFLOP/s", "GB/s", "floor", "nodes"
    for number in sorted(range(len(events)), key=lambda at: -events[at].seconds)[: top or None]:
        (_, nodes, _), seconds, operations, nbytes = events[number]
        rates = (f"{amount / seconds / 1e9:.0f}" if amount else "" for amount in (operations, nbytes))
        named = ", ".join(nodes[:_NAMED_NODES]) + f" and {len(nodes) - _NAMED_NODES} more" * (len(nodes) > _NAMED_NODES)
        share_of_floor = f"{floors[number] / seconds:.0%}" if floors else ""
        yield number, f"{1e6 * seconds:.1f}", f"{seconds / whole:.1%}", *rates, share_of_floor, named
    share_of_floor = f"{sum(floors) / whole:.0%}" if floors else ""
    yield "all", f"{1e6 * whole:.1f}", "100%", "", "", share_of_floor, f"{len(events)} kernels"


def _chrome_trace(events: Sequence[Event]) -> dict[str, Any]:
    starts = np.cumsum([0, *(event.seconds for event in events)])
    entries = [
        {
            "name": event.step.nodes[0] if event.step.nodes else "copy",
            **{"ph": "X", "pid": 0, "tid": 0, "ts": 1e6 * start, "dur": 1e6 * event.seconds},
            "args": {"nodes": event.step.nodes, "operations": event.operations, "bytes": event.nbytes},
        }
        for event, start in zip(events, starts, strict=False)
    ]
    return {"traceEvents": entries}


def profile(
    path: ModelPath,
    inputs: Inputs = None,
    dimensions: Dimensions = None,
    top: Annotated[int, typer.Option(min=0, help="How many kernels to list; 0 lists all.")] = 20,
    trace: Annotated[Path | None, typer.Option(help="A JSON file for Perfetto or chrome://tracing.")] = None,
    seconds: Seconds = 1.0,
    device: DeviceName = "cpu",
    threads: Threads = None,
    precision: Precision = "full",
    method: Method = None,
) -> None:
    """Time each kernel, slowest first, with the model's nodes inside it and how near it is to the hardware's floor."""
    from ..runtime.profile import time_kernels

    model = load(path, device, threads, precision, method=method)
    with compile_progress(model):
        events = time_kernels(model, _feeds(model, inputs, dimensions), seconds)
    if not events:
        raise Error("the model runs no kernel on these inputs")
    if trace is not None:
        with replacing(trace) as partial:
            partial.write_text(json.dumps(_chrome_trace(events)), encoding="utf-8")
    print_rows(_table(events, _floors(events, model, threads), top))
