"""Products, windows and their gradients, as NumPy loops. Transposed operators are derived from the forward ones."""

import numpy as np
from harness import EVERY_TYPE, FLOATS, NUMBERS, Exact, case, derivative, wide

import directrix.directml as dml

from .elementwise import fused

BYTES = ["int8", "uint8"]


def geometry(draw, rank, is_dilated=True):
    def some(low, high):
        return draw.random.integers(low, high + 1, rank).tolist()

    return {"Strides": some(1, 3), "StartPadding": some(0, 1), "EndPadding": some(0, 1)} | (
        {"Dilations": some(1, 2)} if is_dilated else {}
    )


def windows(x, sizes, attributes, fill=0):
    """[batch, channels, *positions, taps]"""
    dilations = attributes.get("Dilations", [1] * len(sizes))
    padded = np.pad(
        x,
        [(0, 0), (0, 0), *zip(attributes["StartPadding"], attributes["EndPadding"], strict=True)],
        constant_values=fill,
    )
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(sizes, dilations, strict=True)]
    views = np.lib.stride_tricks.sliding_window_view(padded, spans, range(2, x.ndim))
    views = views[(..., *(slice(None, None, step) for step in (*attributes["Strides"], *dilations)))]
    return views.reshape(*views.shape[: x.ndim], -1)


def correlate(x, weights, attributes):
    groups, patches = attributes["GroupCount"], windows(x, weights.shape[2:], attributes)
    grouped = patches.reshape(len(x), groups, weights.shape[1], -1, patches.shape[-1])
    result = np.einsum("ngcpt,gfct->ngfp", grouped, weights.reshape(groups, -1, weights.shape[1], patches.shape[-1]))
    return result.reshape(len(x), -1, *patches.shape[2:-1])


def per_channel(draw, count, rank, **options):
    return draw(1, count, *[1] * (rank - 2), **options)


@case(dml.ConvolutionDesc, types=FLOATS * 8)
def convolution(kind, draw):
    rank, groups, mode, is_backward = (
        draw.choice([1, 2, 2, 3]),
        draw.choice([1, 2]),
        draw.choice([0, 1]),
        draw.choice([0, 1]),
    )
    attributes, (activation, function) = geometry(draw, rank) | {"GroupCount": groups}, fused(draw)
    depth, filters = draw.choice([1, 4]), draw.choice([1, 5])
    x = draw(1 + (rank < 3), groups * depth, *[7, 6, 5][:rank], low=-1, high=1)
    weights = draw(groups * filters, depth, *[3, 2, 1][:rank], low=-1, high=1)
    taps = wide(weights) if mode else np.flip(wide(weights), range(2, 2 + rank))
    result = correlate(wide(x), taps, attributes)
    if is_backward:
        gradient = draw(*result.shape, low=-1, high=1)
        x, result = gradient, derivative(lambda x: correlate(x, taps, attributes), x, gradient, step=1)
    bias = draw.choice([None, per_channel(draw, result.shape[1], x.ndim)])
    attributes |= {"Mode": mode, "Direction": is_backward, "FusedActivation": activation}
    return [x, weights, bias], [function(result if bias is None else result + bias)], attributes


@case(dml.ConvolutionDesc)
def output_padding(kind, draw):
    x, weights, attributes = (
        draw(1, 2, 8),
        draw(3, 2, 3),
        {"Strides": [3], "StartPadding": [1], "EndPadding": [1], "GroupCount": 1},
    )
    gradient = draw(1, 3, 3)
    result = derivative(lambda x: correlate(x, wide(weights), attributes), x, gradient, step=1)
    return [gradient, weights, None], [result], attributes | {"Direction": 1, "OutputPadding": [1]}


@case(dml.GemmDesc, types=FLOATS * 5)
def gemm(kind, draw):
    a, b = draw(2, 3, 7, 20, low=-1, high=1), np.broadcast_to(draw(1, 3, 20, 19, low=-1, high=1), (2, 3, 20, 19))
    c, flips = draw.choice([None, np.broadcast_to(draw(19), (2, 3, 7, 19))]), [draw.choice([0, 1]) for _ in range(2)]
    softmax = dml.ActivationSoftmax1Desc(Axes=[3]), lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True)
    activation, function = draw.choice(
        [fused(draw), softmax, (dml.ElementWiseClipDesc(Min=-1, Max=2), lambda x: x.clip(-1, 2))]
    )
    result = function(0.5 * wide(a) @ b + (0 if c is None else 2 * wide(c)))
    inputs = [x.swapaxes(2, 3) if flip else x for x, flip in zip((a, b), flips, strict=True)]
    return (
        [*inputs, c],
        [result],
        {"TransA": flips[0], "TransB": flips[1], "Alpha": 0.5, "Beta": 2, "FusedActivation": activation},
    )


