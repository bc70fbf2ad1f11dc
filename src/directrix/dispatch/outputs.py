"""The commands that show a resource: `print` and `writeFile`. Each is checked at once, and gives what to do later."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..backends.device import Action
from ..directml.json_entries import Entry
from . import images
from .dispatchables import Environment
from .paths import check_writable, portable, writing
from .resources import Resource

_BYTE = np.dtype(np.uint8)


def _resource(command: Entry, environment: Environment, needs_type: bool) -> Resource:
    entry = command.required("resource")
    resource = entry.choice(environment.resources, "resource")
    if resource.is_deferred and not resource.is_written:
        raise entry.mistake(f"{resource.name!r} is deferred, and no earlier command binds it to a model's output")
    if needs_type and resource.dtype is None and not resource.is_deferred:
        raise entry.mistake(f"{resource.name!r} has no initialValuesDataType to show it as")
    return resource


def _result(resource: Resource) -> np.ndarray:
    """Of a deferred resource, in a type that DirectML has."""
    assert resource.result is not None
    values = resource.result
    return values if values.dtype.kind in "iuf" else values.astype(np.uint8 if values.dtype == bool else np.float32)


def _texts(values: np.ndarray) -> Iterator[str]:
    """As a C++ stream writes them."""
    return map("{:g}".format if values.dtype.kind == "f" else str, values.tolist())


def plan_print(command: Entry, environment: Environment) -> Action:
    resource, say = _resource(command, environment, needs_type=True), environment.settings.say
    is_verbose = command.read("verbose", Entry.truth, False)

    def run() -> None:
        if resource.is_deferred:
            values = _result(resource).reshape(-1)
        else:
            dtype = np.dtype(resource.dtype)
            values = resource.on_host((resource.used // dtype.itemsize,), dtype)
        if not is_verbose:
            say(f"Resource '{resource.name}': {', '.join(_texts(values))}")
            return
        say(f"Resource '{resource.name}':")
        digits, bits = len(str(values.size)), values.view(f"u{values.itemsize}").tolist()
        for at, text in enumerate(_texts(values)):
            say(f"[{at:{digits}}] {text} (0x{bits[at]:{2 * values.itemsize}X})")
        say("")

    return run


def plan_write(command: Entry, environment: Environment) -> Action:
    target, settings = command.required("targetPath"), environment.settings
    path = (settings.output_path / portable(target.text())).absolute()
    is_array, is_image = path.suffix.lower() == ".npy", images.is_image(path)
    resource = _resource(command, environment, needs_type=is_array or is_image)
    dtype = np.dtype(resource.dtype) if is_array or is_image else _BYTE
    dimensions = command.sizes("dimensions")
    shape = dimensions if dimensions and (is_array or is_image) else (resource.size // dtype.itemsize,)
    with target.explaining():
        check_writable(path)
    if not resource.is_deferred:
        with (command.required("dimensions") if is_image else command.get("dimensions") or command).explaining():
            if is_image:
                shape = _image_shape(shape, dtype, path)
            resource.require_room(shape, dtype)
    elif is_image and resource.expected:
        with target.explaining():
            _image_shape(*resource.expected, path)

    def run() -> None:
        values = _result(resource) if resource.is_deferred else resource.on_host(shape, dtype)
        values = values.reshape(_image_shape(values.shape, values.dtype, path)) if is_image else values
        with writing(path) as file:
            if is_image:
                images.write_image(file, path, values)
            elif is_array:
                np.save(file, values)
            else:
                file.write(values.reshape(-1).view(np.uint8).data)
        settings.say(f"Resource '{resource.name}' written to '{path}'")

    return run


def _image_shape(shape: tuple[int, ...], dtype: np.dtype, path: Path) -> tuple[int, ...]:
    """Sizes that are left out at the end are 1."""
    padded = shape + (1,) * (4 - len(shape))
    images.check_type(dtype)
    images.check_shape(padded, path)
    return padded
