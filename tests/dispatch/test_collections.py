"""Whole collections of models, run and checked against the schema: ours, the worked examples, and DxDispatch's own.

For the last, set DIRECTML_CHECKOUT to a clone of github.com/microsoft/DirectML.
"""

import json
import os
import re
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from dispatching import EXAMPLES, addition
from onnx_models import onnx_runtime
from PIL import Image

from directrix.directml.descs import OPERATORS
from directrix.dispatch.document import read_document
from directrix.dispatch.schema import model_schema

WORKED = Path(__file__).parents[3] / "shared" / "directml" / "examples"
EXPECTED = json.loads((WORKED / "expected.json").read_text()) if WORKED.exists() else {}
CHECKOUT = os.environ.get("DIRECTML_CHECKOUT")
SAMPLES = Path(CHECKOUT or "", "DxDispatch", "models").absolute()
SAMPLE_NAMES = sorted(path.stem for path in SAMPLES.glob("[!_]*.json")) if CHECKOUT else []
VALIDATOR = jsonschema.Draft7Validator(model_schema())


def validate(path):
    VALIDATOR.validate(read_document(path, print).value)


def test_the_schema_knows_every_operator_and_its_fields(dispatch):
    schema = json.loads(dispatch("--print_schema").out)
    jsonschema.Draft7Validator.check_schema(schema)
    types = schema["properties"]["dispatchables"]["additionalProperties"]["properties"]["type"]["enum"]
    assert {f"DML_OPERATOR_{kind.name}" for kind in OPERATORS.values()} | {"onnx", "mps", "hlsl"} <= set(types)
    source = addition()
    VALIDATOR.validate(source)
    source["dispatchables"]["add"]["type"] = "GEMM"
    source["dispatchables"]["add"]["desc"] |= {"TransA": "SIDEWAYS", "TransB": "NONE", "Alpha": "nan"}
    faults = sorted(error.message.split()[0] for error in VALIDATOR.iter_errors(source))
    assert faults == ["'Beta'", "'SIDEWAYS'"]


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.json")), ids=lambda path: path.stem)
def test_our_examples_fit_the_schema(path):
    validate(path)


def test_the_dense_layer_example(dispatch):
    wanted = np.maximum(np.arange(1, 7).reshape(2, 3) @ [[1, -1], [0.5, 0], [2, 0.25]] + [0, 1], 0)
    assert dispatch(EXAMPLES / "dense_layer.json").numbers("y") == wanted.ravel().tolist()


def test_the_edges_example(dispatch):
    dispatch(EXAMPLES / "edges.json")
    grey = np.pad(np.asarray(Image.open(EXAMPLES.parent / "seven.png").convert("L").resize((64, 64)), float), 1)
    wanted = 4 * grey[1:-1, 1:-1] - grey[:-2, 1:-1] - grey[2:, 1:-1] - grey[1:-1, :-2] - grey[1:-1, 2:]
    np.testing.assert_allclose(Image.open("edges.png"), (4 * wanted).clip(0, 255), atol=1)


def test_the_digits_example(dispatch):
    assert np.argmax(dispatch(EXAMPLES / "digits.json").numbers("probabilities")) == 7


@pytest.mark.skipif(not WORKED.exists(), reason="needs ../shared/directml")
@pytest.mark.parametrize("name", EXPECTED)
def test_worked_example(dispatch, name):
    validate(WORKED / name)
    printed, expected = dispatch(WORKED / name), EXPECTED[name]
    assert printed.texts.keys() == expected.keys() - {"tolerance", "note"} and not printed.err
    for key in printed.texts:
        pairs = [(a, float(b)) for a, b in zip(printed.numbers(key), expected[key], strict=True) if b is not None]
        # Floats are printed to six digits.
        is_float = re.search(r"[.e]", printed.texts[key])
        np.testing.assert_allclose(*zip(*pairs, strict=True), 5e-6 if is_float else 0, expected["tolerance"])


def recurrence():
    """One step from a zero state, with all sums positive, so that neither the recurrence nor the ELU has an effect."""
    return np.arange(1, 33).reshape(8, 4) @ (1 + 0.4 * np.arange(40)).reshape(2, 5, 4).transpose(0, 2, 1)


def serialized_source():
    return onnx_runtime(str(SAMPLES / "matmul_add/matmul_add.onnx"), {"model_input": np.full((1, 5), 1.5, np.float32)})


# For the samples that DxDispatch's own tests leave out.
ANSWERS = {
    "dml_gemm": lambda: np.outer([1, 2, 3], [4, 5, 6]) + 2,
    "dml_gemm_graph": lambda: np.ones((32, 32)) @ np.ones((32, 32)),
    "dml_rnn": recurrence,
    "dmlSerializedGraph_matmul_add": serialized_source,
    "hlsl_add_fp16": lambda: np.add([1, 2, 4, 8, -2, -3], [1, 5, 2, 3, 4, 10]),
}


@pytest.mark.skipif(not CHECKOUT, reason="needs DIRECTML_CHECKOUT")
@pytest.mark.parametrize("name", SAMPLE_NAMES)
def test_dxdispatch_sample(dispatch, name):
    if name.startswith("hlsl"):
        pytest.importorskip("slangpy")
    validate(SAMPLES / f"{name}.json")
    printed = dispatch(SAMPLES / f"{name}.json")
    assert not printed.err or name.startswith("hlsl")
    if name == "image_io":
        colour = np.asarray(Image.open(SAMPLES / "chihuahua.jpg").resize((512, 512), Image.Resampling.BICUBIC))
        np.testing.assert_allclose(Image.open("output.png"), colour @ [0.2989, 0.587, 0.114] - 0.5, atol=0.501)
    elif name in ANSWERS:
        (key,) = printed.texts
        np.testing.assert_allclose(printed.numbers(key), np.ravel(ANSWERS[name]()), 1e-5)
    else:
        (wanted,) = re.findall(rf'model_test\({name} "(.*)"\)', (SAMPLES.parent / "CMakeLists.txt").read_text())
        assert wanted.replace("\\n", "\n") + "\n" in printed.out
