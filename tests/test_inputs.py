"""Inputs as people have them are read rightly, or refused with the cause."""

import array

import numpy as np
import pytest
from onnx_models import from_text, normal

import directrix
import directrix.directml as dml
from directrix.mps import GraphWriter

X = normal(0, 4, 6)


def _read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def _unaligned(x):
    return np.frombuffer(bytearray(b"\0" + x.tobytes()), x.dtype, offset=1).reshape(x.shape)


def _field(x):
    records = np.zeros(x.shape, [("flag", "u1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


class _Foreign:
    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


FORMS = {
    "Fortran order": np.asfortranarray,
    "every other": lambda x: np.repeat(x, 2, 1)[:, ::2],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": _read_only,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned": _unaligned,
    "a field of records": _field,
    "a subclass": lambda x: x.view(np.recarray),
    "nothing masked": np.ma.array,
    "lists": np.ndarray.tolist,
    "a tuple of rows": tuple,
    "a memoryview": memoryview,
    "array.array rows": lambda x: [array.array("f", row) for row in x],
    "strided DLPack": lambda x: _Foreign(np.asfortranarray(x)),
    "read-only DLPack": lambda x: _Foreign(_read_only(x)),
    "unaligned DLPack": lambda x: _Foreign(_unaligned(x)),
}
REFUSED = {
    "float64": lambda x: x.astype(np.float64),
    "int32": lambda x: x.view(np.int32),
    "masked": lambda x: np.ma.masked_less(x, 0),
}


def _running(model, name):
    return lambda x: next(iter(model.run({name: x}).values()))


def _onnx(device):
    return _running(directrix.load(from_text("(float[n, 6] x) => (float[n, 6] y) { y = Neg(x) }"), device), "x")


def _in_stages(device):
    text = "(float[n, 6] x) => (float[] y) { s = SplitToSequence(x)  a = ConcatFromSequence<axis = 0>(s)  y = Neg(a) }"
    return _running(directrix.load(from_text(text), device), "x")


def _bound(device):
    context = directrix.load(from_text("(float[4, 6] x) => (float[4, 6] y) { y = Neg(x) }"), device).context()

    def call(x):
        context.bind("x", x)
        context.evaluate()
        return context["y"]

    return call


def _session(_):
    session = directrix.InferenceSession(from_text("(float[4, 6] x) => (float[] y) { y = Neg(x) }").SerializeToString())
    return lambda x: session.run(None, {"x": x})[0]


def _mps(device):
    graph = GraphWriter()
    graph.node("Neg", input1_id=graph.input(X.shape), output_id=graph.output(X.shape))
    return _running(directrix.load(graph.to_bytes(), device), "input_0")


@pytest.mark.parametrize("opened", [_onnx, _in_stages, _bound, _session, _mps], ids=lambda each: each.__name__[1:])
def test_arrays_in_every_form(opened, device_name):
    """A plain call comes before each, as it sets up the shortcut that must then stand aside."""
    negated = opened(device_name)
    for name, form in FORMS.items():
        negated(X + 1)
        np.testing.assert_array_equal(negated(form(X)), -X, name)
    np.testing.assert_array_equal(negated(np.broadcast_to(X[0], X.shape)), -X[[0] * 4])
    for cause, form in REFUSED.items():
        negated(X)
        with pytest.raises(directrix.Error, match=cause):
            negated(form(X))


@pytest.mark.parametrize("form", list(FORMS)[:9])
def test_directml_takes_values_rather_than_their_memory(form, device_name):
    device, x = dml.Device(name=device_name), FORMS[form](X)
    np.testing.assert_array_equal(device.create_buffer(x).read(np.float32, X.shape), X)
    source = dml.input_tensor(dml.GraphBuilder(device), 0, dml.TensorDesc(dml.TensorDataType.FLOAT32, X.shape))
    np.testing.assert_array_equal(dml.Binding(source, x).memory.reshape(X.shape), X)


def test_booleans_that_are_not_zero_or_one(device_name):
    """A view of a picture's mask holds 255 for true."""
    text = "(bool[4] x) => (bool[4] a, float[4] b, bool[4] c) { a = Not(x)  b = Cast<to = 1>(x)  c = And(x, t) }"
    model = directrix.load(from_text(text, t=[True, True, True, False]), device_name)
    found = model.run({"x": np.uint8([0, 255, 2, 1]).view(bool)})
    assert [each.tolist() for each in found.values()] == [[1, 0, 0, 0], [0, 1, 1, 1], [0, 1, 1, 0]]


def test_lists_with_numbers_that_the_type_cannot_hold():
    model = directrix.load(from_text("(float16[2] x) => (float16[2] y) { y = Neg(x) }"))
    assert model.run({"x": [0.5, -np.inf]})["y"].tolist() == [-0.5, np.inf]
    with pytest.raises(directrix.Error, match="float16, which cannot hold"):
        model.run({"x": [1, 1e6]})
