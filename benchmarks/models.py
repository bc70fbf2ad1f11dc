"""The benchmark's models: where each comes from, and the inputs it is timed on."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(__file__).parent / "exported"
Feeds = dict[str, np.ndarray]


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def pictures(batch: int = 1, height: int = 224, width: int = 224) -> Feeds:
    return {"pixel_values": noise(batch, 3, height, width)}


def tokens(length: int, batch: int = 1) -> Feeds:
    generator = np.random.default_rng(0)
    return {
        "input_ids": generator.integers(1000, 30000, (batch, length)),
        "attention_mask": np.ones((batch, length), np.int64),
        "token_type_ids": np.zeros((batch, length), np.int64),
    }


def decoder_step(length: int, past: int, layers: int = 12, heads: int = 12, size: int = 64) -> Feeds:
    """`length` new tokens, after `past` that are in the cache."""
    cache = (f"past.{layer}.{role}" for layer in range(layers) for role in ("key", "value"))
    return {
        "input_ids": np.random.default_rng(0).integers(0, 500, (1, length)),
        "attention_mask": np.ones((1, past + length), np.int64),
        "position_ids": np.arange(past, past + length)[None],
        **dict.fromkeys(cache, noise(1, heads, past, size)),
    }


def phonemes(count: int) -> Feeds:
    """Random sounds for a Piper voice, each followed by a blank. With no noise, the voice repeats itself exactly."""
    ids = np.zeros((1, 2 * count), np.int64)
    ids[0, ::2] = np.random.default_rng(count).integers(14, 39, count)
    return {"input": ids, "input_lengths": np.array([2 * count]), "scales": np.array([0, 1, 0], np.float32)}


def _first_output(model: Any, inputs: dict[str, Any]) -> Any:
    return model(**inputs)[0]


def _with_cache(model: Any, inputs: dict[str, Any]) -> Any:
    """The logits, then each layer's keys and values."""
    from transformers import DynamicCache

    cache, past = DynamicCache(), [inputs.pop(name) for name in list(inputs) if name.startswith("past.")]
    for layer, pair in enumerate(zip(past[::2], past[1::2], strict=True)):
        cache.update(*pair, layer)
    logits = model(**inputs, past_key_values=cache, use_cache=True).logits
    return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


@dataclass(frozen=True)
class Workload:
    """A published file (`hub`), or a `transformers` class and its configuration.

    Weights are seeded, unless `pretrained` names a repository. `free_sizes` names axes of the inputs whose names start
    with each key, and `example` gives inputs to export with, where `feeds` has sizes of 1 that would be taken as fixed.
    """

    name: str
    feeds: Callable[[], Feeds]
    architecture: str = ""
    configuration: tuple[tuple[str, Any], ...] = ()
    hub: tuple[str, str] | None = None
    pretrained: str = ""
    renaming: dict[str, str] | None = None
    forward: Callable[[Any, dict[str, Any]], Any] = _first_output
    free_sizes: Mapping[str, dict[int, str]] = field(default_factory=dict)
    example: Callable[[], Feeds] | None = None
    dynamo: bool = True

    def module(self) -> Any:
        """The PyTorch model, taking the feeds in order."""
        import torch
        import transformers

        kind, settings = getattr(transformers, self.architecture), dict(self.configuration)
        names = list(self.feeds())
        torch.manual_seed(0)

        class Positional(torch.nn.Module):
            def __init__(inner, model: Any) -> None:
                super().__init__()
                inner.model = model

            def forward(inner, *inputs: Any) -> Any:
                return self.forward(inner.model, dict(zip(names, inputs, strict=True)))

        if self.pretrained:
            config = kind.config_class.from_dict(kind.config_class.get_config_dict(self.pretrained)[0] | settings)
            return Positional(kind.from_pretrained(self.pretrained, config=config, key_mapping=self.renaming)).eval()
        module = Positional(kind(kind.config_class(**settings)))
        with torch.no_grad():
            # Zero biases would hide faults, and unfitted batch norms make activations vanish.
            for parameter in module.parameters():
                if parameter.ndim == 1:
                    parameter += 0.05 * torch.randn_like(parameter)
            norms = [part for part in module.modules() if isinstance(part, torch.nn.BatchNorm2d)]
            for norm in norms:
                norm.momentum = None
            if norms:
                module.train()(torch.randn(4, 3, 224, 224))
        return module.eval()

    def path(self, folder: Path, half: bool = False) -> Path:
        """The ONNX file, fetched or exported on first use."""
        if self.hub:
            from huggingface_hub import hf_hub_download

            return Path(hf_hub_download(*self.hub))
        path = folder / f"{self.name}{'-float16' if half else ''}.onnx"
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            self.export(path.with_suffix(".partial"), half, self.dynamo)
            path.with_suffix(".partial").rename(path)
        return path

    def export(self, path: Path, half: bool = False, dynamo: bool = True, opset: int | None = None) -> Path:
        """Without `dynamo`, it uses PyTorch's older exporter, which traces to TorchScript."""
        import torch

        module, feeds = self.module(), (self.example or self.feeds)()
        inputs = [torch.tensor(value) for value in feeds.values()]
        if half:
            module = module.half()
            inputs = [value.half() if value.is_floating_point() else value for value in inputs]
        free = {
            name: next((axes for key, axes in self.free_sizes.items() if name.startswith(key)), {}) for name in feeds
        }
        presents = [name.replace("past", "present") for name in feeds if name.startswith("past.")]
        options = {"input_names": list(feeds), "output_names": ["output", *presents], "opset_version": opset}
        with warnings.catch_warnings(action="ignore"):
            if dynamo:
                sizes = (tuple(free.values()),) if self.free_sizes else None
                program = torch.onnx.export(module, tuple(inputs), dynamic_shapes=sizes, verbose=False, **options)
                program.save(path, external_data=False)
            else:
                torch.onnx.export(module, tuple(inputs), path, dynamo=False, dynamic_axes=free, **options)
        return path


