"""Pictures as inputs and outputs."""

import io

import numpy as np
import onnx
import pytest
from onnx_models import from_text
from PIL import Image

import directrix
from directrix import Picture

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
PHOTO = Image.fromarray(PIXELS)
PLANES = PIXELS.transpose(2, 0, 1)[None].astype(np.float32)


def identity(shape="n, 3, 4, 6", element="float", images="", device="cpu", axes=(), **metadata):
    """`images` lists the ports that are denoted as images."""
    model = from_text(f"({element}[{shape}] x) => ({element}[{shape}] y) {{ y = Identity(x) }}")
    for value in (*model.graph.input, *model.graph.output):
        value.type.denotation = "IMAGE" if value.name in images else ""
        for dim, denotation in zip(value.type.tensor_type.shape.dim, axes, strict=False):
            dim.denotation = denotation
    onnx.helper.set_model_props(model, {f"Image.{key}": value for key, value in metadata.items()})
    return directrix.load(model, device)


def tensor(value, *arguments, **options):
    context = identity(*arguments, **options).context()
    context.bind("x", value)
    return context["x"]


GREY = np.asarray(PHOTO.convert("L"))[None, None]
OPAQUE = np.full((1, 1, 4, 6), 255)
LIGHT = np.where(PLANES <= 10, PLANES / 255 / 12.92, ((PLANES / 255 + 0.055) / 1.055) ** 2.4)
METADATA = [
    ({}, PLANES[:, ::-1]),
    ({"BitmapPixelFormat": "Rgb8"}, PLANES),
    ({"BitmapPixelFormat": "bgr8", "NominalPixelRange": "normalized_0_1"}, PLANES[:, ::-1] / 255),
    ({"BitmapPixelFormat": "Rgb8", "NominalPixelRange": "Normalized_1_1"}, PLANES / 127.5 - 1),
    ({"BitmapPixelFormat": "Rgb8", "NominalPixelRange": "NominalRange_16_235"}, 16 + PLANES * 219 / 255),
    ({"BitmapPixelFormat": "Rgb8", "ColorSpaceGamma": "Linear"}, LIGHT * 255),
    ({"BitmapPixelFormat": "Gray8"}, GREY),
    ({"BitmapPixelFormat": "Rgba8"}, np.hstack([PLANES, OPAQUE])),
    ({"BitmapPixelFormat": "Bgra8"}, np.hstack([PLANES[:, ::-1], OPAQUE])),
]


@pytest.mark.parametrize(("metadata", "expected"), METADATA)
def test_metadata_decides_the_tensor_and_an_output_comes_back_as_the_image(metadata, expected, device_name):
    model = identity(f"1, {expected.shape[1]}, 4, 6", images="xy", device=device_name, **metadata)
    assert [port.kind for port in model.inputs + model.outputs] == ["image"] * 2
    context = model.context()
    context.bind("x", PHOTO)
    context.evaluate()
    np.testing.assert_allclose(context.raw("y"), expected, 1e-5, 1e-6)
    assert context["y"].tobytes() == PHOTO.convert({1: "L", 3: "RGB", 4: "RGBA"}[expected.shape[1]]).tobytes()


def test_an_input_that_is_not_denoted_follows_metadata_too_and_is_otherwise_rgb():
    np.testing.assert_array_equal(tensor(PHOTO), PLANES)
    np.testing.assert_array_equal(tensor(PHOTO, BitmapPixelFormat="Bgr8"), PLANES[:, ::-1])
    np.testing.assert_array_equal(tensor(PHOTO, "1, 1, 4, 6", BitmapPixelFormat="Bgr8"), GREY)


def test_run_answers_pictures_with_pictures_and_arrays_with_arrays():
    model = identity(images="xy")
    assert model.run({"x": PHOTO})["y"] == PHOTO
    assert model.run({"x": [PHOTO, PHOTO.rotate(180)]})["y"] == [PHOTO, PHOTO.rotate(180)]
    np.testing.assert_array_equal(model.run({"x": PLANES})["y"], PLANES)


MEAN, STD = np.reshape([0.485, 0.456, 0.406], (3, 1, 1)), np.reshape([0.229, 0.224, 0.225], (3, 1, 1))


@pytest.mark.parametrize(
    ("options", "shape", "expected"),
    [
        ({"mean": MEAN.ravel(), "std": STD.ravel()}, "n, 3, 4, 6", (PLANES / 255 - MEAN) / STD),
        ({"mean": MEAN * 255, "pixel_format": "Bgr8"}, "n, 3, h, w", PLANES[:, ::-1] - MEAN * 255),
        ({"mean": 1, "pixel_range": (0, 255)}, "n, c, h, w", PLANES - 1),
        ({"std": 255}, "n, 4, 6, 3", PIXELS[None] / 255),
        ({"layout": "nhwc"}, "n, h, w, c", PIXELS[None]),
        ({}, "3, 4, 6", PLANES[0]),
        ({}, "h, w, 3", PIXELS),
        ({"layout": "HW"}, "4, 6", GREY[0, 0]),
        ({"crop": (1, 0, 4, 2)}, "n, 3, h, w", PLANES[..., :2, 1:4]),
        ({"crop": 1}, "n, 3, 4, 4", PLANES[..., 1:5]),
        ({"crop": 0.5}, "n, 3, 2, 2", PLANES[..., 1:3, 2:4]),
        ({"resample": "nearest"}, "n, 3, 8, 18", PLANES.repeat(2, 2).repeat(3, 3)),
    ],
)
def test_the_callers_options(options, shape, expected):
    context = identity(shape).context()
    context.bind("x", PHOTO, **options)
    assert context["x"].shape == expected.shape
    np.testing.assert_allclose(context["x"], expected, 1e-6, 1e-6)
    np.testing.assert_array_equal(tensor(Picture(PIXELS, **options), shape), context["x"])


