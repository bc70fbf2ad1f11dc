"""Four-bit weights, against NumPy in float64."""

import random

import numpy as np
import pytest
from programs import call, compiled, model_of, relative_error, traced

from directrix.backends.cuda.target import CudaTarget
from directrix.ir.build import constant
from directrix.ir.dtypes import DType
from directrix.ops.indexing import gather
from directrix.ops.packed import dequantize_nibbles, matmul_nibbles
from directrix.passes.pipeline import make_plan


def weights(rows, groups, group, is_signed=False, zero_type=None, dtype=np.float32):
    """The packed bytes, scales and zero points, and the matrix that they stand for."""
    generator = np.random.default_rng(rows)
    levels = generator.integers(0, 16, (rows, groups * group)) - 8 * is_signed
    scales = generator.uniform(0.01, 0.1, (rows, groups)).astype(dtype)
    zeros = generator.uniform(0, 7, (rows, groups)).astype(zero_type) if zero_type else None
    offsets = np.repeat(zeros.astype(np.float64), group, 1) if zero_type else 0
    padded = np.pad(levels, ((0, 0), (0, levels.shape[1] % 2))) & 15
    data = (padded[:, ::2] | padded[:, 1::2] << 4).astype(np.uint8)
    return (data, scales, zeros), (levels - offsets) * np.repeat(scales.astype(np.float64), group, 1)


def constants(arrays):
    return [None if array is None else constant(array) for array in arrays]


@pytest.mark.seeds(16)
def test_products(seed, device):
    choose = random.Random(seed)
    group, groups = choose.choice([(32, 9), (128, 5), (8, 40), (1040, 1), (16, 21), (5, 61), (8, 1)])
    dtype, is_signed = choose.choice([np.float32, np.float32, np.float16]), choose.random() < 0.5
    zero_type = choose.choice([None, np.uint8, dtype])
    stored, matrix = weights(choose.choice([3, 250, 256]), groups, group, is_signed, zero_type, dtype)
    depth = group * groups - choose.choice([0, 0, 3])

    def function(x):
        return matmul_nibbles(x, *constants(stored), group, is_signed)

    model = model_of(function, [np.zeros((1, depth), dtype)], device, [("rows", depth)])
    for rows in choose.sample([1, 2, 7, 21], 3):
        x = np.random.default_rng(rows).standard_normal((rows, depth)).astype(dtype)
        error = relative_error(call(model, x)[0], x.astype(np.float64) @ matrix[:, :depth].T)
        assert error < (1e-6 if dtype is np.float32 else 1e-3)


def test_rows_are_looked_up_exactly(device):
    stored, matrix = weights(300, 8, 32, True, np.int8)
    picks = np.array([299, 0, 17])

    def function(picks):
        return gather(dequantize_nibbles(*constants(stored), 32, True, DType.FLOAT32), picks, 0)

    np.testing.assert_array_equal(compiled(function, picks, device=device)[0], matrix[picks].astype(np.float32))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("rows", [1, 40])
def test_weights_stay_packed(rows, dtype, device):
    stored, _ = weights(512, 16, 32, True, None, dtype)
    program = traced(lambda x: matmul_nibbles(x, *constants(stored), 32, True), [np.zeros((rows, 512), dtype)])
    for target in (device.target, CudaTarget(90)):
        plan = make_plan(program, target.machine())
        assert sum(buffer.contents.nbytes for buffer in plan.constants()) == stored[0].nbytes + stored[1].nbytes
        assert plan.segments[0].workspace.length <= 4 * rows * 512