def pooled(kind, draw):
    rank = draw.choice([2, 2, 3])
    attributes = geometry(draw, rank, "Dilations" in kind.__dataclass_fields__) | {"WindowSize": [3, 2, 2][:rank]}
    return (1 + (rank < 3), 2, *[7, 6, 4][:rank]), attributes


def average(x, attributes):
    sums, counts = (
        windows(values, attributes["WindowSize"], attributes, fill).sum(-1)
        for values, fill in [(x, 0), (np.ones_like(x), attributes["IncludePadding"])]
    )
    return sums / counts


@case(dml.AveragePoolingDesc, dml.AveragePooling1Desc, dml.AveragePoolingGradDesc, types=FLOATS * 2)
def average_pooling(kind, draw):
    shape, attributes = pooled(kind, draw)
    x, attributes["IncludePadding"] = draw(*shape), draw.choice([0, 1])
    result = average(wide(x), attributes)
    if "GRAD" not in kind.name:
        return [x], [result], attributes
    gradient = draw(*result.shape)
    return [gradient], [derivative(lambda x: average(x, attributes), x, gradient, step=1)], attributes


@case(dml.LpPoolingDesc, dml.LpPooling1Desc, types=FLOATS * 2)
def lp_pooling(kind, draw):
    shape, attributes = pooled(kind, draw)
    x, order = draw(*shape), draw.choice([1, 2, 3, 5])
    return (
        [x],
        [np.linalg.norm(windows(wide(x), attributes["WindowSize"], attributes), order, -1)],
        attributes | {"P": order},
    )


@case(dml.MaxPoolingDesc, dml.MaxPooling1Desc, dml.MaxPooling2Desc, types=NUMBERS)
@case(dml.MaxPoolingGradDesc, types=FLOATS * 2)
def max_pooling(kind, draw):
    shape, attributes = pooled(kind, draw)
    x = np.round(draw(*shape))
    values = windows(x.astype(float), attributes["WindowSize"], attributes, -np.inf)
    places = windows(np.arange(x.size).reshape(shape), attributes["WindowSize"], attributes)
    winners = np.take_along_axis(places, values.argmax(-1)[..., None], -1)[..., 0]
    if "GRAD" in kind.name:
        gradient = draw(*winners.shape)
        return [x, gradient], [np.bincount(winners.ravel(), wide(gradient).ravel(), x.size).reshape(shape)], attributes
    return [x], [values.max(-1), Exact(winners.astype(np.uint32))][: 1 + (kind is not dml.MaxPoolingDesc)], attributes


@case(dml.MaxUnpoolingDesc, types=NUMBERS)
def max_unpooling(kind, draw):
    x, indices = draw(2, 2, 2, 3), draw.random.permutation(110)[:24].astype(np.uint32).reshape(2, 2, 2, 3)
    result = np.zeros(110, x.dtype)
    result[indices] = x
    return [x, indices], [result[:96].reshape(2, 2, 4, 6)], {}


@case(dml.UnfoldDesc, types=EVERY_TYPE)
@case(dml.FoldDesc, types=[*FLOATS * 2, "int32"])
def columns(kind, draw):
    shape, attributes = pooled(kind, draw)
    sizes = attributes["WindowSizes"] = attributes.pop("WindowSize")

    def unfold(x):
        return np.moveaxis(windows(x, sizes, attributes), -1, 2).reshape(len(x), 2 * np.prod(sizes), -1)

    x = draw(*shape)
    if kind is dml.UnfoldDesc:
        return [x], [unfold(x)], attributes
    blocks = draw(*unfold(x).shape)
    return [blocks], [derivative(unfold, x.astype(float), blocks, step=1)], attributes


def quantized(draw, shape, parameter_shape, dtype=None):
    """Levels, scale and zero point; and the differences that they stand for."""
    dtype = dtype or draw.choice(BYTES)
    levels, zero = (
        draw.full_range(*shape, dtype=dtype),
        draw.choice([None, *[draw.full_range(*parameter_shape, dtype=dtype)] * 3]),
    )
    return (
        levels,
        draw(*parameter_shape, low=0.01, high=0.03, dtype="float32"),
        zero,
        levels.astype(np.int64) - (0 if zero is None else zero),
    )


def requantized(draw, reals, parameter_shape):
    """Scale, zero point and the expected levels. Rounding in float32 may move one that is all but a tie."""
    scale = draw(*parameter_shape, low=0.5, high=1, dtype="float32") * np.float32(abs(reals).max() / 100)
    zero, limits = draw(*parameter_shape, low=-20, high=100), np.iinfo(draw.dtype)
    return (
        scale,
        zero,
        Exact(np.clip(np.rint(reals / scale) + zero, limits.min, limits.max).astype(draw.dtype), slack=1),
    )