def decoder(name: str, architecture: str, layers: int, heads: int, size: int, **settings: Any) -> Workload:
    """A language model with a cache of `heads` of `size`, timed on one token after 127."""
    return Workload(
        name,
        lambda: decoder_step(1, 127, layers, heads, size),
        architecture,
        forward=_with_cache,
        free_sizes={"attention_mask": {1: "total"}, "past": {2: "past"}, "": {1: "length"}},
        example=lambda: decoder_step(3, 5, layers, heads, size),
        **settings,
    )


def _detections(model: Any, inputs: dict[str, Any]) -> Any:
    import torch

    found = model(**inputs)
    return torch.cat([found.logits, found.pred_boxes], -1)


_CLASSES = (("num_labels", 1000),)
_RESNET18 = (("layer_type", "basic"), ("depths", [2, 2, 2, 2]), ("hidden_sizes", [64, 128, 256, 512]))
_SCENES, _DILATED = (("num_labels", 150),), (("output_stride", 8), ("num_labels", 21))
_SMALL_BERT = (("hidden_size", 384), ("num_hidden_layers", 6), ("intermediate_size", 1536))
_MINILM = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
_QUANTIZED_MINILM = (_MINILM[0], "onnx/model_quantized.onnx")
_PIPER = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
_KOKORO = ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
# DETR's weights, which were published for timm's ResNet, under the names that they have in `transformers`' own.
_DETR_NAMES = {
    r"conv_encoder\.model\.(conv|bn)1\.": r"conv_encoder.model.embedder.embedder.\1.",
    **{rf"\.layer{stage + 1}\.": f".encoder.stages.{stage}.layers." for stage in range(4)},
    **{rf"\.(conv|bn){step + 1}\.": rf".layer.{step}.\1." for step in range(3)},
    r"\.downsample\.0\.": ".shortcut.conv.",
    r"\.downsample\.1\.": ".shortcut.bn.",
    r"\.conv\.": ".convolution.",
    r"\.bn\.": ".normalization.",
}

WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("resnet18", pictures, "ResNetForImageClassification", _CLASSES + _RESNET18),
        Workload("resnet50", pictures, "ResNetForImageClassification", _CLASSES),
        Workload("mobilenetv2", pictures, "MobileNetV2ForImageClassification", (*_CLASSES, ("tf_padding", False))),
        Workload("vit", pictures, "ViTForImageClassification", _CLASSES),
        Workload("bert", lambda: tokens(128), "BertModel"),
        Workload("minilm", lambda: tokens(128), hub=_MINILM),
        Workload("minilm-16", lambda: tokens(16), hub=_MINILM),
        Workload("minilm-int8", lambda: tokens(128), hub=_QUANTIZED_MINILM),
        Workload("minilm-int8-16", lambda: tokens(16), hub=_QUANTIZED_MINILM),
        Workload("swin", pictures, "SwinForImageClassification", _CLASSES, dynamo=False),
        Workload("segformer", lambda: pictures(1, 256, 256), "SegformerForSemanticSegmentation", _SCENES),
        Workload("deeplab", lambda: pictures(1, 257, 257), "MobileNetV2ForSemanticSegmentation", _DILATED),
        Workload("mobilenetv1", pictures, "MobileNetV1ForImageClassification", _CLASSES),
        Workload("distilbert", lambda: {"input_ids": tokens(96)["input_ids"]}, "DistilBertModel"),
        Workload("hifigan", lambda: {"spectrogram": noise(1, 60, 80)}, "SpeechT5HifiGan"),
        Workload("convnext", pictures, "ConvNextForImageClassification", _CLASSES),
        Workload(
            "minilm-export",
            lambda: tokens(128),
            "BertModel",
            _SMALL_BERT,
            free_sizes={"": {0: "batch", 1: "length"}},
            example=lambda: tokens(128, 2),
        ),
        Workload("resnet50-batch16", lambda: pictures(16), "ResNetForImageClassification", _CLASSES),
        decoder("gpt2", "GPT2LMHeadModel", 12, 12, 64, pretrained="openai-community/gpt2"),
        Workload(
            "whisper-encoder",
            lambda: {"input_features": noise(1, 80, 3000)},
            "WhisperModel",
            pretrained="openai/whisper-tiny",
            forward=lambda model, inputs: model.encoder(**inputs)[0],
        ),
        Workload(
            "whisper-decoder",
            lambda: {"input_ids": np.arange(100, 116)[None], "encoder_hidden_states": noise(1, 1500, 384)},
            "WhisperForConditionalGeneration",
            pretrained="openai/whisper-tiny",
            forward=lambda model, inputs: model.proj_out(model.model.decoder(**inputs, use_cache=False)[0]),
            free_sizes={"input_ids": {1: "length"}},
        ),
        Workload(
            "detr",
            lambda: pictures(1, 480, 640),
            "DetrForObjectDetection",
            (("backbone_config", {"model_type": "resnet", "out_features": ["stage4"]}),),
            pretrained="facebook/detr-resnet-50",
            renaming=_DETR_NAMES,
            forward=_detections,
            free_sizes={"": {2: "height", 3: "width"}},
        ),
        Workload("piper", lambda: phonemes(50), hub=_PIPER),
        Workload(
            "kokoro",
            lambda: {"input_ids": phonemes(10)["input"], "style": noise(1, 256) / 10, "speed": np.ones(1, np.float32)},
            hub=_KOKORO,
        ),
    )
}
