"""Fetching intermediate tensors, the check mode, and DIRECTRIX_DEBUG."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import from_text, normal

import directrix
from directrix.debugging import check, fetch
from directrix.mps import GraphWriter
from directrix.passes import fuse
from directrix.passes.inline import absorb
from directrix.passes.pipeline import STAGES
from directrix.runtime.devices import find_target

HERE = Path(__file__).parent
W, X = normal(0, 8, 8), normal(1, 3, 8)
LAYERS = from_text(
    """(float[n, 8] x) => (float[n, 8] y) {
        side = Abs(x)  a = MatMul(x, w)  b = Tanh(a)  c = Mul(b, side)  d = Softmax(c)  y = Add(d, a)
    }""",
    w=W,
)
SPOILED = from_text("(float[3] x) => (float[3] y) { a = Relu(x)  [logarithm] b = Log(a)  c = Mul(a, b)  y = Neg(c) }")


def test_fetching_what_fusion_would_never_store(device_name):
    found = fetch(LAYERS, {"x": X}, ["c", "b"], device=device_name)
    assert list(found) == ["c", "b"]
    np.testing.assert_allclose(found["b"], np.tanh(X @ W), atol=1e-5)
    np.testing.assert_allclose(found["c"], np.tanh(X @ W) * abs(X), atol=1e-5)
    assert list(fetch(LAYERS, {"x": X})) == ["side", "a", "b", "c", "d", "y"]
    with pytest.raises(directrix.Error, match="no tensor 'sides'; did you mean 'side'"):
        fetch(LAYERS, {"x": X}, "sides")


def test_fetching_host_values_from_before_a_node_that_fails():
    text = """(int64[2] x) => (int64[2] y) {
        words = Cast<to = 8>(x)  pair = SequenceConstruct(x, x)  places = NonZero(x)  y = Gather(x, x)
    }"""
    found = fetch(from_text(text), {"x": [0, 7]}, ["words", "pair", "places"])
    assert [np.asarray(value).tolist() for value in found.values()] == [["0", "7"], [[0, 7], [0, 7]], [[1]]]


def test_the_first_infinity_and_the_first_nan(device_name):
    findings = check(SPOILED, {"x": [1, -1, 0]}, device=device_name)
    assert list(map(str, findings)) == [
        "Log 'logarithm': 'b' is infinite in 2 of 3 places, first at [1]",
        "Mul 'c': 'c' is NaN in 2 of 3 places, first at [1]",
    ]
    assert check(SPOILED, {"x": [1, 2, 3]}, device=device_name) == []
    assert [finding[:3] for finding in check(SPOILED, {"x": [1, np.nan, 3]})] == [("nan", "the input", "x")]


NESTED = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 18, "local": 1]>
    main (int64 count, bool up, float[2] x) => (float[2] y) {
        [first] a = local.Halve(x)
        b = Loop(count, "", a) <body = round (int64 i, bool c, float[2] old) => (bool d, float[2] new) {
            d = Identity(c)  doubled = Add(old, old)  less = local.Halve(doubled)  new = Log(less)
        }>
        y = If(up) <
            then_branch = one () => (float[2] p) { t = Tanh(b)  p = Neg(t) },
            else_branch = two () => (float[2] q) { t = Abs(b)  q = Neg(t) }>
    }
    <domain: "local", opset_import: ["": 18]>
    Halve (v) => (w) { half = Constant<value_float = -0.5>()  scaled = Mul(v, half)  w = Neg(scaled) }
""")
FEEDS = {"count": 3, "up": True, "x": [2e4, 2e6]}


