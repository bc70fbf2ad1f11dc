"""ImageDecoder."""

from __future__ import annotations

import io

import numpy as np

from ..ir.errors import Error
from .registry import choice, on_host

MOST_PIXELS = 1 << 26
# Pillow knows more, and reads some of them by starting other programs.
_FORMATS = ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")
_CHANNELS = {"RGB": ("RGB", 1), "BGR": ("RGB", -1), "Grayscale": ("L", 1)}


@on_host("ImageDecoder")
def _decode(stream: np.ndarray, *, pixel_format: str = "RGB") -> np.ndarray:
    """As the specification says, what cannot be decoded gives an empty image."""
    from PIL import Image

    mode, step = choice("pixel_format", pixel_format, _CHANNELS)
    too_large = Error(f"the image has more than {MOST_PIXELS:,} pixels")
    try:
        with Image.open(io.BytesIO(stream.tobytes()), formats=_FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise too_large
            # Pillow's conversion would clip 16-bit greys, rather than scale them.
            narrow = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if image.mode[0] == "I" else image
            return np.atleast_3d(np.asarray(narrow.convert(mode)))[..., ::step].copy()
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise too_large from None
    except (OSError, ValueError, SyntaxError, EOFError):
        return np.empty((0, 0, len(mode)), np.uint8)
