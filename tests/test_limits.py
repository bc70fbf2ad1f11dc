"""Past a limit comes a quick refusal, in little memory. Below the limits, large graphs simply compile."""

import cProfile
import json
import operator
import re
import runpy
import struct
from functools import partial, reduce
from pathlib import Path

import flatbuffers
import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_models import from_text, normal, onnx_runtime
from processes import in_child, on_linux
from programs import traced

import directrix
import directrix.directml as dml
from directrix.backends import host
from directrix.cli.dispatch import dispatch
from directrix.ir import limits
from directrix.ir.limits import HIGHEST_RANK, MOST_NESTING, MOST_NODES
from directrix.mps import GraphWriter
from directrix.ops.elementwise import elementwise
from directrix.passes.pipeline import make_plan
from directrix.runtime.devices import find_target

ROOT = Path(__file__).parents[1]
SCALING = runpy.run_path(ROOT / "benchmarks" / "scaling.py")
X = np.float32([1, -2])


def run(proto, x=X):
    return directrix.load(proto, threads=1).run({"x": x})["y"]


def with_sizes(body, sizes):
    return from_text(f"(float[] x) => (float[] y) {{ {body} }}", sizes=np.array(sizes, np.int64))


def calling(levels, calls):
    """Each function calls the next one `calls` times, and the last negates."""

    def function(level):
        kind, domain, count = (f"f{level + 1}", "custom", calls) if level + 1 < levels else ("Neg", "", 1)
        nodes = [helper.make_node(kind, [f"v{at}"], [f"v{at + 1}"], domain=domain) for at in range(count)]
        return helper.make_function("custom", f"f{level}", ["v0"], [f"v{count}"], nodes, model.opset_import)

    model = from_text("(float[2] x) => (float[2] y) { y = custom.f0(x) }")
    model.functions.extend(map(function, range(levels)))
    return model


def recursive():
    model = calling(2, 1)
    model.functions[0].node[0].op_type = "f0"
    return model


def nested(depth, kind):
    body = "r0 = Neg(x)"
    for at in range(depth):
        inner = f"{{ {body} }}"
        body = {
            "If": f"If<then_branch = a () => (r{at}) {inner}, else_branch = b () => (e) {{ e = Abs(x) }}>(go)",
            "Loop": f"Loop<body = a (i{at}, c{at}, s{at}) => (c{at}, r{at}) {inner}>(one, go, x)",
        }[kind]
        body = f"r{at + 1} = {body}"
    start = "top = ReduceMax<keepdims = 0>(x)  go = Cast<to = 9>(top)"
    return from_text(f"(float[2] x) => (float[2] y) {{ {start}  {body}  y = Identity(r{depth}) }}", one=np.int64(1))


def many_onnx_nodes():
    model = from_text("(float[2] x) => (float[2] y) { y = Neg(x) }")
    model.graph.MergeFromString(onnx.GraphProto(node=model.graph.node).SerializeToString() * MOST_NODES)
    return model


def sparse(dims):
    model = from_text("(float[2] x) => (float[] y) { y = Add(x, w) }")
    values, places = (onnx.numpy_helper.from_array(each, "w") for each in (np.float32([1]), np.int64([0])))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, dims))
    return model


def mps_graph(shape):
    graph = GraphWriter()
    graph.node("Neg", input1_id=graph.input(shape), output_id=graph.output(shape))
    return graph.to_bytes("plain")


def many_mps_nodes():
    """Lengthens the list of nodes, which is the graph's second field, over padding."""
    data = bytearray(mps_graph([2]) + bytes(4 * MOST_NODES))
    graph = flatbuffers.Table(data, int.from_bytes(data[:4], "little"))
    struct.pack_into("<I", data, graph.Vector(graph.Offset(6)) - 4, MOST_NODES + 1)
    return data


def directml_graph(nodes):
    row = dml.TensorDesc(dml.TensorDataType.FLOAT32, [2])
    node = dml.ElementWiseAbsDesc(InputTensor=row, OutputTensor=row)
    dml.Device(use_gpu=False).compile_graph(dml.GraphDesc(InputCount=1, OutputCount=1, Nodes=[node] * nodes))


def script(text):
    Path("model.json").write_text(text)
    dispatch(["--threads", "1", "model.json"])


