"""The commands for when an answer looks wrong."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from ..ir.errors import Error
from ..loading import load
from .batches import model_inputs
from .console import print_rows
from .files import read_inputs, write_outputs
from .options import DeviceName, Inputs, Method, ModelPath, Precision, Threads
from .results import described, summary


def _feeds(path: str, inputs: list[str] | None, method: str | None) -> dict[str, Any]:
    model = load(path, method=method)
    return model_inputs(model, read_inputs(inputs or [], model.inputs))


def fetch(
    path: ModelPath,
    names: Annotated[list[str] | None, typer.Argument(metavar="TENSOR", help="Their names; by default, all.")] = None,
    inputs: Inputs = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="An .npz file for them.")] = None,
    device: DeviceName = "cpu",
    threads: Threads = None,
    precision: Precision = "full",
    method: Method = None,
) -> None:
    """Run a model, and print the start of its intermediate tensors."""
    from .. import debugging

    if output and output.suffix.lower() != ".npz":
        raise Error(f"--output writes an .npz file, so it cannot be {output}")
    feeds = _feeds(path, inputs, method)
    values = debugging.fetch(
        path, feeds, names or None, device=device, threads=threads, precision=precision, method=method
    )
    if output:
        write_outputs(output, values)
    print_rows((name, described(value), summary(value)) for name, value in values.items())


def check(
    path: ModelPath,
    inputs: Inputs = None,
    tolerance: Annotated[float | None, typer.Option(help="The error allowed, relative to a tensor's norm.")] = None,
    device: DeviceName = "cpu",
    threads: Threads = None,
    precision: Precision = "full",
    method: Method = None,
) -> None:
    """Name the first node that gives NaN or infinity, or that differs from plain execution."""
    from .. import debugging

    feeds = _feeds(path, inputs, method)
    findings = debugging.check(
        path, feeds, tolerance=tolerance, device=device, threads=threads, precision=precision, method=method
    )
    if not findings:
        print("Every tensor is finite, and the outputs agree with plain execution.")
        return
    print_rows((finding.kind, finding) for finding in findings)
    raise typer.Exit(1)
