"""Random nodes against ONNX Runtime and onnx.reference, on three shapes each, so that generic code runs too."""

import warnings

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx_models import onnx_runtime
from tensor_cases import CASES, REFERENCE, Draw

import directrix

# The newest that ONNX Runtime loads. Later opsets are the reference's to judge, or change only types.
_RUNTIME_OPSET = 26
_LAST_KERNELS = dict.fromkeys(("GlobalLpPool", "MaxRoiPool", "RoiAlign"), 21)


def model_of(kind, opset, case, inputs, types=()):
    names = ["" if value is None else f"x{at}" for at, value in enumerate(inputs)]
    given = [(at, name, np.asarray(inputs[at])) for at, name in enumerate(names) if name]
    names = names[: given[-1][0] + 1]
    outputs = [f"y{at}" for at in range(case.outputs)]

    def declared(name, dtype, shape=None):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)

    graph = helper.make_graph(
        [helper.make_node(kind, names, outputs, **case.attributes)],
        kind,
        [declared(name, value.dtype, [None] * value.ndim) for at, name, value in given if at not in case.stored],
        [*map(declared, outputs, types)] or [*map(helper.make_empty_tensor_value_info, outputs)],
        [onnx.numpy_helper.from_array(value, name) for at, name, value in given if at in case.stored],
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


def feeds_of(case, inputs):
    return {f"x{at}": np.asarray(x) for at, x in enumerate(inputs) if x is not None and at not in case.stored}


def verdict(oracle, kind, opset, case, inputs):
    """None if the opset is too new for the oracle."""
    if callable(oracle):
        return oracle(*inputs)
    if oracle == REFERENCE:
        with warnings.catch_warnings(action="ignore"):
            return ReferenceEvaluator(model_of(kind, opset, case, inputs)).run(None, feeds_of(case, inputs))
    if opset > _RUNTIME_OPSET and len(case.oracles) > 1:
        return None
    return onnx_runtime(
        model_of(kind, min(opset, _LAST_KERNELS.get(kind, _RUNTIME_OPSET)), case, inputs), feeds_of(case, inputs)
    )


def check(kind, seed, device_name):
    draw = Draw(kind, seed)
    case = CASES[kind](kind, draw)
    first, model = case.inputs(), None
    for later in (first, case.inputs(), case.inputs()):
        inputs = [first[at] if at in case.stored else value for at, value in enumerate(later)]
        verdicts = {
            oracle: found for oracle in case.oracles if (found := verdict(oracle, kind, draw.opset, case, inputs))
        }
        types = [np.asarray(value).dtype for value in next(iter(verdicts.values()))]
        model = model or directrix.load(model_of(kind, draw.opset, case, inputs, types), device_name, threads=1)
        results = model.run(feeds_of(case, inputs)).values()
        for oracle, expected in verdicts.items():
            message = f"{oracle}, opset {draw.opset}, {case.attributes}, {[np.shape(value) for value in inputs]}"
            for found, wanted in zip(results, expected, strict=True):
                np.testing.assert_allclose(found, wanted, case.tolerance, case.tolerance, err_msg=message, strict=True)


@pytest.mark.seeds(1)
@pytest.mark.parametrize("kind", sorted(CASES))
def test_random_node(kind, seed, device_name):
    check(kind, seed, device_name)


@pytest.mark.seeds(5)
@pytest.mark.parametrize("kind", ["Resize", "ConvTranspose", "Einsum", "AveragePool", "GridSample"])
def test_node_of_many_attributes(kind, seed, device_name):
    check(kind, 1000 + seed, device_name)
