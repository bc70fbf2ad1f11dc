"""Small ONNX models for tests, and ONNX Runtime as their oracle."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper


def from_text(text, opset=18, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "custom": 1]> graph {text}')
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()
    )
    return model


def single_node(kind, inputs, weights=(), outputs=(np.float32,), free=(), opset=19, **attributes):
    """`inputs` maps names to arrays, in the node's order. Those named in `weights` are stored in the model."""

    def declared(name, dtype, shape):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)

    results = [f"y{at}" for at in range(len(outputs))]
    fed = {name: value for name, value in inputs.items() if name not in weights and value is not None}
    graph = helper.make_graph(
        [
            helper.make_node(
                kind, [name if value is not None else "" for name, value in inputs.items()], results, **attributes
            )
        ],
        kind,
        [
            declared(name, value.dtype, [None] * value.ndim if name in free else value.shape)
            for name, value in fed.items()
        ],
        [declared(name, dtype, None) for name, dtype in zip(results, outputs, strict=True)],
        [onnx.numpy_helper.from_array(inputs[name], name) for name in weights],
    )
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", opset)]), fed


def onnx_runtime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"]).run(None, feeds)


def normal(seed, *shape, dtype=np.float32):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape)).astype(dtype)
