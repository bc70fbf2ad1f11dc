"""Bad input gives a `directrix.Error` that names the cause, and leaves the model usable."""

import numpy as np
import onnx
import pytest
from onnx_models import from_text, normal

import directrix

MODEL = from_text("(float[n, 3] pixels, int64[2] picks) => (float[2, 3] y) { [chooser] y = Gather(pixels, picks) }")
GOOD = {"pixels": normal(0, 4, 3), "picks": np.array([3, -4])}


def test_files_that_are_not_models(tmp_path):
    path = tmp_path / "model.onnx"
    with pytest.raises(directrix.Error, match=r"model\.onnx: No such file"):
        directrix.load(path)
    with pytest.raises(directrix.Error, match="cannot read"):
        directrix.load(tmp_path)
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\n")
    with pytest.raises(directrix.Error, match="Git LFS pointer"):
        directrix.load(path)
    with pytest.raises(directrix.Error, match="not int"):
        directrix.load(7)


def test_every_truncation_is_refused():
    del (model := from_text("(float[2] x) => (float[2] y) { y = Add(x, w) }", w=normal(0, 2))).opset_import[1:]
    data = model.SerializeToString()
    for length in range(len(data)):
        with pytest.raises(directrix.Error, match="truncated"):
            directrix.load(data[:length])


def test_all_unsupported_operators_are_listed_at_once():
    text = "(float[2] x) => (float[2] y) { a = Frobnicate(x) b = custom.Relu(a) c = Frobnicate(b) y = Relu(c) }"
    with pytest.raises(directrix.Error, match=r"'Frobnicate' \(2 nodes\), 'custom.Relu' \(1 node\)$"):
        directrix.load(from_text(text))


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"picks": GOOD["picks"]}, r"no value was given for the input 'pixels' \(float32\[n, 3\]\)"),
        ({**GOOD, "pixel": 0}, "no input 'pixel'; did you mean 'pixels'"),
        ({**GOOD, "y": 0}, "no input 'y'; it has 'pixels', 'picks'"),
        ({**GOOD, "pixels": np.zeros((4, 3))}, "'pixels' must be float32, but is float64"),
        ({**GOOD, "pixels": normal(0, 4, 2)}, r"'pixels' must be float32\[n, 3\], but has the shape \[4, 2\]"),
        ({**GOOD, "pixels": normal(0, 12)}, r"has the shape \[12\]"),
        ({**GOOD, "pixels": "text"}, "does not hold numbers"),
        ({**GOOD, "pixels": None}, "does not hold numbers"),
        ({**GOOD, "pixels": [[1, 2, 3], [4]]}, "unequal lengths"),
        ({**GOOD, "picks": [0.5, 1]}, "cannot hold the values"),
        ({**GOOD, "picks": [0, 4]}, "Gather 'chooser': an index is out of range"),
        ({**GOOD, "picks": [0, -(2**63)]}, "an index is out of range"),
        (list(GOOD.values()), "as a dict"),
    ],
)
def test_bad_inputs(feeds, message, device_name):
    model = directrix.load(MODEL, device_name)
    for _ in range(2):
        with pytest.raises(directrix.Error, match=message):
            model.run(feeds)
        np.testing.assert_array_equal(model.run(GOOD)["y"], GOOD["pixels"][[3, 0]])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.zeros((3, 3), np.float32), r"has the shape \[2, 3\], but is bound to \[3, 3\]"),
        ([[0] * 3] * 2, "writable array"),
    ],
)
def test_bad_output_bindings(value, message):
    context = directrix.load(MODEL).context()
    with pytest.raises(directrix.Error, match=message):
        for name, array in {**GOOD, "y": value}.items():
            context.bind(name, array)
        context.evaluate()


