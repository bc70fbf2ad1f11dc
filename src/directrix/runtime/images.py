"""Pictures as tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir.dtypes import DType
from ..ir.errors import Error
from .signature import Port

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def image_to_array(image: Any, port: Port) -> np.ndarray:
    """A PIL image, upright and resized to fit `port`, with values from 0 to 255 as WinML binds them."""
    from PIL import Image, ImageOps

    shape: Any = port.shape or ()
    if len(shape) != 4 or not port.admits((1, *shape[1:])) or not (shape[1] in _MODES or shape[3] in _MODES):
        raise Error(f"{port.name!r} is {port.type}, but a picture needs [1, channels, height, width] or channels last")
    is_planar = shape[1] in _MODES
    channels, height, width = shape[1:] if is_planar else (shape[3], *shape[1:3])
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    if image.has_transparency_data and channels != 4:
        # What is transparent shows the page behind it, not whatever colour happens to be stored there.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    size = tuple(
        wanted if isinstance(wanted, int) else own for wanted, own in zip((width, height), image.size, strict=True)
    )
    pixels = np.asarray(image.convert(_MODES[channels]).resize(size, Image.Resampling.BILINEAR))
    pixels = pixels.reshape(1, size[1], size[0], channels)
    if not isinstance(port.element_type, DType) or port.element_type.highest < 255:
        raise Error(f"{port.name!r} is {port.element_type}, which cannot hold pixel values up to 255")
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2) if is_planar else pixels, port.dtype)
