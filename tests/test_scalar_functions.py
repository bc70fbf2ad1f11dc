"""Transcendental functions and conversions, against NumPy in a wider type."""

import math

import numpy as np
import pytest
from programs import assert_same, compiled, interpreted

from directrix.ir.dtypes import DType
from directrix.ir.scalar import apply
from directrix.ops.elementwise import cast, elementwise
from directrix.ops.normalization import softmax

ORACLES = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
    "erf": np.vectorize(math.erf),
}
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, 3.0, -3.0, -2.0, np.inf, -np.inf, np.nan]


def samples(dtype):
    """Every magnitude, subnormals included, and the ranges where functions bend."""
    generator = np.random.default_rng(0)
    everything = generator.integers(0, 256, 20_000 * dtype.bytes, np.uint8).view(dtype.numpy)
    ranges = [generator.uniform(-limit, limit, 20_000) for limit in (1, 7, 110, 750)]
    return np.concatenate([everything, *ranges, SPECIAL], dtype=dtype.numpy, casting="same_kind")


def ulps(found, exact):
    expected = exact.astype(found.dtype)
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(found[~is_finite], expected[~is_finite])
    return np.max(np.abs(found[is_finite] - exact[is_finite]) / np.spacing(np.abs(expected[is_finite])))


@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.FLOAT64])
@pytest.mark.parametrize("name", ORACLES)
@np.errstate(all="ignore")
def test_accuracy(name, dtype, device):
    x = samples(dtype)
    (found,) = compiled(lambda x: elementwise(lambda value: apply(name, value), x), x, device=device)
    exact = ORACLES[name](x.astype(np.longdouble))
    # Past 2**45, the error of a sine is absolute: that of an angle in float64.
    is_far = np.isfinite(x) & (np.abs(x) > 2.0**45) & (name in ("sin", "cos")) & (dtype is DType.FLOAT64)
    assert ulps(found[~is_far], exact[~is_far]) <= 4
    assert (np.abs(found - exact)[is_far] < 1e-14).all()


@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.FLOAT64])
@pytest.mark.parametrize(("name", "oracle", "limit"), [("atan2", np.arctan2, 4), ("rem", np.fmod, 0)])
@np.errstate(all="ignore")
def test_functions_of_two_values(name, oracle, limit, dtype, device):
    x = np.append(samples(dtype)[::300], np.array(SPECIAL, dtype.numpy))
    (found,) = compiled(lambda x, y: elementwise(lambda a, b: apply(name, a, b), x, y), x[:, None], x, device=device)
    assert ulps(found, oracle(x[:, None].astype(np.longdouble), x)) <= limit


@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.FLOAT64])
@np.errstate(all="ignore")
def test_power(dtype, device):
    generator = np.random.default_rng(0)
    x = np.concatenate([SPECIAL, generator.uniform(0, 30, 200), generator.integers(-9, 0, 20)]).astype(dtype.numpy)[
        :, None
    ]
    y = np.concatenate([SPECIAL, generator.uniform(-25, 25, 200), np.arange(-9, 9)]).astype(dtype.numpy)
    (found,) = compiled(lambda x, y: elementwise(lambda a, b: apply("pow", a, b), x, y), x, y, device=device)
    assert ulps(found, np.power(x.astype(np.longdouble), y)) <= 4


@pytest.mark.parametrize("source", DType)
@np.errstate(all="ignore")
def test_every_conversion(source, device):
    generator = np.random.default_rng(0)
    bits = generator.integers(0, 2 if source is DType.BOOL else 256, 3000 * source.bytes, np.uint8).view(source.numpy)
    edges = np.array([sign * 2.0**power + step for sign in (1, -1) for power in range(66) for step in (-1, -0.5, 0, 1)])
    x = np.concatenate([bits, np.append(edges, SPECIAL).astype(source.numpy)])

    def function(x):
        return [cast(x, target) for target in DType]

    assert_same(compiled(function, x, device=device), interpreted(function, x))


def test_float64_rounds_to_a_half_in_one_step(device):
    x = np.array([1 + 2.0**-11 + 2.0**-40, 1 + 2.0**-8 + 2.0**-40])
    half, brain = compiled(lambda x: [cast(x, DType.FLOAT16), cast(x, DType.BFLOAT16)], x, device=device)
    assert (float(half[0]), float(brain[1])) == (1 + 2.0**-10, 1 + 2.0**-7)


@pytest.mark.parametrize("dtype", [DType.INT8, DType.INT32, DType.INT64])
def test_integer_division_never_traps(dtype, device):
    a, b = np.array([[7, dtype.lowest, -7, 7], [0, -1, 2, -2]], dtype.numpy)
    found = compiled(
        lambda a, b: [elementwise(lambda x, y, f=f: apply(f, x, y), a, b) for f in ("div", "rem")], a, b, device=device
    )
    assert [result.tolist() for result in found] == [[0, dtype.lowest, -3, -3], [0, 0, -1, 1]]


@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.FLOAT64])
@pytest.mark.parametrize("exponent", [0.5, -0.5, 0.75, -0.75, 1.5, -1])
@np.errstate(all="ignore")
def test_constant_powers(exponent, dtype, device):
    x = samples(dtype)
    (found,) = compiled(lambda x: elementwise(lambda value: apply("pow", value, exponent), x), x, device=device)
    assert ulps(found, np.power(x.astype(np.longdouble), np.full(x.shape, exponent))) <= 4


@pytest.mark.parametrize("scaled", [lambda x: x, lambda x: x / math.sqrt(2), lambda x: x * -3])
@np.errstate(all="ignore")
def test_one_plus_erf_is_right_to_the_last_places_of_one(scaled, device):
    x = samples(DType.FLOAT32)
    (found,) = compiled(lambda x: elementwise(lambda value: 1 + apply("erf", scaled(value)), x), x, device=device)
    np.testing.assert_allclose(found, 1 + ORACLES["erf"](scaled(x.astype(np.float64))), rtol=0, atol=4 * 2.0**-23)


@pytest.mark.parametrize("length", [5, 77, 9000])
@np.errstate(all="ignore")
def test_softmax_of_masked_and_extreme_rows(length, device):
    x = np.random.default_rng(length).uniform(-30, 30, (20, length)).astype(np.float32)
    x[0, 1:], x[1, ::2], x[2, 1], x[3, 2], x[4, 3], x[5] = -np.inf, -3e38, np.nan, np.inf, 3e38, -np.inf
    powers = np.exp(x.astype(np.float64) - x.max(1, keepdims=True))
    (found,) = compiled(lambda x: softmax(x, [1]), x, device=device)
    np.testing.assert_allclose(found, powers / powers.sum(1, keepdims=True), rtol=1e-5)
