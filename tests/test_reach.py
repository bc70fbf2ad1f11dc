"""Operators that runtimes usually write by hand, here composed of primitives and checked against other libraries."""

import random

import numpy as np
import pytest
from onnx_models import normal, onnx_runtime, single_node
from programs import call, compiled, model_of, relative_error, traced

import directrix
from directrix.backends.cpu.device import CpuDevice
from directrix.ir.dtypes import DType
from directrix.ir.index import points
from directrix.ops import reductions
from directrix.ops.elementwise import elementwise
from directrix.ops.indexing import write_slice
from directrix.ops.selection import top_k
from directrix.passes.pipeline import make_plan
from directrix.runtime.model import Model
from directrix.runtime.signature import Port, Signature


@pytest.mark.seeds(12)
def test_recurrent_layers(seed, device_name):
    choose = random.Random(seed)
    kind, gates = [("LSTM", 4), ("GRU", 3), ("RNN", 1)][seed % 3]
    direction, hidden = choose.choice(["forward", "reverse", "bidirectional"]), choose.choice([5, 32])
    ways = 1 + (direction == "bidirectional")
    attributes = {"direction": direction, "hidden_size": hidden} | choose.choice([{}, {"clip": 0.7}])
    attributes |= {"LSTM": {"input_forget": seed % 2}, "GRU": {"linear_before_reset": seed % 2}, "RNN": {}}[kind]
    model = None
    for steps, batch in [(7, 3), (4, 9)]:
        inputs = {
            "x": normal(0, steps, batch, 11),
            "w": normal(1, ways, gates * hidden, 11) / 3,
            "r": normal(2, ways, gates * hidden, hidden) / 5,
            "b": normal(3, ways, 2 * gates * hidden),
            "lengths": np.random.default_rng(seed).integers(1, steps + 1, batch, np.int32) if seed % 4 else None,
            "h": normal(4, ways, batch, hidden),
        }
        if kind == "LSTM":
            inputs |= {"c": normal(5, ways, batch, hidden), "p": normal(6, ways, 3 * hidden)}
        outputs = [np.float32] * (2 + (kind == "LSTM"))
        proto, feeds = single_node(kind, inputs, ["w", "r", "b"], outputs, ["x", "lengths", "h", "c"], **attributes)
        model = model or directrix.load(proto, device_name)
        for found, expected in zip(model.run(feeds).values(), onnx_runtime(proto, feeds), strict=True):
            assert relative_error(found, expected) < 1e-5


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_arg_max(axis, device):
    x = np.round(normal(0, 37, 5, 300) * 2)
    x[3, 2, 100] = x[20, 2, 100] = np.nan
    (found,) = compiled(lambda x: reductions.arg_extreme(x, [axis], False, True), x, device=device)
    np.testing.assert_array_equal(found, x.argmax(axis))


@pytest.mark.parametrize("is_centred", [0, 1])
def test_non_max_suppression_with_sizes_from_the_data(is_centred, device_name):
    generator, model, lengths = np.random.default_rng(0), None, set()
    for count, most, threshold in [(60, 5, 0.5), (200, 1000, 0.1), (33, 9, 0.9), (10, 0, 0.0), (50, 4, 2.0)]:
        inputs = {
            "boxes": generator.random((2, count, 4), np.float32),
            "scores": generator.random((2, 3, count), np.float32),
            "most": np.array([most]),
            "overlap": np.float32([0.3]),
            "threshold": np.float32([threshold]),
        }
        free = ["boxes", "scores"]
        proto, feeds = single_node("NonMaxSuppression", inputs, (), [np.int64], free, center_point_box=is_centred)
        model = model or directrix.load(proto, device_name)
        found = model.run(feeds)["y0"]
        np.testing.assert_array_equal(found, onnx_runtime(proto, feeds)[0])
        lengths.add(len(found))
    assert len(lengths) == 4
    assert model.compilations == 2


def append(cache, rows, position):
    return write_slice(cache, rows, 1, position[()])


def test_appending_to_a_cache_touches_only_the_new_part(device):
    cache, rows = np.zeros((4, 1000, 8), np.float32), normal(0, 4, 2, 8)
    plan = make_plan(traced(append, [cache, rows, np.array(0)], {0: 0}), CpuDevice().target.machine())
    assert sum(points(kernel.grid + kernel.inner) for kernel in plan.kernels()) == rows.size + 1  # And one check.
    assert plan.segments[0].workspace.length == 0

    model, expected = model_of(append, [cache, rows, np.array(0)], device, in_place={"y0": "x0"}), cache.copy()
    for position in (0, 2, 998):
        expected[:, position : position + 2] = rows + position
        assert call(model, cache, rows + position, np.array(position))[0] is cache
    np.testing.assert_array_equal(cache, expected)
    with pytest.raises(directrix.Error, match="does not fit"):
        call(model, cache, rows, np.array(999))
    np.testing.assert_array_equal(cache, expected)
    assert model.compilations == 1


def test_state_belongs_to_a_context(device):
    def tracer(values):
        cache = append(values["cache"], values["row"], values["position"])
        following = elementwise(lambda position: position + 1, values["position"])
        return {"sum": reductions.along(cache, [1], False, reductions.total), "cache": cache, "position": following}

    state = (Port("cache", DType.FLOAT32, (1, 16)), Port("position", DType.INT64, ()))
    model = Model(
        Signature((Port("row", DType.FLOAT32, (1, 1)),), (Port("sum", DType.FLOAT32, (1,)),), state), tracer, device
    )
    first, second = model.context(), model.context()
    assert [first.run({"row": [[value]]})["sum"][0] for value in (1, 2, 3)] == [1, 3, 6]
    assert second.run({"row": [[5]]})["sum"][0] == 5
    first.reset()
    assert first.run({"row": [[7]]})["sum"][0] == 7


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8, np.int64])
@pytest.mark.parametrize(("length", "count"), [(64, 64), (700, 700), (1001, 1), (1001, 5), (5003, 40)])
def test_top_k_with_many_ties(length, count, dtype, device):
    x = np.round(normal(0, 3, length) * 40).astype(np.int64).astype(dtype) * dtype(
        1 if dtype is np.uint8 else 2**33 + 1
    )
    x[1, -3:], x[2, ::64] = x.max(), x.max()
    (found,) = compiled(lambda x: top_k(x, count, 1, True)[1], x, device=device)
    np.testing.assert_array_equal(found, np.argsort(-x.astype(float), kind="stable")[:, :count])
