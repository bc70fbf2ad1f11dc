"""Initial values, and the commands that print and write them."""

import itertools
import struct
from pathlib import Path

import numpy as np
import pytest
from dispatching import model, resource, save, show, zeros
from PIL import Image

TYPES = ["FLOAT16", "FLOAT32", "FLOAT64", *(f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64))]


@pytest.mark.parametrize(
    ("values", "kind", "text"),
    [
        ([1, 2.5, -0.0, 1e-5, 1234567, 100000, 0.1], "FLOAT32", "1, 2.5, -0, 1e-05, 1.23457e+06, 100000, 0.1"),
        ([65504, "NaN", "inf", "-INF", 1e6], "DML_TENSOR_DATA_TYPE_FLOAT16", "65504, nan, inf, -inf, inf"),
        ([1e300, 10**400], "FLOAT64", "1e+300, inf"),
        ([65, 0, 255], "UINT8", "65, 0, 255"),
        ([2**64 - 1], "UINT64", "18446744073709551615"),
        ([-(2**63)], "INT64", "-9223372036854775808"),
        ({"valueCount": 3, "value": "nan"}, "FLOAT32", "nan, nan, nan"),
        ({"valueCount": 4, "valueStart": 1, "valueDelta": 2.5}, "FLOAT32", "1, 3.5, 6, 8.5"),
        ({"valueCount": 4, "valueStart": 254, "valueDelta": 1}, "UINT8", "254, 255, 0, 1"),
        ({"valueCount": 3, "valueStart": 5, "valueDelta": -4}, "INT16", "5, 1, -3"),
        # Each step is rounded, and 2049 rounds back to 2048.
        ({"valueCount": 4, "valueStart": 2047, "valueDelta": 1}, "FLOAT16", "2047, 2048, 2048, 2048"),
    ],
)
def test_values_print_as_a_cpp_stream_would(dispatch, values, kind, text):
    assert dispatch(model({"x": resource(values, kind)})).texts == {"x": text}


@pytest.mark.parametrize("kind", ["FLOAT16", "FLOAT32"])
@pytest.mark.parametrize(
    ("start", "step", "count"),
    [
        (0, 1, 2048),
        (0, 1, 2100),
        (-2000, 3, 1300),
        (-0.0, 2, 5),
        (4, -2, 5),
        (7, 0, 70000),
        (2**24 - 5, 1, 9),
        (0, 0.1, 99),
    ],
)
def test_a_sequence_is_added_up_step_by_step(dispatch, kind, start, step, count):
    values = {"valueCount": count, "valueStart": start, "valueDelta": step}
    dispatch(model({"x": resource(values, kind)}, {}, save("x", "x.npy", dimensions=[count])))
    with np.errstate(over="ignore"):
        wanted = np.array(list(itertools.accumulate(np.array([start, *[step] * (count - 1)], kind.lower()))))
    assert np.load("x.npy").tobytes() == wanted.tobytes()


def test_verbose_printing(dispatch):
    resources = {"x": resource([1, 0]), "y": resource([-1] * 10, "INT8")}
    printed = dispatch(model(resources, {}, show("x", verbose=True), show("y", verbose=True))).out
    assert "Resource 'x':\n[0] 1 (0x3F800000)\n[1] 0 (0x       0)\n\nResource 'y':\n[ 0] -1 (0xFF)\n" in printed


def test_padding_is_written_but_not_printed(dispatch):
    fields = [{"name": "n", "type": "UINT8", "value": 7}, {"type": "FLOAT32", "value": 2.5}]
    resources = {
        "x": resource([1, 2, 3], "UINT8"),
        "y": resource([4], sizeInBytes=10),
        "z": resource(fields, "UNKNOWN"),
    }
    commands = show("x"), show("y"), save("x", "x.npy"), save("y", "new\\y.bin"), save("z", "z.dat")
    printed = dispatch(model(resources, {}, *commands), "--output_path", "out")
    assert printed.texts == {"x": "1, 2, 3", "y": "4"}
    assert f"Resource 'x' written to '{Path('out/x.npy').absolute()}'" in printed.out
    assert np.load("out/x.npy").tolist() == [1, 2, 3, 0]
    assert Path("out/new/y.bin").read_bytes() == struct.pack("<f6x", 4)
    assert Path("out/z.dat").read_bytes() == struct.pack("<Bf3x", 7, 2.5)


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize(("order", "byte_order"), [("C", "<"), ("F", ">")])
def test_files_come_back_as_they_were(dispatch, kind, order, byte_order):
    values = np.random.default_rng(0).integers(0, 100, (3, 4)).astype(kind.lower())
    np.save("x.npy", np.array(values, values.dtype.newbyteorder(byte_order), order=order))
    values.tofile("y.dat")
    resources = {"x": {"initialValues": {"sourcePath": "x.npy"}}, "y": resource({"sourcePath": "y.dat"}, kind)}
    dispatch(model(resources, {}, save("x", "x.npy", dimensions=[3, 4]), save("y", "y.NPY", dimensions=[2, 2])))
    np.testing.assert_array_equal(np.load("x.npy"), values, strict=True)
    np.testing.assert_array_equal(np.load("y.NPY"), values[0].reshape(2, 2), strict=True)


