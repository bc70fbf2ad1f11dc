"""Results as files: archives, JSON and pictures."""

from __future__ import annotations

import json
import math
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..ir.dtypes import Coding, element_type_of
from ..ir.errors import Error
from ..runtime.files import replacing
from ..runtime.images import array_to_image
from ..runtime.signature import Port

# In an archive, these would cut an entry's name short, or lead out of the folder that it is unpacked into.
_UNSAFE = re.compile(r"\0|\.(?=\.[/\\])")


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


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        array = array if array.dtype == object else in_standard_type(array)
        if array.dtype.kind == "c":
            return _plain(np.stack([array.real, array.imag], -1))
        if array.dtype.kind != "f":
            return array.tolist()
        # Through text, so that a float32 keeps its few digits.
        numbers = array.astype(str).astype(np.float64).tolist()
        return numbers if np.isfinite(array).all() else _plain(numbers)
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def json_line(value: Any) -> str:
    """JSON has no NaN or infinities, so they become strings. A complex number becomes a pair."""
    return json.dumps(_plain(value)) + "\n"


def write_picture(path: Path, array: np.ndarray, port: Port) -> None:
    image = array_to_image(array, port)
    if isinstance(image, list):
        raise Error(f"{port.name!r} holds {len(image)} pictures, which one file cannot")
    with replacing(path) as partial:
        image.save(partial, "PNG")
