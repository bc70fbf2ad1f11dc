"""The operator workloads. A peer is ONNX nodes from the inputs a, b, c... to y, or else a PyTorch function."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import directrix.directml as dml

F32, RELU, LINEAR = dml.TensorDataType.FLOAT32, dml.ActivationReluDesc(), dml.InterpolationMode.LINEAR
SAME = {"start_padding": [1, 1], "end_padding": [1, 1]}
GENERATOR = np.random.default_rng(0)


class Weights(np.ndarray):
    """An input that is OWNED_BY_DML for us, and an initializer for the peers."""


@dataclass
class Case:
    inputs: list[np.ndarray]
    # Without one, we run the peer's ONNX graph through `Model.run`.
    directml: Callable[..., Any] | None
    peer: str | Callable[..., Any]
    operations: int = 0
    is_comparable: bool = True
    # How many outputs are written over the first inputs, as the peer's are. `directml` is then a desc.
    in_place: int = 0


def floats(*shape: int) -> np.ndarray:
    return GENERATOR.standard_normal(shape, np.float32)


def weights(*shape: int) -> np.ndarray:
    return (floats(*shape) / np.float32(np.prod(shape[1:]) ** 0.5)).view(Weights)


def integers(limit: int, dtype: type, *shape: int) -> np.ndarray:
    return GENERATOR.integers(0, limit, shape).astype(dtype)


def image(side: int, channels: int = 64) -> np.ndarray:
    return floats(1, channels, max(side // 8, 4), max(side // 8, 4))


def ints(name: str, *values: int) -> str:
    return f"{name} = Constant<value_ints = {list(values)}>()"


def matrix(directml: Callable[..., Any], peer: str, count: int = 1) -> Callable[[int], Case]:
    return lambda n: Case([floats(n, n) for _ in range(count)], directml, peer)


def convolution(x: np.ndarray, filters: int, taps: int, groups: int = 1, stride: int = 1, dilation: int = 1) -> Case:
    """Padded to keep its size, and followed by a ReLU. DirectML takes a sound as a picture of one row."""
    spatial = x.ndim - 2
    w = weights(filters, x.shape[1] // groups, *(1 if size == 1 else taps for size in x.shape[2:]))
    pads, strides, dilations = [size // 2 * dilation for size in w.shape[2:]], [stride] * spatial, [dilation] * spatial

    def build(a: Any, b: Any) -> Any:
        padding = {"start_padding": pads, "end_padding": pads}
        return dml.convolution(
            a, b, strides=strides, dilations=dilations, **padding, group_count=groups, fused_activation=RELU
        )

    settings = f"pads = {pads * 2}, strides = {strides}, dilations = {dilations}, group = {groups}"
    return Case([x, w], build, f"c = Conv<{settings}>(a, b) y = Relu(c)", 2 * x[0, 0].size * w.size // stride**spatial)


def integer_convolution(n: int) -> Case:
    x, w = integers(256, np.uint8, *image(n).shape), integers(64, np.int8, 64, 64, 3, 3).view(Weights)
    peer = "y = ConvInteger<pads = [1, 1, 1, 1]>(a, b)"
    return Case([x, w], lambda a, b: dml.convolution_integer(a, None, b, **SAME), peer, x.size * w[0].size // 2)


def transposed_convolution(n: int) -> Case:
    x, w = image(n), weights(64, 32, 4, 4)
    peer = "y = ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1]>(a, b)"
    return Case(
        [x, w], lambda a, b: dml.convolution(a, b, direction=1, strides=[2, 2], **SAME), peer, 2 * x.size * w[0].size
    )


def recurrent(n: int, operator: str, gates: int) -> Case:
    """As an ONNX model, since DirectML may not keep a recurrent layer's weights as the peers do."""
    hidden, steps = max(n // 4, 4), max(n // 16, 2)
    inputs = [floats(steps, 4, hidden), *(weights(1, gates * hidden, hidden) for _ in range(2))]
    return Case(inputs, None, f"y = {operator}<hidden_size = {hidden}>(a, b, c)", steps * 16 * gates * hidden**2)


def perceptron(n: int) -> Case:
    x, layers = floats(max(n // 8, 1), 100), [weights(100, 64), weights(64, 32), weights(32, 10)]
    peer = "e = MatMul(a, b) f = Relu(e) g = MatMul(f, c) h = Tanh(g) i = MatMul(h, d) y = Softmax(i)"
    return Case([x, *layers], None, peer, 2 * len(x) * sum(layer.size for layer in layers))


def digit_network(n: int) -> Case:
    x, layers = floats(max(n // 16, 1), 1, 28, 28), [weights(8, 1, 5, 5), weights(16, 8, 5, 5), weights(256, 10)]
    peer = """
        e = Conv<pads = [2, 2, 2, 2]>(a, b) f = Relu(e) g = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(f)
        h = Conv<pads = [2, 2, 2, 2]>(g, c) i = Relu(h) j = MaxPool<kernel_shape = [3, 3], strides = [3, 3]>(i)
        k = Flatten(j) y = MatMul(k, d)"""
    return Case([x, *layers], None, peer, 2 * len(x) * (784 * layers[0].size + 196 * layers[1].size))


def roi_align(n: int) -> Case:
    x, count = image(n), max(n // 8, 1)
    corners = np.sort(GENERATOR.random((count, 2, 2), np.float32) * x.shape[2], 1).reshape(count, 4)

    def build(*tensors: Any) -> Any:
        return dml.roi_align(
            *tensors, minimum_samples_per_output=2, maximum_samples_per_output=2, output_sizes=[count, 64, 7, 7]
        )

    return Case(
        [x, corners, np.zeros(count, np.uint32)],
        build,
        "y = RoiAlign<output_height = 7, output_width = 7, sampling_ratio = 2>(a, b, c)",
    )


def attention(n: int) -> Case:
    length = max(n // 2, 2)

    def peer(*tensors: Any) -> Any:
        heads = (x.view(1, length, 8, 64).transpose(1, 2) for x in tensors)
        return torch.nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).contiguous()

    inputs = [floats(1, length, 512) for _ in range(3)]
    return Case(
        inputs, lambda *x: dml.multihead_attention(*x, scale=0.125, head_count=8).output, peer, 2048 * length**2
    )


def pooling_gradient(n: int) -> Case:
    x = image(n)

    def peer(x: Any, gradient: Any) -> Any:
        _, indices = torch.nn.functional.max_pool2d(x, 2, return_indices=True)
        return torch.ops.aten.max_pool2d_with_indices_backward(
            gradient, x, [2, 2], [2, 2], [0, 0], [1, 1], False, indices
        )

    return Case(
        [x, floats(1, 64, x.shape[2] // 2, x.shape[3] // 2)],
        lambda a, b: dml.max_pooling_grad(a, b, [2, 2], [2, 2]),
        peer,
    )


def normalization_gradient(n: int) -> Case:
    def peer(x: Any, gradient: Any, mean: Any, variance: Any, scale: Any) -> Any:
        statistics = (mean.view(-1), (variance.view(-1) + 1e-5).rsqrt())
        return torch.ops.aten.native_batch_norm_backward(
            gradient, x, scale.view(-1), None, None, *statistics, True, 1e-5, [True] * 3
        )[0]

    inputs = [image(n), image(n), *(abs(floats(1, 64, 1, 1)) + 1 for _ in range(3))]
    return Case(inputs, dml.batch_normalization_training_grad, peer)


def adam(n: int) -> Case:
    def peer(x: Any, first: Any, second: Any, gradient: Any, step: Any) -> Any:
        settings = {
            "lr": 1e-3,
            "beta1": 0.9,
            "beta2": 0.999,
            "weight_decay": 0,
            "eps": 1e-8,
            "amsgrad": False,
            "maximize": False,
        }
        torch._fused_adam_([x], [gradient], [first], [second], [], [step.float()], **settings)
        return x

    inputs = [*(abs(floats(n, n)) + 1 for _ in range(4)), np.uint32([5])]
    return Case(inputs, dml.AdamOptimizerDesc, peer, in_place=3)


CASES: dict[str, Callable[[int], Case]] = {
    "relu": matrix(dml.activation_relu, "y = Relu(a)"),
    "chain": matrix(
        lambda a, b: dml.max(dml.abs(a * b + a) - b, a),
        "c = Mul(a, b) d = Add(c, a) e = Abs(d) f = Sub(e, b) y = Max(f, a)",
        2,
    ),
    "sigmoid": matrix(dml.activation_sigmoid, "y = Sigmoid(a)"),
    "gelu": matrix(
        dml.activation_gelu,
        """h = Constant<value_float = 0.5>() r = Constant<value_float = 1.4142135>() o = Constant<value_float = 1.0>()
        s = Div(a, r) e = Erf(s) p = Add(e, o) m = Mul(a, p) y = Mul(m, h)""",
    ),
    "logarithm": lambda n: Case([abs(floats(n, n))], dml.log, "y = Log(a)"),
    "sine": matrix(dml.sin, "y = Sin(a)"),
    "broadcast": lambda n: Case(
        [floats(n, n), floats(n, 1)], lambda a, b: a + dml.reinterpret(b, F32, [n, n], [1, 0]), "y = Add(a, b)"
    ),
    "strided": lambda n: Case(
        [floats(n, 2 * n)],
        lambda a: dml.abs(dml.reinterpret(a, F32, [n, n], [2 * n, 2])),
        f"{ints('s', 0)} {ints('e', 2 * n)} {ints('k', 1)} {ints('t', 2)} c = Slice(a, s, e, k, t) y = Abs(c)",
    ),
    "cast": matrix(lambda a: dml.cast(a, output_type=dml.FLOAT16), "y = Cast<to = 10>(a)"),
    "transpose": matrix(
        lambda a: dml.identity(dml.reinterpret(a, F32, a.desc.sizes, [1, a.desc.sizes[1]])), "y = Transpose(a)"
    ),
    "join": matrix(lambda a, b: dml.join([a, b], 1), "y = Concat<axis = 1>(a, b)", 2),
    "padding": matrix(
        lambda a: dml.padding(a, dml.REFLECTION, 0, [3, 3], [3, 3]),
        f'{ints("p", 3, 3, 3, 3)} y = Pad<mode = "reflect">(a, p)',
    ),
    "sum-rows": matrix(lambda a: dml.reduce(a, dml.ReduceFunction.SUM, [1]), f"{ints('k', 1)} y = ReduceSum(a, k)"),
    "sum-columns": matrix(lambda a: dml.reduce(a, dml.ReduceFunction.SUM, [0]), f"{ints('k', 0)} y = ReduceSum(a, k)"),
    "argmax": matrix(lambda a: dml.argmax(a, [1]), "y = ArgMax<axis = 1>(a)"),
    "softmax-rows": matrix(lambda a: dml.activation_softmax1(a, [1]), "y = Softmax<axis = 1>(a)"),
    "softmax-columns": matrix(lambda a: dml.activation_softmax1(a, [0]), "y = Softmax<axis = 0>(a)"),
    "layer-norm": lambda n: Case(
        [floats(n, n), weights(1, n)],
        lambda a, b: dml.mean_variance_normalization(a, b, axes=[1]),
        "y = LayerNormalization(a, b)",
    ),
    "cumulative-sum": matrix(
        lambda a: dml.cumulative_summation(a, 1), "k = Constant<value_int = 1>() y = CumSum(a, k)"
    ),
    "top-5": matrix(lambda a: dml.top_k(a, 1, 5).value, f"{ints('k', 5)} y, z = TopK(a, k)"),
    "gather": lambda n: Case(
        [floats(n, n), integers(n, np.uint32, 1, n)], lambda a, b: dml.gather(a, b, 0, 1), "y = Gather(a, b)"
    ),
    "scatter": lambda n: Case(
        [floats(n, n), floats(n, n).argsort(1).astype(np.uint32), floats(n, n)],
        lambda *x: dml.scatter(*x, 1),
        "y = ScatterElements<axis = 1>(a, b, c)",
    ),
    "max-pooling": lambda n: Case(
        [image(n)],
        lambda a: dml.max_pooling(a, [3, 3], [2, 2], **SAME).values,
        "y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(a)",
    ),
    "average-pooling": lambda n: Case(
        [image(n)],
        lambda a: dml.average_pooling(a, [1, 1], [3, 3], [1, 1], [1, 1], False),
        "y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(a)",
    ),
    "upsampling": lambda n: Case(
        [image(n, 16)],
        lambda a: dml.up_sample_2d(a, dml.Size2D(2, 2), LINEAR),
        's = Constant<value_floats = [1.0, 1.0, 2.0, 2.0]>() y = Resize<mode = "linear">(a, , s)',
    ),
    "roi-align": roi_align,
    "gemm": lambda n: Case(
        [floats(n, n), floats(n, n)],
        lambda a, b: dml.gemm(a, b, fused_activation=RELU),
        "c = MatMul(a, b) y = Relu(c)",
        2 * n**3,
    ),
    "gemm-one-row": lambda n: Case([floats(1, n), weights(n, n)], dml.gemm, "y = MatMul(a, b)", 2 * n**2),
    "gemm-skinny": lambda n: Case([floats(4 * n, n), weights(n, 12)], dml.gemm, "y = MatMul(a, b)", 96 * n**2),
    "gemm-batched": lambda n: Case(
        [floats(1, n, 32, 32), floats(1, n, 32, 32)], dml.gemm, "y = MatMul(a, b)", 2 * n * 32**3
    ),
    "gemm-int8": lambda n: Case(
        [integers(256, np.uint8, n, n), integers(64, np.int8, n, n).view(Weights)],
        lambda a, b: dml.matrix_multiply_integer(a, None, b),
        "y = MatMulInteger(a, b)",
        n**3 // 2,
    ),
    "convolution": lambda n: convolution(image(n), 64, 3),
    "convolution-1d": lambda n: convolution(floats(1, 64, 1, 16 * n), 64, 7),
    "convolution-3d": lambda n: convolution(floats(1, 32, 8, *[max(n // 16, 4)] * 2), 32, 3),
    "convolution-stem": lambda n: convolution(image(4 * n, 3), 32, 3, stride=2),
    "convolution-grouped": lambda n: convolution(image(n), 64, 3, groups=8),
    "convolution-dilated": lambda n: convolution(image(n), 64, 3, dilation=2),
    "convolution-int8": integer_convolution,
    "depthwise": lambda n: convolution(image(n), 64, 3, groups=64),
    "depthwise-7x7": lambda n: convolution(image(n), 64, 7, groups=64),
    "transposed-convolution": transposed_convolution,
    "quantize": lambda n: Case(
        [floats(n, n), np.float32([0.03]).view(Weights)],
        lambda a, b: dml.quantize_linear(a, dml.reinterpret(b, F32, [n, n], [0, 0])),
        "y = QuantizeLinear(a, b)",
    ),
    "lstm": lambda n: recurrent(n, "LSTM", 4),
    "gru": lambda n: recurrent(n, "GRU", 3),
    "attention": attention,
    "pooling-gradient": pooling_gradient,
    "batch-norm-gradient": normalization_gradient,
    "adam": adam,
    "random": lambda n: Case(
        [integers(99, np.uint32, 6)],
        lambda a: dml.random_generator(a, output_sizes=[n * n]).output,
        lambda _: torch.empty(n * n, dtype=torch.int32).random_(),
        is_comparable=False,
    ),
    "perceptron": perceptron,
    "digit-network": digit_network,
}