def test_fetching_inside_functions_loops_and_branches(device_name):
    found, rounds = fetch(NESTED, FEEDS, device=device_name), [np.float32([1e4, 1e6])]
    rounds += (np.log(rounds[-1]) for _ in range(3))
    assert " ".join(found) == "first/scaled first/w a i c old d doubled less/scaled less/w less new b t p t@2 q y"
    assert (found["first/scaled"].tolist(), found["i"].tolist()) == ([-1e4, -1e6], [0, 1, 2])
    np.testing.assert_allclose(
        [found["old"], -found["less/scaled"], found["new"]], [rounds[:3]] * 2 + [rounds[1:]], 1e-6
    )
    np.testing.assert_allclose([found["t"], -found["y"]], [np.tanh(rounds[3])] * 2, 1e-6)
    assert found["t@2"] is found["q"] is None
    others = fetch(NESTED, FEEDS | {"count": 0, "up": False}, ["t@2", "new", "t"], device=device_name)
    assert [np.asarray(value).tolist() for value in others.values()] == [[1e4, 1e6], None, None]


def test_fetching_from_nested_scans_and_of_shapes_that_change():
    text = """(float[2, 3] x) => (float[?] y) <float[0] none = {}> {
        y = Scan(none, x) <num_scan_inputs = 1, body = rows (float[?] a, float[3] row) => (float[?] b) {
            squares = Scan(row) <num_scan_inputs = 1, body = cells (float cell) => (float s) { s = Mul(cell, cell) }>
            b = Concat<axis = 0>(a, squares)
        }>
    }"""
    found = fetch(from_text(text), {"x": [[1, 2, 3], [4, 5, 6]]}, ["s", "b"])
    assert found["s"].tolist() == [1, 4, 9, 16, 25, 36]
    assert [each.tolist() for each in found["b"]] == [[1, 4, 9], [1, 4, 9, 16, 25, 36]]


def test_fetching_from_before_a_node_that_fails_in_a_branch():
    text = """(bool c, int64[2] x) => (int64[2] y) {
        y = If(c) <then_branch = one () => (int64[2] p) { at = Neg(x)  p = Gather(x, at) },
                   else_branch = two () => (int64[2] q) { q = Abs(x) }>
    }"""
    assert fetch(from_text(text), {"c": True, "x": [0, 7]}, "at")["at"].tolist() == [0, -7]


def test_looking_inside_a_loop_leaves_its_seeded_draws_alone(device_name):
    proto = from_text("""(int64 count, float[4] x) => (float[?, 4] y, float[4] z) {
        y = Loop(count, "") <body = round (int64 i, bool c) => (bool d, float[4] s) {
            d = Identity(c)  s = RandomNormalLike<seed = 1.0>(x)
        }>
        z = RandomNormalLike<seed = 2.0>(x)
    }""")
    feeds = {"count": 3, "x": [0] * 4}
    y, z = directrix.load(proto, device_name).run(feeds).values()
    np.testing.assert_allclose(
        np.vstack([*fetch(proto, feeds, ["s", "z"], device=device_name).values()]), [*y, z], 1e-5
    )
    assert len(np.unique(y)) == 12


def test_the_first_bad_node_inside_a_loop_is_the_first_in_time(device_name):
    """In the next round, every node of the body has it."""
    assert list(map(str, check(NESTED, FEEDS | {"count": 4, "x": [2, 2e6]}, device=device_name))) == [
        "Loop 'b': Log 'new': 'new' is infinite in 1 of 2 places, first at [0], in round 1",
        "Loop 'b': Log 'new': 'new' is NaN in 1 of 2 places, first at [0], in round 2",
    ]


@pytest.mark.parametrize(
    ("proto", "feeds", "producer", "node", "tensor"),
    [
        (LAYERS, {"x": X}, "Tanh 'b'", "Mul 'c'", "c"),
        (NESTED, FEEDS, "Tanh 't'", "If 'y': Neg 'p'", "p"),
        (NESTED, FEEDS, "Halve 'less': Neg 'w'", "Loop 'b': Log 'new'", "new"),
    ],
)
def test_a_fault_that_only_fusion_shows_is_traced_to_its_node(
    proto, feeds, producer, node, tensor, monkeypatch, cache_folder, device_name
):
    def faulty(reader, absorbed):
        if any(origin.endswith(producer) for origin in absorbed.origin):
            absorbed = replace(absorbed, value=absorbed.value + 0.1)
        return absorb(reader, absorbed)

    assert check(proto, feeds, device=device_name, threads=1) == []
    monkeypatch.setattr(fuse, "absorb", faulty)
    shutil.rmtree(cache_folder)
    assert [finding[:3] for finding in check(proto, feeds, device=device_name)] == [("difference", node, tensor)]