def filled(count):
    values = {"initialValuesDataType": "FLOAT64", "initialValues": {"valueCount": count, "value": 1}}
    return json.dumps({"resources": {"a": values}, "dispatchables": {}, "commands": []})


RANK, NODES, NESTING = f"{HIGHEST_RANK} dimensions", f"{MOST_NODES:,} nodes", f"nested {MOST_NESTING} deep"
LARGE, MEMORY = "is too large", "not enough memory"
REFUSALS = {
    "declared rank": (RANK, lambda: directrix.load(from_text(f"(float{[1] * 17} x) => (float[] y) {{ y = Neg(x) }}"))),
    "given rank": (RANK, lambda: run(with_sizes("y = Neg(x)", []), np.ones([1] * 40, np.float32))),
    "computed rank": (RANK, lambda: run(with_sizes("y = Reshape(x, sizes)", [2] + [1] * 16))),
    "enormous rank": (RANK, lambda: run(with_sizes("y = Reshape(x, sizes)", [2] + [1] * 10_000))),
    "enormous axes": (RANK, lambda: run(with_sizes("y = Unsqueeze(x, sizes)", range(10_000)))),
    "enormous expansion": (RANK, lambda: run(with_sizes("y = Expand(x, sizes)", [2] * 10_000))),
    "long list": ("entries", lambda: run(with_sizes("y = Reshape(x, sizes)", np.ones(1_000_000)))),
    "elements": (LARGE, lambda: run(with_sizes("y = Expand(x, sizes)", [1 << 31, 1 << 31, 2]))),
    "output": (MEMORY, lambda: run(with_sizes("y = Expand(x, sizes)", [1 << 36, 2]))),
    "workspace": (MEMORY, lambda: run(with_sizes("a = Tile(x, sizes)  b = Softmax(a)  y = MatMul(b, b)", [1 << 36]))),
    "constant": (MEMORY, lambda: run(with_sizes("a = ConstantOfShape(sizes)  y = MatMul(a, x)", [1 << 36, 2]))),
    "sparse": (MEMORY, lambda: run(sparse([1 << 36, 2]))),
    "nodes": (NODES, lambda: directrix.load(many_onnx_nodes())),
    "nodes in functions": (NODES, lambda: directrix.load(calling(20, 10))),
    "calls": (NESTING, lambda: directrix.load(calling(5000, 1))),
    "recursion": (NESTING, lambda: directrix.load(recursive())),
    "branches": (NESTING, lambda: directrix.load(nested(MOST_NESTING + 1, "If"))),
    "MPS rank": (RANK, lambda: directrix.load(mps_graph([1] * 17))),
    "MPS elements": (LARGE, lambda: directrix.load(mps_graph([1 << 20] * 2))),
    "MPS nodes": (NODES, lambda: directrix.load(many_mps_nodes())),
    "DirectML rank": ("1 to 8 dimensions", lambda: dml.TensorDesc(dml.TensorDataType.FLOAT32, [1] * 9)),
    "DirectML nodes": (NODES, lambda: directml_graph(MOST_NODES + 1)),
    "DirectML buffer": (MEMORY, lambda: dml.Device(use_gpu=False).create_buffer(1 << 39)),
    "DxDispatch nesting": ("nested", lambda: script("[" * 1_000_000)),
    "DxDispatch resource": (MEMORY, lambda: script(filled((1 << 32) - 1))),
}


