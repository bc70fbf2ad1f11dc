"""Inputs from files: finding them, reading them, and fitting them to a model."""

from __future__ import annotations

import glob
import json
import os
import zipfile
import zlib
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..ir.dtypes import Coding
from ..ir.errors import Error
from ..runtime.devices import find_device
from ..runtime.files import accessing
from ..runtime.images import Picture
from ..runtime.signature import Port
from ..runtime.values import as_value, unknown_name

_AS_THE_MODEL_SAYS = Picture()
_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx"}


def names_many(path: str) -> bool:
    return os.path.isdir(path) or (not os.path.lexists(path) and glob.escape(path) != path)  # noqa: PTH112 (never raises)


def find_files(pattern: str, excluded: Collection[Path]) -> list[Path]:
    """What a folder holds at any depth, or a pattern matches, but for hidden files and those of file managers."""
    if not names_many(pattern):
        return [Path(pattern)]
    whole = str(Path(glob.escape(pattern), "**")) if Path(pattern).is_dir() else pattern
    paths = sorted(map(Path, glob.glob(whole, recursive=True)))  # noqa: PTH207 (Path.glob finds hidden files too)
    files = [
        path
        for path in paths
        if not path.is_dir() and _CLUTTER.isdisjoint(map(str.lower, path.parts)) and path.resolve() not in excluded
    ]
    if not files:
        raise Error(f"there are no files in {pattern}")
    return files


def reading(path: Path) -> AbstractContextManager[None]:
    faults = (Error, ValueError, EOFError, RecursionError, MemoryError, zipfile.BadZipFile, zlib.error)
    return accessing("read", path, *faults)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except json.JSONDecodeError as error:
        raise Error(f"line {error.lineno}, column {error.colno}: it is not JSON: {error.msg}") from None


def _read_protobuf(path: Path, port: Port | None) -> Any:
    from ..onnx.tensors import parse_sequence, parse_tensor

    return (parse_sequence if port and port.kind == "sequence" else parse_tensor)(path.read_bytes())


def _read(path: Path, port: Port | None, picture: Picture) -> Any:
    """One value or, from an archive or a JSON object, perhaps several by name."""
    match path.suffix.lower():
        case ".npy" | ".npz":
            with path.open("rb") as file:
                loaded = np.load(file)
                return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
        case ".json":
            return read_json(path)
        case ".pb":
            return _read_protobuf(path, port)
        case ".txt" if port and port.element_type is Coding.STRING:
            return path.read_text("utf-8-sig").removesuffix("\n")
    from PIL import Image

    try:
        with Image.open(path) as image:
            image.load()
            return replace(picture, image=image)
    except (Image.UnidentifiedImageError, Image.DecompressionBombError, SyntaxError) as error:
        raise Error(f"it is not .npy, .npz, .pb, .json or a usable image ({error})") from None


def _for_port(port: Port | None, value: Any) -> Any:
    """Makes up for what files cannot say: JSON's keys are always text, and a text has no shape."""
    if port and port.kind == "map" and port.key_type is not Coding.STRING and isinstance(value, dict):
        return {int(key) if key.removeprefix("-").isdecimal() else key: each for key, each in value.items()}
    if port and port.kind == "sequence" and isinstance(value, list):
        return [_for_port(port.item, each) for each in value]
    if port and port.shape and isinstance(value, str) and port.element_type is Coding.STRING:
        return np.full([1] * (len(port.shape) - (not isinstance(port.shape[0], int))), value, object)
    return value


def split_argument(argument: str, ports: Sequence[Port]) -> tuple[Port | None, str]:
    """The input and the path in NAME=PATH, or in PATH alone."""
    port = next((port for port in ports if argument.startswith(f"{port.name}=")), None)
    name, equals, _ = argument.partition("=")
    if port is None and equals and not glob.glob(argument) and not os.path.lexists(argument):  # noqa: PTH207
        raise unknown_name(name, "input", [port.name for port in ports])
    return port, os.path.expanduser(argument.removeprefix(f"{port.name}=") if port else argument)  # noqa: PTH111


def read_file(path: Path, port: Port | None, ports: Sequence[Port], picture: Picture) -> dict[str, Any]:
    """Values by input. Without `port`, the file names its contents, or there is only one input that needs a value."""
    by_name, needed = {each.name: each for each in ports}, [each for each in ports if each.required] or ports
    target = port or (needed[0] if len(needed) == 1 else None)
    with reading(path):
        value = _read(path, target, picture)
    is_named = isinstance(value, dict)
    if is_named and target and target.kind == "map":
        is_named = isinstance(value.get(target.name), dict)
    elif is_named and target and len(value) == 1 and (port or by_name.keys().isdisjoint(value)):
        (value,), is_named = value.values(), False
    if is_named and port:
        if port.name not in value:
            raise Error(f"{path} has no entry {port.name!r}; it has {', '.join(map(repr, value))}")
        value = {port.name: value[port.name]}
    elif not is_named:
        if target is None:
            raise Error(f"say which input {path} is for, as NAME={path}")
        value = {target.name: value}
    for name in value.keys() - by_name.keys():
        raise unknown_name(name, "input", by_name)
    return {name: _for_port(by_name[name], each) for name, each in value.items()}


def batched(values: Mapping[str, Any], ports: Mapping[str, Port]) -> tuple[dict[str, Any], bool]:
    """What files held, with pictures as tensors and a batch axis wherever one is missing; and whether any was."""
    inputs, is_bare = {}, False
    for name, given in values.items():
        port = ports[name]
        value = as_value(port, given, find_device("cpu"))
        if isinstance(value, np.ndarray) and port.shape and value.ndim == len(port.shape) - 1:
            value, is_bare = value[None], True
        is_bare |= isinstance(given, Picture) and value.ndim == 4
        inputs[name] = value
    return inputs, is_bare


def read_inputs(
    arguments: Sequence[str] | None, ports: Sequence[Port], picture: Picture = _AS_THE_MODEL_SAYS
) -> dict[str, Any]:
    """The values of `--input`, ready for the model."""
    values: dict[str, Any] = {}
    for argument in arguments or ():
        port, path = split_argument(argument, ports)
        found = read_file(Path(path), port, ports, picture)
        if repeated := values.keys() & found.keys():
            raise Error(f"the input {min(repeated)!r} is given twice")
        values.update(found)
    return batched(values, {port.name: port for port in ports})[0]