def test_denoted_axes_settle_the_layout():
    axes = ["DATA_BATCH", "DATA_FEATURE", "DATA_FEATURE", "DATA_CHANNEL"]
    np.testing.assert_array_equal(tensor(PHOTO, "1, 4, 6, c", axes=axes), PIXELS[None])


@pytest.mark.parametrize("element", ["uint8", "float16", "double"])
def test_element_types(element):
    np.testing.assert_array_equal(tensor(PHOTO, element=element), PLANES)


def saved(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return Image.open(file)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_exif_orientation(orientation):
    stored = {2: np.fliplr(PIXELS), 3: np.rot90(PIXELS, 2), 4: np.flipud(PIXELS), 5: PIXELS.swapaxes(0, 1)}
    stored |= {6: np.rot90(PIXELS), 7: np.rot90(PIXELS, 2).swapaxes(0, 1), 8: np.rot90(PIXELS, 3), 1: PIXELS}
    (exif := Image.Exif())[0x0112] = orientation
    np.testing.assert_array_equal(tensor(saved(Image.fromarray(stored[orientation]), exif=exif)), PLANES)


def test_grey_palette_and_alpha_pictures():
    np.testing.assert_array_equal(tensor(PHOTO.convert("L")), GREY.repeat(3, 1))
    for format in ("PNG", "TIFF", "PPM"):
        deep = saved(Image.fromarray(GREY[0, 0] * np.uint16(257)), format)
        np.testing.assert_array_equal(tensor(deep), GREY.repeat(3, 1))
    np.testing.assert_array_equal(tensor(PHOTO.convert("CMYK")), PLANES)
    palette = Image.frombytes("P", (6, 4), bytes(range(24)))
    palette.putpalette(PIXELS.tobytes())
    np.testing.assert_array_equal(tensor(palette), PLANES)
    over_white = PLANES.copy()
    over_white[..., 0, 0] = 255
    np.testing.assert_array_equal(tensor(saved(palette, transparency=0)), over_white)
    (faint := PHOTO.copy()).putalpha(51)
    np.testing.assert_allclose(tensor(faint), 0.2 * PLANES + 204, atol=1)
    np.testing.assert_array_equal(tensor(faint, "1, 4, 4, 6"), np.hstack([PLANES, OPAQUE / 5]))


def test_outputs_bound_to_an_image_to_an_array_or_to_options(device_name):
    context, canvas, array = identity(images="xy", device=device_name).context(), Image.new("RGB", (6, 4)), 0 * PLANES
    context.bind("x", PHOTO)
    for target in (canvas, array):
        context.bind("y", target)
        context.evaluate()
        assert context["y"] is target
    assert canvas.tobytes() == PHOTO.tobytes() and np.array_equal(array, PLANES[:, ::-1])

    context = identity().context()
    context.bind("x", PHOTO, mean=0.5, std=0.25)
    context.bind("y", None, mean=0.5, std=0.25)
    context.evaluate()
    assert context["y"] == PHOTO


def test_an_image_output_is_clipped():
    context = identity("1, 1, 1, 4", images="y").context()
    context.bind("x", [[[[-7, 300, np.nan, 1.6]]]])
    context.evaluate()
    assert list(context["y"].tobytes()) == [0, 255, 0, 2]


def cut_short():
    PHOTO.resize((99, 99)).save(file := io.BytesIO(), "PNG")
    return Image.open(io.BytesIO(file.getvalue()[:200]))


@pytest.mark.parametrize(
    ("value", "model", "message"),
    [
        (Picture(PHOTO, mean=[1, 2]), {}, "mean takes 1 or 3 numbers"),
        (Picture(PHOTO, std=0), {}, "may be 0"),
        (Picture(PHOTO, layout="HWC"), {}, "layout cannot be HWC"),
        (Picture(PHOTO, pixel_format="Gray8"), {}, "has 3 channels"),
        (Picture(PHOTO, crop=(0, 0, 7, 4)), {}, "not inside"),
        (Picture("photo.png"), {}, "a picture is a PIL image"),
        (Picture(PHOTO, mean=0.5), {"element": "int8"}, "rounded away"),
        (PHOTO, {"element": "int8"}, "cannot hold pixel values"),
        (PHOTO, {"images": "xy", "BitmapPixelFormat": "Nv12"}, "pixel format 'Nv12'"),
        ([PHOTO, PHOTO.resize((2, 2))], {"shape": "n, 3, h, w"}, "cannot hold pictures of"),
        (Image.new("I", (6, 4), 999), {}, "32-bit pixels"),
        (cut_short(), {}, "damaged"),
    ],
)
def test_a_bad_picture_names_the_input_and_keeps_the_earlier_binding(value, model, message):
    context = identity(**model).context()
    context.bind("x", np.ones(PLANES.shape, int).tolist())
    with pytest.raises(directrix.Error, match=f"'x': .*{message}"):
        context.bind("x", value)
    context.evaluate()
    assert (context["y"] == 1).all()
