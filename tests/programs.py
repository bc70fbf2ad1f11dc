"""Compiles and interprets functions written in `ir` and `ops`."""

import numpy as np

from directrix.ir.build import program
from directrix.ir.dtypes import DType
from directrix.ir.graph import Tensor
from directrix.ir.interpreter import interpret
from directrix.runtime.model import Model
from directrix.runtime.signature import Port, Signature


def listed(results):
    return [results] if isinstance(results, Tensor) else list(results)


def traced(function, arrays, updates=None):
    inputs = [Tensor(array.shape, DType.of(array.dtype)) for array in arrays]
    return program(inputs, listed(function(*inputs)), updates)


def interpreted(function, *arrays):
    return interpret(traced(function, arrays), arrays)


def model_of(function, arrays, device, shapes=None, threads=None, in_place=None):
    """Inputs are named x0, x1... and outputs y0, y1..."""
    shapes = shapes or [array.shape for array in arrays]
    inputs = tuple(Port(f"x{at}", DType.of(arrays[at].dtype), shape) for at, shape in enumerate(shapes))
    outputs = tuple(Port(f"y{at}", result.dtype, None) for at, result in enumerate(traced(function, arrays).results))

    def tracer(values):
        return {f"y{at}": result for at, result in enumerate(listed(function(*values.values())))}

    return Model(Signature(inputs, outputs, in_place=in_place or {}), tracer, device, threads)


def call(model, *arrays):
    return list(model.run({f"x{at}": array for at, array in enumerate(arrays)}).values())


def compiled(function, *arrays, device):
    return call(model_of(function, arrays, device), *arrays)


def assert_same(found, expected):
    """Equal in type, shape and every value. NaN equals NaN."""
    assert len(found) == len(expected)
    for a, b in zip(found, expected, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        wide = np.float64 if DType.of(a.dtype).is_float else a.dtype
        np.testing.assert_array_equal(a.astype(wide), b.astype(wide))


def relative_error(found, expected):
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    assert found.shape == expected.shape
    return np.linalg.norm(found - expected) / max(np.linalg.norm(expected), 1e-30)


@np.errstate(invalid="ignore")
def direct_convolution(x, weights, window, groups):
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *zip(window.before, window.after, strict=True)])
    patches = np.lib.stride_tricks.sliding_window_view(x, window.spans, range(2, x.ndim))
    patches = patches[(..., *(slice(None, None, step) for step in (*window.strides, *window.dilations)))]
    patches = patches.reshape(len(x), groups, -1, *patches.shape[2:])
    filters, rank = weights.astype(np.float64).reshape(groups, -1, *weights.shape[1:]), len(window.sizes)
    result = np.einsum(
        f"ngc{'xyz'[:rank]}{'uvw'[:rank]},gfc{'uvw'[:rank]}->ngf{'xyz'[:rank]}", patches, filters, optimize=True
    )
    return result.reshape(len(x), -1, *result.shape[3:])
