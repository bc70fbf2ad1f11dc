"""Arguments that several commands share."""

from __future__ import annotations

from typing import Annotated

import typer

from ..ir.errors import Error

ModelPath = Annotated[
    str,
    typer.Argument(
        metavar="MODEL", help="An ONNX model, a .pte program or an MPS graph: a file, or hf://owner/repo/file."
    ),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option("--input", "-i", metavar="NAME=FILE", help="A .npy, .npz, .pb, .json, .txt or image file."),
]
Dimensions = Annotated[
    list[str] | None, typer.Option("--dim", metavar="NAME=SIZE", help="The size of a free dimension.")
]
DeviceName = Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")]
Threads = Annotated[int | None, typer.Option(help="CPU threads; by default, all that are available.")]
Precision = Annotated[str, typer.Option(help="full, or half to allow 16-bit products.")]
Method = Annotated[str | None, typer.Option(metavar="NAME", help="The method of a .pte program; by default, forward.")]


def sizes_given(arguments: list[str] | None) -> dict[str, int]:
    pairs = [argument.rpartition("=") for argument in arguments or ()]
    for name, equals, size in pairs:
        if not name or not size.isdecimal():
            raise Error(f"--dim takes NAME=SIZE, not {name + equals + size!r}")
    return {name: int(size) for name, _, size in pairs}
