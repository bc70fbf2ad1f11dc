"""Products and convolutions at sizes that reach every tile, tail and block, against NumPy in float64."""

import random

import numpy as np
import pytest
from onnx_models import normal
from programs import call, direct_convolution, model_of, relative_error, traced

from directrix.backends.cuda.target import CudaTarget
from directrix.ir.build import constant, tabulate
from directrix.ir.dtypes import DType
from directrix.ir.scalar import reaches, select
from directrix.ops.activations import relu
from directrix.ops.attention import mix, scores_of
from directrix.ops.convolution import convolve
from directrix.ops.elementwise import arithmetic
from directrix.ops.linear import accumulator, matmul
from directrix.ops.movement import move_axis
from directrix.ops.normalization import softmax
from directrix.ops.windows import Window
from directrix.passes.pipeline import make_plan

# What rounding the result to each type costs.
TOLERANCES = {DType.FLOAT64: 1e-14, DType.FLOAT32: 1e-6, DType.FLOAT16: 5e-4, DType.BFLOAT16: 4e-3}


def operand(seed, shape, dtype):
    if dtype.is_float:
        return normal(seed, *shape, dtype=dtype.numpy)
    return (
        np.random.default_rng(seed)
        .integers(max(dtype.lowest, -128), min(dtype.highest, 255) + 1, shape)
        .astype(dtype.numpy)
    )


@pytest.mark.seeds(40)
def test_matrix_products(seed, device):
    choose = random.Random(seed)
    dtype = choose.choice([DType.FLOAT32] * 4 + [*TOLERANCES, *[DType.INT8] * 3, DType.UINT8, DType.INT64])
    depth, columns = choose.choice([1, 7, 64, 513, 1100]), choose.choice([1, 5, 16, 47, 64, 200])
    batch, is_stored, is_transposed = choose.choice([(), (), (3,)]), choose.random() < 0.5, choose.random() < 0.3
    weights = operand(seed, (*choose.choice([(), batch]), depth, columns), dtype)

    def function(a, b):
        b = constant(weights) if is_stored else b
        return matmul(move_axis(a, -1, -2) if is_transposed else a, b, None if dtype.is_float else accumulator(dtype))

    def left(rows):
        return operand(rows, (*batch, *((depth, rows) if is_transposed else (rows, depth))), dtype)

    model = model_of(
        function,
        [left(2), weights],
        device,
        [(*batch, *((depth, "m") if is_transposed else ("m", depth))), weights.shape],
    )
    for rows in choose.sample([1, 3, 6, 13, 49, 211], 3):
        a = left(rows)
        expected = (a.swapaxes(-1, -2) if is_transposed else a).astype(np.float64) @ weights.astype(np.float64)
        assert relative_error(call(model, a, weights)[0], expected) <= TOLERANCES.get(dtype, 0)


@pytest.mark.seeds(40)
def test_two_convolutions(seed, device):
    """The second reads the layout that the first chose."""
    choose = random.Random(seed)
    rank, channels, layers = choose.choice([1, 2, 2, 2, 3]), choose.choice([1, 3, 16, 40]), []
    width = channels
    for number in range(2):
        groups = choose.choice([1, 1, width, 2 if width % 2 == 0 else 1])
        filters = groups * choose.choice([1, 2] if groups == width > 1 else [2, 12, 32, 70])
        sizes = [choose.choice([1, 3, 3, 4]) for _ in range(rank)]
        strides, dilations = ([choose.choice([1, 1, 2]) for _ in sizes] for _ in range(2))
        before = [(size - 1) * dilation // 2 for size, dilation in zip(sizes, dilations, strict=True)]
        window = Window(sizes, strides, dilations, before, [amount + 1 for amount in before])
        layers.append((normal(number, filters, width // groups, *sizes), normal(number, filters), window, groups))
        width = filters

    def function(x):
        for weights, bias, window, groups in layers:
            x = arithmetic(relu, convolve(x, constant(weights), constant(bias), window, groups))
        return x

    def image():
        return normal(seed, choose.choice([1, 2]), channels, *(choose.randint(2, 24 // rank) for _ in range(rank)))

    model = model_of(function, [image()], device, [("n", channels, *"xyz"[:rank])])
    for _ in range(2):
        expected = x = image()
        for weights, bias, window, groups in layers:
            expected = np.maximum(
                direct_convolution(expected, weights, window, groups) + bias.reshape(-1, *[1] * rank), 0
            )
        assert relative_error(call(model, x)[0], expected) < 2e-6


@pytest.mark.seeds(8)
def test_attention(seed, device):
    """On a GPU this is one kernel."""
    choose = random.Random(seed)
    dtype, size = choose.choice([DType.FLOAT32, DType.FLOAT16]), choose.choice([8, 40, 64])

    def function(query, key, value):
        scores = scores_of(query, key, 0.2)
        masked = tabulate(scores.shape, lambda b, h, q, k: select(reaches(q + 3, k), scores[b, h, q, k], -np.inf))
        return mix(softmax(masked, [3]), value)

    def arrays():
        queries, keys = choose.choice([5, 16, 37]), choose.choice([7, 64, 150])
        return [normal(at, 2, 2, length, size, dtype=dtype.numpy) for at, length in enumerate((queries, keys, keys))]

    model = model_of(function, arrays(), device, [(2, 2, name, size) for name in "mnn"])
    plan = make_plan(traced(function, arrays()), CudaTarget(90))
    assert len(plan.kernels()) == 1
    for _ in range(2):
        query, key, value = (x.astype(np.float64) for x in (arrays()))
        powers = np.tril(np.exp(0.2 * query @ key.swapaxes(2, 3)), 3)
        (found,) = call(model, *(x.astype(dtype.numpy) for x in (query, key, value)))
        assert relative_error(found, powers / powers.sum(-1, keepdims=True) @ value) <= TOLERANCES[dtype]
