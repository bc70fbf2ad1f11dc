"""`directrix run` over many files, and the command line on every kind of input and output."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import from_text, normal
from PIL import Image

import directrix
from directrix.cli import console

EXAMPLES = Path(__file__).parents[2] / "examples"
DIGITS, SEVEN = EXAMPLES / "digits.onnx", EXAMPLES / "seven.png"
NAMES = ["zero", "one", "two", "three", "four", "five", "six", "sept é", "eight", "nine"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def calls(monkeypatch):
    """The batch size of each call."""
    sizes, run = [], directrix.Context.run

    def counted(context, inputs):
        sizes.append(np.shape(next(iter(inputs.values())))[0])
        return run(context, inputs)

    monkeypatch.setattr(directrix.Context, "run", counted)
    return sizes


def rows(text):
    return {row["file"]: row["outputs"] for row in map(json.loads, text.splitlines())}


def save(text, **weights):
    onnx.save(from_text(text, **weights), "model.onnx")
    return "model.onnx"


def save_arrays(*arrays):
    Path("in").mkdir()
    for at, array in enumerate(arrays):
        np.save(f"in/{at}.npy", array)


def test_a_folder_is_batched_and_its_bad_files_are_skipped(command, calls, device_name):
    Path("in [1]/deep").mkdir(parents=True)
    names = [str(Path("in [1]", name)) for name in ("a.png", "b=é.PNG", "c.jpg", "deep/d.bmp", "e.png")]
    with Image.open(SEVEN) as seven:
        for turn, name in enumerate(names):
            seven.rotate(40 * turn).save(name)
    Path("in [1]/cut.png").write_bytes(SEVEN.read_bytes()[:120])
    for name in ("notes.txt", ".DS_Store", "Thumbs.db"):
        Path("in [1]", name).write_text("no picture")
    arguments = ["run", DIGITS, "-i", "in [1]", "-o", "out.jsonl", "--batch-size", 4, "--device", device_name]
    complaints = command(*arguments, status=1).err.splitlines()
    assert ["cut.png" in complaints[0], "notes.txt" in complaints[1]] == [True, True]
    assert complaints[2:] == ["directrix: 2 of 7 files were skipped"]
    assert calls == [3, 2]
    results, model = rows(Path("out.jsonl").read_text()), directrix.load(DIGITS)
    assert list(results) == names and results[names[0]]["digit"] == 7
    for name, outputs in results.items():
        with Image.open(name) as picture:
            np.testing.assert_allclose(
                outputs["probabilities"], model.run({"picture": picture})["probabilities"][0], atol=1e-5
            )


def test_patterns_expanded_by_us_or_by_a_shell(command):
    for name in ("a.png", "b.png"):
        shutil.copy(SEVEN, name)
    for arguments in (["-i", "*.png"], ["-i", "picture=?.png"], ["a.png", "b.png"], ["-i", "a.png", "b.png"]):
        assert {name: row["digit"] for name, row in rows(command("run", DIGITS, *arguments).out).items()} == {
            "a.png": 7,
            "b.png": 7,
        }


LABEL_FILES = {
    "plain.txt": "\n".join(NAMES).encode(),
    "windows.txt": ("\r\n".join(NAMES) + "\r\n\r\n").encode("utf-8-sig"),
    "list.json": json.dumps(NAMES).encode(),
    "config.json": json.dumps({"id2label": dict(reversed(list(enumerate(NAMES))))}).encode("utf-16"),
}


@pytest.mark.parametrize("name", LABEL_FILES)
def test_top_k_with_labels(name, command):
    Path(name).write_bytes(LABEL_FILES[name])
    (outputs,) = rows(command("run", DIGITS, SEVEN, "--top-k", 2, "--labels", name).out).values()
    first, second = outputs["probabilities"]
    assert (first["index"], first["label"], outputs["digit"]) == (7, "sept é", 7)
    assert first["score"] > 0.99 > 0.01 > second["score"]
    assert "sept é (0.99" in command("run", DIGITS, "-i", SEVEN, "--labels", name).out


def test_normalisation_cropping_and_softmax(command):
    pixels = np.zeros((8, 16, 3), np.uint8)
    pixels[:, 4:12] = 255, 51, 0
    Image.fromarray(pixels).save("a.png")
    model = save("(float[n, 3, 4, 4] x) => (float[n, 3, 1, 1] y) { y = GlobalAveragePool(x) }")
    options = ["--mean", "0.5,0.2,0.1", "--std", "0.5", "--crop", "0.5"]
    result = rows(command("run", model, "a.png", *options).out)["a.png"]["y"]
    np.testing.assert_allclose(np.ravel(result), [1, 0, -0.2], atol=1e-6)
    (best,) = rows(command("run", model, "a.png", *options, "--softmax", "--top-k", 1).out)["a.png"]["y"]
    assert best == {"index": 0, "score": pytest.approx(np.e / np.exp([1, 0, -0.2]).sum())}


@pytest.mark.parametrize(
    ("signature", "body", "expected", "sizes"),
    [
        ("(float[n, 2] x) => (float[n, 2] y)", "y = Neg(x)", lambda x: -x, [5]),
        ("(float[?, 2] x) => (float[other, 2] y)", "y = Neg(x)", lambda x: -x, [1, 4]),
        ("(float[1, 2] x) => (float[1, 2] y)", "y = Neg(x)", lambda x: -x, [1] * 5),
        ("(float[3, 2] x) => (float[3, 2] y)", "y = Neg(x)", lambda x: -x, [3, 3]),
        ("(float[n, 2] x) => (float y)", "y = ReduceSum<keepdims = 0>(x)", np.sum, [1] * 5),
        ("(float[n, 2] x) => (float[?, ?] y)", "y = ReduceSum(x)", lambda x: [x.sum()], [1, 4, 1, 1, 1, 1]),
    ],
)
def test_files_are_stacked_only_where_the_model_keeps_them_apart(signature, body, expected, sizes, command, calls):
    save_arrays(*(arrays := normal(0, 5, 2)))
    results = rows(command("run", save(f"{signature} {{ {body} }}"), "in").out)
    np.testing.assert_allclose([row["y"] for row in results.values()], list(map(expected, arrays)), 1e-6)
    assert calls == sizes


def test_a_file_that_fails_in_the_model_spares_its_batch(command):
    save_arrays(np.int64([1]), np.int64([9]), np.int64([0, 2]), np.int64([2]), np.float32([1]))
    Path("table.json").write_text("[5, NaN, 7]")
    model = save("(float[3] table, int64[n] at) => (float[n] y) { [lookup] y = Gather(table, at) }")
    out, err = command("run", model, "-i", "table=table.json", "-i", "in", status=1)
    assert [row["y"] for row in rows(out).values()] == [["NaN"], [5, 7], [7]]
    assert "1.npy: Gather 'lookup'" in err and "4.npy: 'at' must be int64" in err


def test_json_records_through_a_classifier_with_maps(command, calls):
    text = """(float[?, 1] a, float[?, 1] b) => (seq(map(string, float)) scores) {
        both = Concat<axis = 1>(a, b) scores = ai.onnx.ml.ZipMap<classlabels_strings = ["left", "right"]>(both) }"""
    (model := from_text(text)).opset_import.add(domain="ai.onnx.ml", version=1)
    onnx.save(model, "model.onnx")
    for at in range(4):
        Path(f"{at}.json").write_text(json.dumps({"a": [at], "b": [1.5]}))
    results = rows(command("run", "model.onnx", "*.json").out)
    assert [row["scores"] for row in results.values()] == [{"left": at, "right": 1.5} for at in range(4)]
    assert calls == [1, 3]
    results = rows(command("run", "model.onnx", "*.json", "--top-k", 1).out)
    assert [row["scores"][0]["label"] for row in results.values()] == ["right", "right", "left", "left"]


def test_image_outputs_become_files(command):
    model = save("(float[n, 1, h, w] x) => (float[n, 1, h, w] y) { y = Sub(white, x) }", white=np.float32(255))
    command("run", model, "-i", SEVEN, "-o", "one.png")
    (saved,) = (row["y"] for row in rows(command("run", model, SEVEN, "--pictures", "out").out).values())
    for name in ("one.png", saved):
        with Image.open(name) as result, Image.open(SEVEN) as seven:
            np.testing.assert_array_equal(result, 255 - np.asarray(seven))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-i", "*.gif"], "no files in *.gif"),
        (["junk.png"], "no file could be run"),
        ([SEVEN, "--labels", "junk.png"], "there are 2 labels, but no output"),
        ([SEVEN, "--labels", "absent.txt"], "cannot read absent.txt"),
        ([SEVEN, "--mean", "half"], "--mean takes numbers"),
        ([SEVEN, "--std", "1,2"], "std takes 1 number"),
        ([SEVEN, "--crop", "224"], "crop is a fraction"),
        ([SEVEN, "-o", "out.npz"], "a .jsonl file for many"),
    ],
)
def test_a_job_that_fails_leaves_earlier_results_alone(arguments, message, command):
    Path("junk.png").write_text("a\nb")
    Path("out.jsonl").write_text("earlier")
    assert message in command("run", DIGITS, "-o", "out.jsonl", *arguments, status=1).err.splitlines()[-1]
    assert [path.read_text() for path in Path().glob("*out.jsonl*")] == ["earlier"]


def test_a_job_shows_its_progress_on_a_terminal(command, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setattr(console, "_PATIENCE", -1)
    out, err = command("run", DIGITS, SEVEN)
    assert "Files" in err and "1/1" in err and len(rows(out)) == 1


def test_every_kind_of_port(command):
    model = save(
        """(seq(float[k]) s, map(int64, float) m, string[n] t, optional(float[2]) o, float[2] w)
        => (seq(float[k]) s2, map(int64, float) m, string[n] t2, optional(float[2]) o2, bfloat16[2] w2) {
            s2 = Identity(s) t2 = Identity(t) o2 = Identity(o) w2 = Cast<to = 16>(w) }""",
        w=np.float32([1, 2]),
    )
    onnx.save_tensor(onnx.numpy_helper.from_array(np.float32([3, 4])), "w.pb")
    Path("s.pb").write_bytes(onnx.numpy_helper.from_list([np.float32([1]), np.float32([2, 3])]).SerializeToString())
    Path("m.json").write_text('{"-4": 0.5}')
    Path("t.txt").write_bytes("né\r\n".encode("utf-8-sig"))
    inputs = [f"--input={name[0]}={name}" for name in ("s.pb", "m.json", "t.txt", "w.pb")]

    printed = " ".join(command("run", model, *inputs, "-o", "out.json").out.split())
    assert printed == "s2 sequence of 2 [1] [2 3] m map of 1 -4=0.5 t2 string[1] né o2 nothing w2 bfloat16[2] 3 4"
    expected = {"s2": [[1], [2, 3]], "m": {"-4": 0.5}, "t2": ["né"], "o2": None, "w2": [3, 4]}
    assert json.loads(Path("out.json").read_text()) == expected
    command("run", model, *inputs, "-o", "out.npz")
    saved = {name: array.tolist() for name, array in np.load("out.npz").items()}
    assert saved == {"s2/0": [1], "s2/1": [2, 3], "m/keys": [-4], "m/values": [0.5], "t2": ["né"], "w2": [3, 4]}

    shown = " ".join(command("info", model).out.split())
    assert "s sequence(float32[k])" in shown and "m map(int64, float32[])" in shown
    assert "o float32[2] (optional) input w float32[2] (optional, with a stored value)" in shown
    timed = command("bench", model, "--seconds", 0, "--dim", "k=3").out
    assert "s sequence of 1" in timed and "median" in timed
