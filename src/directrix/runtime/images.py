"""Pictures as tensors, and tensors as pictures."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeVar

import numpy as np

from ..ir.dtypes import DType
from ..ir.errors import Error, explaining
from .signature import ImageFormat, Port

T = TypeVar("T")

# The channels of each format, in order.
_FORMATS = {"Gray8": "L", "Rgb8": "RGB", "Bgr8": "BGR", "Rgba8": "RGBA", "Bgra8": "BGRA"}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_RANGES = {
    "NominalRange_0_255": (0, 255),
    "Normalized_0_1": (0, 1),
    "Normalized_1_1": (-1, 1),
    "NominalRange_16_235": (16, 235),
}
_IS_LINEAR = {"SRGB": False, "Linear": True}
_LAYOUTS = {name: name for name in ("NCHW", "NHWC", "CHW", "HWC", "NHW", "HW")}
_AXES = {"DATA_BATCH": "N", "DATA_CHANNEL": "C"}


@dataclass(frozen=True, eq=False)
class Picture:
    """An image, and how it becomes a tensor. What is not given here comes from the model.

    `image` is a PIL image, an RGB or grey array of uint8 with its channels last, or a list of those for a batch.
    Pixels are scaled to `pixel_range`, and then become `(value - mean) / std`, in the model's order of channels.
    `crop` is a box (left, top, right, bottom), or how much to take of the largest centred box of the model's
    proportions. Without it, the whole image is stretched to fit.
    """

    image: Any = None
    _: KW_ONLY
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    layout: str | None = None
    pixel_format: str | None = None
    pixel_range: str | tuple[float, float] | None = None
    crop: float | tuple[float, float, float, float] | None = None
    resample: str = "bilinear"


def is_picture(value: Any) -> bool:
    first = value[0] if isinstance(value, list | tuple) and value else value
    return isinstance(value, Picture) or hasattr(first, "getbands")


def _named(what: str, name: Any, table: Mapping[str, T]) -> T:
    for key, meaning in table.items():
        if key.lower() == str(name).lower():
            return meaning
    raise Error(f"the {what} {name!r} is not one of {', '.join(table)}")


def _numbers(what: str, value: Any, *counts: int) -> np.ndarray:
    try:
        array = np.array(value, np.float64).ravel()
    except (TypeError, ValueError):
        array = np.array([np.nan])
    if array.size not in counts or not np.isfinite(array).all():
        listed = " or ".join(map(str, sorted(set(counts))))
        raise Error(f"{what} takes {listed} number{'s' * (max(counts) > 1)}, not {value!r}")
    return array


def _layout(port: Port, shape: Sequence[Any]) -> str:
    """The layout that the model's axes are denoted with, or else the first that fits their sizes."""
    layouts = [layout for layout in _LAYOUTS if len(layout) == len(shape) > 2]
    denoted = [(at, _AXES[name]) for at, name in enumerate(port.denotations) if name in _AXES]
    layouts = [layout for layout in layouts if all(layout[at : at + 1] == axis for at, axis in denoted)] or layouts
    channels = {layout: shape[layout.index("C")] if "C" in layout else None for layout in layouts}
    fitting = [layout for likely in (3, 1, 4) for layout, count in channels.items() if count == likely]
    fitting += [layout for layout, count in channels.items() if not isinstance(count, int) and "N" in layout]
    if not fitting:
        raise Error(f"it is {port.type}, but a picture needs [batch, channels, height, width] or channels last")
    return fitting[0]


