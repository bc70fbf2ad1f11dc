"""The builder functions whose names or signatures come from PyDirectML or DirectMLX rather than from a desc."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import operators
from .descs import OPERATORS, OperatorDesc
from .enums import ConvolutionDirection, ConvolutionMode, RecurrentNetworkDirection, TensorDataType
from .expressions import Expression, GraphBuilder
from .fields import fields_of
from .functions import function_named
from .tensors import TensorDesc, listed, refusal

__all__ = [
    "FusedActivation",
    "GRUOutputs",
    "MaxPoolingOutputs",
    "OutputOptions",
    "activation_soft_max",
    "add",
    "average_pooling",
    "convolution",
    "gru",
    "input_tensor",
    "join",
    "max_pooling",
    "mean_variance_normalization",
    "reinterpret",
    "slice",
    "split",
    "up_sample_2d",
]

Sizes = Sequence[int]


class OutputOptions(enum.IntEnum):
    Both = 0
    Sequence = 1
    Single = 2


class MaxPoolingOutputs(NamedTuple):
    values: Expression
    indices: Expression | None


class GRUOutputs(NamedTuple):
    sequence: Expression | None
    single: Expression | None


def FusedActivation(activation: int, param_1: float = 0, param_2: float = 0) -> OperatorDesc | None:
    """An activation's desc from its operator type, with its float fields in order. INVALID gives None."""
    if not activation:
        return None
    if activation not in OPERATORS:
        raise refusal("activation", "must be an operator type", activation)
    names = (field.name for field in fields_of(OPERATORS[activation]) if field.type == "float")
    return OPERATORS[activation](**dict(zip(names, (param_1, param_2), strict=False)))


def input_tensor(scope: GraphBuilder, input_index: int, tensor_desc: TensorDesc) -> Expression:
    return scope.input(input_index, tensor_desc)


def reinterpret(
    input: Expression, new_type: TensorDataType, new_size: Sizes, new_strides: Sizes | None = None
) -> Expression:
    """The same memory under another desc."""
    old, needed = input.desc, TensorDesc(new_type, new_size, new_strides).total_tensor_size_in_bytes
    if needed > old.total_tensor_size_in_bytes:
        raise refusal(
            "a reinterpreted tensor", f"must fit in {old.total_tensor_size_in_bytes} bytes", f"{needed} bytes"
        )
    desc = TensorDesc(new_type, old.flags, new_size, new_strides, old.total_tensor_size_in_bytes)
    return dataclasses.replace(input, desc=desc)


def add(a: Expression, b: Expression, fused_activation: Any = None) -> Expression:
    return function_named("add1")(a, b, fused_activation)


def convolution(
    input: Expression,
    filter: Expression,
    bias: Expression | None = None,
    mode: ConvolutionMode = ConvolutionMode.CROSS_CORRELATION,
    direction: ConvolutionDirection = ConvolutionDirection.FORWARD,
    strides: Sizes = (),
    dilations: Sizes = (),
    start_padding: Sizes = (),
    end_padding: Sizes = (),
    output_padding: Sizes = (),
    group_count: int = 1,
    fused_activation: Any = None,
    output_sizes: Sizes | None = None,
) -> Expression:
    geometry = (strides, dilations, start_padding, end_padding, output_padding, group_count)
    return function_named("convolution")(
        input, filter, bias, mode, direction, *geometry, fused_activation, output_sizes=output_sizes or None
    )


def average_pooling(
    input: Expression,
    strides: Sizes,
    window_sizes: Sizes,
    start_padding: Sizes,
    end_padding: Sizes,
    include_padding: bool,
) -> Expression:
    return function_named("average_pooling")(input, strides, window_sizes, start_padding, end_padding, include_padding)


def max_pooling(
    input: Expression,
    window_sizes: Sizes,
    strides: Sizes = (),
    start_padding: Sizes = (),
    end_padding: Sizes = (),
    dilations: Sizes = (),
    output_indices: bool = False,
) -> MaxPoolingOutputs:
    values, indices = function_named("max_pooling2")(
        input, strides, window_sizes, start_padding, end_padding, dilations
    )
    return MaxPoolingOutputs(values, indices if output_indices else None)


def mean_variance_normalization(
    input: Expression,
    scale: Expression | None = None,
    bias: Expression | None = None,
    axes: Sizes = (),
    normalize_variance: bool = True,
    epsilon: float = 1e-5,
    fused_activation: Any = None,
) -> Expression:
    return function_named("mean_variance_normalization1")(
        input, scale, bias, axes, normalize_variance, epsilon, fused_activation
    )


def join(input: Sequence[Expression], axis: int) -> Expression:
    return function_named("join")(input, axis)


def split(input: Expression, axis: int, output_axis_sizes: Sizes) -> list[Expression]:
    desc = input.desc
    pieces = [
        TensorDesc(desc.data_type, [length if at == axis else size for at, size in enumerate(desc.sizes)])
        for length in listed("output_axis_sizes", output_axis_sizes)
    ]
    return input.builder.add(operators.SplitDesc, {"InputTensor": input, "OutputTensors": pieces, "Axis": axis})


def gru(
    input: Expression,
    weight: Expression,
    recurrence: Expression,
    bias: Expression | None = None,
    hidden_init: Expression | None = None,
    sequence_lengths: Expression | None = None,
    activation_descs: Sequence[Any] = (),
    direction: RecurrentNetworkDirection = RecurrentNetworkDirection.FORWARD,
    linear_before_reset: bool = True,
    output_options: OutputOptions = OutputOptions.Both,
) -> GRUOutputs:
    tensors = (input, weight, recurrence, bias, hidden_init, sequence_lengths)
    sequence, single = function_named("gru")(*tensors, activation_descs, direction, linear_before_reset)
    return GRUOutputs(
        None if output_options == OutputOptions.Single else sequence,
        None if output_options == OutputOptions.Sequence else single,
    )


slice = function_named("slice1")
up_sample_2d = function_named("upsample_2d")
activation_soft_max = function_named("activation_softmax")
