"""Optimisers against ONNX's reference, and Gradient against finite differences."""

import json

import numpy as np
import pytest
from classical import assert_agrees, model_of, reference
from onnx import helper
from onnx_models import from_text, normal
from programs import relative_error

import directrix

TRAINING = "ai.onnx.preview.training"


@pytest.mark.parametrize(
    ("kind", "states", "told"),
    [
        ("Adagrad", 1, {"decay_factor": 0.2, "epsilon": 0.01}),
        ("Momentum", 1, {"alpha": 0.8, "beta": 0.3, "mode": "standard"}),
        ("Momentum", 1, {"alpha": 0.8, "beta": 0.3, "mode": "nesterov"}),
        ("Adam", 2, {"alpha": 0.8, "beta": 0.9, "epsilon": 0.01, "norm_coefficient_post": 0.05}),
    ],
)
def test_optimiser(kind, states, told, device_name):
    def call(step, rows):
        tensors = [abs(normal(seed, rows, 2 + seed % 2)) for seed in range(2 * (2 + states))]
        return np.array(0.1, np.float32), np.array(step), *tensors

    proto = model_of(kind, call(0, 1), [np.float32] * (2 + 2 * states), TRAINING, 1, norm_coefficient=0.1, **told)

    def in_float32(proto, feeds):
        return [value.astype(np.float32) for value in reference(proto, feeds)]

    assert_agrees(proto, device_name, in_float32, call(0, 3), call(1, 4), call(7, 9))


def with_gradients(body, shapes, y="loss", more=""):
    """The inputs are doubles, whose first size is free. The loss weighs the elements of `y` unevenly."""
    types = {name: f"double[{', '.join(['?', *map(str, shape[1:])])}]" for name, shape in shapes.items()}
    inputs, outputs = (", ".join(f"{kind} {d}{name}" for name, kind in types.items()) for d in ("", "d"))
    names, results = ", ".join(shapes), ", ".join("d" + name for name in shapes)
    text = f"""({inputs}) => (double loss, {outputs}) {{
        {body}
        wave = Sin(y)
        loss = ReduceSum<keepdims = 0>(wave)
        {more}
        {results} = {TRAINING}.Gradient<xs = {json.dumps(list(shapes))}, y = "{y}">({names})
    }}"""
    proto = from_text(text, opset=22)
    proto.opset_import.append(helper.make_opsetid(TRAINING, 1))
    return proto


def assert_matches_differences(model, feeds, step=1e-6):
    found = model.run(feeds)
    for name, x in feeds.items():
        for seed in (100, 101):
            direction = normal(seed, *x.shape, dtype=np.float64)
            ahead, behind = (model.run(feeds | {name: x + sign * step * direction})["loss"] for sign in (1, -1))
            assert (found["d" + name] * direction).sum() == pytest.approx((ahead - behind) / (2 * step), 1e-5, 1e-7)


