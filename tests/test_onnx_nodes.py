"""ONNX's own node tests. Inputs arrive at run time, so nothing is folded."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import directrix

with warnings.catch_warnings(action="ignore"):
    CASES = sorted(collect_testcases(None), key=lambda case: case.name)


def disagreement(name, device_name):
    if device_name.startswith("cuda") and name in ("test_attention_4d_fp16", "test_attention_4d_causal_fp16"):
        return "tensor cores take attention's weights in float16, which leaves a few results two last places out"
    if "small_log_probability" in name and "expanded" in name and "ver29" not in name:
        return "the expanded graph adds 1 to a tiny number, so it cannot give the expected value in its own type"
    if name == "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True":
        return "counts what hangs over the padding; like ONNX Runtime and PyTorch, we do not"
    if name in ("test_dft_inverse", "test_dft_inverse_opset19"):
        return "expects 1.9e-07, which is NumPy's rounding error, where the exact value is 0"
    if name == "test_attention_4d_causal_fp16_expanded":
        return "expects a softmax that rounds each of its steps to float16; ONNX Runtime fails it too"
    if name.startswith("test_bernoulli") or (name.startswith("test_training_dropout") and "zero_ratio" not in name):
        return "expects NumPy's random draws; tests/onnx/test_random.py checks the distribution instead"
    return None


def as_value(value):
    if isinstance(value, list):
        return [as_value(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


def assert_same(found, expected, case):
    if isinstance(expected, list):
        assert type(found) is list
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, case)
    elif expected is None:
        assert found is None
    elif expected.dtype.kind in "OU":
        assert (found.dtype, found.tolist()) == (object, expected.tolist())
    else:
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if found.dtype.kind in "biu":
            np.testing.assert_array_equal(found, expected)
        else:
            # As in ONNX's own runner, bfloat16 may be two of its last places out.
            rtol = max(case.rtol, 2**-6) if found.dtype.name == "bfloat16" else case.rtol
            wide = np.complex128 if found.dtype.kind == "c" else np.float64
            np.testing.assert_allclose(found.astype(wide), expected.astype(wide), rtol, case.atol)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node(case, device_name, request):
    if reason := disagreement(case.name, device_name):
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict="draws" not in reason))
    model = directrix.load(case.model, device_name)
    for inputs, outputs in case.data_sets:
        results = model.run({port.name: as_value(value) for port, value in zip(model.inputs, inputs, strict=True)})
        assert_same(list(results.values()), as_value(list(outputs)), case)
