"""Element-wise operators and activations, in NumPy."""

import math

import numpy as np
from harness import EVERY_TYPE, FLOATS, NUMBERS, SIGNED, UNSIGNED, Exact, case, wide

import directrix.directml as dml

SHAPE = (2, 3, 19)
erf = np.vectorize(math.erf)


def softplus(x):
    return np.logaddexp(0, x)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


ACTIVATIONS = {
    "Identity": ({}, lambda x: x),
    "Linear": ({"Alpha": 1.5, "Beta": -0.25}, lambda x: 1.5 * x - 0.25),
    "Relu": ({}, lambda x: np.maximum(x, 0)),
    "LeakyRelu": ({"Alpha": 0.25}, lambda x: np.where(x < 0, x / 4, x)),
    "ThresholdedRelu": ({"Alpha": 0.5}, lambda x: x * (x > 0.5)),
    "Elu": ({"Alpha": 2}, lambda x: np.where(x < 0, 2 * np.expm1(x), x)),
    "Celu": ({"Alpha": 2}, lambda x: np.maximum(x, 0) + np.minimum(0, 2 * np.expm1(x / 2))),
    "ScaledElu": ({"Alpha": 2, "Gamma": 0.5}, lambda x: np.where(x < 0, np.expm1(x), x / 2)),
    "Sigmoid": ({}, sigmoid),
    "HardSigmoid": ({"Alpha": 0.25, "Beta": 0.375}, lambda x: np.clip(x / 4 + 0.375, 0, 1)),
    "Tanh": ({}, np.tanh),
    "ScaledTanh": ({"Alpha": 3, "Beta": 0.25}, lambda x: 3 * np.tanh(x / 4)),
    "Softplus": ({"Steepness": 2}, lambda x: softplus(2 * x) / 2),
    "ParametricSoftplus": ({"Alpha": 3, "Beta": 0.5}, lambda x: 3 * softplus(x / 2)),
    "Softsign": ({}, lambda x: x / (1 + abs(x))),
    "Shrink": ({"Bias": 0.25, "Threshold": 1}, lambda x: (abs(x) > 1) * (x - np.sign(x) / 4)),
    "Gelu": ({}, lambda x: x * (1 + erf(x / 2**0.5)) / 2),
}
UNFUSED = {
    "Swish": ({"SigmoidInputScale": 1.5}, lambda x: x * sigmoid(1.5 * x)),
    "HardSwish": ({"Alpha": 0.25, "Beta": 0.375}, lambda x: x * np.clip(x / 4 + 0.375, 0, 1)),
}


def fused(draw):
    """A random activation's desc, and its function."""
    name = draw.choice(ACTIVATIONS)
    return getattr(dml, f"Activation{name}Desc")(**ACTIVATIONS[name][0]), ACTIVATIONS[name][1]


def named(prefix, names):
    return [getattr(dml, f"{prefix}{name}Desc") for name in names]


def short(kind, prefix):
    return kind.__name__.removeprefix(prefix).removesuffix("Desc")


@case(*named("Activation", ACTIVATIONS | UNFUSED))
@case(dml.ActivationReluDesc, dml.ActivationIdentityDesc, types=SIGNED)
def activation(kind, draw):
    attributes, function = (ACTIVATIONS | UNFUSED)[short(kind, "Activation")]
    x = draw(*SHAPE)
    return [x], [function(wide(x))], attributes


@case(dml.ActivationParameterizedReluDesc, types=FLOATS + SIGNED)
def parameterized_relu(kind, draw):
    x, slope = draw(*SHAPE), np.broadcast_to(draw(1, 3, 1), SHAPE)
    return [x, slope], [np.where(x < 0, wide(x) * slope, x)], {}


SOFTMAXES = ["Softmax", "LogSoftmax", "Hardmax"]


@case(*named("Activation", SOFTMAXES), *named("Activation", [f"{name}1" for name in SOFTMAXES]))
def softmax(kind, draw):
    has_axes = kind.name.endswith("1")
    x, axes = (draw(3, 4, 5), (0, 2)) if has_axes else (draw(1, 4, 21), (2,))
    powers = np.exp(wide(x))
    result = powers / powers.sum(axes, keepdims=True)
    if "HARD" in kind.name:
        x = np.round(x)
        is_best = np.moveaxis(x == x.max(axes, keepdims=True), 1, 0)
        first = is_best.reshape(4, -1).cumsum(1).reshape(is_best.shape) == 1
        result = np.moveaxis(is_best & first, 0, 1)
    return [x], [np.log(result) if "LOG" in kind.name else result], {"Axes": axes[::-1]} if has_axes else {}


