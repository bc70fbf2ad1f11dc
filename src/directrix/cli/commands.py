"""The commands."""

from __future__ import annotations

import statistics
import time
from dataclasses import astuple, replace
from typing import Annotated, Any

import numpy as np
import typer

from ..ir.dtypes import Coding
from ..ir.errors import Error
from ..loading import load
from ..runtime import devices as hardware
from ..runtime.cache import cache_root, cache_usage, clear_cache
from ..runtime.signature import Port
from ..runtime.values import unknown_name
from .batches import model_inputs
from .console import compile_progress, print_rows
from .files import read_inputs
from .options import DeviceName, Dimensions, Inputs, Method, ModelPath, Precision, Threads
from .results import described
from .run import run

app = typer.Typer(
    help="Runs machine-learning models on CPUs and NVIDIA GPUs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(run)


def _dimensions(arguments: list[str] | None) -> dict[str, int]:
    pairs = [argument.rpartition("=") for argument in arguments or ()]
    for name, equals, size in pairs:
        if not name or not size.isdecimal():
            raise Error(f"--dim takes NAME=SIZE, not {name + equals + size!r}")
    return {name: int(size) for name, _, size in pairs}


def _about(port: Port) -> str:
    notes = [] if port.required else ["optional, with a stored value" if port.has_initializer else "optional"]
    if port.kind == "image" and port.image:
        notes.append(" ".join(filter(None, ("image", *astuple(port.image)))))
    return "  ".join(filter(None, (port.type, f"({'; '.join(notes)})" if notes else "", port.description)))


@app.command()
def info(path: ModelPath, method: Method = None) -> None:
    """Show a model's inputs, outputs, description and metadata."""
    model = load(path, method=method)
    rows = [("input", port.name, _about(port)) for port in model.inputs]
    rows += (("output", port.name, _about(port)) for port in model.outputs)
    facts = {fact: getattr(model, fact) for fact in ("name", "author", "domain", "version")}
    rows += (("model", fact, value) for fact, value in facts.items() if value)
    rows += (("metadata", key, value) for key, value in model.metadata.items())
    print_rows([*rows, *model.details, *([("description", "", model.description)] if model.description else [])])


def _sample(port: Port, sizes: dict[Any, int]) -> Any:
    if port.item:
        item = replace(port.item, shape=port.item.shape or ())
        value = _sample(item, sizes)
        if port.kind == "sequence":
            return [value]
        return {"a" if port.key_type is Coding.STRING else 1: value if item.item or item.shape else value.item()}
    if port.shape is None:
        raise Error(f"the rank of {port.name!r} is not declared; give it with --input")
    shape = [size if isinstance(size, int) else sizes.get(size, 1) for size in port.shape]
    if port.element_type is Coding.STRING:
        return np.full(shape, "1", object)
    # Ones are valid as indices and as masks.
    values = (
        np.random.default_rng(0).standard_normal(shape, np.float32) if port.element_type.is_float else np.ones(shape)
    )
    return np.asarray(values, port.dtype)


@app.command()
def bench(
    path: ModelPath,
    inputs: Inputs = None,
    dimensions: Dimensions = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to keep calling it.")] = 2.0,
    device: DeviceName = "cpu",
    threads: Threads = None,
    precision: Precision = "full",
    method: Method = None,
) -> None:
    """Time a model. Inputs that are not given are made up, with free dimensions of 1 unless --dim sets them."""
    start = time.perf_counter()
    model, sizes = load(path, device, threads, precision, method=method), _dimensions(dimensions)
    names = [size for port in model.inputs for size in (port.item or port).shape or () if isinstance(size, str)]
    for name in sizes.keys() - names:
        raise unknown_name(name, "free dimension", dict.fromkeys(names))
    feeds = model_inputs(model, read_inputs(inputs or [], model.inputs))
    feeds |= {port.name: _sample(port, sizes) for port in model.inputs if port.required and port.name not in feeds}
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


@app.command("compile")
def compile_ahead(
    path: ModelPath,
    target: Annotated[str, typer.Option(help="cpu, cuda, or one that need not be here: cpu:avx2, cuda:90.")] = "cpu",
    dimensions: Dimensions = None,
    precision: Precision = "full",
    method: Method = None,
) -> None:
    """Fill the cache, so that running the model compiles nothing. Free dimensions stay free unless --dim fixes them."""
    model = load(path, precision=precision, method=method)
    with compile_progress(model):
        model.compile(target, _dimensions(dimensions))
    print_rows([("compiled into" if model.compilations else "already in", cache_root())])


@app.command()
def devices() -> None:
    """List the devices that models can run on."""
    print_rows((name, hardware.find_device(name).description) for name in hardware.devices())


@app.command()
def cache(clear: Annotated[bool, typer.Option("--clear", help="Empty it.")] = False) -> None:
    """Show where the compile cache is, and its size."""
    try:
        if clear:
            clear_cache()
        entries, nbytes = cache_usage()
    except OSError as error:
        raise Error(f"cannot use {error.filename}: {error.strerror}") from None
    print_rows([("folder", cache_root()), ("entries", entries), ("size", f"{nbytes / 1e6:.1f} MB")])
