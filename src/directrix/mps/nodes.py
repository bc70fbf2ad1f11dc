"""What each kind of MPS node computes. Nodes follow PyTorch, so most are an ATen operator."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from ..flat import Record
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ops import movement
from ..ops.convolution import convolve
from ..ops.elementwise import cast
from ..ops.linear import matmul
from ..ops.packed import dequantize_nibbles
from ..ops.shapes import require_rank
from ..ops.windows import Window
from .aten import creation, elementwise, indexing, layers, normalization, quantized, reductions
from .aten import movement as shaping
from .aten.registry import OPERATORS
from .checks import checked_shape
from .schema import ABSENT, KINDS, data_type
from .values import Values, converted

Meaning = Callable[[Any, Values], Tensor | Sequence[Tensor]]

MEANINGS: dict[str, Meaning] = {}


def outputs_of(node: Record) -> Sequence[int]:
    fields = vars(node)
    return fields.get("output_ids") or [fields[name] for name in sorted(fields) if re.fullmatch(r"output\d?_id", name)]


def inputs_of(node: Record) -> list[int]:
    """The ids in its `input` fields, which are those that hold data rather than indices or parameters."""
    fields = vars(node)
    ids = fields.get("input_ids") or [fields[name] for name in fields if re.fullmatch(r"input\d?_id", name)]
    return list(ids)[: {"ReLU": 1, "Full": 0, "Embedding": 1}.get(node.kind)]


def _kind(*kinds: str) -> Callable[[Meaning], Meaning]:
    def register(meaning: Meaning) -> Meaning:
        MEANINGS.update(dict.fromkeys(kinds, meaning))
        return meaning

    return register


def _typed(node: Record, values: Values, *ids: int) -> list[Any]:
    """The tensors of `ids`, or else the node's inputs, in the type that the node computes in."""
    ids = ids or tuple(inputs_of(node))
    dtype = values.working_type(outputs_of(node)[0], *ids)
    return [cast(values[id], dtype) for id in ids]


def _on_inputs(function: Callable[..., Any], *fields: str) -> Meaning:
    """`function` of the node's inputs, and then of these fields."""
    return lambda node, values: function(*_typed(node, values), *(getattr(node, field) for field in fields))


def _as_aten(name: str, *fields: str) -> Meaning:
    def meaning(node: Record, values: Values) -> Sequence[Tensor]:
        inputs = [values[id] for id in inputs_of(node)]
        dtype = values.working_type(outputs_of(node)[0], *inputs_of(node))
        return OPERATORS[f"aten::{name}"]([*inputs, *(getattr(node, field) for field in fields)], dtype=dtype)

    return meaning


