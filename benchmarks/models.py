"""The benchmark's models: where each comes from, and the inputs it is timed on."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(__file__).parent / "exported"
Feeds = dict[str, np.ndarray]


def pictures(batch: int = 1) -> Feeds:
    generator = np.random.default_rng(0)
    return {"pixel_values": generator.standard_normal((batch, 3, 224, 224), np.float32)}


def tokens(length: int, batch: int = 1) -> Feeds:
    generator = np.random.default_rng(0)
    return {
        "input_ids": generator.integers(1000, 30000, (batch, length)),
        "attention_mask": np.ones((batch, length), np.int64),
        "token_type_ids": np.zeros((batch, length), np.int64),
    }


@dataclass(frozen=True)
class Workload:
    """A published file (`hub`), or a `transformers` class and its configuration."""

    name: str
    feeds: Callable[[], Feeds]
    architecture: str = ""
    configuration: tuple[tuple[str, Any], ...] = ()
    hub: tuple[str, str] | None = None
    has_free_sizes: bool = False

    def module(self) -> Any:
        """The PyTorch model, with seeded weights, returning its first output."""
        import torch
        import transformers

        kind = getattr(transformers, self.architecture)
        names = list(self.feeds())
        torch.manual_seed(0)

        class FirstOutput(torch.nn.Module):
            def __init__(inner) -> None:
                super().__init__()
                inner.model = kind(kind.config_class(**dict(self.configuration)))

            def forward(inner, *inputs: Any) -> Any:
                return inner.model(**dict(zip(names, inputs, strict=True)))[0]

        module = FirstOutput()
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
            self._export(path.with_suffix(".partial"), half)
            path.with_suffix(".partial").rename(path)
        return path

    def _export(self, path: Path, half: bool) -> None:
        import torch

        module, feeds = self.module(), self.feeds()
        inputs = [torch.from_numpy(value) for value in feeds.values()]
        if half:
            module = module.half()
            inputs = [value.half() if value.is_floating_point() else value for value in inputs]
        sizes = None
        if self.has_free_sizes:
            inputs = [torch.cat([value, value]) for value in inputs]
            sizes = (tuple({0: "batch", 1: "length"} for _ in inputs),)
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module,
                tuple(inputs),
                input_names=list(feeds),
                output_names=["output"],
                dynamic_shapes=sizes,
                verbose=False,
            )
        program.save(path, external_data=False)


_CLASSES = (("num_labels", 1000),)
_RESNET18 = (("layer_type", "basic"), ("depths", [2, 2, 2, 2]), ("hidden_sizes", [64, 128, 256, 512]))
_SMALL_BERT = (("hidden_size", 384), ("num_hidden_layers", 6), ("intermediate_size", 1536))
_MINILM = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")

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
        Workload("minilm-export", lambda: tokens(128), "BertModel", _SMALL_BERT, has_free_sizes=True),
        Workload("resnet50-batch16", lambda: pictures(16), "ResNetForImageClassification", _CLASSES),
    )
}
