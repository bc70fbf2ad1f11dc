"""Normalisations, recurrent layers, attention and training, in NumPy."""

import numpy as np
from harness import FLOATS, NUMBERS, case, derivative, wide

import directrix.directml as dml

from .elementwise import fused, sigmoid

SHAPE, EPSILON = (3, 4, 2, 5), 0.125


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + EPSILON)


@case(dml.BatchNormalizationDesc, dml.BatchNormalizationTrainingDesc, types=FLOATS * 2)
def batch_normalization(kind, draw):
    x, scale, bias, (activation, function) = draw(*SHAPE), draw(1, 4, 1, 5), draw(1, 4, 1, 5), fused(draw)
    attributes = {"Epsilon": EPSILON, "FusedActivation": activation}
    if kind is dml.BatchNormalizationDesc:
        mean, variance = draw(1, 4, 1, 1), draw(3, 1, 1, 1, low=0)
        result = (wide(x) - mean) / np.sqrt(wide(variance) + EPSILON) * scale + bias
        return [x, mean, variance, scale, bias], [function(result)], attributes | {"Spatial": False}
    addend = draw(*SHAPE)
    statistics = [measure(wide(x), (0, 2), keepdims=True) for measure in (np.mean, np.var)]
    return (
        [x, scale, bias, addend],
        [function(standardised(wide(x), (0, 2)) * scale + bias + addend), *statistics],
        attributes,
    )


@case(dml.BatchNormalizationGradDesc, dml.BatchNormalizationTrainingGradDesc)
def batch_normalization_gradient(kind, draw):
    x, gradient, scale = draw(*SHAPE), draw(*SHAPE), draw(1, 4, 1, 1)
    mean, variance = (measure(wide(x), (0, 2, 3), keepdims=True).astype(x.dtype) for measure in (np.mean, np.var))

    def forward(x, scale, bias):
        fixed = (x - mean) / np.sqrt(wide(variance) + EPSILON)
        return (standardised(x, (0, 2, 3)) if "TRAINING" in kind.name else fixed) * scale + bias

    by_x = derivative(lambda x: forward(x, scale, 0), x, gradient)
    by_scale = derivative(lambda scale: forward(wide(x), scale, 0), scale, gradient)
    by_bias = derivative(lambda bias: forward(wide(x), scale, bias), scale, gradient)
    return [x, gradient, mean, variance, scale], [by_x, by_scale, by_bias], {"Epsilon": EPSILON}


@case(
    dml.MeanVarianceNormalizationDesc,
    dml.MeanVarianceNormalization1Desc,
    dml.MeanVarianceNormalization2Desc,
    types=FLOATS * 3,
)
def mean_variance(kind, draw):
    x, (activation, function), first, uses_variance = (
        draw(*SHAPE),
        fused(draw),
        draw.choice([0, 1]),
        draw.choice([0, 1, 1]),
    )
    scale, bias = (draw.choice([None, draw(1, 4, 1, 1)]) for _ in range(2))
    axes, uses_mean, attributes = {
        "N": ((2, 3, 1)[: 2 + first], 1, {"CrossChannel": first, "NormalizeVariance": uses_variance}),
        "1": ((0, 3), 1, {"Axes": [0, 3], "NormalizeVariance": uses_variance}),
        "2": ((3,), first, {"Axes": [3], "UseMean": first, "UseVariance": uses_variance}),
    }[kind.name[-1]]
    result = wide(x) - uses_mean * wide(x).mean(axes, keepdims=True)
    result = result / np.sqrt((result**2).mean(axes, keepdims=True) + EPSILON) if uses_variance else result
    result = result * (1 if scale is None else scale) + (0 if bias is None else bias)
    return [x, scale, bias], [function(result)], attributes | {"Epsilon": EPSILON, "FusedActivation": activation}


