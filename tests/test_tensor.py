"""The corners of `directrix.tensor`. Each kernel also runs as it is on NumPy's arrays, which are the oracle."""

import random

import numpy as np
import pytest
from onnx_models import from_text, normal

import directrix


def compiled(kernel, x, device_name):
    registry = directrix.OperatorRegistry()
    registry.tensor_kernel("custom", "Op")(kernel)
    model = from_text(f"(float{list(x.shape)} x) => (float[] y) {{ y = custom.Op(x) }}")
    return directrix.load(model, device_name, operators=registry).run({"x": x})["y"]


def test_floor_division_by_zero_and_infinity(device_name):
    def quotients(x):
        return x[:, None] // x

    x = np.float32([0, 0.1, -0.1, 1, -1, 7.5, np.inf, -np.inf, np.nan])
    with np.errstate(all="ignore"):
        expected = quotients(x)
    np.testing.assert_array_equal(compiled(quotients, x, device_name), expected)


def test_every_spelling_of_a_transpose(device_name):
    def reversals(x):
        return np.stack([x.T, x.transpose(), np.transpose(x, None), x.transpose(2, 1, 0), x.transpose((-1, 1, 0))])

    x = normal(0, 2, 3, 4)
    np.testing.assert_array_equal(compiled(reversals, x, device_name), reversals(x))


@pytest.mark.seeds(10)
def test_random_indices(seed, device_name):
    choose, x = random.Random(seed), normal(seed, 3, 4, 5, 3)

    def any_slice():
        start, stop = (choose.choice([None, *range(-6, 7)]) for _ in range(2))
        return slice(start, stop, choose.choice([None, 2, -1, -3]))

    picks = choose.choice([[], [-1], [2, 0], [[2, -3]], [np.array([[0], [1]])]])
    key = [*picks, *(any_slice() for _ in range(choose.randrange(3))), None, ...]
    choose.shuffle(key)
    np.testing.assert_array_equal(compiled(lambda x: x[tuple(key)], x, device_name), x[tuple(key)], strict=True)


@pytest.mark.parametrize(
    ("key", "message"),
    [((..., 0, ...), "one ellipsis"), ((0, 0, 0), "at most 2 entries"), (([0], 1), "only slices"), (0.5, "integers")],
)
def test_bad_indices_are_explained(key, message, device_name):
    with pytest.raises(directrix.Error, match=message):
        compiled(lambda x: x[key], normal(0, 2, 3), device_name)
