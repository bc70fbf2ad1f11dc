"""Calls that repeat the shapes of the one before, which skip the stages' checks."""

import numpy as np
import pytest
from classical import assert_close
from onnx import helper
from onnx_models import from_text, normal, onnx_runtime

import directrix
from directrix.runtime.runner import Runner

CLASSIFIER = """
(float[n, 3] x, string[n] colour, float[n] spare, string[n] note)
    => (string[n] label, seq(map(int64, float)) scores, string[n] echo, float[n, 3] sums) {
    hot = ai.onnx.ml.OneHotEncoder <cats_strings = ["red", "green", "blue"]> (colour)
    sums = Add(x, hot)
    scores = ai.onnx.ml.ZipMap <classlabels_int64s = [7, 8, 9]> (sums)
    best = ArgMax <axis = 1, keepdims = 0> (sums)
    label = ai.onnx.ml.LabelEncoder <keys_int64s = [0, 1, 2], values_strings = ["a", "b", "c"]> (best)
    echo = Identity(colour)
}"""
PROTO = from_text(CLASSIFIER)
PROTO.opset_import.append(helper.make_opsetid("ai.onnx.ml", 2))


def feeds_of(seed, rows):
    colours = np.random.default_rng(seed).choice(["red", "green", "blue", "", f"new é {seed}"], rows).astype(object)
    return {"x": normal(seed, rows, 3), "colour": colours, "spare": normal(seed, rows), "note": colours[::-1]}


def test_every_call_has_new_and_right_results(device_name):
    model = directrix.load(PROTO, device_name)
    context = model.context()

    def evaluated(feeds):
        for name, value in feeds.items():
            context.bind(name, value)
        context.evaluate()
        return {port.name: context[port.name] for port in model.outputs}

    calls = [feeds_of(seed, rows) for seed, rows in enumerate([1, 1, 1, 5, 5, 5, 1, 0, 0, 1, 1])]
    for run in (model.run, evaluated):
        for feeds, found in zip(calls, list(map(run, calls)), strict=True):
            assert type(found["scores"]) is list
            assert_close(list(found.values()), onnx_runtime(PROTO, feeds))


def test_repeats_skip_the_stages_however_their_inputs_are_held(monkeypatch):
    model, feeds = directrix.load(PROTO), feeds_of(0, 1)
    expected = list(model.run(feeds).values())
    monkeypatch.delattr(Runner, "evaluate")
    for changed in (
        {"colour": feeds["colour"].tolist(), "note": [b"bytes"]},
        {"colour": feeds["colour"].astype(str)},
        {"x": np.concatenate([feeds["x"]] * 2)[1:]},
        {"x": np.frombuffer(feeds["x"].tobytes(), np.float32).reshape(1, 3)},
    ):
        assert_close(list(model.run(feeds | changed).values()), expected)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"colour": np.zeros(2, np.uint64)}, "'colour' takes strings"),
        ({"note": np.array([1, 2], object)}, "'note' takes strings"),
        ({"note": [["a", "b"]]}, "'note' must be string"),
        ({"spare": np.zeros(2)}, "'spare' must be float32"),
        ({"x": normal(0, 2, 4)}, "'x' must be float32"),
        ({"other": 1}, "no input 'other'"),
        *(({name: None}, f"no value was given for the input '{name}'") for name in ("x", "colour", "spare", "note")),
    ],
)
def test_a_bad_repeat_is_refused(changed, message, device_name):
    model, feeds = directrix.load(PROTO, device_name), feeds_of(0, 2)
    model.run(feeds)
    with pytest.raises(directrix.Error, match=message):
        model.run({name: value for name, value in (feeds | changed).items() if value is not None})
    assert_close(list(model.run(feeds).values()), onnx_runtime(PROTO, feeds))


def test_a_call_that_failed_fails_again(device_name):
    proto = from_text(CLASSIFIER.replace("float[n, 3] sums", "double[n, 3] sums"))
    proto.opset_import.append(PROTO.opset_import[-1])
    model = directrix.load(proto, device_name)
    for _ in range(2):
        with pytest.raises(directrix.Error, match="'sums' is declared float64"):
            model.run(feeds_of(0, 1))
