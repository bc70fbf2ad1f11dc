"""Random nodes of the general tensor operators. A case draws its attributes once, and its inputs for every call."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import onnx

RUNTIME, REFERENCE = "onnxruntime", "onnx.reference"
BOTH = (RUNTIME, REFERENCE)
CASES = {}


@dataclass
class Case:
    inputs: Callable[[], list]
    attributes: dict = field(default_factory=dict)
    # Where one oracle is at fault or lacks the operator, the other judges alone. A function is the specification.
    oracles: tuple = BOTH
    outputs: int = 1
    stored: tuple = ()  # The positions of inputs that are initializers.
    tolerance: float = 2e-5


class Draw:
    def __init__(self, kind, seed):
        self.rng = np.random.default_rng([seed, *kind.encode()])
        versions = {onnx.defs.get_schema(kind, at).since_version for at in range(7, 30) if onnx.defs.has(kind, at)}
        self.opset = self.pick(*sorted({max(version, 7) for version in versions}))

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def flag(self):
        return self.pick(0, 1)

    def between(self, low, high, count=None):
        return self.rng.integers(low, high + 1, count).tolist()

    def shape(self, rank, low=2, high=7):
        return self.between(low, high, rank)

    def axis(self, rank):
        return self.between(-rank if self.opset >= 11 else 0, rank - 1)

    def axes(self, rank):
        chosen = self.rng.permutation(rank)[: self.between(1, rank)].tolist()
        return [axis - rank * (self.opset >= 11 and self.flag()) for axis in chosen]

    def real(self, low, high):
        return float(np.float32(self.rng.uniform(low, high)))

    def floats(self, *shape, low=-2, high=2):
        return np.asarray(self.rng.uniform(low, high, shape), np.float32)

    def integers(self, low, high, *shape, dtype=np.int64):
        return np.asarray(self.rng.integers(low, high + 1, shape), dtype)

    def since(self, opset, **attributes):
        return attributes if self.opset >= opset else {}

    def some(self, *positions):
        return tuple(at for at in positions if self.flag())


def case(*kinds):
    def register(function):
        CASES.update(dict.fromkeys(kinds, function))
        return function

    return register


def int64(values):
    return np.array(values, np.int64)


# Element-wise.

_DOMAINS = {"Asin": (-1, 1), "Acos": (-1, 1), "Atanh": (-0.99, 0.99), "Acosh": (1, 9), "Log1p": (-0.9, 9)}
_PARAMETERS = {
    **dict.fromkeys(("Celu", "Elu", "LeakyRelu", "ThresholdedRelu", "Swish"), ("alpha",)),
    "Selu": ("alpha", "gamma"),
    "HardSigmoid": ("alpha", "beta"),
    "Shrink": ("bias", "lambd"),
}


@case("Sin", "Cos", "Tan", "Atan", "Sinh", "Cosh", "Asinh", "Expm1", "Mish", *_DOMAINS, *_PARAMETERS)
def unary(kind, d):
    low, high = _DOMAINS.get(kind, (-4, 4))
    attributes = {name: d.real(0.2, 2) for name in _PARAMETERS.get(kind, ()) if d.flag()}
    return Case(lambda: [d.floats(*d.shape(2), low=low, high=high)], attributes)


@case("Mod", "BitShift")
def integer_pair(kind, d):
    dtype = d.pick(np.uint8, np.uint32, np.uint64, *[np.int8, np.int64] * (kind == "Mod" or d.opset >= 28))
    attributes = {"fmod": d.flag()} if kind == "Mod" else {"direction": d.pick("LEFT", "RIGHT")}

    def inputs():
        shape, low = d.shape(2), -100 * (np.dtype(dtype).kind == "i")
        divisors = d.integers(low // 10, 70, shape[1], dtype=dtype)
        return [d.integers(low, 100, *shape, dtype=dtype), divisors | 1 if kind == "Mod" else divisors]

    return Case(inputs, attributes, BOTH if kind == "Mod" else (REFERENCE,))


@case("Clip")
def clip(_, d):
    bounds = {name: d.real(-1, 1) for name in ("min", "max") if d.flag()}
    if d.opset < 11:
        return Case(
            lambda: [d.floats(*d.shape(2))], dict(zip(sorted(bounds)[::-1], sorted(bounds.values()), strict=True))
        )
    return Case(lambda: [d.floats(*d.shape(2)), *(d.floats() if name in bounds else None for name in ("min", "max"))])


# Products and windows.


@case("Einsum")
def einsum(_, d):
    terms = ["".join(d.rng.choice(list("abcD"), d.between(0, 3))) for _ in range(d.between(1, 3))]
    letters, dots = sorted(set("".join(terms))), d.pick("", "...")
    result = d.pick("", "->" + dots + "".join(d.rng.permutation(letters)[: d.between(0, len(letters))]))
    equation, batches = ", ".join(dots + term for term in terms) + result, [d.flag() for _ in terms]

    def inputs():
        sizes = dict(zip("abcD.", d.shape(5), strict=True))
        return [
            d.floats(*[sizes["."] if batch else 1] * bool(dots), *map(sizes.get, term))
            for term, batch in zip(terms, batches, strict=True)
        ]

    return Case(inputs, {"equation": equation}, (REFERENCE,), tolerance=1e-4)


def geometry(d, rank, dilates=True, automatic=True):
    kernel = d.between(1, 3, rank)
    attributes = {"kernel_shape": kernel, "strides": d.between(1, 3, rank)}
    if automatic and not d.between(0, 2):
        strides = [min(pair) for pair in zip(attributes["strides"], kernel, strict=True)]
        return attributes | {"auto_pad": d.pick("SAME_UPPER", "SAME_LOWER", "VALID"), "strides": strides}
    pads = [d.between(0, size - 1) for size in kernel * 2]
    return attributes | {"pads": pads} | ({"dilations": d.between(1, 2, rank)} if dilates else {})


@case("Conv", "ConvTranspose")
def convolution(kind, d):
    rank, (groups, depth, filters), has_bias = d.between(1, 3), d.between(1, 3, 3), d.flag()
    attributes = geometry(d, rank) | {"group": groups}
    if kind == "ConvTranspose" and "pads" in attributes:
        attributes["output_padding"] = [d.between(0, stride - 1) for stride in attributes["strides"]]
    leading = (groups * filters, depth) if kind == "Conv" else (groups * depth, filters)
    kernel = attributes.pop("kernel_shape") if d.flag() else attributes["kernel_shape"]

    def inputs():
        x = d.floats(d.between(2, 4), groups * depth, *d.shape(rank, 5, 9))
        return [x, d.floats(*leading, *kernel), d.floats(groups * filters) if has_bias else None]

    # The reference mishandles groups when it transposes.
    return Case(inputs, attributes, (RUNTIME,), stored=d.some(1, 2), tolerance=1e-4)


@case("MaxPool", "AveragePool", "LpPool")
def pool(kind, d):
    rank = d.between(1, 3)
    attributes = geometry(d, rank, d.opset >= {"MaxPool": 10, "AveragePool": 19, "LpPool": 18}[kind])
    attributes |= d.since(18 if kind == "LpPool" else 10, ceil_mode=d.flag() and "pads" in attributes)
    attributes |= {
        "MaxPool": d.since(8, storage_order=d.flag()),
        "AveragePool": {"count_include_pad": d.flag()},
        "LpPool": {"p": d.between(1, 3)},
    }[kind]
    outputs = 1 + (kind == "MaxPool" and d.opset >= 8 and d.flag())
    # The reference misplaces windows that are padded unevenly.
    return Case(lambda: [d.floats(*d.shape(2, 2, 3), *d.shape(rank, 5, 9))], attributes, (RUNTIME,), outputs)


@case("GlobalLpPool")
def global_lp_pool(_, d):
    rank, order = d.between(3, 5), d.between(1, 3)

    def norm(x):
        return [(abs(x) ** order).sum(tuple(range(2, rank)), keepdims=True) ** (1 / order)]

    return Case(lambda: [d.floats(*d.shape(rank))], {"p": order}, (RUNTIME, norm))


@case("MaxUnpool")
def max_unpool(_, d):
    rank, has_shape = d.between(1, 3), d.flag()
    attributes = {"kernel_shape": [3] * rank, "strides": d.between(2, 3, rank), "pads": d.between(0, 1, 2 * rank)}

    def inputs():
        x = d.floats(*d.shape(rank + 2, 2, 4))
        shape = int64([*x.shape[:2], *(3 * size + 1 for size in x.shape[2:])])
        return [x, d.rng.permutation(x.size).reshape(x.shape), shape if has_shape else None]

    return Case(inputs, attributes)


@case("Col2Im")
def col2im(_, d):
    rank = d.between(2, 3)
    attributes = geometry(d, rank, automatic=False)
    block = attributes.pop("kernel_shape")

    def inputs():
        image = d.shape(rank, 5, 8)
        columns = d.floats(d.between(2, 3), 2 * math.prod(block), math.prod(windows(image, block, **attributes)))
        return [columns, int64(image), int64(block)]

    # ONNX Runtime gets some dilated volumes wrong.
    return Case(inputs, attributes, BOTH if rank == 2 else (REFERENCE,), stored=d.some(2))


def windows(image, kernel_shape, strides, pads, dilations):
    room = int64(image) + int64(pads).reshape(2, -1).sum(0) - (int64(kernel_shape) - 1) * dilations - 1
    return (room // strides + 1).tolist()


@case("DeformConv")
def deform_conv(_, d):
    attributes, (groups, offset_groups), has_mask = geometry(d, 2, automatic=False), d.between(1, 2, 2), d.flag()
    kernel = attributes["kernel_shape"]

    def inputs():
        x = d.floats(d.between(2, 3), 4, *d.shape(2, 5, 7))
        taps, spatial = offset_groups * math.prod(kernel), windows(x.shape[2:], **attributes)
        mask = d.floats(len(x), taps, *spatial) if has_mask else None
        return [x, d.floats(2, 4 // groups, *kernel), d.floats(len(x), 2 * taps, *spatial), d.floats(2), mask]

    named = attributes | {"group": groups, "offset_group": offset_groups}
    return Case(inputs, named, (RUNTIME,), stored=d.some(1), tolerance=1e-4)


# Sampling.

_TRANSFORMS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize")


@case("Resize", "Upsample")
def resize(kind, d):
    # These are exact in binary, so that the oracles' ties are true ones.
    choices = (1, 1.25, 1.5, 2, 3, *[0.5, 0.75, 0.375] * (kind == "Resize"))

    def image():
        return d.floats(*d.shape(2, 2, 3), *d.shape(2, 4, 9))

    def scales():
        return np.float32([1, 1, d.pick(*choices), d.pick(*choices[3:])])

    if kind == "Upsample" or d.opset < 11:
        d.opset, mode = min(d.opset, 9 + (kind == "Resize")), {"mode": d.pick("nearest", "linear")}
        if d.opset < 9:
            return Case(lambda: [image()], mode | {"scales": scales().tolist()}, (RUNTIME,))
        return Case(lambda: [image(), scales()], mode, (RUNTIME,), stored=d.some(1))

    mode, transform = (
        d.pick("nearest", "linear", "cubic"),
        d.pick(*_TRANSFORMS, *["half_pixel_symmetric"] * (d.opset > 18)),
    )
    by_sizes, has_axes = d.flag(), d.opset >= 18 and d.flag()
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": transform,
        "nearest_mode": d.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        "cubic_coeff_a": d.pick(-0.5, -0.75),
        "exclude_outside": d.flag() * (mode == "cubic"),
        "extrapolation_value": 9.0,
        **d.since(18, antialias=d.flag() * (mode != "nearest")),
    }
    if has_axes:
        policy = d.pick("stretch", "not_larger", "not_smaller") if by_sizes else "stretch"
        attributes |= {"axes": [-1, 2], "keep_aspect_ratio_policy": policy}

    def inputs():
        x, first, nothing = image(), 2 * has_axes, np.float32([]) if d.opset < 13 else None
        ends = np.float32([[0, 0, *d.floats(2, low=-0.2, high=0.4)], [1, 1, *d.floats(2, low=0.6, high=1.2)]])
        roi = ends[:, first:].ravel() if transform == "tf_crop_and_resize" else nothing
        sizes = int64([*x.shape[:2], *d.shape(2, 1, 12)])
        return [x, roi, nothing, sizes[first:]] if by_sizes else [x, roi, scales()[first:]]

    # ONNX Runtime refuses sizes of an undeclared length, and does not crop an axis whose scale is 1.
    is_beyond_runtime = by_sizes or transform == "tf_crop_and_resize"
    return Case(inputs, attributes, (REFERENCE,) if is_beyond_runtime else BOTH, stored=d.some(1, 2))


@case("GridSample")
def grid_sample(_, d):
    mode = d.pick("nearest", "linear", "cubic")
    rank = d.between(2, 3) if d.opset >= 20 and mode != "cubic" else 2
    attributes = {
        "mode": "bi" * (d.opset < 20 and mode != "nearest") + mode,
        "padding_mode": d.pick("zeros", "border", "reflection"),
        "align_corners": d.flag(),
    }

    def inputs():
        x = d.floats(*d.shape(rank + 2, 2, 5))
        return [x, d.floats(len(x), *d.shape(rank, 2, 4), rank, low=-2.5, high=2.5)]

    return Case(inputs, attributes, (RUNTIME,))


@case("AffineGrid")
def affine_grid(_, d):
    rank = d.between(2, 3)

    def inputs():
        size = d.shape(rank + 2)
        return [d.floats(size[0], rank, rank + 1), int64(size)]

    return Case(inputs, {"align_corners": d.flag()})


@case("RoiAlign", "MaxRoiPool")
def regions(kind, d):
    bins, attributes = d.between(1, 3, 2), {"spatial_scale": d.pick(1.0, 0.5)}

    def inputs():
        x, count = d.floats(2, 3, *d.shape(2, 5, 9)), d.between(2, 5)
        corners, owners = d.floats(count, 2, low=-2, high=8), d.integers(0, 1, count)
        boxes = np.hstack([corners, corners + d.floats(count, 2, low=0, high=9)])
        return [x, boxes, owners] if kind == "RoiAlign" else [x, np.float32(np.hstack([owners[:, None], boxes]))]

    if kind == "MaxRoiPool":
        return Case(inputs, attributes | {"pooled_shape": bins}, (RUNTIME,))
    attributes |= {"output_height": bins[0], "output_width": bins[1], "sampling_ratio": d.between(0, 2)}
    attributes |= d.since(16, coordinate_transformation_mode=d.pick("half_pixel", "output_half_pixel"))
    # The reference shifts by half a pixel before opset 16 too.
    return Case(inputs, attributes | {"mode": d.pick("avg", "max")}, BOTH if d.opset >= 16 else (RUNTIME,))


# Normalisation and losses.


@case("Softmax", "LogSoftmax", "Hardmax")
def softmax(_, d):
    attributes = {"axis": d.axis(3)} if d.flag() else {}
    # The reference never flattens from the axis on, as opsets before 13 do.
    return Case(lambda: [d.floats(*d.shape(3))], attributes, BOTH if d.opset >= 13 else (RUNTIME,))


@case("BatchNormalization")
def batch_normalization(_, d):
    rank, trains = d.between(2, 4), d.opset >= 14 and d.flag()

    def inputs():
        x = d.floats(*d.shape(rank))
        return [x, *d.floats(3, x.shape[1]), d.floats(x.shape[1], low=0.1)]

    attributes = {"epsilon": 0.01, "momentum": d.real(0, 1), **d.since(14, training_mode=int(trains))}
    return Case(inputs, attributes, BOTH if d.opset >= 14 else (RUNTIME,), 1 + 2 * trains)


@case("InstanceNormalization", "GroupNormalization")
def group_normalization(kind, d):
    rank, groups = d.between(3, 5), d.between(1, 3)

    def inputs():
        x = d.floats(d.between(2, 4), groups * d.between(2, 4), *d.shape(rank - 2))
        return [x, *d.floats(2, groups if kind == "GroupNormalization" and d.opset < 21 else x.shape[1])]

    return Case(inputs, {"epsilon": 0.01} | ({"num_groups": groups} if kind == "GroupNormalization" else {}))


@case("LayerNormalization")
def layer_normalization(_, d):
    axis = d.axis(3)

    def inputs():
        x = d.floats(*d.shape(3))
        return [x, *d.floats(2, *x.shape[axis:])]

    return Case(inputs, {"axis": axis, "epsilon": 0.01}, outputs=3)


@case("MeanVarianceNormalization", "LpNormalization", "LRN")
def other_normalization(kind, d):
    attributes = {
        "MeanVarianceNormalization": {"axes": d.pick([0, 2, 3], [2, 3], [1, 2, 3])},
        "LpNormalization": {"axis": d.axis(4), "p": d.between(1, 2)},
        "LRN": {"size": d.pick(1, 3, 5), "alpha": d.real(0, 1), "beta": d.real(0.2, 1), "bias": d.real(1, 2)},
    }[kind]
    return Case(lambda: [d.floats(*d.shape(4, 3, 5))], attributes, tolerance=1e-4)


@case("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss(kind, d):
    rank, is_weighted, ignored = d.between(2, 4), d.flag(), d.pick(None, 1, -100)
    attributes = {"reduction": d.pick("none", "sum", "mean")} | ({} if ignored is None else {"ignore_index": ignored})

    def inputs():
        x = d.floats(*d.shape(rank))
        labels = d.integers(0, x.shape[1] - 1, len(x), *x.shape[2:])
        labels.flat[:2] = 0, ignored or 0
        return [x, labels, d.floats(x.shape[1], low=0.1) if is_weighted else None]

    return Case(inputs, attributes, outputs=1 + (kind.startswith("Softmax") and d.flag()))


_ACTIVATIONS = {"Sigmoid": 0, "Tanh": 0, "Relu": 0, "Softsign": 0, "Softplus": 0, "LeakyRelu": 1, "Elu": 1}
_ACTIVATIONS |= {"ThresholdedRelu": 1, "Affine": 2, "ScaledTanh": 2, "HardSigmoid": 2}


@case("RNN", "GRU", "LSTM")
def recurrent(kind, d):
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[kind]
    direction, hidden = d.pick("forward", "reverse", "bidirectional"), d.between(2, 5)
    ways, given = 1 + (direction == "bidirectional"), d.some(3, 4, 5, 6, 7)
    names = [d.pick(*_ACTIVATIONS) for _ in range(functions * ways)]
    attributes = {"direction": direction, "hidden_size": hidden, "activations": names, "clip": d.pick(None, 0.7)}
    for at, parameter in enumerate(("activation_alpha", "activation_beta")):
        # ONNX Runtime's RNN takes one for each activation, whether it has a use for it or not.
        attributes[parameter] = [d.real(0.1, 0.9)] * sum(
            kind == "RNN" or _ACTIVATIONS[name] > at for name in names
        ) or None
    attributes |= {"RNN": {}, "GRU": {"linear_before_reset": d.flag()}, "LSTM": {"input_forget": d.flag()}}[kind]

    def inputs():
        steps, batch = d.shape(2, 2, 4)
        weights = [d.floats(ways, gates * hidden, width) / 4 for width in (3, hidden)]
        lengths, (state, memory) = d.integers(1, steps, batch, dtype=np.int32), d.floats(2, ways, batch, hidden) / 2
        optional = [d.floats(ways, 2 * gates * hidden) / 4, lengths, state, memory, d.floats(ways, 3 * hidden) / 4]
        chosen = [value if at in given else None for at, value in enumerate(optional, 3)]
        return [d.floats(steps, batch, 3), *weights, *chosen[: 5 if kind == "LSTM" else 3]]

    return Case(inputs, attributes, (RUNTIME,), 2 + (kind == "LSTM"), d.some(1, 2), 2e-4)


# Signals.


@case("DFT")
def dft(_, d):
    axis, inverse, onesided, has_length = d.pick(0, 1, -2, -3), d.flag(), d.flag(), d.flag()
    parts = 1 + (inverse if onesided else d.flag())

    def inputs():
        length = int64(d.between(1, 40)) if has_length else None
        return [d.floats(*d.shape(3, 2, 14), parts), length, *[int64(axis)] * (d.opset >= 20)]

    attributes = {"inverse": inverse, "onesided": onesided} | ({"axis": axis} if d.opset < 20 else {})
    return Case(inputs, attributes, (REFERENCE,), stored=d.some(1, 2))


@case("STFT")
def stft(_, d):
    length, onesided, has_window = d.between(3, 40), d.flag(), d.flag()
    parts, has_length = 1 if onesided else d.between(1, 2), not has_window or d.flag()

    def inputs():
        signal, window = d.floats(d.between(2, 3), d.between(50, 90), parts), d.floats(length) if has_window else None
        return [signal, int64(d.between(2, 9)), window, int64(length) if has_length else None]

    return Case(inputs, {"onesided": onesided}, (REFERENCE,), stored=d.some(1, 2, 3), tolerance=1e-4)


@case("HannWindow", "HammingWindow", "BlackmanWindow")
def window(_, d):
    return Case(lambda: [int64(d.between(2, 40))], {"periodic": d.flag()})


@case("MelWeightMatrix")
def mel_weight_matrix(_, d):
    def inputs():
        counts = d.between(2, 20), d.between(16, 200), 16000
        return [*map(int64, counts), d.floats(low=0, high=300), d.floats(low=3000, high=7000)]

    return Case(inputs)


# Reductions and selections.


@case(*(f"Reduce{name}" for name in "Sum Prod Max Min Mean SumSquare L1 L2 LogSum LogSumExp".split()))  # noqa: SIM905
def reduction(kind, d):
    axes, attributes = d.pick(None, d.axes(3)), {"keepdims": d.flag()}
    if d.opset < (13 if kind == "ReduceSum" else 18):
        return Case(lambda: [d.floats(*d.shape(3, 2, 4), low=0.1)], attributes | {"axes": axes})
    attributes["noop_with_empty_axes"] = d.flag()
    return Case(lambda: [d.floats(*d.shape(3, 2, 4), low=0.1), axes and int64(axes)], attributes, stored=d.some(1))


@case("ArgMax", "ArgMin")
def arg_extreme(_, d):
    attributes = {"axis": d.axis(3), "keepdims": d.flag(), **d.since(12, select_last_index=d.flag())}
    return Case(lambda: [d.floats(*d.shape(3)).round()], attributes)


@case("CumSum", "CumProd", "LogCumSumExp")
def cumulative(kind, d):
    axis = d.axis(3)
    if kind == "LogCumSumExp":
        return Case(
            lambda: [d.floats(*d.shape(3)) * 100], {"axis": axis}, (lambda x: [np.logaddexp.accumulate(x, axis)],)
        )
    return Case(lambda: [d.floats(*d.shape(3)), int64(axis)], {"exclusive": d.flag(), "reverse": d.flag()})


@case("TopK")
def top_k(_, d):
    attributes = {"axis": d.axis(3), **d.since(11, largest=d.flag())} | ({"k": 2} if d.opset < 10 else {})
    return Case(
        lambda: [d.floats(*d.shape(3, 4)), *[int64([d.between(1, 4)])] * (d.opset >= 10)], attributes, outputs=2
    )


@case("Det")
def det(_, d):
    rank = d.between(0, 2)
    return Case(lambda: [d.floats(*d.shape(rank), *[d.between(2, 7)] * 2)], tolerance=1e-4)


@case("Compress")
def compress(_, d):
    return Case(lambda: [d.floats(*d.shape(3, 5)), d.floats(d.between(2, 5)) > 0], {"axis": d.pick(None, d.axis(3))})


@case("Unique")
def unique(_, d):
    attributes = {"axis": d.pick(None, 0, -3, d.axis(3)), "sorted": d.flag()}
    return Case(lambda: [np.float32(d.integers(0, 1, d.between(5, 40), *d.shape(2, 1, 3)))], attributes, (RUNTIME,), 4)


# Movement.


@case("Trilu", "EyeLike")
def diagonals(kind, d):
    if kind == "EyeLike":
        return Case(lambda: [d.floats(*d.shape(2))], {"k": d.between(-3, 3), "dtype": d.pick(None, 7, 11)})
    return Case(lambda: [d.floats(*d.shape(3)), d.integers(-8, 8)], {"upper": d.flag()}, stored=d.some(1))


@case("OneHot")
def one_hot(_, d):
    dtype, low = d.pick(np.int64, np.float32), -9 * (d.opset >= 11)

    def inputs():
        return [d.integers(low, 9, *d.shape(2), dtype=dtype), d.integers(2, 7, dtype=dtype), d.floats(2)]

    return Case(inputs, {"axis": d.axis(3)}, stored=d.some(1))


@case("DepthToSpace", "SpaceToDepth")
def blocks(kind, d):
    size = d.between(1, 3)
    factors, since = ([1, size * size, 1, 1], 11) if kind == "DepthToSpace" else ([1, 1, size, size], 28)
    attributes = {"blocksize": size, **d.since(since, mode=d.pick("DCR", "CRD"))}
    return Case(lambda: [d.floats(*int64(d.shape(4, 2, 4)) * factors)], attributes)


@case("ReverseSequence")
def reverse_sequence(_, d):
    batch = d.flag()

    def inputs():
        x = d.floats(*d.shape(3))
        return [x, d.integers(1, x.shape[1 - batch], x.shape[batch])]

    return Case(inputs, {"batch_axis": batch, "time_axis": 1 - batch})


@case("CenterCropPad")
def center_crop_pad(_, d):
    axes = d.pick(None, d.axes(3))
    return Case(lambda: [d.floats(*d.shape(3)), int64(d.shape(len(axes or "xyz")))], {"axes": axes}, stored=d.some(1))


@case("Pad")
def pad(_, d):
    mode, axes = d.pick("constant", "edge", "reflect", *["wrap"] * (d.opset >= 19)), d.opset >= 18 and d.axes(3)
    if d.opset < 11:
        return Case(lambda: [d.floats(*d.shape(3, 4))], {"mode": mode, "pads": d.between(0, 3, 6), "value": 1.5})

    def inputs():
        pads = d.integers(-(mode == "constant"), 3, 2 * len(axes or "xyz"))
        return [d.floats(*d.shape(3, 4)), pads, d.floats(), *[int64(axes)] * bool(axes)]

    return Case(inputs, {"mode": mode}, stored=d.some(1, 2))


@case("Slice")
def slice_(_, d):
    axes = d.axes(3)
    steps = [d.pick(1, 2, -1, -3) for _ in axes]

    def bounds():
        return [d.pick(d.between(-9, 9), d.between(-9, 9), 2**62, -(2**63)) for _ in axes]

    if d.opset < 10:
        return Case(lambda: [d.floats(*d.shape(3))], {"axes": axes, "starts": bounds(), "ends": bounds()})
    # The reference follows NumPy where a backward slice starts before the first element.
    return Case(
        lambda: [d.floats(*d.shape(3)), *map(int64, (bounds(), bounds(), axes, steps))],
        oracles=(RUNTIME,),
        stored=d.some(1, 2, 3, 4),
    )


@case("Split")
def split(_, d):
    axis, sizes = d.axis(2), d.pick(None, d.between(0, 4, 3))
    attributes = {
        "axis": axis,
        "split": sizes if d.opset < 13 else None,
        **d.since(18, num_outputs=None if sizes else 3),
    }

    def inputs():
        shape = d.shape(2)
        shape[axis] = sum(sizes) if sizes else 3 * shape[axis] - (d.opset >= 18) * d.flag()
        return [d.floats(*shape), *[sizes and int64(sizes)] * (d.opset >= 13)]

    return Case(inputs, attributes, outputs=3, stored=d.some(1))


@case("Squeeze", "Unsqueeze")
def squeeze(kind, d):
    axes = d.axes(4)

    def inputs():
        x = d.floats(*d.shape(4 - len(axes)))
        return [np.expand_dims(x, axes) if kind == "Squeeze" else x, *[int64(axes)] * (d.opset >= 13)]

    # Before opset 13, the reference applies the axes one after another.
    return Case(inputs, {"axes": axes} if d.opset < 13 else {}, BOTH if d.opset >= 13 else (RUNTIME,))


@case("Gather", "GatherElements", "Scatter", "ScatterElements")
def along_axis(kind, d):
    d.opset = min(d.opset, 10) if kind == "Scatter" else d.opset
    axis, attributes = d.axis(3), {}
    if kind == "ScatterElements":
        attributes = d.since(16, reduction=d.pick("none", "add", "mul", *["max", "min"] * (d.opset >= 18)))

    def inputs():
        x = d.floats(*d.shape(3, 4))
        indices = d.integers(-x.shape[axis] * (d.opset >= 11), x.shape[axis] - 1, *d.shape(3, 2, 4))
        return [x, indices, *[d.floats(*indices.shape)] * kind.startswith("Scatter")]

    # The reference wants indices as large as the data along the other axes.
    return Case(inputs, attributes | {"axis": axis}, (RUNTIME,))


@case("GatherND", "ScatterND")
def by_coordinates(kind, d):
    depth, batch = d.between(1, 2), kind == "GatherND" and d.opset >= 12 and d.flag()

    def inputs():
        x = d.floats(*d.shape(3, 3))
        indices = d.integers(-3, 2, len(x), 2, depth)
        return [x, indices, *[d.floats(len(x), 2, *x.shape[depth:])] * (kind == "ScatterND")]

    scattering = d.since(16, reduction=d.pick("none", "add", "mul", *["max", "min"] * (d.opset >= 18)))
    return Case(inputs, scattering if kind == "ScatterND" else d.since(12, batch_dims=int(batch)))
