"""Reads inputs from files, and writes results."""

from __future__ import annotations

import glob
import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..ir.dtypes import Coding, element_type_of
from ..ir.errors import Error
from ..runtime.files import replacing
from ..runtime.images import Picture
from ..runtime.signature import Port
from ..runtime.values import unknown_name

_AS_THE_MODEL_SAYS = Picture()
# In an archive, these would cut an entry's name short, or lead out of the folder that it is unpacked into.
_UNSAFE = re.compile(r"\0|\.(?=\.[/\\])")


def _read_protobuf(path: Path, port: Port | None) -> Any:
    from ..onnx.tensors import parse_sequence, parse_tensor

    return (parse_sequence if port and port.kind == "sequence" else parse_tensor)(path.read_bytes())


def _read(path: Path, port: Port | None, picture: Picture) -> Any:
    """One value or, from an archive or a JSON object, perhaps several by name."""
    match path.suffix.lower():
        case ".npy":
            return np.load(path)
        case ".npz":
            with path.open("rb") as file:
                return dict(np.load(file))
        case ".json":
            return json.loads(path.read_bytes())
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
        raise ValueError(f"it is not .npy, .npz, .pb, .json or a usable image ({error})") from None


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


def read_file(
    path: Path, port: Port | None, ports: Sequence[Port], picture: Picture = _AS_THE_MODEL_SAYS
) -> dict[str, Any]:
    """Values by input. Without `port`, the file names its contents, or there is only one input that needs a value."""
    by_name, needed = {each.name: each for each in ports}, [each for each in ports if each.required] or ports
    target = port or (needed[0] if len(needed) == 1 else None)
    try:
        value = _read(path, target, picture)
    except (OSError, ValueError, EOFError, RecursionError, MemoryError, zipfile.BadZipFile, zlib.error, Error) as error:
        raise Error(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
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


def read_inputs(
    arguments: Sequence[str], ports: Sequence[Port], picture: Picture = _AS_THE_MODEL_SAYS
) -> dict[str, Any]:
    inputs: dict[str, Any] = {}
    for argument in arguments:
        port, path = split_argument(argument, ports)
        found = read_file(Path(path), port, ports, picture)
        if repeated := inputs.keys() & found.keys():
            raise Error(f"the input {min(repeated)!r} is given twice")
        inputs.update(found)
    return inputs


def in_standard_type(array: np.ndarray) -> np.ndarray:
    """The same values, in a type that NumPy has without extensions and can save without pickling."""
    kind = element_type_of(array.dtype)
    if kind is Coding.STRING:
        return array.astype(str)
    return array if array.dtype.type.__module__ == "numpy" else array.astype(np.float32 if kind.is_float else np.int8)


def _entries(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, dict):
        yield f"{name}/keys", np.array(list(value))
        values = list(value.values())
        yield from _entries(f"{name}/values", np.array(values) if all(map(np.isscalar, values)) else values)
    elif isinstance(value, list):
        for at, item in enumerate(value):
            yield from _entries(f"{name}/{at}", item)
    elif value is not None:
        yield name, value if value.dtype.kind == "U" else in_standard_type(value)


def write_outputs(path: Path, outputs: Mapping[str, Any]) -> None:
    """Writes an .npz file. A sequence becomes NAME/0, NAME/1 and so on, and a map NAME/keys and NAME/values."""
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, array in (entry for output in outputs.items() for entry in _entries(*output)):
            safe = _UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", name)
            with archive.open(f"{safe}.npy", "w", force_zip64=True) as file:
                np.save(file, array)
