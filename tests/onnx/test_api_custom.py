"""Operators that users register."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx_models import from_text, normal

import directrix
from directrix import OperatorRegistry, Schema, tensor
from directrix.backends.cpu.device import CpuQueue

X = normal(0, 2, 3)
FLOATS = {"T": [np.float32, np.float64]}


def model_text(body, inputs="float[n, m] x", outputs="float[] y", version=1, **weights):
    model = from_text(f"({inputs}) => ({outputs}) {{ {body} }}", **weights)
    model.opset_import[1].version = version
    return model


def with_schema(*schemas, version=1):
    registry = OperatorRegistry()
    registry.add_operator_set("custom", version, schemas)
    return registry


def run(registry, body, device="cpu", x=X, **options):
    return directrix.load(model_text(body, **options), device, operators=registry).run({"x": x})["y"]


def test_a_function_on_arrays_runs_between_compiled_stages(device_name):
    registry = OperatorRegistry()
    registry.kernel("custom", "Sort")(lambda x, *, axis=-1: np.sort(x, axis))
    body = "a = Neg(x) b = custom.Sort<axis = 0>(a) c = custom.Sort(b) y = Add(c, x)"
    np.testing.assert_array_equal(run(registry, body, device_name), np.sort(np.sort(-X, 0)) + X)


def test_attributes_of_every_type_with_their_defaults():
    declared = {"f": float, "i": 3, "s": "é", "fs": [0.5, 1], "ints": list[int], "ss": (list[str], []), "o": int | None}
    registry, seen = with_schema(Schema("Op", ["T"], ["T"], types=FLOATS, attributes=declared)), []

    @registry.kernel("custom", "Op")
    def kernel(x, *, o, **attributes):
        seen.append(attributes | {"o": o})
        return x

    run(registry, 'a = custom.Op<f = 1.5, ints = [1, 2]>(x) y = custom.Op<f = 2.0, ints = [7], ss = ["a"], o = 4>(a)')
    common = {"i": 3, "s": "é", "fs": [0.5, 1]}
    assert seen == [
        {**common, "f": 1.5, "ints": [1, 2], "ss": [], "o": None},
        {**common, "f": 2.0, "ints": [7], "ss": ["a"], "o": 4},
    ]


def test_omitted_edges_are_none_and_variadic_ones_take_the_rest():
    registry, seen = with_schema(Schema("Op", ["T", "T?", "T?"], ["T?", "T", "int64?"], types=FLOATS)), []
    registry.add_operator_set("custom", 1, [Schema("Sum", ["T..."], ["T..."], types=FLOATS)])
    registry.kernel("custom", "Sum")(lambda *terms: list(np.cumsum(terms, 0)))

    @registry.kernel("custom", "Op")
    def kernel(x, second, third, *, context):
        seen.append([value is None for value in (second, third, context.output(0), context.output(2))])
        context.output(1, x.shape)[...] = x + 1

    body = '"", a = custom.Op(x) "", b = custom.Op(a, "", x) c, d, y = custom.Sum(x, a, b)'
    np.testing.assert_allclose(run(registry, body), 3 * X + 3, atol=1e-6)
    assert seen == [[True, True, True, True], [True, False, True, True]]


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("y = custom.Op(x)", "the attribute 'scale' is required"),
        ("y = custom.Op<scale = 1>(x)", "'scale' must be of type FLOAT"),
        ("y = custom.Op<scale = 1.0, shift = 1.0>(x)", "no attribute 'shift'"),
        ('y = custom.Op<scale = 1.0>("", x)', "input 0 is required"),
        ("y = custom.Op<scale = 1.0>(x, x, x)", "3 inputs, but its schema has 2"),
        ("y, z = custom.Op<scale = 1.0>(x)", "2 outputs, but its schema has 1"),
        ("y = custom.Op<scale = 1.0>(whole)", "input 0 is int64, but must be float32 or float64"),
        ("y = custom.Op<scale = 1.0>(x, wide)", "input 1 is float64, but T is float32"),
        ("y = custom.Op<scale = 1.0>(wide)", "none of its kernels is for cpu with T = float64"),
    ],
)
def test_a_node_must_follow_its_schema(node, message):
    registry = with_schema(Schema("Op", ["T", "T?"], ["T"], types=FLOATS, attributes={"scale": float}))
    registry.kernel("custom", "Op", types={"T": [np.float32]})(lambda x, other, scale: x)
    with pytest.raises(directrix.Error, match=f"Op 'mine': .*{message}"):
        run(registry, f"[mine] {node}", whole=np.int64(1), wide=np.float64(1))


@pytest.mark.parametrize(
    ("register", "message"),
    [
        (lambda _: Schema("Op", ["U"], []), "neither a label"),
        (lambda _: Schema("Op", ["float32...", "float32"], []), "only the last"),
        (lambda _: Schema("Op", [], [], types={"T": ["real"]}), "'real' is not an element type"),
        (lambda _: Schema("Op", [], [], attributes={"a": {}}), "attribute 'a' must be"),
        (lambda _: Schema("Op", [], [], attributes={"a": []}), "attribute 'a' must be"),
        (lambda registry: registry.add_operator_set("custom", 1, [], baseline=2), "baseline"),
        (lambda registry: registry.add_operator_set("custom", 1, [Schema("Op", [], [], last_changed=2)]), "changed"),
        (lambda registry: registry.kernel("custom", "Op", device="gpu"), "'cpu' or 'cuda'"),
    ],
)
def test_bad_registrations(register, message):
    with pytest.raises(directrix.Error, match=message):
        register(OperatorRegistry())


def test_versions_choose_the_schema_and_the_kernel():
    def schema(name, version):
        return Schema(name, ["float32"], ["float32"], last_changed=version)

    registry = with_schema(schema("Steady", 1), schema("Changing", 1), schema("Orphan", 1), version=2)
    registry.add_operator_set("custom", 5, [schema("Changing", 4), schema("Orphan", 3)], baseline=2)
    for name, since in [("Steady", 1), ("Changing", 4), ("Changing", 1), ("Changing", 2), ("Orphan", 1)]:
        registry.kernel("custom", name, since=since)(lambda x, since=since: np.float32(since))
    assert [run(registry, "y = custom.Changing(x)", version=version) for version in range(1, 6)] == [1, 2, 2, 4, 4]
    assert run(registry, "y = custom.Steady(x)", version=5) == 1
    with pytest.raises(directrix.Error, match="none of its kernels is for version 3"):
        run(registry, "y = custom.Orphan(x)", version=3)
    with pytest.raises(directrix.Error, match=r"no operator set .* version 6"):
        run(registry, "y = custom.Steady(x)", version=6)


def test_types_choose_the_kernel_and_the_later_registration_wins():
    registry = with_schema(Schema("Op", ["T"], ["float32"], types=FLOATS))
    for dtype, answer in [(np.float32, 1), (np.float64, 2), (np.float32, 3)]:
        registry.kernel("custom", "Op", types={"T": [dtype]})(lambda x, answer=answer: np.float32([answer]))
    body = "wide = Cast<to = 11>(x) a = custom.Op(x) b = custom.Op(wide) y = Concat<axis = 0>(a, b)"
    assert run(registry, body).tolist() == [3, 2]


def test_inferrers_give_outputs_their_types_and_shapes():
    schema = Schema(
        "Count",
        ["float32"],
        ["U"],
        types={"U": [np.int32, np.float32]},
        attributes={"to": str},
        infer_types=lambda node: [node.attributes["to"]],
        infer_shapes=lambda node: [node.inputs[0].shape[:1]],
    )
    registry = with_schema(schema)

    @registry.kernel("custom", "Count")
    def count(x, *, to, context):
        flags = np.greater(x, 0, out=context.temporary(x.shape, bool))
        flags.sum(1, out=context.output())

    result = run(registry, 'y = custom.Count<to = "int32">(x)', outputs="int32[] y")
    assert (result.dtype, result.tolist()) == (np.int32, (X > 0).sum(1).tolist())
    registry.kernel("custom", "Count", infer_shapes=lambda node: [(7,)])(count)
    with pytest.raises(directrix.Error, match="Count 'y': its kernel raised ValueError"):
        run(registry, 'y = custom.Count<to = "float32">(x)')


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_a_factory_makes_one_kernel_for_each_node(is_dynamic):
    registry, made = OperatorRegistry(), []

    @registry.factory("custom", "Shift", dynamic_shapes=is_dynamic)
    class Shift:
        def __init__(self, node):
            self.by = np.float32(node.attributes["by"])
            made.append((node.name, node.inputs[0].shape))

        def __call__(self, x):
            return x + self.by

    text = model_text("[one] a = custom.Shift<by = 1>(x) [two] y = custom.Shift<by = 2>(a)")
    model = directrix.load(text, operators=registry)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda rows: model.run({"x": np.zeros((rows, 3), "f")})["y"], [1, 2] * 8))
    assert all((result == 3).all() for result in results)
    shapes = [None] if is_dynamic else [(1, 3), (2, 3)]
    assert sorted(made) == [(name, shape) for name in ("one", "two") for shape in shapes]


def test_outputs_sized_at_run_time_stop_compiling(device_name):
    registry = OperatorRegistry()
    registry.kernel("custom", "Positive")(lambda x: x[x > 0])
    model = directrix.load(model_text("a = custom.Positive(x) y = Sqrt(a)"), device_name, operators=registry)
    for x in (normal(seed, 5, 9) for seed in range(6)):
        np.testing.assert_allclose(model.run({"x": x})["y"], np.sqrt(x[x > 0]), 1e-6)
    assert model.compilations == 2


def test_overriding_a_built_in_operator_leaves_it_the_other_cases(device_name):
    text = model_text("w = Cast<to = 11>(x) a = LeakyRelu(w) b = Cast<to = 1>(a) c = LeakyRelu(x) y = Add(b, c)")
    leaky = np.where(X > 0, X, X * 0.01)
    registry = OperatorRegistry()
    registry.kernel("ai.onnx", "LeakyRelu", since=7, types={"T": [np.float32]})(lambda x, alpha: x * alpha)
    # The cache must not mistake one for another.
    for operators, expected in [(None, leaky), (registry, X * 0.01), (OperatorRegistry(), leaky), (None, leaky)]:
        result = directrix.load(text, device_name, operators=operators).run({"x": X})["y"]
        np.testing.assert_allclose(result, leaky + expected, 1e-6)


def test_a_gpu_kernel_leaves_the_cpu_to_the_built_in_operator():
    registry = OperatorRegistry()
    for domain in ("", "custom"):
        registry.kernel(domain, "Neg", device="cuda")(lambda x: x)
    np.testing.assert_array_equal(run(registry, "y = Neg(x)"), -X)
    with pytest.raises(directrix.Error, match="none of its kernels is for cpu"):
        run(registry, "y = custom.Neg(x)")


def test_device_kernels_on_a_cpu_that_poses_as_a_gpu(monkeypatch):
    monkeypatch.setattr(CpuQueue, "stream", 7)
    registry, seen = with_schema(Schema("Op", ["T", "T"], ["T", "int64"], types=FLOATS)), []

    @registry.kernel("custom", "Op", device="cuda")
    def on_device(a, w, *, context):
        seen.append((type(a), context.stream, w.data_ptr()))
        np.add(np.from_dlpack(a), np.from_dlpack(w), out=np.from_dlpack(context.output(0, a.shape)))
        np.from_dlpack(context.output(1, 1))[0] = 0

    registry.kernel("custom", "Op")(lambda a, w: 1 / 0)
    text = model_text("a = Neg(x) b, axes = custom.Op(a, w) y = ReduceMax<keepdims = 0>(b, axes)", w=X[0])
    model = directrix.load(text, operators=registry)
    for _ in range(2):
        np.testing.assert_array_equal(model.run({"x": X})["y"], (X[0] - X).max(0))
    assert seen[0] == seen[1] and seen[0][:2] == (directrix.DeviceArray, 7)


def test_strings_sequences_and_other_libraries_tensors():
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    registry = OperatorRegistry()
    registry.kernel("custom", "Words")(lambda text: ([np.array(line.split()) for line in text],))
    registry.kernel("custom", "Lengths")(lambda lines: Foreign(np.float32([len(words) for words in lines])))
    body = "lines = custom.Words(x) y = custom.Lengths(lines)"
    assert run(registry, body, x=["a b c", "é"], inputs="string[n] x").tolist() == [3, 1]


def test_kernels_neither_change_inputs_nor_lend_their_memory():
    registry, buffer = OperatorRegistry(), np.empty_like(X)
    registry.kernel("custom", "Reuse")(lambda x: np.negative(x, out=buffer))
    registry.kernel("custom", "Scribble")(lambda x: np.negative(x, out=x))
    model = directrix.load(model_text("y = custom.Reuse(x)"), operators=registry)
    first = model.run({"x": X})["y"]
    model.run({"x": X * 2})
    assert first.flags.writeable and np.array_equal(first, -X)
    with pytest.raises(directrix.Error, match="read-only"):
        run(registry, "y = custom.Scribble(x)")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda x: 1 / 0, r"its kernel raised ZeroDivisionError: division by zero \(.*test_api_custom.py, line"),
        (lambda x: None, "output 0 of its kernel: it was given no value"),
        (lambda x: 1.5, "must be an array, but is a float"),
        (lambda x: x.astype(float), "must be float32, but is float64"),
        (lambda x: x[0], r"inferred to be \[2, 3\], but is \[3\]"),
    ],
)
def test_a_failing_kernel_names_its_node_and_leaves_the_context_usable(fault, message, device_name):
    registry = with_schema(Schema("Op", ["T"], ["T"], types=FLOATS, infer_shapes=lambda node: [node.inputs[0].shape]))
    registry.kernel("custom", "Op")(lambda x: fault(x) if x[0, 0] < 0 else x)
    text = model_text("a = Neg(x) [fragile] b = custom.Op(a) y = Neg(b)")
    context = directrix.load(text, device_name, operators=registry).context()
    for _ in range(2):
        context.bind("x", abs(X))
        with pytest.raises(directrix.Error, match=f"Op 'fragile': .*{message}"):
            context.evaluate()
        context.bind("x", -abs(X))
        context.evaluate()
        np.testing.assert_array_equal(context["y"], -abs(X))


def test_failing_factories_inferrers_and_signatures():
    registry = with_schema(Schema("Inferred", ["float32"], ["float32"], infer_shapes=lambda node: []))
    registry.kernel("custom", "Inferred")(lambda x: x)
    registry.kernel("custom", "Deaf")(lambda x: x)
    registry.factory("custom", "Made")(lambda node: node.attributes["absent"])
    registry.tensor_kernel("custom", "Traced")(lambda x: x if x.sum() > 0 else -x)
    for node, message in [
        ("Inferred", "shape inferrer .* a shape for each"),
        ("Deaf<axis = 1>", "does not take the attribute 'axis'"),
        ("Made", "factory raised KeyError"),
        ("Traced", "elements are not known"),
    ]:
        with pytest.raises(directrix.Error, match=f"'y': .*{message}"):
            run(registry, f"y = custom.{node}(x)")


@pytest.mark.parametrize("form", ["kernel", "tensor_kernel"])
def test_kernels_inside_loops_and_functions_never_come_from_the_cache(form, device_name):
    text = """<ir_version: 9, opset_import: ["": 18, "custom": 1, "local": 1]>
        graph (float[n, 3] x) => (float[n, 3] y) <int64 rounds = {3}> {
            y = Loop(rounds, "", x) <body = step (int64 at, bool go, float[n, 3] a) => (bool on, float[n, 3] b) {
                on = Identity(go) b = local.Wrapped<amount = 2>(a) }> }
        <domain: "local", opset_import: ["custom": 1]>
        Wrapped<amount>(p) => (q) { q = custom.Add<by: int = @amount>(p) }"""
    for factor in (1, 10):
        registry = with_schema(Schema("Add", ["T"], ["T"], types=FLOATS, attributes={"by": int}))
        getattr(registry, form)("custom", "Add")(lambda x, by, factor=factor: x + by * factor)
        model = directrix.load(onnx.parser.parse_model(text), device_name, operators=registry)
        np.testing.assert_allclose(model.run({"x": X})["y"], X + 6 * factor, 1e-6)


def test_a_tensor_kernel_fuses_with_its_neighbours(device_name):
    registry = OperatorRegistry()
    registry.tensor_kernel("custom", "Swish")(lambda x, beta=1.0: x * tensor.sigmoid(beta * x))
    text = model_text("a = Neg(x) b = custom.Swish<beta = 2.0>(a) y = Abs(b)")
    model = directrix.load(text, device_name, operators=registry)
    np.testing.assert_allclose(model.run({"x": X})["y"], abs(X / (1 + np.exp(2 * X))), 1e-5)
    assert model.compilations == 1
    (variants,) = (each for each in model._engine.variants.values() if each.compilations)
    variant, sizes = variants.find([X])
    assert [nbytes(sizes) for nbytes in variant.workspace_bytes] == [0]


W = normal(1, 4, 4)
# Each runs as it is on NumPy's arrays, which are the oracle.
EXPRESSIONS = {
    "arithmetic": lambda x: (2 - x) * x / (1 + x**2) + abs(-x) % 0.75 - x // 0.5 + np.float32(3) * x,
    "functions": lambda x: np.exp(x) + np.log1p(np.square(x)) * np.tanh(x) - np.clip(x, -0.5, None) + np.sign(x),
    "choices": lambda x: np.where((x > 0) & ~(x >= 1) | (x == x.min()), np.maximum(x, 0.5), -1.0),
    "reductions": lambda x: (x - x.mean(-1, keepdims=True)) / x.max() + np.sum(x, axis=0) + (x > 0).sum().astype("f"),
    "positions": lambda x: np.take_along_axis(x, x.argmax(1, keepdims=True), 1) + x.cumsum(0),
    "products": lambda x: (x @ W).T @ x + W @ np.einsum("ni,nj->ij", x, x),
    "slices": lambda x: x[::-1, 1:3][:, None] + x[-1, ..., ::2] + x[..., None, [0, 2]] + x[:1, -1:-3:-1],
    "joins": lambda x: np.pad(np.concatenate([x, np.stack([x[0], x[1]])]), [(1, 0), (0, 2)]).transpose(1, 0),
    "sizes": lambda x: x.reshape(2 * x.shape[0], -1)[x.shape[0] - 1 :] / x.shape[0] if x.shape[0] > 1 else x,
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_tensor_operations_agree_with_numpy_and_leave_sizes_free(name, device_name):
    registry = OperatorRegistry()
    registry.tensor_kernel("custom", "Op")(EXPRESSIONS[name])
    model = directrix.load(model_text("y = custom.Op(x)", "float[n, 4] x"), device_name, operators=registry)
    for rows in (3, 5, 8):
        x = normal(rows, rows, 4)
        np.testing.assert_allclose(model.run({"x": x})["y"], EXPRESSIONS[name](x), 1e-5, 1e-5)
    assert model.compilations == 2


def test_the_tensor_operations_that_numpy_lacks(device_name):
    def kernel(x):
        values, positions = tensor.top_k(tensor.softmax(x), 2)
        rest = tensor.gelu(x) + tensor.relu(x) * tensor.erf(x) + tensor.full(x.shape, 2) * tensor.isnan(x).astype("f")
        return tensor.concatenate([values, positions.astype("f"), tensor.take(rest, [2, 0], 1)], 1)

    registry = OperatorRegistry()
    registry.tensor_kernel("custom", "Op")(kernel)
    shares, erf = np.exp(X) / np.exp(X).sum(1, keepdims=True), np.vectorize(math.erf)
    rest = X / 2 * (1 + erf(X / 2**0.5)) + np.maximum(X, 0) * erf(X)
    expected = np.hstack([-np.sort(-shares)[:, :2], np.argsort(-X)[:, :2], rest[:, [2, 0]]])
    np.testing.assert_allclose(run(registry, "y = custom.Op(x)", device_name), expected, 1e-5, 1e-6)


def test_a_kernels_own_exception_is_the_cause():
    registry = OperatorRegistry()
    registry.kernel("custom", "Op")(lambda x: {}["key"])
    with pytest.raises(directrix.Error) as caught:
        run(registry, "y = custom.Op(x)")
    assert isinstance(caught.value.__cause__, KeyError)


def test_a_loaded_model_keeps_the_kernels_that_it_was_loaded_with():
    model = directrix.load(model_text("y = Neg(x)"), operators=(registry := OperatorRegistry()))
    registry.kernel("", "Neg")(lambda x: x)
    for x in (X, X[:1]):
        np.testing.assert_array_equal(model.run({"x": x})["y"], -x)
    with pytest.raises(directrix.Error, match="OperatorRegistry, not dict"):
        directrix.load(model_text("y = Neg(x)"), operators={})


def test_a_tensor_kernel_may_depend_on_a_free_size_in_any_way(device_name):
    def scaled(x):
        return x if x.shape[0] == 4 else x * x.shape[0] ** -0.5 + tensor.arange(3, "f")

    registry = OperatorRegistry()
    registry.tensor_kernel("custom", "Op")(scaled)
    model = directrix.load(model_text("y = custom.Op(x)"), device_name, operators=registry)
    for x in (normal(0, rows, 3) for rows in (2, 3, 4, 5)):
        expected = x if len(x) == 4 else x / len(x) ** 0.5 + [0, 1, 2]
        np.testing.assert_allclose(model.run({"x": x})["y"], expected, 1e-5, 1e-6)