def integers(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>()\n"


IMAGE, MATRIX = {"x": (2, 2, 6, 5)}, {"x": (3, 4)}
CASES = {
    "scalars": (
        "a = Tanh(x) b = Erf(w) c = Div(a, b) d = Abs(x) e = Pow(d, w) f = Max(c, e) g = Atan(f) y = Softplus(g)",
        MATRIX | {"w": (1, 4)},
    ),
    "untaken side": ("z = Sub(x, x) up = Greater(x, z) root = Sqrt(x) y = Where(up, root, x)", MATRIX),
    "gemm": ("y = Gemm<transB = 1, alpha = 0.5>(x, w, b)", MATRIX | {"w": (5, 4), "b": (5,)}),
    "attention": ("t = Transpose(x) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, x)", MATRIX),
    "convolution": (
        "y = Conv<strides = [2, 1], dilations = [1, 2], pads = [1, 2, 0, 1], group = 2>(x, w)",
        IMAGE | {"w": (4, 1, 3, 2)},
    ),
    "transposed convolution": ("y = ConvTranspose<strides = [2, 2]>(x, w)", IMAGE | {"w": (2, 3, 3, 3)}),
    "pooling": (
        "a, where = MaxPool<kernel_shape = [2, 3]>(x) y = AveragePool<kernel_shape = [2, 2], pads = [1, 1, 1, 1]>(a)",
        IMAGE,
    ),
    "normalisation": ("y = LayerNormalization<stash_type = 11>(x, w)", MATRIX | {"w": (4,)}),
    "reductions": (
        integers("axes", 1) + "a = ReduceProd(x, axes) b = ReduceMin(x, axes) c = ReduceLogSumExp(x) y = Sum(a, b, c)",
        MATRIX,
    ),
    "running sum": ("axis = Constant<value_int = 1>() y = CumSum<reverse = 1>(x, axis)", MATRIX),
    "movement": (
        integers("pads", 0, 0, 2, 1, 0, 0, 1, 3)
        + integers("shape", 0, 3, -1)
        + integers("start", -1)
        + integers("end", 2)
        + integers("axis", 2)
        + integers("step", -2)
        + 'a = Pad<mode = "reflect">(x, pads) b = Reshape(a, shape) '
        + "c = Slice(b, start, end, axis, step) y = Concat<axis = 2>(c, b)",
        IMAGE,
    ),
    "gathers": (integers("rows", 1, 1, 0) + integers("k", 2) + "a = Gather(x, rows) y, at = TopK(a, k)", MATRIX),
    "resize": (
        'scales = Constant<value_floats = [1.0, 1.0, 1.5, 0.6]>() y = Resize<mode = "linear">(x, "", scales)',
        IMAGE,
    ),
    **{
        f"scatter {reduction}": (
            f'at = Constant<value = int64[3, 1] {{1, 0, 1}}>() y = ScatterND<reduction = "{reduction}">(x, at, w)',
            MATRIX | {"w": (3, 4)},
        )
        for reduction in ("none", "add", "mul", "max")
    },
    "regions": (
        "boxes = Constant<value = double[1, 4] {0.3, 0.2, 3.5, 4.1}>() "
        + integers("images", 1)
        + "y = RoiAlign<output_height = 2, output_width = 2>(x, boxes, images)",
        IMAGE,
    ),
    "recurrence": ("y = LSTM<hidden_size = 3>(x, w, r)", {"x": (4, 2, 3), "w": (1, 12, 3), "r": (1, 12, 3)}),
    "branch": (
        """a = ReduceMax<keepdims = 0>(x) b = ReduceMean<keepdims = 0>(x) up = Greater(a, b)
        y = If(up) <then_branch = t () => (double[?, 4] p) { p = Mul(x, x) },
                    else_branch = e () => (double[?, 4] q) { q = Neg(x) }>""",
        MATRIX,
    ),
    "while": (
        """go = Constant<value = bool {1}>() three = Constant<value_int = 3>()
        y = Loop("", go, x) <body = b (int64 i, bool c, double[?, 4] v) => (bool on, double[?, 4] next) {
            on = Less(i, three) t = Tanh(v) next = Mul(t, x)
        }>""",
        MATRIX,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_gradient(name, device_name):
    body, shapes = CASES[name]
    model = directrix.load(with_gradients(body, shapes), device_name)
    feeds = {name: normal(seed, *shape, dtype=np.float64) for seed, (name, shape) in enumerate(shapes.items())}
    assert_matches_differences(model, feeds)
    if name in ("attention", "convolution", "movement", "reductions", "recurrence"):
        for rows in (5, 7):
            assert_matches_differences(model, feeds | {"x": normal(rows, rows, *shapes["x"][1:], dtype=np.float64)})
        assert model.compilations == 2


def test_second_derivative(device_name):
    first = f'slope = {TRAINING}.Gradient<xs = ["x"], y = "loss">(x)'
    x = normal(0, 3, 4, dtype=np.float64)
    x[0, 0] = 0
    found = directrix.load(with_gradients("y = Mul(x, x)", MATRIX, "slope", first), device_name).run({"x": x})
    assert relative_error(found["dx"], 2 * np.cos(x * x) - 4 * x * x * np.sin(x * x)) < 1e-12


def test_gradient_by_an_intermediate_at_another_point(device_name):
    proto = from_text(f"""(float[3] x, float[3] other) => (float[3] by_h) {{
        h = Exp(x)
        y = Mul(h, x)
        by_h = {TRAINING}.Gradient<xs = ["h"], zs = ["x"], y = "y">(other, other)
    }}""")
    proto.opset_import.append(helper.make_opsetid(TRAINING, 1))
    assert directrix.load(proto, device_name).run({"x": [1, 2, 3], "other": [4, 5, 6]})["by_h"].tolist() == [4, 5, 6]


@pytest.mark.parametrize(("y", "message"), [("nowhere", "defines 'nowhere'"), ("at", "not a tensor of floats")])
def test_a_wrong_target(y, message, device_name):
    with pytest.raises(directrix.Error, match=f"Gradient.*{message}"):
        directrix.load(with_gradients("y = Neg(x) at = ArgMax(x)", MATRIX, y), device_name).run({"x": np.ones((3, 4))})


def test_sign_has_no_slope_even_at_zero(device_name):
    x = np.arange(-6.0, 6).reshape(3, 4)
    assert not directrix.load(with_gradients("y = Sign(x)", MATRIX), device_name).run({"x": x})["dx"].any()
