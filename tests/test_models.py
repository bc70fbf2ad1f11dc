"""Real models against ONNX Runtime."""

import runpy
import subprocess
import sys
import wave
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import onnx_runtime
from programs import relative_error

import directrix

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "benchmarks"))
from models import WORKLOADS, decoder, decoder_step, noise, phonemes, pictures, tokens  # noqa: E402


def published(name):
    pytest.importorskip("huggingface_hub")
    try:
        return WORKLOADS[name].path(None)
    except Exception as error:
        pytest.skip(f"needs to download {WORKLOADS[name].hub[0]}: {type(error).__name__}")


@pytest.fixture(scope="module")
def minilm():
    return published("minilm")


@pytest.fixture
def exporters():
    for package in ("torch", "transformers", "onnxscript"):
        pytest.importorskip(package, reason="needs the extra [bench], to export the model")


def agreeing(model, path, feeds, tolerance=1e-4):
    """The model's outputs, which are ONNX Runtime's."""
    results = model.run(feeds)
    for found, expected in zip(results.values(), onnx_runtime(path, feeds), strict=True):
        assert relative_error(found, expected) < tolerance
    return results


def operators_in(path):
    return {node.op_type for node in onnx.load(path).graph.node}


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "mobilenetv2", "vit", "bert"])
def test_exported_models(name, exporters, device_name, tmp_path):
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


def test_minilm_after_the_transformer_optimiser(minilm, exporters, device_name, tmp_path):
    from onnxruntime.transformers.optimizer import optimize_model

    path = tmp_path / "fused.onnx"
    optimize_model(str(minilm), "bert", 12, 384, opt_level=0).save_model_to_file(str(path))
    assert operators_in(path) >= {"Attention", "SkipLayerNormalization", "BiasGelu", "EmbedLayerNormalization"}
    feeds = tokens(12, 2)
    feeds["attention_mask"][1, 7:] = 0
    agreeing(directrix.load(path, device_name), path, feeds)


_GPT2 = {"n_layer": 2, "n_head": 2, "n_embd": 32}
_LLAMA = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "hidden_size": 64}


@pytest.mark.parametrize(
    ("architecture", "settings", "options"),
    [
        ("GPT2LMHeadModel", _GPT2, {}),
        ("GPT2LMHeadModel", _GPT2, {"dynamo": False}),
        ("LlamaForCausalLM", {**_LLAMA, "intermediate_size": 96}, {"opset": 23}),
    ],
    ids=["gpt2-dynamo", "gpt2-torchscript", "llama-with-attention-nodes"],
)
def test_generating_with_a_cache(architecture, settings, options, exporters, device_name, tmp_path):
    workload = decoder("small", architecture, 2, 2, 16, configuration=(("vocab_size", 500), *settings.items()))
    path = workload.export(tmp_path / "decoder.onnx", **options)
    assert ("Attention" in operators_in(path)) == ("opset" in options)
    model, counts = directrix.load(path, device_name), []
    for prompt in (5, 9, 1):
        feeds = decoder_step(prompt, 0, 2, 2, 16)
        for past in range(prompt, prompt + 6):
            results = agreeing(model, path, feeds)
            feeds = decoder_step(1, past, 0) | {"input_ids": results.pop("output")[:, -1:].argmax(-1)}
            feeds |= {name.replace("present", "past"): value for name, value in results.items()}
            counts.append(model.compilations)
    assert counts[-1] == counts[2]


def test_whisper(exporters, device_name, tmp_path):
    sides = {f"{side}_{name}": 2 for side in ("encoder", "decoder") for name in ("layers", "attention_heads")}
    settings = (*sides.items(), ("d_model", 32), ("max_source_positions", 50))

    def small(name, feeds, dynamo=True):
        workload = replace(WORKLOADS[name], feeds=lambda: feeds, pretrained="", configuration=settings)
        path = workload.export(tmp_path / f"{name}.onnx", dynamo=dynamo)
        return directrix.load(path, device_name), path

    audio = {"input_features": noise(1, 80, 100)}
    heard = agreeing(*small("whisper-encoder", audio, dynamo=False), audio)["output"]
    steps = [{"input_ids": np.arange(length)[None], "encoder_hidden_states": heard} for length in (4, 5, 1, 9)]
    model, path = small("whisper-decoder", steps[0])
    for feeds in steps:
        agreeing(model, path, feeds)
    assert model.compilations == 2


def test_detr_after_onnx_runtime_has_fused_it(exporters, device_name, tmp_path):
    backbone = {"model_type": "resnet", "depths": [1, 1], "hidden_sizes": [16, 32], "out_features": ["stage2"]}
    sides = {f"{side}_layers": 1 for side in ("encoder", "decoder")}
    settings = (("backbone_config", backbone), ("d_model", 32), ("num_queries", 5), *sides.items())
    workload = replace(WORKLOADS["detr"], feeds=lambda: pictures(1, 48, 64), pretrained="", configuration=settings)
    options, path = onnxruntime.SessionOptions(), tmp_path / "fused.onnx"
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(workload.export(tmp_path / "detr.onnx", dynamo=False), options)
    assert operators_in(path) >= {"FusedConv", "FusedMatMul"}
    model = directrix.load(path, device_name)
    for height, width in [(48, 64), (33, 70), (90, 41)]:
        agreeing(model, path, pictures(1, height, width))
    assert model.compilations == 2


def test_piper_and_the_speaking_example(device_name, tmp_path, monkeypatch):
    path = published("piper")
    model = directrix.load(path, device_name)
    for count in (10, 6, 14, 1):
        agreeing(model, path, phonemes(count))
    # With this much noise, some durations fall outside the predictor's splines, which takes another path.
    model.run(phonemes(30) | {"scales": np.array([1, 0.1, 3], np.float32)})
    assert model.compilations == 2

    monkeypatch.setattr(directrix, "load", lambda _: model)
    monkeypatch.setattr(sys, "argv", ["speak.py", "--ipa", "həlo wɜld.", "--output", str(tmp_path / "speech.wav")])
    runpy.run_path(ROOT / "examples" / "speak.py", run_name="__main__")
    with wave.open(str(tmp_path / "speech.wav")) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16)
        assert 0.3 < len(samples) / file.getframerate() < 3
    assert samples.std() > 300
