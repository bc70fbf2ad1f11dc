"""Real quantized models against ONNX Runtime.

A float that differs in its last place can round to another level, and later layers magnify that: ONNX Runtime then
differs as much from itself at another optimisation level. So where the two can part, they must be equally near to the
model in floats.
"""

import sys
from pathlib import Path

import numpy as np
import pytest
from onnx_models import onnx_runtime
from programs import relative_error

import directrix

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
from models import WORKLOADS, pictures, tokens


def errors(model, quantized, exact, feeds):
    """Ours against ONNX Runtime's, and the ratio of their distances from the model in floats."""
    (found,), (theirs,), (truth,) = (
        model.run(feeds).values(),
        onnx_runtime(quantized, feeds),
        onnx_runtime(exact, feeds),
    )
    return relative_error(found, theirs), relative_error(found, truth) / relative_error(theirs, truth)


def test_minilm(device_name):
    hub = pytest.importorskip("huggingface_hub")
    try:
        paths = [hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/model{end}.onnx") for end in ("_quantized", "")]
    except Exception as error:
        pytest.skip(f"needs to download all-MiniLM-L6-v2: {type(error).__name__}")
    model = directrix.load(paths[0], device_name)
    short = [errors(model, *paths, tokens(length)) for length in (3, 4, 5, 6, 7)]
    long = [errors(model, *paths, tokens(length)) for length in (40, 128)]
    assert np.median([gap for gap, _ in short]) < 1e-5
    assert max(ratio for _, ratio in short + long) < 1.25
    assert model.compilations == 2


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    for package in ("torch", "transformers", "onnxscript"):
        pytest.importorskip(package, reason="needs the extra [bench], to export the model")
    return WORKLOADS["resnet18"].path(tmp_path_factory.mktemp("resnet"))


@pytest.mark.parametrize(("form", "activations"), [("QDQ", "QInt8"), ("QOperator", "QUInt8")])
def test_a_statically_quantized_resnet(form, activations, resnet, device_name, tmp_path):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        remaining = iter([pictures()])

        def get_next(self):
            return next(self.remaining, None)

    path = tmp_path / "quantized.onnx"
    kinds = {"quant_format": quantization.QuantFormat[form], "activation_type": quantization.QuantType[activations]}
    # Seven-bit weights, because ONNX Runtime's sums saturate on processors without VNNI.
    quantization.quantize_static(resnet, path, Reader(), per_channel=True, reduce_range=True, **kinds)
    gap, ratio = errors(directrix.load(path, device_name), path, resnet, pictures())
    assert gap < 0.03
    assert ratio < 1.25
