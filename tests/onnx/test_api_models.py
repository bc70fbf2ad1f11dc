"""Descriptions, bindings other than pictures, external data, and the hub."""

import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx_models import from_text, normal

import directrix
from directrix.runtime import files, hub

KINDS = """(seq(float[?]) s, map(string, float) m, map(int64, string) names, optional(float[2]) o, string[n] t)
    => (seq(float[?]) s2, float[?] joined, map(string, float) m, bool has, string[n] t2) {
    s2 = Identity(s) joined = ConcatFromSequence<axis = 0>(s) has = OptionalHasElement(o) t2 = Identity(t) }"""
GOOD = {"s": [np.float32([1, 2]), [3]], "m": {"é": 1}, "names": {np.int64(7): "seven"}, "t": ["a", b"b"]}
SHIFT = "(float[2] w, float[n, 2] x) => (float[n, 2] y) { twice = Add(w, w) y = Add(x, twice) }"


def bound(model, **values):
    context = model.context()
    for name, value in values.items():
        context.bind(name, value)
    return context


def test_the_description_is_the_same_from_the_cache():
    proto = from_text(KINDS)
    proto.producer_name, proto.domain, proto.model_version, proto.doc_string = "maker", "org.example", 7, "Does little."
    proto.graph.input[0].doc_string = "Pieces."
    onnx.helper.set_model_props(proto, {"key": "value"})
    for model in (directrix.load(proto), directrix.load(proto)):
        assert (model.author, model.name, model.domain, model.version) == ("maker", "graph", "org.example", 7)
        assert (model.description, model.metadata) == ("Does little.", {"key": "value"})
        assert [(port.kind, port.type, port.required) for port in model.inputs] == [
            ("sequence", "sequence(float32[?])", True),
            ("map", "map(string, float32[])", True),
            ("map", "map(int64, string[])", True),
            ("tensor", "float32[2]", False),
            ("tensor", "string[n]", True),
        ]
        assert (model.inputs[0].description, model.inputs[0].item.shape) == ("Pieces.", (None,))


def test_sequences_maps_optionals_and_strings(device_name):
    context = bound(directrix.load(from_text(KINDS), device_name), **GOOD)
    context.evaluate()
    assert [item.tolist() for item in context["s2"]] == [[1, 2], [3]]
    assert not np.shares_memory(context["s2"][0], GOOD["s"][0])
    assert (context["m"], context["t2"].tolist(), context["has"]) == ({"é": 1.0}, ["a", "b"], False)
    context.bind("o", [1, 2])
    for flat in ([1.5, 2, 3], np.float32([1.5, 2, 3])):
        context.bind("s", flat)
        context.evaluate()
        assert context["joined"].tolist() == [1.5, 2, 3] and context["has"]


def test_a_flat_list_of_strings_is_a_sequence():
    text = "(seq(string[1]) words) => (string[?] y) { y = ConcatFromSequence<axis = 0>(words) }"
    assert directrix.load(from_text(text)).run({"words": ["to", "bé"]})["y"].tolist() == ["to", "bé"]


def test_outputs_of_a_staged_model_go_to_the_callers_memory(device_name):
    items, texts = ["stale"], np.empty(2, object)
    for joined in (np.zeros(6, np.float32)[::2], directrix.device_array([3], np.float32, device_name)):
        context = bound(directrix.load(from_text(KINDS), device_name), **GOOD, s2=items, joined=joined, t2=texts)
        context.evaluate()
        assert context["s2"] is items and context["joined"] is joined
        assert len(items) == 2 and texts.tolist() == ["a", "b"]
        assert (joined if isinstance(joined, np.ndarray) else joined.numpy()).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("s", np.zeros((2, 2), np.float32), "'s' is sequence.* takes a list"),
        ("s", [[1], np.zeros(1)], "item 1 of the sequence: 's' must be float32"),
        ("s", [[[1]]], r"item 0 .*'s' must be float32\[\?\]"),
        ("m", [1], "'m' is map.* takes a dict"),
        ("m", {1: 1}, "'m' has keys of type string"),
        ("m", {"a": "b"}, "'m' takes an array of float32"),
        ("names", {2**63: "a"}, "'names' has keys of type int64"),
        ("names", {1: 1}, "'names' takes strings"),
        ("t", [1], "'t' takes strings"),
        ("t", [["a"]], r"'t' must be string\[n\]"),
        ("o", [1], r"'o' must be float32\[2\]"),
        ("s2", {}, "'s2' is sequence.* bound to a list"),
        ("t2", np.zeros(2), "'t2' must be string"),
        ("jointed", [], "did you mean 'joined'"),
    ],
)
def test_a_wrong_binding_names_its_port_and_changes_nothing(name, value, message):
    context = bound(directrix.load(from_text(KINDS)), **GOOD)
    with pytest.raises(directrix.Error, match=message):
        context.bind(name, value)
    context.evaluate()
    assert context["joined"].tolist() == [1, 2, 3]


def test_an_initializer_can_be_overridden_and_restored(device_name):
    model = directrix.load(from_text(SHIFT, w=np.float32([1, 2])), device_name)
    assert [(port.name, port.required) for port in model.inputs] == [("x", True), ("w", False)]
    context = bound(model, x=[[0, 0]])
    for value, expected in [(None, [2, 4]), ([3, 4], [6, 8]), ([5, 6], [10, 12]), (None, [2, 4])]:
        context.bind("w", value)
        context.evaluate()
        assert context["y"].tolist() == [expected]
    assert model.compilations == 2
    context.clear()
    with pytest.raises(directrix.Error, match=r"no value was given for the input 'x' \(float32\[n, 2\]\)$"):
        context.evaluate()


