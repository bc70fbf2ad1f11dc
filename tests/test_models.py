"""Real models against ONNX Runtime."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx_models import onnx_runtime
from programs import relative_error

import directrix

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "benchmarks"))
from models import WORKLOADS  # noqa: E402


@pytest.fixture(scope="module")
def minilm():
    pytest.importorskip("huggingface_hub")
    try:
        return WORKLOADS["minilm"].path(None)
    except Exception as error:
        pytest.skip(f"needs to download all-MiniLM-L6-v2: {type(error).__name__}")


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "mobilenetv2", "vit", "bert"])
def test_exported_models(name, device_name, tmp_path):
    for package in ("torch", "transformers", "onnxscript"):
        pytest.importorskip(package, reason="needs the extra [bench], to export the model")
    path, feeds = WORKLOADS[name].path(tmp_path), WORKLOADS[name].feeds()
    assert relative_error(directrix.load(path, device_name).run(feeds)["output"], onnx_runtime(path, feeds)[0]) < 1e-4


def test_minilm_on_a_hundred_shapes(minilm, device_name):
    model, generator = directrix.load(minilm, device_name), np.random.default_rng(0)
    shapes = [(1, 9), (1, 1), (1, 512)] + [
        (1 + n % 4, 2 + n // 4) for n in generator.choice(np.arange(32, 200), 97, replace=False)
    ]
    for number, (batch, length) in enumerate(shapes):
        mask = (np.arange(length) < generator.integers(1, length + 1, (batch, 1))).astype(np.int64)
        feeds = {
            "input_ids": generator.integers(0, 30522, mask.shape),
            "attention_mask": mask,
            "token_type_ids": 1 - mask,
        }
        found = model.run(feeds)["last_hidden_state"]
        if number < 3 or number % 10 == 0:
            assert relative_error(found, onnx_runtime(minilm, feeds)[0]) < 1e-4
    assert model.compilations == 3
    with pytest.raises(directrix.Error, match="do not broadcast"):
        model.run({name: np.ones((1, 513), np.int64) for name in feeds})


def test_the_ranking_example(minilm):
    pytest.importorskip("tokenizers")
    command = [sys.executable, ROOT / "examples" / "rank_sentences.py", "Which birds are awake after dark?"]
    assert subprocess.check_output(command, text=True).splitlines()[1].endswith("Owls hunt at night.")
