"""Reads input tensors from files, and writes results."""

from __future__ import annotations

import contextlib
import json
import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..ir.errors import Error
from ..runtime.images import image_to_array
from ..runtime.signature import Port
from ..runtime.values import unknown_name


def _read_protobuf(path: Path) -> np.ndarray:
    from ..onnx.tensors import parse_tensor

    return parse_tensor(path.read_bytes())


def _read(path: Path, port: Port | None) -> Any:
    """One value or, from an archive or a JSON object, several by name."""
    match path.suffix.lower():
        case ".npy" | ".npz":
            loaded = np.load(path)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
        case ".json":
            return json.loads(path.read_bytes())
        case ".pb":
            return _read_protobuf(path)
    from PIL import Image

    try:
        with Image.open(path) as image:
            image.load()
            return image if port is None else image_to_array(image, port)
    except (Image.UnidentifiedImageError, Image.DecompressionBombError) as error:
        raise ValueError(f"it is not .npy, .npz, .pb, .json or a usable image ({error})") from None


def read_inputs(arguments: Sequence[str], ports: Sequence[Port]) -> dict[str, Any]:
    """Each argument is NAME=FILE; or FILE, if it names its contents or the model has one input."""
    by_name = {port.name: port for port in ports}
    inputs: dict[str, Any] = {}
    for argument in arguments:
        port = next((port for port in ports if argument.startswith(f"{port.name}=")), None)
        if port is None and "=" in argument and not os.path.exists(argument):  # noqa: PTH110 (never raises)
            raise unknown_name(argument.partition("=")[0], "input", by_name)
        path = Path(argument.removeprefix(f"{port.name}=") if port else argument).expanduser()
        target = port or (ports[0] if len(ports) == 1 else None)
        try:
            value = _read(path, target)
        except (OSError, ValueError, EOFError, RecursionError, zipfile.BadZipFile, Error) as error:
            raise Error(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
        if isinstance(value, dict) and target and len(value) == 1 and (port or by_name.keys().isdisjoint(value)):
            (value,) = value.values()
        if isinstance(value, dict) and port:
            if port.name not in value:
                raise Error(f"{path} has no entry {port.name!r}; it has {', '.join(map(repr, value))}")
            value = value[port.name]
        if not isinstance(value, dict) and target is None:
            raise Error(f"say which input {path} is for, as NAME={path}")
        found = value if isinstance(value, dict) or target is None else {target.name: value}
        if repeated := inputs.keys() & found.keys():
            raise Error(f"the input {min(repeated)!r} is given twice")
        inputs.update(found)
    return inputs


def write_outputs(path: Path, outputs: Mapping[str, np.ndarray]) -> None:
    """Writes an .npz file. If that fails, a file already at `path` stays as it was."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with zipfile.ZipFile(partial, "w") as archive:
            for name, array in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    # The format has no bfloat16, and float32 holds it exactly.
                    np.save(entry, array.astype(np.float32) if array.dtype.name == "bfloat16" else array)
        partial.replace(path)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