PRESCALED = {
    name: getattr(np, name.lower().replace("a", "arc", name[0] == "A"))
    for name in (
        "Acos",
        "Asin",
        "Atan",
        "Acosh",
        "Asinh",
        "Atanh",
        "Ceil",
        "Floor",
        "Cos",
        "Sin",
        "Tan",
        "Cosh",
        "Sinh",
        "Tanh",
        "Exp",
        "Log",
        "Sqrt",
    )
} | {"Identity": lambda x: x, "Abs": abs, "Recip": np.reciprocal, "Erf": erf}


@case(*named("ElementWise", PRESCALED))
@case(*named("ElementWise", ["Identity", "Abs"]), types=SIGNED + UNSIGNED)
def prescaled(kind, draw):
    # In eighths, so that scaling them is exact.
    x = np.round(draw(*SHAPE) * 8) / 8 if draw.is_float else draw(*SHAPE)
    if draw.is_float:
        x.flat[:6] = [np.inf, -np.inf, np.nan, -0.5, 88.5, 6e4]
    scale, bias = (0.5, 0.25) if draw.is_float else (2, 1)
    return (
        [x],
        [PRESCALED[short(kind, "ElementWise")](wide(x) * scale + bias)],
        {"ScaleBias": dml.ScaleBias(scale, bias)},
    )


@case(dml.ElementWiseIdentityDesc, types=EVERY_TYPE)
def identity(kind, draw):
    x = draw(2, 1, 3, 2, 2, 1, 2, 3) if draw.is_float else draw.full_range(5, 7)
    return [x], [x], {}


@case(*named("ElementWise", ["Clip", "Clip1", "Threshold", "ConstantPow"]), types=NUMBERS)
def with_constants(kind, draw):
    x = draw(*SHAPE, low=0 if "POW" in kind.name else None, high=4)
    scaled, attributes = wide(x) + 1, {"ScaleBias": dml.ScaleBias(1, 1)}
    if "POW" in kind.name:
        exponent = 1.5 if draw.is_float else 3
        return [x], [scaled**exponent], attributes | {"Exponent": exponent}
    if "THRESHOLD" in kind.name:
        return [x], [np.maximum(scaled, 2.5 if draw.is_float else 2)], attributes | {"Min": 2.5}
    attributes |= {"MinMaxDataType": draw.data_type} if kind.name.endswith("1") else {}
    return [x], [np.clip(scaled, 2, 4)], attributes | {"Min": 2, "Max": 4}


def truncated_quotient(a, b):
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


BINARY = {
    "Add": np.add,
    "Subtract": np.subtract,
    "Multiply": np.multiply,
    "Divide": truncated_quotient,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mean": lambda a, b: truncated_quotient(a + b, np.array(2, a.dtype)),
    "ModulusTruncate": np.fmod,
    "ModulusFloor": np.mod,
    "DifferenceSquare": lambda a, b: (a - b) ** 2,
}
COMPARISONS = {"Equals": np.equal, "GreaterThan": np.greater, "LessThan": np.less}
COMPARISONS |= {"GreaterThanOrEqual": np.greater_equal, "LessThanOrEqual": np.less_equal}


@case(*named("ElementWise", BINARY), types=NUMBERS)
@case(dml.ElementWiseAtanYxDesc)
def binary(kind, draw):
    a, b = draw(*SHAPE), draw(1, 3, 19)
    b = np.broadcast_to(b + (b == 0).astype(b.dtype), SHAPE)
    return [a, b], [BINARY.get(short(kind, "ElementWise"), np.arctan2)(wide(a), wide(b))], {}


@case(*named("ElementWiseLogical", COMPARISONS), types=NUMBERS)
def comparison(kind, draw):
    a, b = np.round(draw(*SHAPE)), np.round(draw(*SHAPE))
    result = COMPARISONS[short(kind, "ElementWiseLogical")](a, b)
    return [a, b], [Exact(result.astype(draw.choice([np.uint8, np.uint32])))], {}


