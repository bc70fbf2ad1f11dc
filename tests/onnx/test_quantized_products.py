"""Products of dequantized tensors run on bytes where that is right, and only there."""

import numpy as np
import pytest
from programs import call, interpreted, model_of, relative_error, traced
from test_quantization import BYTES, Draw

from directrix.ir.build import constant, loop, tabulate
from directrix.ir.dtypes import DType
from directrix.ir.expr import walk
from directrix.ir.interpreter import interpret
from directrix.ir.loops import Contract
from directrix.ir.scalar import const, maximum
from directrix.ops.convolution import convolve, convolve_transposed
from directrix.ops.elementwise import cast, elementwise
from directrix.ops.linear import matmul
from directrix.ops.movement import move_axis, pad, reshape
from directrix.ops.pooling import max_pool
from directrix.ops.quantization import dequantize, integer_convolve, quantize
from directrix.ops.windows import Window
from directrix.passes.bytes import multiply_in_bytes

WINDOW = Window([3, 3], [2, 1], [1, 1], [1, 1], [1, 2])


def real(x, draw, *sizes):
    dtype = x.dtype.numpy
    zero = draw.choice([draw.levels(dtype, *sizes), np.full(sizes, np.iinfo(dtype).min, dtype), np.zeros(sizes, dtype)])
    return dequantize(x, constant(draw.scale(*sizes)), constant(zero))


def weights(draw, shape, *sizes):
    return real(constant(draw.levels(draw.choice(BYTES), *shape)), draw, *sizes)


def padded(x, fill):
    return pad(x, (0, 0, 1, 0), (0, 0, 0, 2), "constant", const(fill, x.dtype))


def shifted(x):
    return tabulate(x.shape, lambda *at: x[(*at[:3], at[3] + 2)].to(DType.INT32) - 7)


def in_a_loop(x, draw):
    w, step = weights(draw, (8, 8)), constant(np.float32(2))
    return loop(2, [x], lambda _, x: [quantize(matmul(real(x, draw), w), step, None, x.dtype)])[0]


def twice_read(x, draw):
    x, negated = real(x, draw), dequantize(x, constant(np.float32(-2)), None)
    # Some of these windows lie wholly in the padding.
    overhanging = max_pool(x, Window([2, 2], [1, 1], [1, 1], [2, 0], [0, 1]))
    pools = [max_pool(x, WINDOW), max_pool(negated, WINDOW), elementwise(lambda v: maximum(v, -99), overhanging)]
    return [elementwise(lambda a, b: a + b, matmul(x, weights(draw, (8, 8), 8)), x), *pools]


def by_its_transpose(x, draw):
    return matmul(real(x, draw), move_axis(real(x, draw), 2, 3))


def with_two_zero_points(x, draw):
    w, w_zero = constant(draw.levels(np.uint8, 9, 6, 3, 3)), constant(draw.levels(np.uint8, 9, 1, 1))
    sums = [integer_convolve(x, constant(zero, x.dtype), w, w_zero, WINDOW, 1) for zero in (5, 100)]
    return [*sums, padded(x, 0)]


# Each takes [2, 6, 7, 8] levels.
IN_INTEGERS = {
    "read past the end": lambda x, d: matmul(shifted(x), cast(constant(d.levels(np.int8, 8, 5)), DType.INT32)),
    "two zero points": with_two_zero_points,
}
ON_BYTES = IN_INTEGERS | {
    "convolution": lambda x, d: convolve(real(x, d), weights(d, (20, 6, 3, 3), 20, 1, 1, 1), None, WINDOW),
    "depthwise": lambda x, d: convolve(real(x, d), weights(d, (6, 1, 3, 3)), None, WINDOW, 6),
    "transposed": lambda x, d: convolve_transposed(real(x, d), weights(d, (6, 9, 3, 3)), None, WINDOW, 1, (13, 7)),
    "padded reals": lambda x, d: convolve(padded(real(x, d), 0), weights(d, (8, 6, 3, 3)), None, WINDOW),
    "padded levels": lambda x, d: convolve(real(padded(x, 0), d), weights(d, (8, 6, 3, 3)), None, WINDOW),
    "reshaped": lambda x, d: matmul(reshape(real(x, d), (12, 56)), move_axis(weights(d, (9, 56), 9, 1), 0, 1)),
    "by row": lambda x, d: matmul(real(x, d, 7, 1), weights(d, (8, 33), 33)),
    "in a loop": in_a_loop,
    "twice read": twice_read,
    "by its transpose": by_its_transpose,
}
ON_FLOATS = {
    "scaled along the sum": lambda x, d: matmul(real(x, d, 8), weights(d, (8, 5))),
    "padded with ones": lambda x, d: convolve(padded(real(x, d), 1), weights(d, (8, 6, 3, 3)), None, WINDOW),
    "float weights": lambda x, d: matmul(real(x, d), constant(d.scale(8, 5))),
}


def operand_types(block):
    exprs = walk(expr for node in block.every_node() for expr in node.expressions())
    return {expr.left.dtype.bits for expr in exprs if isinstance(expr, Contract)}


@pytest.mark.seeds(2)
@pytest.mark.parametrize("name", ON_BYTES | ON_FLOATS)
def test_the_answer_stays(name, seed, device):
    def function(x):
        return (ON_BYTES | ON_FLOATS)[name](x, Draw(seed + len(name)))

    x = Draw(seed).levels(BYTES[seed % 2], 2, 6, 7, 8)
    results = [call(model_of(function, [x], device), x)]
    for activations in (DType.UINT8, DType.INT8, DType.INT16):
        program = multiply_in_bytes(traced(function, [x]), activations)
        narrowed = IN_INTEGERS if activations is DType.INT16 else ON_BYTES
        assert operand_types(program) == {activations.bits if name in narrowed else 32}
        results.append(interpret(program, [x]))
    for expected, *found in zip(interpreted(function, x), *results, strict=True):
        assert max(relative_error(each, expected) for each in found) < 1e-6


def test_a_sum_that_could_wrap_stays_in_floats(device):
    def function(x):
        x = dequantize(x, constant(np.float32(1)), None)
        return matmul(x, move_axis(x, 0, 1))

    x = np.full((4, 40000), 255, np.uint8)
    assert relative_error(call(model_of(function, [x], device), x)[0], np.full((4, 4), 255 * 255 * 40000)) < 1e-5
