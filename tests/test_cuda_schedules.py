"""The GPU's schedules and passes, at sizes that reach them. The values are checked on any device."""

import math
import random

import numpy as np
import pytest
from onnx_models import normal
from programs import assert_same, call, compiled, model_of, relative_error, traced

from directrix.backends.cuda import products, tiled
from directrix.backends.cuda.bundles import bundled, scheduled
from directrix.backends.cuda.target import CudaTarget
from directrix.backends.cuda.tiles import Problem, Tile, rows_in_full_rounds
from directrix.backends.cuda.transposes import TransposingKernel
from directrix.ir.build import constant, scatter, tabulate
from directrix.ir.dtypes import DType
from directrix.ir.errors import Error
from directrix.ir.interpreter import interpret
from directrix.ir.loops import reduce
from directrix.ir.scalar import Scalar, apply, is_nan, select
from directrix.ops.activations import gelu, sigmoid
from directrix.ops.attention import biased, join_heads, mix, scores_of, split_heads, weights_of
from directrix.ops.elementwise import arithmetic, cast, elementwise
from directrix.ops.indexing import gather
from directrix.ops.linear import matmul
from directrix.ops.movement import move_axis
from directrix.ops.normalization import inverse_deviation, moments, normalize, softmax
from directrix.passes.collisions import sort_collisions
from directrix.passes.pipeline import make_plan, optimize


def half(seed, *shape):
    return (normal(seed, *shape) / math.sqrt(shape[-2])).astype(np.float16)


def launches(function, *arrays):
    plan = make_plan(traced(function, arrays), CudaTarget(90))
    return bundled(plan, plan.segments[0].steps)


def wide_softmax(scores):
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def test_a_transformer_layer_is_five_launches(device):
    """The projections share one, and the deep product leaves its parts for the norm to add."""
    *projections, up, down = (
        half(at, *shape) for at, shape in enumerate([(64, 64), (64, 64), (64, 64), (64, 4096), (4096, 64)])
    )

    def layer(x):
        query, key, value = (split_heads(matmul(x, constant(weights)), 2) for weights in projections)
        attended = join_heads(mix(softmax(scores_of(query, key), [-1]), value))
        hidden = arithmetic(gelu, matmul(attended, constant(up)))
        y = arithmetic(Scalar.__add__, matmul(hidden, constant(down)), x)
        centre, variance = moments(y, [2])
        return y, cast(normalize(y, centre, inverse_deviation(variance, 1e-5)), y.dtype)

    x = normal(9, 1, 20, 64, dtype=np.float16)
    found = launches(layer, x)
    assert [len(kernels) for kernels in found] == [3, 1, 1, 1, 2]
    assert found[3][0].grid[0].extent > 1

    query, key, value = ((x.astype(float) @ weights).reshape(20, 2, 32).swapaxes(0, 1) for weights in projections)
    hidden = (wide_softmax(query @ key.swapaxes(1, 2) / math.sqrt(32)) @ value).swapaxes(0, 1).reshape(20, 64) @ up
    y = (hidden * (1 + np.vectorize(math.erf)(hidden / math.sqrt(2))) / 2) @ down + x
    expected = y, (y - y.mean(-1, keepdims=True)) / np.sqrt(y.var(-1, keepdims=True) + 1e-5)
    for result, exact in zip(compiled(layer, x, device=device), expected, strict=True):
        assert relative_error(result, exact) < 1e-3


def test_kernels_that_share_memory_do_not_share_a_launch():
    def chain(x):
        for seed in range(4):
            x = matmul(x, constant(half(seed, 32, 32)))
        return x

    assert [len(kernels) for kernels in launches(chain, half(9, 16, 32))] == [1] * 4


