"""The command line, and the example that the README runs."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import from_text
from PIL import Image, ImageOps

from directrix import load
from directrix.cli import console

EXAMPLES = Path(__file__).parents[1] / "examples"
DIGITS, SEVEN = EXAMPLES / "digits.onnx", EXAMPLES / "seven.png"


@pytest.fixture
def directrix(command, monkeypatch, tmp_path):
    """Runs a command in a folder that holds sum.onnx, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    onnx.save(from_text("(float[n] a, float[n] b) => (float[n] file) { file = Add(a, b) }"), "sum.onnx")

    def run(*arguments, status=0):
        printed = command(*arguments, status=status)
        return " ".join((printed.err if status else printed.out).split())

    return run


def rotated_by_a_camera(picture, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture.rotate(90).save(path, "JPEG", exif=exif)


def in_sixteen_bits(picture, path):
    Image.fromarray(np.asarray(picture) * np.uint16(200) + 14000).save(path, "PNG")


def as_ink_on_nothing(picture, path):
    Image.merge("LA", (picture.point(lambda _: 0), ImageOps.invert(picture))).save(path, "PNG")


SAVES = {
    "plain": lambda picture, path: picture.save(path, "PNG"),
    "colour": lambda picture, path: picture.convert("RGB").resize((300, 400)).save(path, "JPEG"),
    "palette": lambda picture, path: picture.convert("P").save(path, "GIF"),
    "sixteen bits": in_sixteen_bits,
    "transparent": as_ink_on_nothing,
    "rotated": rotated_by_a_camera,
}


@pytest.mark.parametrize("form", SAVES)
def test_the_example_reads_a_seven(form, directrix, device_name):
    with Image.open(SEVEN) as picture:
        SAVES[form](picture, "picture")
    assert directrix("run", DIGITS, "--input", "picture", "--device", device_name).startswith("digit int64[1] 7 ")


def test_every_input_format(directrix):
    a = np.float32([1, 2])
    np.save("a.npy", a)
    np.savez("both.npz", a=a, b=a)
    onnx.save_tensor(onnx.numpy_helper.from_array(a), "a.pb")
    Path("a.json").write_text("[1, 2]", "utf-8-sig")
    Path("both.json").write_text(json.dumps({"a": [1, 2], "b": [1, 2]}), "utf-16")
    Path("misnamed.npz").write_bytes(Path("a.npy").read_bytes())
    pairs = (["a=a.npy", "b=a.pb"], ["a=a.json", "b=both.npz"], ["a=misnamed.npz", "b=a.npy"])
    for inputs in (*pairs, ["both.npz"], ["both.json"]):
        assert (
            directrix("run", "sum.onnx", *(f"--input={text}" for text in inputs), "--output", "out.npz")
            == "file float32[2] 2 4"
        )
        assert np.load("out.npz")["file"].tolist() == [2, 4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.onnx"], "cannot read absent.onnx"),
        (["run", "sum.onnx", "-i", "a=a.json"], "no value was given for the input 'b'"),
        (["run", "sum.onnx", "-i", "c=a.json"], "no input 'c'"),
        (["run", "sum.onnx", "-i", "a.json"], "say which input"),
        (["run", "sum.onnx", "-i", "a=a.json", "-i", "a=a.json"], "given twice"),
        (["run", "sum.onnx", "-i", "a=absent.npy"], "cannot read absent.npy: No such file"),
        (["run", "sum.onnx", "-i", "a=sum.onnx"], "not .npy, .npz, .pb, .json or a usable image"),
        (["run", "sum.onnx", "-i", f"a={SEVEN}"], "a picture needs"),
        *(
            (["run", "sum.onnx", "-i", f"a=junk.{kind}"], f"cannot read junk.{kind}")
            for kind in ("npy", "npz", "pb", "json")
        ),
        (["run", "sum.onnx", "-i", "a=a.json", "-i", "b=a.json", "-o", "absent/out.npz"], "cannot write"),
        (["bench", "sum.onnx", "--dim", "m=3"], "no free dimension 'm'"),
        (["compile", "sum.onnx", "--dim", "n"], "NAME=SIZE"),
        (["compile", "sum.onnx", "--target", "cpu:mmx"], "unknown instruction set"),
    ],
)
def test_bad_input_gives_a_message_and_keeps_the_old_output(arguments, message, directrix):
    Path("a.json").write_text("[1, 2]")
    for kind in ("npy", "npz", "pb", "json"):
        Path(f"junk.{kind}").write_bytes(b"\xff junk")
    Path("out.npz").write_text("earlier results")
    assert message in directrix(
        *arguments, *(["-o", "out.npz"] if arguments[0] == "run" and "-o" not in arguments else []), status=1
    )
    assert Path("out.npz").read_text() == "earlier results"


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("labels.txt", b"\r\n", "it has no labels"),
        ("labels.txt", "a\nb".encode("utf-16"), "it is not UTF-8"),
        ("labels.json", b'["a",\n // b\n]', "line 2, column 2: it is not JSON"),
        ("labels.json", b'{"id2label": {"0": "a", "2": "c"}}', "it has no text for the index 1"),
        ("labels.json", b'["a", null]', "it has no text for the index 1"),
        ("labels.json", b'"0123456789"', "it is neither a list of labels"),
    ],
)
def test_what_is_wrong_with_labels_is_named(name, data, message, directrix):
    Path(name).write_bytes(data)
    assert f"cannot read {name}: {message}" in directrix("run", DIGITS, SEVEN, "--labels", name, status=1)


def test_an_input_for_every_file_is_not_one_of_the_files(directrix):
    Path("data").mkdir()
    np.save("data/a.npy", np.float32([1, 2]))
    np.save("data/shared.npy", np.float32([10, 20]))
    line = json.loads(directrix("run", "sum.onnx", "data", "--input", "b=data/shared.npy"))
    assert line == {"file": str(Path("data/a.npy")), "outputs": {"file": [11, 22]}}


def test_info_shows_a_models_text_as_text(directrix):
    model = onnx.load("sum.onnx")
    onnx.helper.set_model_props(model, {"author": "[red]\x1b[2J"})
    onnx.save(model, "sum.onnx")
    expected = (
        r"input a float32[n] input b float32[n] output file float32[n] model name graph metadata author [red]\x1b[2J"
    )
    assert directrix("info", "sum.onnx") == expected


def test_compile_bench_and_cache(directrix, cache_folder):
    assert "compiled into" in directrix("compile", "sum.onnx")
    assert "already in" in directrix("compile", "sum.onnx")
    assert "compiled into" in directrix("compile", "sum.onnx", "--target", "cpu:neon", "--dim", "n=4")
    report = directrix("bench", "sum.onnx", "--dim", "n=99", "--seconds", "0")
    assert "a [99]" in report and "from the cache" in report and "median" in report
    assert "entries 1" in directrix("cache")
    (cache_folder / "notes.txt").write_text("not ours")
    assert "entries 0" in directrix("cache", "--clear")
    assert [path.name for path in cache_folder.iterdir()] == ["notes.txt"]


def test_devices(directrix):
    assert directrix("devices").startswith("cpu ")


def test_a_long_compile_shows_a_bar_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setattr(console, "_PATIENCE", -1)
    model = load(DIGITS)
    with console.compile_progress(model):
        model.compile()
    assert "Compiling" in capsys.readouterr().err
