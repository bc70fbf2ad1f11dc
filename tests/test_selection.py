"""Top-k, sorting, unique and non-max suppression, at sizes that reach each of their methods."""

import numpy as np
import pytest
from onnx_models import onnx_runtime, single_node
from programs import assert_same, call, compiled, model_of

import directrix
from directrix.ops.selection import top_k


def awkward_rows(length, dtype=np.float32):
    generator = np.random.default_rng(length)
    noise = generator.standard_normal(length) * 1000
    if np.dtype(dtype).kind == "f":
        extremes = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0], dtype)
    else:
        extremes = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0], dtype)
    rows = [noise, np.sort(noise), -np.sort(noise), noise // 500, np.ones(length)]
    return np.stack([*(row.astype(dtype) for row in rows), generator.choice(extremes, length)])


def expected_top(x, count, is_largest):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    positions = np.argsort(-ranks if is_largest else ranks, kind="stable")[:, :count]
    return [np.take_along_axis(x, positions, 1), positions]


@pytest.mark.parametrize(
    ("length", "count", "dtype", "is_largest"),
    [
        (5000, 70, np.float32, True),
        (1000, 9, np.int32, False),
        (300, 100, np.float16, False),
        (1100, 1100, np.int32, True),
        (129, 129, np.int64, False),
        (700, 10, np.float64, True),
    ],
)
def test_top_k_is_the_start_of_a_stable_sort(length, count, dtype, is_largest, device):
    x = awkward_rows(length, dtype)
    found = compiled(lambda x: top_k(x, count, 1, is_largest), x, device=device)
    assert_same(found, expected_top(x, count, is_largest))


@pytest.mark.parametrize("count", [lambda _: 3, lambda _: 12, lambda n: n // 100, lambda n: n])
def test_top_k_of_rows_of_any_length(count, device):
    model = model_of(lambda x: top_k(x, count(x.shape[1]), 1, True), [awkward_rows(900)], device, [(6, "length")])
    for length in (900, 2000, 12, 64, 65, 128, 513):
        x = awkward_rows(length)
        assert_same(call(model, x), expected_top(x, count(length), True))
    assert model.compilations == 2


def test_non_max_suppression_of_uneven_classes(device_name):
    """Some classes have no candidate and some have many, with scores that tie and boxes that have no area."""
    generator, model = np.random.default_rng(0), None
    cases = [(300, 2**62, 0.5), (130, 20, -np.inf), (64, 7, 0.1), (33, 3, 0.0), (9, 0, 0.5), (40, 5, 1.0)]
    for count, most, threshold in cases:
        scores = generator.random((2, 4, count)) ** np.array([[1e6], [1], [1e6], [20]])
        inputs = {
            "boxes": generator.integers(0, 12, (2, count, 4)).astype(np.float32),
            "scores": scores.round(1).astype(np.float32),
            "most": np.array([most]),
            "overlap": np.float32([0.3]),
            "threshold": np.float32([threshold]),
        }
        proto, feeds = single_node("NonMaxSuppression", inputs, (), [np.int64], ["boxes", "scores"])
        model = model or directrix.load(proto, device_name)
        assert_same([model.run(feeds)["y0"]], onnx_runtime(proto, feeds))
    assert model.compilations == 2


@pytest.mark.parametrize("shape", [(0, 2, 5), (1, 0, 5), (1, 2, 0)])
def test_non_max_suppression_of_nothing(shape, device_name):
    inputs = {"boxes": np.ones((shape[0], shape[2], 4), "f"), "scores": np.ones(shape, "f"), "most": np.array([3])}
    proto, feeds = single_node("NonMaxSuppression", inputs, ["most"], [np.int64])
    assert directrix.load(proto, device_name).run(feeds)["y0"].shape == (0, 3)


def test_unique_integers_whether_or_not_they_fit_32_bits(device_name):
    model = None
    for extra in ([], [-(2**31), 2**31 - 1], [2**31], [2**32 + 5, -(2**63)]):
        x = np.array([*extra, *np.random.default_rng(0).integers(-20, 20, 150)])
        proto, feeds = single_node("Unique", {"x": x}, (), [np.int64] * 4, ["x"])
        model = model or directrix.load(proto, device_name)
        assert_same(list(model.run(feeds).values()), np.unique(x, True, True, True))