class PixelCodec:
    """A picture's options resolved for a port. An output's `shape` is known better than its port declares it."""

    def __init__(self, port: Port, picture: Picture, shape: Sequence[Any] | None = None) -> None:
        self._port, self._picture, stated = port, picture, port.image or ImageFormat()
        shape = port.shape if shape is None else shape
        if picture.layout is not None:
            self.layout = _named("layout", picture.layout, _LAYOUTS)
        else:
            self.layout = "NCHW" if shape is None else _layout(port, shape)
        if shape is not None and len(shape) != len(self.layout):
            raise Error(f"it is {port.type}, so its layout cannot be {self.layout}")
        declared = zip(self.layout, shape or (), strict=False)
        self._sizes = {axis: size for axis, size in declared if isinstance(size, int)}

        self._channels = _named("pixel format", picture.pixel_format or stated.pixel_format or "Rgb8", _FORMATS)
        count = self._sizes.get("C", len(self._channels)) if "C" in self.layout else 1
        if count != len(self._channels):
            if picture.pixel_format or count not in _MODES:
                raise Error(f"it has {count} channels, but the pixel format has {len(self._channels)}")
            # One format describes all of a model's images, though some may be masks, say.
            self._channels = "BGRA"[:count] if count > 1 and self._channels[0] == "B" else _MODES[count]
        self._mode = _MODES[count]
        self._is_linear = _named("colour space", stated.gamma or "SRGB", _IS_LINEAR)
        self._crop = [] if picture.crop is None else _numbers("crop", picture.crop, 1, 4).tolist()
        if len(self._crop) == 1 and not 0 < self._crop[0] <= 1:
            raise Error(f"crop is a fraction above 0 and up to 1, not {self._crop[0]:g}")

        mean = _numbers("mean", 0 if picture.mean is None else picture.mean, 1, count)
        std = _numbers("std", 1 if picture.std is None else picture.std, 1, count)
        span = stated.pixel_range if picture.pixel_range is None else picture.pixel_range
        if span is None:
            is_normalized = picture.mean is not None or picture.std is not None
            span = (0, 1) if is_normalized and max(*abs(mean), *abs(std)) <= 1 else (0, 255)
        low, high = _named("pixel range", span, _RANGES) if isinstance(span, str) else _numbers("pixel_range", span, 2)
        if low == high or not std.all():
            raise Error("neither std nor the width of the pixel range may be 0")
        # What black and white become, in each channel.
        self._black, self._white = (np.broadcast_to((end - mean) / std, count) for end in (low, high))

    def _levels(self) -> np.ndarray:
        """For each channel, the element that each of the 256 levels becomes."""
        kind, level = self._port.element_type, np.arange(256.0)
        share = level / 255
        light = np.where(share <= 0.04045, share / 12.92, ((share + 0.055) / 1.055) ** 2.4)
        rows = np.array([light * 255 if self._is_linear and name != "A" else level for name in self._channels])
        levels = self._black[:, None] + (self._white - self._black)[:, None] * rows / 255
        least, most = levels.min(), levels.max()
        if not isinstance(kind, DType) or not kind.lowest <= np.rint(least) <= np.rint(most) <= kind.highest:
            raise Error(f"it is {kind}, which cannot hold pixel values from {least:g} to {most:g}")
        if not kind.is_float and most - least < 16:
            raise Error(f"it is {kind}, so pixel values from {least:g} to {most:g} would be rounded away")
        return (levels if kind.is_float else np.rint(levels)).astype(kind.numpy)

    def _box(self, width: int, height: int) -> tuple[float, float, float, float]:
        given = self._crop or [0, 0, width, height]
        if len(given) == 4:
            left, top, right, bottom = given
            if not (0 <= left < right <= width and 0 <= top < bottom <= height):
                raise Error(f"the box {given} is empty, or not inside the picture of {width} by {height}")
            return left, top, right, bottom
        across, down = (self._sizes["W"], self._sizes["H"]) if {"W", "H"} <= self._sizes.keys() else (width, height)
        scale = given[0] * min(width / across, height / down)
        left, top = max(width - scale * across, 0) / 2, max(height - scale * down, 0) / 2
        return left, top, width - left, height - top

    def _fitted(self, image: Any) -> Any:
        """The image upright, in the right mode and at the right size."""
        from PIL import Image, ImageOps

        if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] in ((), (3,), (4,)):
            image = Image.fromarray(image)
        if not isinstance(image, Image.Image):
            raise Error("a picture is a PIL image, or an array of uint8 with its channels last")
        is_deep = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
        image = ImageOps.exif_transpose(image)
        if is_deep:
            image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
        elif image.mode in ("I", "F") and not 0 <= np.min(image) <= np.max(image) <= 255:
            raise Error("its 32-bit pixels are not between 0 and 255; scale them first")
        if image.has_transparency_data and self._mode != "RGBA":
            # What is transparent shows the page behind it, not whatever colour happens to be stored there.
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        left, top, right, bottom = box = self._box(*image.size)
        size = (self._sizes.get("W", max(round(right - left), 1)), self._sizes.get("H", max(round(bottom - top), 1)))
        resample = _named("filter", self._picture.resample, {each.name.lower(): each for each in Image.Resampling})
        return image.convert(self._mode).resize(size, resample, box)

    def encode(self, images: Sequence[Any]) -> np.ndarray:
        levels = self._levels()
        with _pillow_errors():
            fitted = [self._fitted(image) for image in images]
        if len({image.size for image in fitted}) != 1 or ("N" not in self.layout and len(fitted) > 1):
            raise Error(f"it is {self._port.type}, which cannot hold pictures of {[each.size for each in fitted]}")
        planes = [
            [row.take(np.asarray(image.getchannel(name))) for name, row in zip(self._channels, levels, strict=True)]
            for image in fitted
        ]
        return _rearranged(np.array(planes), "NCHW", self.layout)

    def decode(self, array: np.ndarray) -> list[Any]:
        from PIL import Image

        values = _rearranged(array, self.layout, "NHWC").astype(np.float64)
        share = np.nan_to_num((values - self._black) / (self._white - self._black)).clip(0, 1)
        if self._is_linear:
            light = share[..., :3]
            share[..., :3] = np.where(light <= 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)
        pixels = np.rint(share * 255).astype(np.uint8)[..., [self._channels.index(name) for name in self._mode]]
        return [Image.frombytes(self._mode, each.shape[1::-1], each.tobytes()) for each in pixels]


