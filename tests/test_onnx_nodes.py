"""ONNX's own node tests, for every operator and element type that the importer accepts. Inputs arrive at run time."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import directrix
from directrix.onnx.importer import OLDEST_OPSET, OPERATORS

TYPES = {getattr(onnx.TensorProto, name) for name in ("FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16", "BOOL")}
TYPES |= {getattr(onnx.TensorProto, f"{kind}{bits}") for kind in ("INT", "UINT") for bits in (8, 16, 32, 64)}


def is_covered(case):
    graph = case.model.graph
    return (
        all(node.op_type in OPERATORS and not node.domain for node in graph.node)
        and all(value.type.tensor_type.elem_type in TYPES for value in (*graph.input, *graph.output))
        and case.model.opset_import[0].version >= OLDEST_OPSET
        and "training" not in case.name
    )


with warnings.catch_warnings(action="ignore"):
    CASES = sorted(filter(is_covered, collect_testcases(None)), key=lambda case: case.name)


def disagreement(name):
    if "small_log_probability" in name and "expanded" in name:
        return "the expanded graph adds 1 to a tiny number, so it cannot give the expected value in its own type"
    if name == "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True":
        return "counts what hangs over the padding; like ONNX Runtime and PyTorch, we do not"
    return None


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node(case, device_name, request):
    if reason := disagreement(case.name):
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))
    model = directrix.load(case.model, device_name)
    for inputs, outputs in case.data_sets:
        results = model.run({port.name: as_array(value) for port, value in zip(model.inputs, inputs, strict=True)})
        for found, expected in zip(results.values(), map(as_array, outputs), strict=True):
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
            if found.dtype.kind in "biu":
                np.testing.assert_array_equal(found, expected)
            else:
                # As in ONNX's own runner, bfloat16 may be two of its last places out.
                rtol = max(case.rtol, 2**-6) if found.dtype.name == "bfloat16" else case.rtol
                np.testing.assert_allclose(found.astype(np.float64), expected.astype(np.float64), rtol, case.atol)