def test_output_shapes_are_known_before_running():
    text = "(float[n] x) => (float[?] twice, int64[1, ?] found) { twice = Concat<axis = 0>(x, x) found = NonZero(x) }"
    assert bound(directrix.load(from_text(text)), x=[1, 0]).output_shapes() == {"twice": (4,), "found": None}
    assert set(bound(directrix.load(from_text(KINDS)), **GOOD).output_shapes().values()) == {None}


@pytest.mark.parametrize("overrides", [{}, {"w": [1, 2]}], ids=["whole", "staged"])
def test_device_resources(overrides, device_name):
    x, storage = directrix.to_device(np.float32([[1, 1]]), device_name), directrix.device_array([4], "f", device_name)
    y = directrix.device_array([1, 2], np.float32, device_name, storage.address + 8)
    context = bound(directrix.load(from_text(SHIFT, w=np.float32([1, 2])), device_name), x=x, y=y, **overrides)
    context.evaluate()
    assert storage.numpy()[2:].tolist() == [3, 5]
    for shape, dtype, address in [([-1], "f", None), ([1], object, None), ([1], "f", 0), ([1], "f", x.address + 1)]:
        with pytest.raises(directrix.Error):
            directrix.device_array(shape, dtype, device_name, address)


def save_with_external_data(folder, **options):
    text = "(float[64] x) => (float[64] y) { a = MatMul(x, w) y = Add(a, b) }"
    folder.mkdir(parents=True, exist_ok=True)
    model = from_text(text, w=normal(0, 64, 64), b=normal(1, 64))
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, size_threshold=0, **options)
    return folder / "model.onnx"


def check_external(source):
    x = normal(2, 64)
    np.testing.assert_allclose(
        directrix.load(source).run({"x": x})["y"], x @ normal(0, 64, 64) + normal(1, 64), 0, 1e-4
    )


@pytest.mark.parametrize("in_one_file", [True, False])
def test_external_data(in_one_file, tmp_path):
    check_external(save_with_external_data(tmp_path, all_tensors_to_one_file=in_one_file))


def test_a_large_file_of_weights_is_mapped(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_KEPT_IN_MEMORY", 1000)
    check_external(save_with_external_data(tmp_path))


@pytest.mark.parametrize(
    ("key", "value"), [("offset", "-256"), ("offset", "far"), ("length", "4"), ("offset", "99999")]
)
def test_damaged_references_to_external_data_name_the_tensor(key, value, tmp_path):
    model = onnx.load(path := save_with_external_data(tmp_path), load_external_data=False)
    next(entry for entry in model.graph.initializer[1].external_data if entry.key == key).value = value
    path.write_bytes(model.SerializeToString())
    with pytest.raises(directrix.Error, match="Add 'y': the data of the tensor 'b' is truncated or damaged"):
        check_external(path)


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """Stands in for the hub, whose one repository is the folder `remote`. Lists what was asked for."""
    asked = []

    def download(repository, file, revision):
        asked.append((repository, file, revision))
        (path := tmp_path / "snapshots" / "c0ffee" / file).parent.mkdir(parents=True, exist_ok=True)
        return str(shutil.copy(tmp_path / "remote" / file, path))

    monkeypatch.setattr(pytest.importorskip("huggingface_hub"), "hf_hub_download", download)
    return asked


def test_a_model_from_the_hub_brings_its_weights_from_the_same_commit(downloads, tmp_path):
    save_with_external_data(tmp_path / "remote" / "onnx", location="weights")
    for _ in range(2):
        check_external("hf://owner/name@v2/onnx/model.onnx")
        shutil.rmtree(tmp_path / "snapshots")
    assert downloads == [("owner/name", "onnx/model.onnx", "v2"), ("owner/name", "onnx/weights", "c0ffee")] * 2


def test_bad_addresses(downloads, monkeypatch):
    for address in ("hf://owner/name", "hf://owner//file", "hf://owner/name/../file"):
        with pytest.raises(directrix.Error, match="not of the form"):
            directrix.load(address)
    assert not downloads
    with pytest.raises(directrix.Error, match=r"cannot download hf://owner/name/absent\.onnx"):
        directrix.load("hf://owner/name/absent.onnx")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(directrix.Error, match=r"directrix\[hub\]"):
        directrix.load("hf://owner/name/model.onnx")


def test_the_real_hub():
    pytest.importorskip("huggingface_hub")
    try:
        contents = hub.fetch("hf://Xenova/all-MiniLM-L6-v2/config.json")
    except directrix.Error as error:
        pytest.skip(str(error))
    assert b"tokenizer_class" in bytes(contents.beside("tokenizer_config.json").read())


def test_a_warm_session_imports_neither_onnx_nor_pillow_nor_the_compiler(tmp_path):
    onnx.save(from_text(SHIFT, w=np.float32([1, 2])), path := tmp_path / "model.onnx")
    directrix.load(path).run({"x": [[0, 0]]})
    script = f"""import sys, directrix as ort
print(ort.InferenceSession({str(path)!r}).run(None, {{"x": [[0, 0]]}})[0].sum())
print(*sys.modules.keys() & {{"onnx", "PIL", "directrix.passes", "directrix.ops"}})
print(ort.onnx.backend.supports_device("CPU"), all(getattr(ort, name) for name in ort.__all__))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["6.0", "True", "True"]
