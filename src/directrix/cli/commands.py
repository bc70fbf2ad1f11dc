"""The commands."""

from __future__ import annotations

from dataclasses import astuple
from typing import Annotated

import typer

from ..ir.errors import Error
from ..loading import load
from ..runtime import devices as hardware
from ..runtime.eviction import cache_bound, cache_root, cache_usage, clear_cache
from ..runtime.signature import Port
from .check import check, fetch
from .console import compile_progress, print_rows
from .inputs import read_inputs
from .options import Dimensions, Inputs, Method, ModelPath, Precision, sizes_given
from .run import run
from .timing import bench, profile

app = typer.Typer(
    help="Runs machine-learning models on CPUs and NVIDIA GPUs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (run, bench, profile, check, fetch):
    app.command()(_command)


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


@app.command("compile")
def compile_ahead(
    path: ModelPath,
    target: Annotated[str, typer.Option(help="cpu, cuda, or one that need not be here: cpu:avx2, cuda:90.")] = "cpu",
    inputs: Inputs = None,
    dimensions: Dimensions = None,
    precision: Precision = "full",
    method: Method = None,
) -> None:
    """Fill the cache, so that running the model compiles nothing. Free dimensions stay free unless --dim fixes them."""
    model = load(path, precision=precision, method=method)
    samples = [read_inputs(inputs, model.inputs)] if inputs else []
    with compile_progress(model):
        model.compile(target, sizes_given(dimensions), samples)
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
    size = f"{nbytes / 1e6:.1f} MB, of at most {cache_bound() / 1e9:g} GB"
    print_rows([("folder", cache_root()), ("entries", entries), ("size", size)])
