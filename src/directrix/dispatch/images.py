"""Pictures as planes of values from 0 to 1 or, in UINT8, from 0 to 255."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np

from ..ir.errors import Error

FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_JPEG_QUALITY, _LONGEST_JPEG = 90, 65500


def is_image(path: Path) -> bool:
    return path.suffix.lower() in FORMATS


def check_type(dtype: np.dtype) -> None:
    if dtype not in (np.float32, np.float16, np.uint8):
        raise Error(f"an image needs FLOAT32, FLOAT16 or UINT8 values, not {dtype.name.upper()}")


def check_shape(shape: Sequence[int], path: Path | None = None) -> None:
    """With `path`, for writing there."""
    if len(shape) != 4 or shape[1] not in _MODES or 0 in shape:
        raise Error(f"an image needs the sizes [1, channels, height, width] with 1, 3 or 4 channels, not {list(shape)}")
    if path and FORMATS[path.suffix.lower()] == "JPEG" and max(shape[2:]) > _LONGEST_JPEG:
        raise Error(f"a JPEG image has at most {_LONGEST_JPEG} pixels a side, not {max(shape[2:])}")


def read_image(path: Path, dtype: np.dtype, shape: Sequence[int]) -> np.ndarray:
    """Scaled to `shape`; with none, in colour at its own size. As in DxDispatch, it is read as stored, unrotated."""
    from PIL import Image

    try:
        with Image.open(path) as file:
            image = Image.fromarray(np.uint8(np.asarray(file) >> 8)) if file.mode.startswith("I;16") else file
            _, channels, height, width = shape or (1, 3, image.height, image.width)
            if height * width > (Image.MAX_IMAGE_PIXELS or height * width):
                raise Error(f"an image has at most {Image.MAX_IMAGE_PIXELS} pixels, not {height} by {width}")
            pixels = np.asarray(image.convert(_MODES[channels]).resize((width, height), Image.Resampling.BICUBIC))
    except (Image.DecompressionBombError, SyntaxError) as error:
        raise ValueError(error) from None
    planes = pixels.reshape(height, width, channels).transpose(2, 0, 1)
    return planes if dtype == np.uint8 else (planes / np.float32(255)).astype(dtype)


def write_image(file: IO[bytes], path: Path, values: np.ndarray) -> None:
    """The first image of a batch. As in DxDispatch, levels are rounded down, and NaN is white."""
    from PIL import Image

    planes, kind = values[0], FORMATS[path.suffix.lower()]
    if planes.dtype != np.uint8:
        planes = (np.fmax(0, np.fmin(1, planes.astype(np.float32))) * 255).astype(np.uint8)
    planes = planes[:3] if kind == "JPEG" else planes
    Image.fromarray(planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0)).save(
        file, kind, quality=_JPEG_QUALITY
    )