def test_where_files_are_looked_for(dispatch):
    for folder, value in {".": 1, "models": 2, "inputs": 3}.items():
        Path(folder, "data").mkdir(parents=True)
        np.float32([value]).tofile(f"{folder}/data/x.bin")
    source = model({"x": resource({"sourcePath": ".\\data\\x.bin"})})
    assert dispatch(source).texts == {"x": "1"}
    Path("model.json").rename("models/model.json")
    assert dispatch(".\\models\\model.json").texts == {"x": "2"}
    assert dispatch("models/model.json", "--input_path", "inputs").texts == {"x": "3"}
    assert dispatch("model.json", "--input_path", "models").texts == {"x": "2"}
    Path("models/data/x.bin").unlink()
    assert dispatch("models/model.json").texts == {"x": "1"}


@pytest.mark.parametrize(("kind", "scale"), [("FLOAT32", 255), ("UINT8", 1)])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_an_image_becomes_planes_and_back(dispatch, kind, scale, channels):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 8, channels), np.uint8)
    Image.fromarray(pixels.squeeze()).save("in.png")
    shape = [1, channels, 5, 8]
    source = {"x": resource({"sourcePath": "in.png"}, kind, resampleSize=shape, resampleMode="scale")}
    dispatch(model(source, {}, save("x", "x.npy", dimensions=shape), save("x", "x.png", dimensions=shape)))
    np.testing.assert_allclose(np.load("x.npy")[0], pixels.transpose(2, 0, 1) / scale, 1e-7)
    np.testing.assert_array_equal(Image.open("x.png"), pixels.squeeze())


def test_a_jpeg_is_resampled(dispatch):
    pixels = np.zeros((64, 64, 3), np.uint8)
    pixels[:32], pixels[32:] = (255, 0, 0), (0, 0, 255)
    Image.fromarray(pixels).save("in.JPG", quality=100)
    resources = {
        "x": resource({"sourcePath": "in.JPG"}, "FLOAT16", resampleSize=[1, 4, 32, 6]),
        "own": resource({"sourcePath": "in.JPG"}),
    }
    shape = [1, 4, 32, 6]
    commands = save("x", "x.npy", dimensions=shape), save("x", "x.jpg", dimensions=shape), save("own", "own.npy")
    dispatch(model(resources, {}, *commands))
    np.testing.assert_allclose(np.load("x.npy")[0, :, [0, -1], 3], [[1, 0, 0, 1], [0, 0, 1, 1]], atol=0.02)
    np.testing.assert_allclose(np.asarray(Image.open("x.jpg"))[[0, -1], 3], [[255, 0, 0], [0, 0, 255]], atol=6)
    assert np.load("own.npy").size == pixels.size


def test_levels_are_clamped_and_rounded_down(dispatch):
    dispatch(model({"x": resource([-1, 0.5, 2, "nan"])}, {}, save("x", "x.png", dimensions=[1, 1, 1, 4])))
    assert np.asarray(Image.open("x.png")).tolist() == [[0, 127, 255, 255]]


def test_a_failed_write_keeps_the_earlier_file(dispatch, monkeypatch):
    def fill_the_disk(file, _):
        file.write(b"part")
        raise OSError(28, "No space left on device")

    Path("x.npy").write_bytes(b"earlier")
    monkeypatch.setattr(np, "save", fill_the_disk)
    assert "x.npy: No space left" in dispatch(model({"x": zeros(4)}, {}, save("x", "x.npy")), status=1).err
    assert Path("x.npy").read_bytes() == b"earlier"
    assert sorted(path.name for path in Path().iterdir()) == ["model.json", "x.npy"]