@on_linux
@pytest.mark.parametrize("case", REFUSALS)
def test_quick_refusals(case, tmp_path, monkeypatch):
    def attempt():
        with pytest.raises(directrix.Error, match=REFUSALS[case][0]):
            REFUSALS[case][1]()

    monkeypatch.chdir(tmp_path)
    assert (fault := in_child(attempt, seconds=5, megabytes=500)) is None, fault


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/", "memory.max"), ("0::/a/b", "a/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_memory_that_the_system_would_promise_but_cannot_give(membership, file, monkeypatch, tmp_path):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text("1000000\n")
    (tmp_path / "membership").write_text(membership)
    monkeypatch.setattr(host, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(host, "_CGROUPS", tmp_path)
    host.most_bytes.cache_clear()
    try:
        with pytest.raises(directrix.Error, match=MEMORY):
            run(with_sizes("y = Tile(x, sizes)", [200_000]))
    finally:
        host.most_bytes.cache_clear()


def test_at_the_limits():
    np.testing.assert_array_equal(run(calling(MOST_NESTING, 1)), -X)
    for kind in ("If", "Loop"):
        np.testing.assert_array_equal(run(nested(MOST_NESTING, kind)), -X)
    x = normal(0, *[2] * HIGHEST_RANK)
    np.testing.assert_array_equal(run(with_sizes("y = Transpose(x)", []), x), x.T)


@pytest.mark.parametrize(("kind", "nodes"), [("elementwise", 1100), ("shapes", 10_000), ("views", 60), ("pieces", 100)])
def test_long_chains_with_a_free_dimension(kind, nodes, device_name):
    proto, feeds = SCALING["graph_of"](kind, nodes), SCALING["FEEDS"] | {"x": normal(0, 5, 16) / 2}
    model = directrix.load(proto, device_name, threads=1)
    model.compile()
    np.testing.assert_allclose(model.run(feeds)["y"], onnx_runtime(proto, feeds)[0], 1e-5, 1e-6)


@pytest.mark.parametrize("kind", ["layers", "shapes", "conditions"])
def test_the_work_of_compiling_grows_in_proportion(kind):
    """Counts function calls, which unlike time are the same on a busy machine."""

    def calls(nodes):
        proto = SCALING["graph_of"](kind, nodes)
        with cProfile.Profile() as profile:
            directrix.load(proto, threads=1).compile()
        return sum(entry.callcount for entry in profile.getstats())

    _, few, more, most = map(calls, (6, 30, 60, 300))
    assert (most - more) / 240 < 1.1 * (more - few) / 30


def test_a_long_sum_is_cut_into_kernels_of_bounded_size():
    """LLVM takes quadratic time over one."""
    program = traced(lambda *terms: reduce(partial(elementwise, operator.add), terms), [X] * 700)
    assert max(len(kernel.buffers) for kernel in make_plan(program, find_target("cpu").machine()).kernels()) < 500


@pytest.mark.parametrize(
    "step",
    [
        "b{at} = Add(s{at}, one)  s{next} = Div(b{at}, one)",
        "b{at} = Mul(s{at}, three)  c{at} = Div(b{at}, two)  s{next} = Mod(c{at}, prime)",
        "b{at} = Sub(prime, s{at})  s{next} = Max(b{at}, s{at})",
        "b{at} = Cast<to = 1>(s{at})  c{at} = Sqrt(b{at})  d{at} = Add(b{at}, c{at})  s{next} = Cast<to = 7>(d{at})",
    ],
    ids=["sums", "divisions", "maxima", "floats"],
)
def test_long_arithmetic_on_a_free_size(step):
    steps = " ".join(step.format(at=at, next=at + 1) for at in range(150))
    numbers = {name: np.int64([value]) for name, value in {"one": 1, "two": 2, "three": 3, "prime": 97}.items()}
    proto = from_text(f"(float[n] x) => (float[] y) {{ s0 = Shape(x) {steps} y = ConstantOfShape(s150) }}", **numbers)
    model = directrix.load(proto, threads=1)
    for size in (3, 5, 8):
        feeds = {"x": normal(0, size)}
        assert model.run(feeds)["y"].shape == onnx_runtime(proto, feeds)[0].shape


def test_a_size_that_shrinks_at_every_node():
    steps = " ".join(f"v{at + 1} = Slice(v{at}, one, last)" for at in range(200))
    text = f"(float[n] v0) => (float[] y) {{ {steps} y = Neg(v200) }}"
    model = directrix.load(from_text(text, one=np.int64([1]), last=np.int64([-1])), threads=1)
    for x in map(normal, range(3), (410, 405, 9)):
        np.testing.assert_array_equal(model.run({"v0": x})["y"], -x[200:-200])


def test_the_manual_states_each_limit():
    page = (ROOT / "docs" / "limits.md").read_text(encoding="utf-8")
    stated = {name: value for name, value in vars(limits).items() if re.match("MOST_|HIGHEST_", name)}
    assert [name for name, value in stated.items() if f"| {value:,} " not in page] == []
