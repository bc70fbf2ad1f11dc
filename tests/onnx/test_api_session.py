"""Scripts written for ONNX Runtime, and for `onnx.backend`."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import from_text, normal

import directrix
from directrix.onnx import backend

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
X = normal(0, 4, 3)


def layer():
    text = (
        "(float[n, 3] x, float[3] w) => (float[n, 3] y, int64[n, 1] best) { y = Mul(x, w) best = ArgMax<axis = 1>(y) }"
    )
    model = from_text(text, w=np.float32([1, 2, 3]))
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 3
    model.doc_string, model.graph.doc_string = "The model.", "The graph."
    model.graph.output[0].type.denotation = "IMAGE"
    onnx.helper.set_model_props(model, {"key": "value"})
    return model.SerializeToString()


def described(arguments):
    return [(each.name, each.type, each.shape) for each in arguments]


def typical(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = 1, 1, 3
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(layer(), sess_options=options, providers=[CPU])
    meta = session.get_modelmeta()
    return [
        described(session.get_inputs() + session.get_overridable_initializers() + session.get_outputs()),
        [getattr(meta, name) for name in dir(onnxruntime.ModelMetadata) if name[0] != "_"],
        (session.get_providers(), session.get_provider_options(), session.get_session_options().intra_op_num_threads),
        session.run(None, {"x": X}),
        session.run([], {"x": ort.OrtValue.ortvalue_from_numpy(X)}, ort.RunOptions()),
        session.run(["best", "y"], {"x": X[:1].tolist(), "w": X[1]}),
    ]


def other_kinds(ort):
    text = """(seq(double[k]) s, optional(float16[2]) o, string[?] t, float[n, 2] p, map(string, float) m)
        => (seq(double[k]) s2, bool has, string[?] t2, seq(map(int64, float)) z, float[1, 2] v) {
        s2 = Identity(s) has = OptionalHasElement(o) t2 = Identity(t)
        z = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 5]>(p)
        v = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(m) }"""
    model = from_text(text)
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    session = ort.InferenceSession(model.SerializeToString())
    feeds = {"s": [np.ones(2)], "t": np.array(["é"]), "p": X[:, :2].copy(), "m": {"b": 0.5}}
    return [[(each.name, each.type) for each in session.get_inputs() + session.get_outputs()], session.run(None, feeds)]


def with_intermediates_exposed(ort):
    model = from_text("(float[n, 3] x) => (float[n, 3] y) { a = Abs(x) up = Less(x, w) y = Where(up, a, x) }", w=X[0])
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, ("up", "a", "w")))
    session = ort.InferenceSession(model.SerializeToString())
    return [described(session.get_outputs()), session.run(None, {"x": X})]


def with_io_binding(ort):
    session, x, y = ort.InferenceSession(layer()), X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("best")
    binding.bind_output("y", "cpu")
    session.run_with_iobinding(binding)
    first = binding.copy_outputs_to_cpu()
    facts = [(each.shape(), each.data_type(), each.device_name(), each.is_tensor()) for each in binding.get_outputs()]

    binding.clear_binding_inputs()
    binding.clear_binding_outputs()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    x *= 2
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    second = binding.copy_outputs_to_cpu()

    source = ort.OrtValue.ortvalue_from_numpy(X.copy())
    target = ort.OrtValue.ortvalue_from_shape_and_type(X.shape, np.float32)
    binding.bind_ortvalue_input("x", source)
    binding.bind_ortvalue_output("y", target)
    source.update_inplace(-X)
    session.run_with_iobinding(binding)
    return [first, facts, second, y, target.numpy(), session.run_with_ort_values(["y"], {"x": target})[0].numpy()]


@pytest.mark.parametrize("script", [typical, other_kinds, with_intermediates_exposed, with_io_binding])
def test_a_script_gives_the_same_with_either_import(script):
    np.testing.assert_equal(script(directrix), script(onnxruntime))


@pytest.mark.parametrize("wanted", ["DmlExecutionProvider", (CUDA, {"device_id": 0})])
def test_providers_are_a_preference_that_is_reported_truthfully(wanted):
    has_gpu = len(directrix.devices()) > 1
    with pytest.warns(UserWarning, match="CoreMLExecutionProvider is not available"):
        session = directrix.InferenceSession(layer(), providers=["CoreMLExecutionProvider", wanted, CPU])
    assert session.get_providers() == directrix.get_available_providers() == [CUDA] * has_gpu + [CPU]
    assert session.model.device == ("cuda:0" if has_gpu else "cpu")
    with warnings.catch_warnings(action="error"):
        session.set_providers([CPU, wanted])
    assert session.get_providers() == [CPU]


def test_mistakes_with_a_session():
    session, stop = directrix.InferenceSession(layer()), directrix.RunOptions(terminate=True)
    for call, message in [
        (lambda: session.run(["bets"], {"x": X}), "no output 'bets'; did you mean 'best'"),
        (lambda: session.run("y", {"x": X}), "a list of names"),
        (lambda: session.run(None, {"x": X}, stop), "terminate"),
        (lambda: session.io_binding().bind_cpu_input("y", X), "no input 'y'"),
        (lambda: session.io_binding().bind_output("y", "cuda"), "runs on cpu"),
        (lambda: session.run_with_iobinding(session.io_binding()), "no value was given for the input 'x'"),
        (lambda: directrix.InferenceSession(layer(), [CPU]), "sess_options"),
        (lambda: directrix.SessionOptions().register_custom_ops_library("ops.so"), "OperatorRegistry"),
    ]:
        with pytest.raises(directrix.Error, match=message):
            call()
    np.testing.assert_array_equal(session.run(["y"], {"x": X})[0], X * np.float32([1, 2, 3]))


def test_an_output_whose_type_cannot_be_inferred():
    gelu = onnx.helper.make_node("QuickGelu", ["x"], ["y"], domain="com.microsoft")
    with pytest.raises(directrix.Error, match="'y' has no type, and none can be inferred"):
        backend.run_node(gelu, [X])
    assert backend.run_node(gelu, [X], outputs_info=[(np.float32, X.shape)]).y.shape == X.shape


def test_the_backend_interface(device_name):
    device, model = device_name.upper(), onnx.ModelProto.FromString(layer())
    assert backend.supports_device(device) and not backend.supports_device("TPU")
    assert backend.is_compatible(model) and not backend.is_compatible(from_text("(float x) => (float y) { y = No(x) }"))
    for inputs in (X, [X], {"x": X}):
        outputs = backend.run_model(model, inputs, device)
        assert outputs["y"] is outputs[0] and np.array_equal(outputs.y, X * np.float32([1, 2, 3]))
    clip = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    np.testing.assert_array_equal(backend.run_node(clip, [X, np.float32(0)], device).y, np.minimum(X, 0))
    old = onnx.helper.make_node("Clip", ["x"], ["y"], max=0.0)
    (result,) = backend.run_node(old, [X], device, [(np.float32, X.shape)], opset_version=9)
    np.testing.assert_array_equal(result, np.minimum(X, 0))