@pytest.mark.parametrize("are_weights", [True, False])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_products_through_the_copy_engine(batch, are_weights, device, monkeypatch):
    """Large products take it. Here small ones are made to, with a tail along every axis."""
    monkeypatch.setattr(products, "product_tile", lambda _: Tile(64, 64, 64, 4, 3, copies=True))
    x, weights = half(0, *batch, 70, 136), [half(seed, *batch, 136, 72) for seed in (1, 2)]

    def function(x, *given):
        return [matmul(x, each) for each in (map(constant, weights) if are_weights else given)]

    (kernels,) = launches(function, x, *weights)
    (schedule,) = scheduled(kernels, 90, is_large=True)
    assert all((schedule.left, schedule.right, *schedule.targets))
    for result, each in zip(compiled(function, x, *weights, device=device), weights, strict=True):
        assert relative_error(result, x.astype(float) @ each) < 5e-4


def test_tiles_taken_in_groups(device, monkeypatch):
    monkeypatch.setattr(tiled, "_CACHED_BYTES", 0)
    monkeypatch.setattr(products, "product_tile", lambda _: Tile(16, 16, 32, 2, 2))
    a, b = half(0, 190, 32), half(1, 32, 40)
    assert relative_error(compiled(matmul, a, b, device=device)[0], a.astype(float) @ b) < 5e-4


def test_the_last_rows_take_smaller_tiles(device, monkeypatch):
    assert rows_in_full_rounds(Problem(1, 45 * 128, 768, 1, 4096, DType.FLOAT16)) == 44 * 128
    assert rows_in_full_rounds(Problem(1, 44 * 128, 768, 1, 4096, DType.FLOAT16)) == 44 * 128
    monkeypatch.setattr(products, "rows_in_full_rounds", lambda _: 64)
    x, weights = half(0, 75, 32), [half(seed, 32, 40) for seed in (1, 2)]

    def function(x):
        return [matmul(x, constant(each)) for each in weights]

    assert [len(kernels) for kernels in launches(function, x)] == [2, 2]
    for result, each in zip(compiled(function, x, device=device), weights, strict=True):
        assert relative_error(result, x.astype(float) @ each) < 5e-4


def test_a_product_of_symbolic_size_at_both_extremes(device):
    weights = half(0, 16, 1024)
    model = model_of(lambda x: matmul(x, constant(weights)), [half(0, 2, 16)], device, [("n", 16)])
    for rows in (2, 3, 700):
        x = half(rows, rows, 16)
        assert relative_error(call(model, x)[0], x.astype(float) @ weights) < 5e-4


@pytest.mark.parametrize("length", [8000, 20_000, 40_000])
def test_long_rows(length, device):
    x = normal(0, 2, length)
    (found,) = compiled(lambda x: softmax(x, [1]), x, device=device)
    assert relative_error(found, wide_softmax(x.astype(float))) < 1e-6


def test_a_large_window_over_many_rows(device):
    x = normal(0, 9, 400, 4)

    def function(x):
        return tabulate((3, 400, 4), lambda i, j, c: reduce("add", (7, 7), lambda u, v: x[i + u, j + v - 3, c]))

    (kernels,) = launches(function, x)
    assert scheduled(kernels, 90, is_large=True)[0].unrolls
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (3, 3), (0, 0)]), (7, 7), (0, 1))
    assert relative_error(compiled(function, x, device=device)[0], windows.sum((3, 4), float)) < 1e-6


@pytest.mark.parametrize("shape", [(300, 250), (2, 3, 11000), (3, 20, 170, 7)])
def test_transposes_in_tiles(shape, device):
    x = normal(0, *shape)

    def function(x):
        return move_axis(x, -2, -1)

    (kernels,) = launches(function, x)
    assert isinstance(scheduled(kernels, 90, is_large=True)[0], TransposingKernel)
    assert_same(compiled(function, x, device=device), [x.swapaxes(-2, -1)])


WEIGHTS = {
    "softmax": lambda scores: softmax(scores, [-1]),
    "without NaN": lambda scores: elementwise(lambda p: select(is_nan(p), 0, p), softmax(scores, [-1])),
    "zero where unseen": weights_of,
}