@case(dml.LocalResponseNormalizationDesc, dml.LocalResponseNormalizationGradDesc, types=FLOATS * 3)
def local_response(kind, draw):
    x, size, is_across = draw(1, 5, 3, 4), draw.choice([3, 4]), draw.choice([0, 1])

    def forward(x):
        sums = np.zeros_like(x)
        for at in np.ndindex(x.shape):
            near = [slice(max(here - (size - 1) // 2, 0), here + size // 2 + 1) for here in at]
            sums[at] = (x[(0, near[1], *at[2:]) if is_across else (*at[:2], *near[2:])] ** 2).sum()
        return x / (2 + 0.5 / size * sums) ** 0.625

    attributes = {"CrossChannel": is_across, "LocalSize": size, "Alpha": 0.5, "Beta": 0.625, "Bias": 2}
    if "GRAD" not in kind.name:
        return [x], [forward(wide(x))], attributes
    gradient = draw(*x.shape)
    return [x, gradient], [derivative(forward, x, gradient)], attributes


@case(dml.LpNormalizationDesc, types=FLOATS * 2)
def lp_normalization(kind, draw):
    x, order = draw(*SHAPE), draw.choice([1, 2])
    return (
        [x],
        [x / np.maximum(np.linalg.norm(wide(x), order, 1, keepdims=True), 3)],
        {"Axis": 1, "Epsilon": 3, "P": order},
    )


@case(dml.ActivationReluGradDesc, dml.ElementWiseClipGradDesc, dml.ElementWiseClipGrad1Desc, types=NUMBERS)
def gates(kind, draw):
    x, gradient = np.round(draw(*SHAPE)), draw(*SHAPE)
    if "RELU" in kind.name:
        return [x, gradient], [gradient * (x > 0)], {}
    attributes = {"MinMaxDataType": draw.data_type} if kind.name.endswith("1") else {}
    return [x, gradient], [gradient * ((x > 0) & (x < 3))], attributes | {"Min": 0, "Max": 3}


@case(dml.AdamOptimizerDesc)
def adam(kind, draw):
    x, first, second, gradient, step = draw(7, 9), draw(7, 9), draw(7, 9, low=0), draw(7, 9), np.array([[3]], np.uint32)
    m, v = 0.75 * wide(first) + 0.25 * wide(gradient), 0.875 * wide(second) + 0.125 * wide(gradient) ** 2
    moved = x - 0.5 * np.sqrt(1 - 0.875**3) / (1 - 0.75**3) * m / (np.sqrt(v) + EPSILON)
    return (
        [x, first, second, gradient, step],
        [moved, m, v],
        {"LearningRate": 0.5, "Beta1": 0.75, "Beta2": 0.875, "Epsilon": EPSILON},
    )


GATE_FUNCTIONS = [
    (dml.ActivationSigmoidDesc(), sigmoid),
    (dml.ActivationTanhDesc(), np.tanh),
    (dml.ActivationScaledTanhDesc(Alpha=0.5, Beta=2), lambda x: np.tanh(2 * x) / 2),
    (dml.ActivationHardSigmoidDesc(Alpha=0.25, Beta=0.5), lambda x: np.clip(x / 4 + 0.5, 0, 1)),
]


def recurrent_step(name, projected, recurrence, state_bias, h, c, peepholes, functions, option):
    """`option` is LinearBeforeReset for a GRU. For an LSTM it turns on clipping and coupled gates."""
    from_state = np.split(recurrence @ h + state_bias, len(projected))
    if name == "RNN":
        return functions[0](projected[0] + from_state[0]), c
    if name == "GRU":
        z, r = (functions[0](projected[gate] + from_state[gate]) for gate in (0, 1))
        remembered = r * from_state[2] if option else np.split(recurrence @ (r * h) + state_bias, 3)[2]
        return (1 - z) * functions[1](projected[2] + remembered) + z * h, c

    def gate(number, memory):
        summed = projected[number] + from_state[number] + (peepholes[number] * memory if number < 3 else 0)
        return functions[number // 3](summed.clip(-0.75, 0.75) if option else summed)

    c = (1 - gate(0, c) if option else gate(2, c)) * c + gate(0, c) * gate(3, c)
    return gate(1, c) * functions[2](c), c


@case(dml.RnnDesc, dml.GruDesc, dml.LstmDesc, types=FLOATS * 3)
def recurrent(kind, draw):
    gates, direction, option = {"RNN": 1, "GRU": 3, "LSTM": 4}[kind.name], draw.choice(range(3)), draw.choice([0, 1])
    ways, count = 1 + (direction == 2), max(gates - 1, 1)
    shapes = [
        (1, 5, 3, 4),
        (1, ways, gates * 6, 4),
        (1, ways, gates * 6, 6),
        (1, 1, ways, gates * 12),
        (1, ways, 3, 6),
        (1, ways, 3, 6),
        (1, 1, ways, 18),
    ]
    given = [
        draw(*shape, low=-1, high=1) if at < 3 or draw.random.random() < 0.7 else None
        for at, shape in enumerate(shapes)
    ]
    x, w, r, b, hidden, cells, peepholes = (
        np.zeros(shape) if array is None else wide(array) for array, shape in zip(given, shapes, strict=True)
    )
    lengths, chosen = (
        draw.choice([None, np.array([[[[5, 1, 3]]]], np.uint32)]),
        [draw.choice(GATE_FUNCTIONS) for _ in range(ways * count)],
    )
    sequence = np.zeros((5, ways, 3, 6))
    for way, row in np.ndindex(ways, 3):
        steps, (input_bias, state_bias) = range(5 if lengths is None else lengths.flat[row]), np.split(b[0, 0, way], 2)
        for t in reversed(steps) if way or direction == 1 else steps:
            projected, at = np.split(w[0, way] @ x[0, t, row] + input_bias, gates), (0, way, row)
            functions = [function for _, function in chosen[way * count :]]
            hidden[at], cells[at] = recurrent_step(
                kind.name,
                projected,
                r[0, way],
                state_bias,
                hidden[at],
                cells[at],
                np.split(peepholes[0, 0, way], 3),
                functions,
                option,
            )
            sequence[t, way, row] = hidden[at]
    attributes = {"ActivationDescs": [desc for desc, _ in chosen], "Direction": direction}
    if kind is dml.LstmDesc:
        attributes |= {"ClipThreshold": 0.75, "UseClipThreshold": option, "CoupleInputForget": option}
        return [*given[:6], lengths, given[6]], [sequence, hidden, cells], attributes
    return (
        [*given[:5], lengths],
        [draw.choice([sequence, None]), hidden],
        attributes | ({"LinearBeforeReset": option} if gates == 3 else {}),
    )


def attended(query, key, value, addend):
    """[batch, heads, sequence, size] each, to [batch, sequence, hidden]."""
    key, value = (x.repeat(query.shape[1] // x.shape[1], 1) for x in (key, value))
    powers = np.exp(0.25 * query @ key.swapaxes(2, 3) + addend)
    return (powers / powers.sum(-1, keepdims=True) @ value).swapaxes(1, 2).reshape(len(query), query.shape[2], -1)


@case(dml.MultiheadAttentionDesc, dml.MultiheadAttention1Desc, types=FLOATS * 6)
def attention(kind, draw):
    stack = draw.choice([(), (), (0, 1), (1, 2), (0, 1, 2)])
    shared = 2 if kind.name.endswith("1") and 0 not in stack else 4
    parts = [draw(2, 3, heads, 5, low=-1, high=1) for heads in (4, shared, shared)]
    inputs = [None if at in stack else part.reshape(2, 3, -1) for at, part in enumerate(parts)]
    inputs += [
        np.stack([parts[at] for at in roles], 3) if stack == roles else None for roles in [(0, 1), (1, 2), (0, 1, 2)]
    ]
    bias, past = (
        draw(20 + 10 * shared, low=-1, high=1),
        draw.choice([[None, None], [draw(2, shared, 2, 5) for _ in range(2)]]),
    )
    biased = [
        (part + piece.reshape(-1, 5)).swapaxes(1, 2)
        for part, piece in zip(parts, np.split(bias, [20, 20 + 5 * shared]), strict=True)
    ]
    key, value = (
        new if old is None else np.concatenate([old, new], 2) for old, new in zip(past, biased[1:], strict=True)
    )
    position, mask_type, relative = (
        np.arange(key.shape[2]),
        draw.choice(range(5)),
        draw(2, 4, 3, key.shape[2], low=-1, high=1),
    )
    flags = draw(2, 1, 3, key.shape[2], low=0, high=1, dtype="int32")
    ends, starts = np.array([2, 3]).reshape(2, 1, 1, 1), np.array([0, 1]).reshape(2, 1, 1, 1)
    mask, is_visible = [
        (None, True),
        ([[2, 3]], position < ends),
        ([[2, 3], [0, 1]], (position < ends) & (position >= starts)),
        ([2, 3, 0, 3, 6, 0, 3, 6], position < ends),
        (flags, flags == 1),
    ][mask_type]
    result = attended(wide(biased[0]), wide(key), wide(value), wide(relative) + np.where(is_visible, 0, -8))
    attributes = {"QueryHeadCount": 4, "KeyValueHeadCount": shared} if kind.name.endswith("1") else {"HeadCount": 4}
    inputs += [bias, mask if mask is None else np.array(mask, np.int32), relative, *past]
    return inputs, [result, key, value], attributes | {"Scale": 0.25, "MaskFilterValue": -8, "MaskType": mask_type}
