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
    directml: Callable[..., Any]
    peer: str | Callable[..., Any]
    operations: int = 0
    is_comparable: bool = True
    may_own: bool = True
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


def convolution(n: int, groups: int = 1) -> Case:
    x, w = image(n), weights(64, 64 // groups, 3, 3)
    peer = f"c = Conv<pads = [1, 1, 1, 1], group = {groups}>(a, b) y = Relu(c)"
    return Case(
        [x, w],
        lambda a, b: dml.convolution(a, b, **SAME, group_count=groups, fused_activation=RELU),
        peer,
        2 * x.size * w[0].size,
    )


def transposed_convolution(n: int) -> Case:
    x, w = image(n), weights(64, 32, 4, 4)
    peer = "y = ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1]>(a, b)"
    return Case(
        [x, w], lambda a, b: dml.convolution(a, b, direction=1, strides=[2, 2], **SAME), peer, 2 * x.size * w[0].size
    )


def lstm(n: int) -> Case:
    hidden, steps, gates = (
        max(n // 4, 4),
        max(n // 16, 2),
        [dml.ActivationSigmoidDesc(), *[dml.ActivationTanhDesc()] * 2],
    )
    inputs = [floats(steps, 4, hidden), weights(1, 4 * hidden, hidden), weights(1, 4 * hidden, hidden)]

    def build(*tensors: Any) -> Any:
        return dml.lstm(
            *(dml.reinterpret(x, F32, [1, *x.desc.sizes]) for x in tensors), activation_descs=gates
        ).sequence

    return Case(inputs, build, f"y = LSTM<hidden_size = {hidden}>(a, b, c)", steps * 64 * hidden**2, may_own=False)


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
    "sine": matrix(dml.sin, "y = Sin(a)"),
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
    "gemm-int8": lambda n: Case(
        [integers(256, np.uint8, n, n), integers(64, np.int8, n, n).view(Weights)],
        lambda a, b: dml.matrix_multiply_integer(a, None, b),
        "y = MatMulInteger(a, b)",
        n**3 // 2,
    ),
    "convolution": convolution,
    "depthwise": lambda n: convolution(n, 64),
    "transposed-convolution": transposed_convolution,
    "quantize": lambda n: Case(
        [floats(n, n), np.float32([0.03]).view(Weights)],
        lambda a, b: dml.quantize_linear(a, dml.reinterpret(b, F32, [n, n], [0, 0])),
        "y = QuantizeLinear(a, b)",
    ),
    "lstm": lstm,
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
}