@case(*named("ElementWiseLogical", ["And", "Or", "Xor", "Not"]), types=["uint8", "uint32"])
def logical(kind, draw):
    function = getattr(np, f"logical_{short(kind, 'ElementWiseLogical').lower()}")
    inputs = [draw(*SHAPE, high=2) for _ in range(function.nin)]
    return inputs, [function(*inputs)], {}


BITS = {"And": np.bitwise_and, "Or": np.bitwise_or, "Xor": np.bitwise_xor, "Not": np.invert, "Count": np.bitwise_count}
BITS |= {"ShiftLeft": np.left_shift, "ShiftRight": np.right_shift}


@case(*named("ElementWiseBit", BITS), types=[*UNSIGNED, "uint32"])
def bits(kind, draw):
    function = BITS[short(kind, "ElementWiseBit")]
    second = draw(*SHAPE, high=8 * draw.dtype.itemsize - 1) if "SHIFT" in kind.name else draw.full_range(*SHAPE)
    inputs = [draw.full_range(*SHAPE), second][: function.nin]
    return inputs, [Exact(function(*inputs))], {}


@case(dml.ElementWiseAdd1Desc)
def add_with_activation(kind, draw):
    a, b, (desc, function) = draw(*SHAPE), draw(*SHAPE), fused(draw)
    return [a, b], [function(wide(a) + b)], {"FusedActivation": desc}


@case(dml.ElementWisePowDesc, types=NUMBERS)
def power(kind, draw):
    x, exponent = (
        draw(*SHAPE, low=-2, high=2),
        draw(*SHAPE, low=0, high=4, dtype=draw.choice(["int32", "uint8", draw.dtype])),
    )
    return (
        [x, exponent],
        [
            (2 * x.astype(np.float64)) ** exponent.astype(np.float64)
            if draw.is_float
            else (2 * x) ** exponent.astype(x.dtype)
        ],
        {"ScaleBias": dml.ScaleBias(2, 0)},
    )


@case(dml.ElementWiseIfDesc, types=EVERY_TYPE)
def choose(kind, draw):
    inputs = [draw(*SHAPE, high=2, dtype="uint8"), draw(*SHAPE), draw(*SHAPE)]
    return inputs, [np.where(*inputs)], {}


@case(dml.ElementWiseSignDesc, types=NUMBERS)
@case(dml.ElementWiseNegateDesc, types=FLOATS + SIGNED)
def signs(kind, draw):
    x = np.round(draw(*SHAPE))
    x.flat[0] = np.nan if draw.is_float else 0
    return [x], [np.nan_to_num(np.sign(x)) if "SIGN" in kind.name else -x], {}


@case(dml.ElementWiseRoundDesc, types=FLOATS * 3)
def rounding(kind, draw):
    x, mode = np.round(draw(*SHAPE) * 4) / 4, draw.choice(dml.RoundingMode)
    x.flat[0] = np.nextafter(x.dtype.type(0.5), 0)
    return [x], [[np.rint(x), np.trunc(x), np.trunc(wide(x) + np.sign(x) / 2)][mode]], {"RoundingMode": mode}


@case(dml.ElementWiseIsNanDesc, dml.ElementWiseIsInfinityDesc, types=FLOATS * 2)
def classification(kind, draw):
    x, mode = (
        draw.random.choice([np.nan, np.inf, -np.inf, 0, 7], SHAPE).astype(draw.dtype),
        draw.choice(dml.IsInfinityMode),
    )
    if "NAN" in kind.name:
        return [x], [Exact(np.isnan(x).astype(np.uint8))], {}
    return [x], [Exact([np.isinf, np.isposinf, np.isneginf][mode](x).astype(np.uint32))], {"InfinityMode": mode}


@case(dml.CastDesc, types=[*NUMBERS, "float64"])
def cast(kind, draw):
    x = draw(*SHAPE, low=0, high=100)
    return [x], [Exact(x.astype(draw.choice([*NUMBERS, "float64"])))], {}


@case(dml.ValueScale2DDesc)
def value_scale(kind, draw):
    x = draw(2, 3, 4, 5)
    return [x], [wide(x) * 1.5 + np.reshape([1, -2, 0.5], (3, 1, 1))], {"Scale": 1.5, "Bias": [1, -2, 0.5]}
