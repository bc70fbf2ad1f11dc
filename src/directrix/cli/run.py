"""The `run` command: one call, or a job over many files."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from ..ir.errors import Error, explaining
from ..loading import load
from ..runtime.files import replacing
from ..runtime.images import Picture, PixelCodec
from ..runtime.model import Model
from ..runtime.signature import Port
from .batches import Example, Job
from .console import compile_progress, complain
from .files import json_line, write_outputs, write_picture
from .inputs import find_files, names_many, read_file, read_inputs, split_argument
from .options import DeviceName, Inputs, Method, ModelPath, Precision, Threads
from .results import Ranking, print_results, read_labels

_LABELS_SHOWN = 5


def _text(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


def _numbers(flag: str, text: str | None) -> Any:
    try:
        return text and tuple(map(float, text.replace(",", " ").split()))
    except ValueError:
        raise Error(f"{flag} takes numbers with commas between them, not {text!r}") from None


def run(
    path: ModelPath,
    files: Annotated[list[str] | None, typer.Argument(metavar="FILE", help="Files, folders or patterns.")] = None,
    inputs: Inputs = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="An .npz, .json or .png file; for many files, a .jsonl file.")
    ] = None,
    batch_size: Annotated[int, typer.Option(min=1, help="How many files to run at once.")] = 16,
    mean: Annotated[str | None, _text("M[,M,M]", "Subtracted from a picture's channels.")] = None,
    std: Annotated[str | None, _text("S[,S,S]", "Then divides them.")] = None,
    pixel_range: Annotated[str | None, _text("LOW,HIGH", "What black and white are before that.")] = None,
    pixel_format: Annotated[str | None, _text("FORMAT", "Gray8, Rgb8, Bgr8, Rgba8 or Bgra8.")] = None,
    layout: Annotated[str | None, _text("AXES", "NCHW, NHWC, CHW, HWC, NHW or HW.")] = None,
    crop: Annotated[str | None, _text("PART", "A central fraction, such as 0.875, or LEFT,TOP,RIGHT,BOTTOM.")] = None,
    resample: Annotated[str, _text("FILTER", "nearest, bilinear, bicubic, lanczos, box or hamming.")] = "bilinear",
    top_k: Annotated[int | None, typer.Option(min=1, help="Report this many of the best classes.")] = None,
    labels: Annotated[Path | None, typer.Option(help="Their names: one on each line, or JSON.")] = None,
    softmax: Annotated[bool, typer.Option("--softmax", help="Turn scores into probabilities.")] = False,
    pictures: Annotated[Path | None, typer.Option(help="For many files, a folder for the image outputs.")] = None,
    device: DeviceName = "cpu",
    threads: Threads = None,
    precision: Precision = "full",
    method: Method = None,
) -> None:
    """Run a model, and print the start of each output. For a folder or a pattern, print JSON Lines instead."""
    model = load(path, device, threads, precision, method=method)
    picture = Picture(
        mean=_numbers("--mean", mean),
        std=_numbers("--std", std),
        pixel_range=_numbers("--pixel-range", pixel_range),
        crop=_numbers("--crop", crop),
        pixel_format=pixel_format,
        layout=layout,
        resample=resample,
    )
    ranking = Ranking(top_k or _LABELS_SHOWN, read_labels(labels), softmax) if labels else Ranking(top_k, None, softmax)
    suffix = output and output.suffix.lower()
    shared, port, patterns = _roles(inputs or [], files or [], model.inputs, suffix == ".jsonl")
    if suffix not in ((None, ".jsonl") if patterns else (None, ".npz", ".json", ".png")):
        wanted = "a .jsonl file for many inputs" if patterns else "an .npz, .json or .png file"
        raise Error(f"--output writes {wanted}, so it cannot be {output}")
    if pictures and not patterns:
        raise Error("--pictures is for many inputs; for one, use --output FILE.png")
    values = read_inputs(shared, model.inputs, picture)
    if not patterns:
        _run_once(model, values, ranking, output)
        return
    free = [each for each in model.inputs if each.name not in values]
    needed = [port] if port else [each for each in free if each.required]
    if len(needed) == 1 and any((mean, std, pixel_range, pixel_format, layout, crop)):
        # So that a wrong option is reported once, rather than for each file.
        with explaining(f"cannot use these options for {needed[0].name!r}"):
            PixelCodec(needed[0], picture)
    others = (path, output, labels, *(split_argument(argument, model.inputs)[1] for argument in shared))
    excluded = {Path(each).resolve() for each in others if each}
    paths = list(dict.fromkeys(found for pattern in patterns for found in find_files(pattern, excluded)))
    examples = Job(model, values, batch_size).over(paths, lambda at: read_file(at, port, free, picture))
    _report(model, paths, examples, ranking, output, pictures)


def _roles(
    inputs: Sequence[str], files: Sequence[str], ports: Sequence[Port], is_job: bool
) -> tuple[list[str], Port | None, list[str]]:
    """The arguments that hold for every call, and the input and the patterns of the files to go through."""
    split = {argument: split_argument(argument, ports) for argument in inputs}
    # A shell expands `--input *.png` into one input and then files.
    many = [argument for argument, (port, path) in split.items() if names_many(path) or (files and not port)]
    if is_job and not many and not files:
        many = list(inputs[-1:])
    if is_job and not many and not files:
        raise Error("a .jsonl file holds the results for some files, but none were given")
    if len(targets := {split[argument][0] for argument in many}) > 1:
        raise Error(
            "only one input can go through many files; to vary several, put them together in .npz or JSON files"
        )
    shared = [argument for argument in inputs if argument not in many]
    return shared, next(iter(targets), None), [*(split[argument][1] for argument in many), *files]


def _image_outputs(model: Model) -> Sequence[Port]:
    if found := [port for port in model.outputs if port.kind == "image"]:
        return found
    if len(model.outputs) > 1 or model.outputs[0].item:
        raise Error("the model does not say which of its outputs is an image")
    return model.outputs


def _run_once(model: Model, values: dict[str, Any], ranking: Ranking, output: Path | None) -> None:
    with compile_progress(model):
        results = model.run(values)
    shown = ranking(results)
    if output and output.suffix.lower() == ".npz":
        write_outputs(output, results)
    elif output and output.suffix.lower() == ".png":
        port = _image_outputs(model)[0]
        write_picture(output, results[port.name], port)
    elif output:
        with replacing(output) as partial:
            partial.write_text(json_line(shown), "utf-8")
    print_results(shown)


def _save_pictures(example: Example, ports: Sequence[Port], stem: Path) -> dict[str, str]:
    """Outputs are numbered, as their names need not be fit for files."""
    saved = {}
    for at, port in enumerate(ports):
        path = stem.with_name(f"{stem.name}{f'.{at}' * (len(ports) > 1)}.png")
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
        array = example.results[port.name]
        write_picture(path, array[None] if array.ndim < len(port.shape or "NCHW") else array, port)
        saved[port.name] = str(path)
    return saved


def _report(
    model: Model,
    paths: list[Path],
    examples: Iterable[Example],
    ranking: Ranking,
    output: Path | None,
    pictures: Path | None,
) -> None:
    images = _image_outputs(model) if pictures else ()
    root, failures = os.path.commonpath([path.resolve().parent for path in paths]), 0
    with contextlib.ExitStack() as stack:
        sink = stack.enter_context(stack.enter_context(replacing(output)).open("w")) if output else sys.stdout
        # Lines that scroll by are progress enough, and would tear the bar.
        report = stack.enter_context(compile_progress(model, not sink.isatty()))
        for done, example in enumerate(examples, 1):
            if example.error:
                failures += 1
                complain(example.error if str(example.path) in example.error else f"{example.path}: {example.error}")
            else:
                if pictures:
                    example.results |= _save_pictures(
                        example, images, pictures / example.path.resolve().relative_to(root)
                    )
                sink.write(json_line({"file": str(example.path), "outputs": ranking(example.results)}))
            report("Files", done, len(paths))
        if failures == len(paths):
            raise Error("no file could be run")
    if failures:
        raise Error(f"{failures} of {len(paths)} files were skipped")