def _snake_case(kind: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", kind).lower()


_SCALAR_FUNCTIONS = {*elementwise.UNARY, *elementwise.BINARY, *elementwise.TESTS, *elementwise.COMPARISONS}
MEANINGS.update((kind, _as_aten(_snake_case(kind))) for kind in KINDS if _snake_case(kind) in _SCALAR_FUNCTIONS)
MEANINGS.update(
    ReLU=_as_aten("relu"),
    Min=_as_aten("minimum"),
    Max=_as_aten("maximum"),
    Add=_as_aten("add", "alpha"),
    Sub=_as_aten("sub", "alpha"),
    HardTanh=_as_aten("hardtanh", "min_value", "max_value"),
    LeakyReLU=_as_aten("leaky_relu", "negative_slope"),
    Mean=_as_aten("mean", "dims", "keep_dims"),
    MatMul=_on_inputs(matmul),
    Addmm=_on_inputs(layers.addmm, "beta", "alpha"),
    Permute=_on_inputs(movement.transpose, "perm"),
    View=_on_inputs(movement.reshape, "shape"),
    Expand=_on_inputs(shaping.expand, "shape"),
    Squeeze=_on_inputs(shaping.squeeze, "dims"),
    Unsqueeze=_on_inputs(lambda x, dim: movement.unsqueeze(x, [dim]), "dim"),
    Select=_on_inputs(shaping.select, "dim", "index"),
    Slice=_on_inputs(shaping.slice_along, "dim", "start", "end", "step"),
    PixelShuffle=_on_inputs(shaping.pixel_shuffle, "upscale_factor"),
    SplitWithSizes=_on_inputs(movement.split, "dim", "split_sizes"),
    ConstantPadND=_on_inputs(shaping.constant_pad, "pad", "value"),
)


@_kind("Softmax", "LogSoftmax")
def _softmax(node: Record, values: Values) -> Tensor:
    (x,), function = _typed(node, values), reductions.softmax if node.kind == "Softmax" else reductions.log_softmax
    return function(x, node.dim, dtype=x.dtype.widened if node.half_to_float else x.dtype)


@_kind("GELU")
def _gelu(node: Record, values: Values) -> Tensor:
    (x,) = _typed(node, values)
    return elementwise.gelu(x, node.approximate or "none", dtype=x.dtype)


@_kind("Div")
def _div(node: Record, values: Values) -> Tensor:
    a, b = _typed(node, values)
    return elementwise.div(a, b, node.rounding_mode or None, dtype=a.dtype)


@_kind("Clamp")
def _clamp(node: Record, values: Values) -> Tensor:
    (x,) = _typed(node, values)
    if node.min_max is None:
        raise Error("it has no bounds")
    return elementwise.clamp(x, node.min_max.min_value, node.min_max.max_value, dtype=x.dtype)


@_kind("Where")
def _where(node: Record, values: Values) -> Tensor:
    a, b = _typed(node, values, node.input2_id, node.input3_id)
    return elementwise.where(values[node.input1_id], a, b, dtype=a.dtype)


@_kind("Cast")
def _cast(node: Record, values: Values) -> Tensor:
    return converted(values[node.input1_id], data_type(node.dtype))


@_kind("Full", "FullLike")
def _full(node: Record, values: Values) -> Tensor:
    """Without an explicit type the node says float32, so the result's own declaration is the better guide."""
    shape = checked_shape(node.shape) if node.kind == "Full" else values[node.input1_id].shape
    filled = converted(creation.full(shape, node.fill_value, dtype=DType.FLOAT32), data_type(node.dtype))
    return cast(filled, values.working_type(node.output_id))


@_kind("Arange")
def _arange(node: Record, values: Values) -> Tensor:
    """The bounds have been rounded to float32, which may move the end by one step. The declared length settles it."""
    count = math.prod(values.declared(node.output_id).shape)
    if not node.step or not abs(max((node.end - node.start) / node.step, 0) - count) <= 1 + count * 1e-6:
        raise Error(f"from {node.start} to {node.end} in steps of {node.step} is not {count} elements")
    return creation.progression(node.start, node.step, count, data_type(node.dtype).carrier)


@_kind("Cat")
def _cat(node: Record, values: Values) -> Tensor:
    parts = [values[id] for id in node.input_ids]
    return shaping.cat(parts, node.dim, dtype=values.working_type(node.output_id, *node.input_ids))


@_kind("IndexSelect")
def _index_select(node: Record, values: Values) -> Tensor:
    return indexing.index_select(_typed(node, values)[0], node.dim, values.index(node.index_id))


@_kind("Embedding")
def _embedding(node: Record, values: Values) -> Tensor:
    return indexing.embedding(_typed(node, values)[0], values.index(node.input2_id))


def _indices(node: Record, values: Values) -> list[Tensor | None]:
    return [None if id == ABSENT else values.index(id) for id in node.indices_id]


@_kind("IndexTensor")
def _index_tensor(node: Record, values: Values) -> Tensor:
    return indexing.index(_typed(node, values)[0], _indices(node, values))


@_kind("IndexPut")
def _index_put(node: Record, values: Values) -> Tensor:
    """Broadcasting the values straight to the indexed shape gives what `values_shape` would, wherever that is valid."""
    x, updates = _typed(node, values, node.input1_id, node.values_id)
    return indexing.index_put(x, _indices(node, values), updates)


@_kind("Scatter")
def _scatter(node: Record, values: Values) -> Tensor:
    x, source = _typed(node, values, node.input1_id, node.src_id)
    return indexing.scatter(x, node.dim, values.index(node.idx_id), source)


@_kind("Conv2D", "DepthwiseConv2D")
def _convolution(node: Record, values: Values) -> Tensor:
    x, weights = _typed(node, values, node.input1_id, node.input2_id)
    require_rank(weights, "the weights", 3, 4)
    settings = (
        (node.stride_y, node.stride_x),
        (node.dilation_y, node.dilation_x),
        (node.padding_top, node.padding_left),
        (node.padding_bottom, node.padding_right),
    )
    window = Window(weights.shape[2:], *(pair[4 - weights.rank :] for pair in settings))
    return convolve(x, weights, values.optional(node.input3_id), window, node.groups)


def _pooling_window(node: Record) -> Window:
    """With `ceil_mode`, the exporter inflates the padding at the far ends. PyTorch's is the same on both sides."""
    before, after = (node.padding_top, node.padding_left), (node.padding_bottom, node.padding_right)
    sizes, strides = (node.kernel_height, node.kernel_width), (node.stride_height, node.stride_width)
    return Window(
        sizes, strides, (node.dilation_height, node.dilation_width), before, before if node.ceil_mode else after
    )


@_kind("MaxPool2DWithIndices")
def _max_pool(node: Record, values: Values) -> Sequence[Tensor]:
    return layers.max_pool(_typed(node, values)[0], _pooling_window(node), node.ceil_mode)


@_kind("AvgPool2D")
def _average_pool(node: Record, values: Values) -> Tensor:
    settings = node.ceil_mode, node.count_include_pad, node.divisor_override
    return layers.average_pool(_typed(node, values)[0], _pooling_window(node), *settings)


@_kind("BatchNorm")
def _batch_norm(node: Record, values: Values) -> Sequence[Tensor]:
    scale, bias = map(values.optional, (node.weight_id, node.bias_id))
    statistics = values[node.mean_id], values[node.var_id]
    return normalization.batch_norm(_typed(node, values)[0], scale, bias, *statistics, node.momentum, node.epsilon)[:1]


@_kind("LayerNorm")
def _layer_norm(node: Record, values: Values) -> Sequence[Tensor]:
    scale, bias = map(values.optional, (node.weight_id, node.bias_id))
    return normalization.layer_norm(_typed(node, values)[0], node.normalized_shape, scale, bias, node.eps)


@_kind("DequantizePerChannelGroup")
def _dequantize(node: Record, values: Values) -> Tensor:
    declared, group, zeros = values.declared(node.input1_id), node.group_size, values.optional(node.zero_points_id)
    if len(declared.shape) != 2 or group < 1 or declared.shape[1] % group:
        raise Error(f"{declared} is not a matrix whose rows hold groups of {group}")
    rows, columns = declared.shape
    scales, zeros = (x and movement.reshape(x, (rows, columns // group)) for x in (values[node.scales_id], zeros))
    assert scales is not None
    dtype, data = values.working_type(node.output_id, node.scales_id), values.packed(node.input1_id)
    if data is None or columns % 2:
        return quantized.dequantize_groups(values[node.input1_id], scales, zeros, dtype)
    data = movement.reshape(data, (rows, columns // 2))
    return dequantize_nibbles(data, scales, zeros, group, declared.type.carrier.kind == "i", dtype)