@pytest.mark.parametrize("kind", WEIGHTS)
def test_attention_in_one_pass_over_extreme_scores(kind, device):
    query, key, value = (normal(at, 1, 1, length, 16) for at, length in enumerate((16, 150, 150)))
    bias = np.zeros((16, 150), np.float32)
    bias[0], bias[1, :140], bias[2, 10:], bias[3] = -np.inf, -np.inf, -np.inf, np.finfo(np.float32).min
    bias[4, 70], bias[5, 70], bias[6] = np.nan, np.inf, np.arange(150) / 2

    def function(query, key, value, bias):
        return mix(WEIGHTS[kind](biased(scores_of(query, key), bias)), value)

    arrays = query, key, value, bias
    assert len(launches(function, *arrays)) == 1
    with np.errstate(invalid="ignore"):
        weights = wide_softmax((query @ key.swapaxes(2, 3) / 4 + bias).astype(float))
    weights[..., {"softmax": [], "without NaN": [0, 4, 5], "zero where unseen": [0]}[kind], :] = 0
    np.testing.assert_allclose(compiled(function, *arrays, device=device)[0], weights @ value, atol=2e-5)


FUNCTIONS = {
    "exp": (lambda x: apply("exp", x), np.exp),
    "sigmoid": (sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    "gelu": (gelu, lambda x: x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2),
    "one plus tanh": (lambda x: 1 + apply("tanh", x), lambda x: 2 / (1 + np.exp(-2 * x))),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_of_every_float16(name, device):
    """The GPU's own instructions are as good as the library, once the result is rounded."""
    ours, exact = FUNCTIONS[name]
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    (found,) = compiled(lambda x: arithmetic(ours, x), x, device=device)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, exact(x.astype(float)).astype(np.float16), rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("place", [0, 2999])
def test_a_long_check_is_spread_over_programs(place, device):
    def function(x, indices):
        return gather(x, indices, 0)

    x, indices = normal(0, 7), np.arange(3000) % 7
    assert all(kernel.grid for kernels in launches(function, x, indices) for kernel in kernels)
    model = model_of(function, [x, indices], device)
    with pytest.raises(Error, match="out of range"):
        call(model, x, np.where(np.arange(3000) == place, 7, indices))
    assert_same(call(model, x, indices), [x[indices]])


def colliding(choose):
    """A scatter, its inputs, and its result by a plain loop."""
    combine, is_per_column = choose.choice([None, "add", "mul", "max"]), choose.random() < 0.5
    slots, columns = choose.choice([1, 9, 900]), choose.choice([1, 3])
    base, updates = normal(0, slots, columns), 1 + normal(1, 2, 300, columns) / 16
    places = np.random.default_rng(slots).integers(-1, slots + 1, updates.shape)

    def function(base, places, updates):
        return scatter(
            tabulate(base.shape, lambda *at: base[at]),
            updates.shape,
            lambda i, j, k: ((places[i, j, k if is_per_column else 0], k), updates[i, j, k]),
            when=lambda i, j, _: updates[i, j, 0] > 0.95,
            combine=combine,
        )

    merge = {None: lambda _, new: new, "add": np.add, "mul": np.multiply, "max": np.maximum}[combine]
    expected = base.copy()
    for i, j, k in np.ndindex(updates.shape):
        if 0 <= (place := places[i, j, k if is_per_column else 0]) < slots and updates[i, j, 0] > np.float32(0.95):
            expected[place, k] = merge(expected[place, k], updates[i, j, k])
    return function, (base, places, updates), expected


@pytest.mark.seeds(12)
def test_sorting_a_scatter_keeps_its_order(seed):
    function, arrays, expected = colliding(random.Random(seed))
    assert_same(interpret(sort_collisions(optimize(traced(function, arrays))), arrays), [expected])
    plan = make_plan(traced(function, arrays), CudaTarget(90))
    assert not any(kernel.ordered for kernel in plan.kernels())


@pytest.mark.seeds(3)
def test_long_colliding_scatters(seed, device):
    function, arrays, expected = colliding(random.Random(seed))
    assert_same(compiled(function, *arrays, device=device), [expected])
