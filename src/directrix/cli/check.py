"""The commands for when an answer looks wrong."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from ..ir.errors import Error
from ..loading import load
from .console import print_rows
from .files import write_outputs
from .inputs import read_inputs
from .options import DeviceName, Inputs, Method, ModelPath, Precision, Threads
from .results import print_results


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
    feeds = read_inputs(inputs, load(path, method=method).inputs)
    values = debugging.fetch(
        path, feeds, names or None, device=device, threads=threads, precision=precision, method=method
    )
    if output:
        write_outputs(output, values)
    print_results(values)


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

    feeds = read_inputs(inputs, load(path, method=method).inputs)
    findings = debugging.check(
        path, feeds, tolerance=tolerance, device=device, threads=threads, precision=precision, method=method
    )
    if not findings:
        print("Every tensor is finite, and the outputs agree with plain execution.")
        return
    print_rows((finding.kind, finding) for finding in findings)
    raise typer.Exit(1)
