"""Random operators, by their distributions. ONNX's node tests for them expect NumPy's particular draws."""

import numpy as np
import pytest
from onnx import helper
from onnx_models import from_text, single_node
from scipy import stats

import directrix

COUNT = 40_000
# Every draw that is judged has a seed, so a test that passes once always does.
SIGNIFICANCE = 1e-4


def loaded(device_name, kind, inputs, outputs, **attributes):
    proto, feeds = single_node(kind, inputs, outputs=outputs, free=list(inputs), **attributes)
    return directrix.load(proto, device_name), feeds


def drawn(device_name, kind, inputs, outputs, **attributes):
    model, feeds = loaded(device_name, kind, inputs, outputs, **attributes)
    return list(model.run(feeds).values())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("like", ["", "Like"])
@pytest.mark.parametrize(
    ("kind", "attributes", "law"),
    [
        ("Uniform", {"low": -2.0, "high": 5.0}, stats.uniform(-2, 7)),
        ("Normal", {"mean": 3.0, "scale": 0.5}, stats.norm(3, 0.5)),
    ],
)
def test_distribution(kind, attributes, law, like, dtype, device_name):
    inputs = {"x": np.zeros((200, 200), dtype)} if like else {}
    told = {} if like else {"shape": [200, 200], "dtype": helper.np_dtype_to_tensor_dtype(np.dtype(dtype))}
    (y,) = drawn(device_name, f"Random{kind}{like}", inputs, [dtype], seed=1.0, **attributes, **told)
    assert (y.dtype, y.shape) == (dtype, (200, 200))
    assert stats.kstest(y.ravel(), law.cdf).pvalue > SIGNIFICANCE
    for a, b in ((y[1:], y[:-1]), (y[:, 1:], y[:, :-1])):
        assert stats.pearsonr(a.ravel(), b.ravel()).pvalue > SIGNIFICANCE
    assert (y != y.astype(np.float32)).any() == (dtype is np.float64)


def test_rounding_never_reaches_the_upper_end(device_name):
    (y,) = drawn(device_name, "RandomUniformLike", {"x": np.zeros(COUNT, np.float16)}, [np.float16], seed=0.0)
    assert y.min() >= 0
    assert 0.999 < y.max() < 1


@pytest.mark.parametrize("seed", [None, 7.0])
def test_calls_differ_and_a_seed_repeats_the_series(seed, device_name):
    def series():
        model, _ = loaded(device_name, "RandomNormalLike", {"x": np.zeros(9, np.float32)}, [np.float32], seed=seed)
        return [model.run({"x": np.zeros(size, np.float32)})["y0"][:9] for size in (9, 9, 20, 31)]

    first, second = series(), series()
    assert len(np.unique(first)) == 36
    assert np.array_equal(first, second) == (seed is not None)


def test_nodes_and_rounds_are_independent_and_readers_agree(device_name):
    proto = from_text("""(float[64] x) => (float[64] a, float[64] b, float[64] twice, float[3, 64] rounds) {
        a = RandomUniformLike(x)
        b = RandomUniformLike(x)
        twice = Add(a, a)
        count = Constant<value = int64 {3}>()
        rounds = Loop(count, "") <body = body (int64 i, bool go) => (bool on, float[64] y) {
            on = Identity(go)
            y = RandomUniformLike(x)
        }>
    }""")
    found = directrix.load(proto, device_name).run({"x": np.zeros(64, np.float32)})
    assert len(np.unique([found["a"], found["b"], *found["rounds"]])) > 315
    np.testing.assert_array_equal(found["twice"], 2 * found["a"])


@pytest.mark.parametrize(("code", "dtype"), [(None, np.float64), (9, np.bool_), (6, np.int32)])
def test_bernoulli(code, dtype, device_name):
    chances = np.array([0, 0.02, 0.5, 0.9, 1])
    (y,) = drawn(device_name, "Bernoulli", {"p": np.tile(chances, (COUNT, 1))}, [dtype], dtype=code, seed=2.0)
    assert y.dtype == dtype
    for hits, chance in zip(y.sum(0), chances, strict=True):
        assert stats.binomtest(int(hits), COUNT, chance).pvalue > SIGNIFICANCE


def test_multinomial(device_name):
    model = None
    for classes in (5, 3, 70):
        logits = np.random.default_rng(classes).normal(500, 1, (2, classes)).astype(np.float32)
        logits[0, 0] = logits[1, -1] = -np.inf
        model = model or loaded(device_name, "Multinomial", {"x": logits}, [np.int32], sample_size=COUNT, seed=3.0)[0]
        for samples, weights in zip(model.run({"x": logits})["y0"], np.exp(logits.astype(float) - 500), strict=True):
            counts, possible = np.bincount(samples, minlength=classes), weights > 0
            assert not counts[~possible].any()
            assert stats.chisquare(counts[possible], weights[possible] / weights.sum() * COUNT).pvalue > SIGNIFICANCE
    assert model.compilations == 2


def test_dropout(device_name):
    x = np.linspace(1, 2, COUNT, dtype=np.float32)
    inputs = {"x": x, "ratio": np.array(0.75, np.float32), "training": np.array(True)}
    model, feeds = loaded(device_name, "Dropout", inputs, [np.float32, np.bool_], seed=4)
    y, mask = model.run(feeds).values()
    assert stats.binomtest(int(mask.sum()), COUNT, 0.25).pvalue > SIGNIFICANCE
    np.testing.assert_array_equal(y, x * mask * 4)
    with pytest.raises(directrix.Error, match=r"Dropout.*ratio"):
        model.run(feeds | {"ratio": np.float32(1)})
    y, mask = model.run(feeds | {"training": np.array(False), "ratio": np.float32(1)}).values()
    assert mask.all()
    np.testing.assert_array_equal(y, x)
