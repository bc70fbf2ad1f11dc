"""Reads whose positions are in the data, and may be shared between lanes."""

import numpy as np
import pytest
from onnx_models import normal, onnx_runtime, single_node
from programs import assert_same, call, model_of, relative_error, traced

import directrix
from directrix.backends.cpu.target import CpuTarget
from directrix.ir.build import tabulate
from directrix.ir.dtypes import DType
from directrix.ir.loops import fold
from directrix.ir.scalar import const, maximum, select
from directrix.passes.pipeline import make_plan


def greatest_of_runs(x, starts, lengths):
    """The state has a position that all channels share, and a maximum that is each one's own."""

    def element(channel, run):
        return fold(
            99,
            [starts[run], const(-9, x.dtype)],
            lambda _, at, best: [at + 1, maximum(best, x[channel, at])],
            lambda at, _: at < starts[run] + lengths[run],
        )[1]

    return tabulate((x.shape[0], starts.shape[0]), element)


def walk_by_signs(x, starts, _):
    """Each channel's own values steer its position, so nothing is shared."""

    def element(channel, run):
        def step(_, at, __):
            return [at + select(x[channel, at] > 0, const(2, DType.INT64), 1), x[channel, at]]

        return fold(5, [starts[run], const(0, x.dtype)], step)[1]

    return tabulate((x.shape[0], starts.shape[0]), element)


def runs(channels, seed=0):
    generator = np.random.default_rng(seed)
    return [normal(seed, channels, 40), generator.integers(0, 30, 23), generator.integers(0, 10, 23)]


@pytest.mark.parametrize("shapes", [None, [("channels", 40), (23,), (23,)]])
def test_positions_shared_by_channels(device, shapes):
    model = model_of(greatest_of_runs, runs(35), device, shapes)
    for channels in [35, 16, 3, 70] if shapes else [35]:
        x, starts, lengths = runs(channels, channels)
        expected = [x[:, at : at + length].max(1, initial=-9) for at, length in zip(starts, lengths, strict=True)]
        assert_same(call(model, x, starts, lengths), [np.stack(expected, 1)])


def test_positions_that_each_channel_steers(device):
    x, starts, lengths = arrays = runs(35)
    at = np.broadcast_to(starts, (35, 23))
    for _ in range(5):
        expected = np.take_along_axis(x, at, 1)
        at = at + 1 + (expected > 0)
    assert_same(call(model_of(walk_by_signs, arrays, device), x, starts, lengths), [expected])


@pytest.mark.parametrize(("function", "kernels"), [(greatest_of_runs, 3), (walk_by_signs, 1)])
def test_only_shared_positions_rearrange_their_source(function, kernels):
    plan = make_plan(traced(function, runs(35)), CpuTarget("avx512").machine())
    assert len(plan.kernels()) == kernels


@pytest.mark.parametrize("padding", ["zeros", "border"])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_channels_share_the_taps_of_a_sampling_grid(mode, padding, device_name):
    model = None
    for channels, side in [(19, 7), (32, 9), (3, 5)]:
        inputs = {"x": normal(0, 2, channels, side, 6), "grid": np.tanh(normal(1, 2, 5, side, 2))}
        proto, feeds = single_node("GridSample", inputs, free=inputs, mode=mode, padding_mode=padding, align_corners=1)
        model = model or directrix.load(proto, device_name)
        assert relative_error(model.run(feeds)["y0"], onnx_runtime(proto, feeds)[0]) < 1e-5


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_joining_many_parts(axis, device_name):
    model = None
    for side in (20, 70):
        sizes = [1, 3, 0, 2, 17, 1, 5, 2, 4]
        parts = {f"x{at}": normal(at, *np.insert([2, side], axis, size)) for at, size in enumerate(sizes)}
        proto, feeds = single_node("Concat", parts, free=parts, axis=axis)
        model = model or directrix.load(proto, device_name)
        assert_same([model.run(feeds)["y0"]], [np.concatenate(list(parts.values()), axis)])


@pytest.mark.parametrize("scale", [0.75, 1.25, 1.5])
def test_picking_pixels_at_a_simple_ratio(scale, device_name):
    inputs = {"x": normal(0, 1, 2, 8, 44), "roi": None, "scales": np.float32([1, 1, scale, scale])}
    proto, feeds = single_node("Resize", inputs, ["scales"])
    assert_same([directrix.load(proto, device_name).run(feeds)["y0"]], onnx_runtime(proto, feeds))