def _graph(body):
    return from_text(f"(float[n, m] a, float[p, q] b) => (float[] y) {{ {body} }}")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Softmax<axis = 0.5>(a)", "'axis' must be of type INT"),
        ("y = Relu<slope = 1>(a)", "no attribute 'slope'"),
        ("y = Relu(c)", "nothing before it defines 'c'"),
        ("y = Add(a)", "Add 'y': the input B is required"),
        ("y = Concat(a, a)", "Concat 'y': the attribute 'axis' is required"),
        ("z = Relu(a)", "no node computes the output 'y'"),
    ],
)
def test_faults_that_need_no_inputs_show_on_loading(body, message):
    with pytest.raises(directrix.Error, match=message):
        directrix.load(_graph(body))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("[adder] y = Add(a, b)", r"Add 'adder': the shapes \[2, 3\] and \[4, 5\] do not broadcast"),
        ("y = MatMul(a, b)", r"MatMul 'y': cannot multiply \[2, 3\] by \[4, 5\]"),
        ("c = Cast<to = 7>(a) y = Add(a, c)", "one type, but have float32 and int64"),
        ("y = Softmax<axis = 2>(a)", "axis 2 is out of range for rank 2"),
    ],
)
def test_faulty_graphs_name_the_node(body, message):
    model = directrix.load(_graph(body))
    with pytest.raises(directrix.Error, match=message):
        model.run({"a": normal(0, 2, 3), "b": normal(0, 4, 5)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "tpu"}, "'tpu' is not a name"),
        ({"threads": 0}, "threads is"),
        ({"precision": "low"}, "precision is"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(directrix.Error, match=message):
        directrix.load(MODEL, **options)


@pytest.mark.skipif(len(directrix.devices()) > 1, reason="needs a machine without a GPU")
def test_asking_for_a_missing_gpu_names_what_is_missing():
    with pytest.raises(directrix.Error, match=r"NVIDIA driver|needs the package"):
        directrix.load(MODEL, "cuda")


def test_external_data_stays_inside_the_models_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "outside").write_bytes(bytes(8))
    (folder / "link").symlink_to(tmp_path / "outside")
    (folder / "short").write_bytes(bytes(4))
    causes = {
        "../outside": "outside",
        str(tmp_path / "outside"): "outside",
        "link": "outside",
        "absent": "No such file",
    }
    for location, message in {**causes, "short": "truncated"}.items():
        model = from_text("(float[2] x) => (float[2] y) { y = Add(x, w) }", w=normal(0, 2))
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
        model.graph.initializer[0].ClearField("raw_data")
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        with pytest.raises(directrix.Error, match=message):
            directrix.load(folder / "model.onnx").run({"x": [1, 2]})
    with pytest.raises(directrix.Error, match="loaded by its path"):
        directrix.load(model)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ('SkipLayerNormalization(a, "", a)', "the input skip is required"),
        ('FusedConv(a, "")', "the input w is required"),
        ('QuickGelu<alpha = "one">(a)', "'alpha' must be of type float"),
        ("FusedConv<strides = 2>(a, a)", "'strides' must be of type"),
    ],
)
def test_operators_that_onnx_has_no_schema_for(node, message):
    with pytest.raises(directrix.Error, match=message):
        directrix.load(_graph(f"y = com.microsoft.{node}")).run({"a": normal(0, 2, 3), "b": normal(0, 4, 5)})


def test_a_size_cannot_be_inferred_beside_a_zero():
    text = "(float[0, 3] x) => (float[] y) <int64[2] shape = {0, -1}> { y = Reshape<allowzero = 1>(x, shape) }"
    with pytest.raises(directrix.Error, match=r"Reshape 'y': cannot reshape \[0, 3\] to \[0, -1\]"):
        directrix.load(from_text(text)).run({"x": np.zeros((0, 3), np.float32)})


def test_complex_numbers_are_unique_only_in_order_of_appearance():
    text, feeds = "(complex64[3] x) => (complex64[?] y) {{ y = Unique<sorted = {}>(x) }}", {"x": [2, 1j, 2]}
    assert directrix.load(from_text(text.format(0))).run(feeds)["y"].tolist() == [2, 1j]
    with pytest.raises(directrix.Error, match="Unique 'y': complex64 has no order"):
        directrix.load(from_text(text.format(1))).run(feeds)