@case(dml.MatrixMultiplyIntegerDesc, dml.QuantizedLinearMatrixMultiplyDesc, types=BYTES * 3)
@case(dml.MatrixMultiplyIntegerToFloatDesc)
def integer_products(kind, draw):
    a, b = (
        quantized(draw, (2, 9, 70), (1, draw.choice([1, 9]), 1)),
        quantized(draw, (2, 70, 21), (1, 1, draw.choice([1, 21]))),
    )
    sums = a[3] @ b[3]
    if kind is dml.MatrixMultiplyIntegerDesc:
        return [a[0], a[2], b[0], b[2]], [Exact(sums.astype(np.int32))], {}
    if draw.is_float:
        bias, a_scale, b_scale = draw(*sums.shape), a[1].astype(draw.dtype), b[1].astype(draw.dtype)
        return [a[0], a_scale, a[2], b[0], b_scale, b[2], bias], [sums * wide(a_scale) * b_scale + bias], {}
    *parameters, result = requantized(draw, sums * wide(a[1]) * b[1], (1, 9, 1))
    return [*a[:3], *b[:3], *parameters], [result], {}


@case(dml.ConvolutionIntegerDesc, dml.QuantizedLinearConvolutionDesc, types=BYTES * 4)
def integer_convolutions(kind, draw):
    attributes = geometry(draw, 2) | {"GroupCount": draw.choice([1, 2, 6])}
    x = quantized(draw, (2, 6, 8, 9), (1, 1, 1, 1))
    weights, *parameters, centred = quantized(
        draw, (12, 6 // attributes["GroupCount"], 3, 2), (draw.choice([1, 12]), 1, 1, 1)
    )
    scale, zero = (parameter if parameter is None else parameter.swapaxes(0, 1) for parameter in parameters)
    sums = correlate(x[3], centred, attributes)
    if kind is dml.ConvolutionIntegerDesc:
        return [x[0], x[2], weights, zero], [Exact(sums.astype(np.int32))], attributes
    bias = per_channel(draw, 12, 4, low=-9999, high=9999, dtype="int32")
    *parameters, result = requantized(draw, (sums + bias) * wide(x[1]) * scale, (1, 1, 1, 1))
    return [*x[:3], weights, scale, zero, bias, *parameters], [result], attributes


@case(dml.ElementWiseQuantizedLinearAddDesc, dml.QuantizedLinearAveragePoolingDesc, types=BYTES * 2)
def quantized_sums(kind, draw):
    shape, attributes = pooled(dml.QuantizedLinearAveragePoolingDesc, draw)
    ones = [1] * len(shape)
    a, b = quantized(draw, shape, ones), quantized(draw, shape, ones)
    if "ADD" in kind.name:
        *parameters, result = requantized(draw, a[3] * wide(a[1]) + b[3] * wide(b[1]), ones)
        return [*a[:3], *b[:3], *parameters], [result], {}
    attributes["IncludePadding"] = draw.choice([0, 1])
    *parameters, result = requantized(draw, average(a[3] * wide(a[1]), attributes), ones)
    return [*a[:3], *parameters], [result], attributes


@case(
    dml.ElementWiseQuantizeLinearDesc,
    dml.ElementWiseDequantizeLinearDesc,
    dml.QuantizeDesc,
    dml.DequantizeDesc,
    types=FLOATS * 3,
)
def quantization(kind, draw):
    is_blocked = not kind.name.endswith("LINEAR")
    dtype = draw.choice(BYTES + ["int16", "uint16", "int32"] * (is_blocked or "DEQ" in kind.name))
    scale, zero = (
        2 ** np.round(draw(3, 4, low=-2, high=1)),
        draw.choice([None, draw(3, 4, low=-50, high=50, dtype=dtype)]),
    )
    scales, zeros = scale.repeat(5, 1), None if zero is None else zero.repeat(5, 1)
    parameters = [scale, *[zero] * (zero is not None)] if is_blocked else [scales, zeros]
    attributes, offsets = {"QuantizationType": len(parameters)} if is_blocked else {}, 0 if zero is None else zeros
    if "DEQ" in kind.name:
        levels = draw(3, 20, low=-120, high=120, dtype=dtype)
        return [levels, *parameters], [(levels.astype(float) - offsets) * scales], attributes
    x, limits = np.round(draw(3, 20, low=-300, high=300)) / 2, np.iinfo(dtype)
    return (
        [x, *parameters],
        [Exact(np.clip(np.rint(wide(x) / scales) + offsets, limits.min, limits.max).astype(dtype))],
        attributes,
    )


@case(dml.DynamicQuantizeLinearDesc, types=FLOATS * 2)
def dynamic_quantization(kind, draw):
    x, limits = draw(5, 40, low=draw.choice([-1, 1])), np.iinfo(draw.choice(BYTES))
    low = min(wide(x).min(), 0)
    scale = np.full((1, 1), (wide(x).max() - low) / 255)
    zero = np.rint(limits.min - low / scale)
    levels = Exact(np.clip(np.rint(x / scale) + zero, limits.min, limits.max).astype(limits.dtype), slack=1)
    return [x], [levels, Exact(scale.astype(np.float32)), Exact(zero.astype(limits.dtype))], {}