def test_plain_execution_has_no_fast_path(monkeypatch, capsys):
    text = "(float[1, 64, 28, 28] x) => (float[] y) { a = Conv(x, w)  b = Relu(a)  y = Neg(b) }"
    proto, feeds = from_text(text, w=normal(0, 64, 64, 3, 3)), {"x": normal(1, 1, 64, 28, 28)}
    monkeypatch.setenv("DIRECTRIX_DEBUG", "1")
    assert check(proto, feeds) == []
    optimised, plain = re.findall(r"==== plan\n(.*?)====", capsys.readouterr().err, re.DOTALL)
    assert "contract" in optimised and "contract" not in plain
    assert re.findall(r"# (.*)", plain) == [str([label]) for label in ("Conv 'a'", "Relu 'b'", "Neg 'y'")]
    (finding,) = check(proto, feeds, tolerance=1e-9)
    assert finding[:2] == ("difference", "Conv 'a'")


def test_an_mps_graph():
    graph = GraphWriter()
    x, middle, y = graph.input([2], "float32"), graph.tensor([2], "float32"), graph.output([2], "float32")
    graph.node("Sqrt", input1_id=x, output_id=middle)
    graph.node("Neg", input1_id=middle, output_id=y)
    assert fetch(graph.to_bytes(), {"input_0": [4, 9]}, f"tensor_{middle}")[f"tensor_{middle}"].tolist() == [2, 3]
    (finding,) = check(graph.to_bytes(), {"input_0": [4, -9]})
    assert finding[:3] == ("nan", "Sqrt (node 0)", f"tensor_{middle}")


@pytest.mark.parametrize("name", ["cases/partial_three_blobs", "exports/conditional", "exports/loops", "exports/state"])
def test_programs(name, device_name):
    path = HERE / "mps" / f"{name}.pte"
    arrays = {re.sub(r"^step0_", "", key): array for key, array in np.load(path.with_suffix(".npz")).items()}
    feeds = {key: array for key, array in arrays.items() if key.startswith("input")}
    assert check(path, feeds, device=device_name) == []
    found = fetch(path, feeds, device=device_name)
    assert all(re.fullmatch(r"(value|output|delegate_\d+/tensor)_\d+(@\d+)?", key) for key in found)
    np.testing.assert_allclose(found["output_0"], arrays["output_0"], 1e-4, 1e-5)
    assert any(key.startswith("value") for key in found)


def test_from_the_command_line(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(SPOILED.SerializeToString())
    np.save("x.npy", np.float32([1, -1, 2]))
    assert command("check", "model.onnx", "-i", "x.npy", status=1).out.startswith("infinity  Log 'logarithm'")
    assert command("fetch", "model.onnx", "a", "-i", "x.npy", "-o", "a.npz").out == "a  float32[3]  1 0 2\n"
    assert np.load("a.npz")["a"].tolist() == [1, 0, 2]
    np.save("x.npy", np.float32([1, 1, 2]))
    command("check", "model.onnx", "-i", "x.npy")


def test_the_switch_prints_every_stage_even_with_a_warm_cache(monkeypatch, capsys):
    monkeypatch.setenv("DIRECTRIX_DEBUG", "0")
    directrix.load(LAYERS).run({"x": X})
    assert not capsys.readouterr().err
    monkeypatch.setenv("DIRECTRIX_DEBUG", "1")
    directrix.load(LAYERS).run({"x": X})
    printed = capsys.readouterr().err
    machine = find_target("cpu").machine()
    titles = list(dict.fromkeys(re.findall(r"^==== (.*)", printed, re.MULTILINE)))
    assert titles == ["traced", *(stage.__name__ for stage in (*STAGES, *machine.stages)), "plan", "llvm"]
    assert "define void @segment0" in printed and "Softmax 'd'" in printed
