"""One-node models of any domain, and their comparison with an oracle."""

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

import directrix

ML = "ai.onnx.ml"


def tensor_type(dtype, rank=None):
    shape = None if rank is None else [None] * rank
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def model_of(kind, inputs, outputs, domain=ML, version=3, **attributes):
    """`inputs` are arrays, whose sizes are left free, or types. `outputs` are element types or types."""
    given = [each if isinstance(each, onnx.TypeProto) else tensor_type(each.dtype, each.ndim) for each in inputs]
    wanted = [each if isinstance(each, onnx.TypeProto) else tensor_type(each) for each in outputs]
    ports = [
        [helper.make_value_info(f"{letter}{at}", each) for at, each in enumerate(types)]
        for letter, types in (("x", given), ("y", wanted))
    ]
    for name, value in attributes.items():
        if isinstance(value, np.ndarray):
            is_tensor = name.endswith(("_tensor", "_splits", "_modes", "leaf_weights", "membership_values"))
            attributes[name] = onnx.numpy_helper.from_array(value) if is_tensor else value.ravel().tolist()
    node = helper.make_node(kind, *([port.name for port in side] for side in ports), domain=domain, **attributes)
    opsets = [helper.make_opsetid(*each) for each in ({"": 20} | {domain: version}).items()]
    return helper.make_model(helper.make_graph([node], kind, *ports), ir_version=9, opset_imports=opsets)


def reference(proto, feeds):
    return ReferenceEvaluator(proto).run(None, feeds)


def named(*values):
    return {f"x{at}": value for at, value in enumerate(values)}


def evaluated(proto, device_name, *values):
    return list(directrix.load(proto, device_name).run(named(*values)).values())


def assert_close(found, expected, tolerance=1e-5):
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair, tolerance)
    elif isinstance(expected, dict):
        assert list(map(type, found.values())) == [float] * len(expected)
        assert_close(np.array([found[key] for key in expected]), np.array(list(expected.values())), tolerance)
    elif expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, tolerance, tolerance, strict=True)
    else:
        assert (found.shape, found.tolist()) == (expected.shape, expected.tolist())
        assert found.dtype == (object if expected.dtype.kind == "U" else expected.dtype)


def assert_agrees(proto, device_name, oracle, *calls, tolerance=1e-5):
    """Each call is an input, or a tuple of them. Returns the loaded model."""
    model = directrix.load(proto, device_name)
    for call in calls:
        feeds = named(*call) if isinstance(call, tuple) else named(call)
        assert_close(list(model.run(feeds).values()), oracle(proto, feeds), tolerance)
    return model