def _rearranged(array: np.ndarray, layout: str, wanted: str) -> np.ndarray:
    """Axes that only one of the layouts has are of size 1."""
    sizes = dict(zip(layout, array.shape, strict=True))
    order = sorted(range(array.ndim), key=lambda at: wanted.find(layout[at]))
    return np.ascontiguousarray(array.transpose(order)).reshape([sizes.get(axis, 1) for axis in wanted])


@contextmanager
def _pillow_errors() -> Iterator[None]:
    """Pillow decodes lazily, so a damaged file shows only when its pixels are used."""
    try:
        yield
    except (OSError, ValueError, SyntaxError) as error:
        raise Error(f"the picture is damaged or unusable: {error}") from None


def _listed(images: Any) -> list[Any]:
    return list(images) if isinstance(images, list | tuple) else [images]


def as_picture(value: Any) -> Picture:
    return value if isinstance(value, Picture) else Picture(value)


def image_to_array(value: Any, port: Port) -> np.ndarray:
    picture = as_picture(value)
    with explaining(f"cannot use the picture given for {port.name!r}"):
        return PixelCodec(port, picture).encode(_listed(picture.image))


def array_to_image(array: np.ndarray, port: Port, target: Any = None) -> Any:
    """One image or, for any other batch size, a list. Images that `target` has are painted over, and returned."""
    picture = as_picture(target)
    with explaining(f"cannot make a picture of {port.name!r}"):
        images = PixelCodec(port, picture, array.shape).decode(array)
        if picture.image is None:
            return images[0] if len(images) == 1 else images
        canvases = _listed(picture.image)
        if len(canvases) != len(images) or not all(map(is_picture, canvases)):
            raise Error(f"it must be bound to {len(images)} PIL image{'s' * (len(images) != 1)}")
        with _pillow_errors():
            for canvas, image in zip(canvases, images, strict=True):
                canvas.paste(image.resize(canvas.size))
        return picture.image


def is_usable_as_image(port: Port) -> bool:
    try:
        PixelCodec(port, Picture())
    except Error:
        return False
    return isinstance(port.element_type, DType)
