"""The MPSGraph FlatBuffer, and the header that ExecuTorch puts before it."""

from __future__ import annotations

import struct
from typing import NamedTuple

from ..flat import BOOL, BYTES, FLOAT32, INT16, INT32, INT64, STRING, UINT64, Table, Type, Union, Vector
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.limits import require_node_count

IDENTIFIER = b"MP00"
HEADER = struct.Struct("<I4sQQ")  # Zero, the identifier, and the offset and size of the constants.
ABSENT = -1


class DataType(NamedTuple):
    """`carrier` holds an element or, if it is complex, each of its two parts."""

    name: str
    carrier: DType
    bits: int

    @property
    def is_complex(self) -> bool:
        return self.bits > self.carrier.bits

    @property
    def is_packed(self) -> bool:
        return self.bits < self.carrier.bits


_SPECIAL = {
    "int4": (DType.INT8, 4),
    "uint4": (DType.UINT8, 4),
    "complex_float16": (DType.FLOAT16, 32),
    "complex_float32": (DType.FLOAT32, 64),
}
_TYPE_NAMES = (
    "float16 float32 float64 bfloat16 int4 int8 int16 int32 int64 uint4 uint8 uint16 uint32 uint64 bool "
    "complex_float16 complex_float32"
)
DATA_TYPES = {
    code: DataType(name, *(_SPECIAL.get(name) or (DType[name.upper()], DType[name.upper()].bits)))
    for code, name in enumerate(_TYPE_NAMES.split(), 1)
}


def data_type(code: int) -> DataType:
    if code not in DATA_TYPES:
        raise Error(f"{code} is not a data type")
    return DATA_TYPES[code]


_MARKS: dict[str, Type] = {
    "": INT32,
    "float": FLOAT32,
    "long": INT64,
    "bool": BOOL,
    "string": STRING,
    "type": INT16,
    "list": Vector(INT32),
}

_UNARY = "input1_id output_id"
_BINARY = "input1_id input2_id output_id"
_TERNARY = "input1_id input2_id input3_id output_id"
_PADDING = "padding_left padding_right padding_top padding_bottom"
_STATISTICS = "output2_id output1_id output3_id"

# Kinds in the order of their tags, with their fields in slot order. A field is an int32 unless it is marked.
_KINDS = (
    ("HardTanh", f"{_UNARY} min_value:float max_value:float"),
    ("ReLU", _BINARY),
    ("GELU", f"{_UNARY} approximate:string"),
    ("LeakyReLU", f"{_UNARY} negative_slope:float"),
    ("Softmax LogSoftmax", f"{_UNARY} dim half_to_float:bool"),
    ("Add Sub", f"{_BINARY} alpha:float"),
    ("Mul", _BINARY),
    ("Div Fmod Remainder", f"{_BINARY} rounding_mode:string"),
    ("Min Max Pow Atan2 BitwiseAnd BitwiseOr BitwiseXor Minimum", _BINARY),
    ("Exp Exp2 Reciprocal Sqrt Neg Log Log10 Log2 Erf Floor Ceil Rsqrt Sigmoid Sin Sign Cos Tan Abs", _UNARY),
    ("Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh BitwiseNot Isnan Isinf Round LogicalNot", _UNARY),
    ("MatMul", _BINARY),
    ("Addmm", f"{_TERNARY} beta:float alpha:float"),
    ("Full FullLike", f"{_UNARY} shape:list fill_value:float dtype:type"),
    ("Clamp", _UNARY),
    ("Where", _TERNARY),
    ("IndexSelect", f"{_UNARY} dim index_id"),
    ("Embedding", f"{_BINARY} padding_idx scale_grad_by_freq:bool sparse:bool"),
    ("IndexTensor", "input1_id indices_id:list output_id"),
    ("IndexPut", "input1_id indices_id:list values_shape:list values_id output_id"),
    ("Scatter", f"{_UNARY} dim:long idx_id src_id"),
    ("Mean", f"{_UNARY} num_dims dims:list keep_dims:bool"),
    ("Permute", f"{_UNARY} num_dims perm:list"),
    ("View Expand", f"{_UNARY} num_dims shape:list"),
    ("Cat", "input_ids:list output_id dim"),
    ("Squeeze", f"{_UNARY} dims:list"),
    ("Unsqueeze", f"{_UNARY} dim"),
    ("Select", f"{_UNARY} dim index"),
    ("Slice", f"{_UNARY} dim:long start:long end:long step:long"),
    ("PixelShuffle", f"{_UNARY} upscale_factor"),
    ("SplitWithSizes", "input1_id output_ids:list split_sizes:list dim"),
    ("Cast", f"{_UNARY} dtype:type"),
    ("Conv2D DepthwiseConv2D", f"{_TERNARY} stride_x stride_y dilation_x dilation_y groups {_PADDING}"),
    ("Eq Ne Ge Gt Le Lt", _BINARY),
    ("BatchNorm", f"input_id mean_id var_id weight_id bias_id momentum:float epsilon:float {_STATISTICS}"),
    ("LayerNorm", f"input1_id normalized_shape:list weight_id bias_id eps:float {_STATISTICS}"),
    (
        "MaxPool2DWithIndices AvgPool2D",
        f"input1_id kernel_height kernel_width stride_height stride_width {_PADDING} dilation_height dilation_width "
        "ceil_mode:bool count_include_pad:bool divisor_override output1_id output2_id",
    ),
    ("ConstantPadND", f"{_UNARY} pad:list value:float"),
    ("Arange", "output_id start:float end:float step:float dtype:type"),
    (
        "DequantizePerChannelGroup",
        f"{_UNARY} scales_id zero_points_id quant_min quant_max dtype:type group_size output_dtype:type",
    ),
)
KINDS = {
    kind: Table(kind, **{name: _MARKS[mark] for name, _, mark in (field.partition(":") for field in fields.split())})
    for kinds, fields in _KINDS
    for kind in kinds.split()
}

MIN_MAX = Table("MinMax", min_value=FLOAT32, max_value=FLOAT32)
BUFFER = Table("Buffer", storage=BYTES)
NODE = Table("Node", operation=Union(list(KINDS.values())), min_max=MIN_MAX)
TENSOR = Table(
    "Tensor",
    datatype=INT16,
    num_dims=INT32,
    dims=Vector(INT32),
    constant_buffer_size=UINT64,
    constant_buffer=BUFFER,
    segment_offset=UINT64,
)
GRAPH = Table(
    "Graph",
    version=STRING,
    mps_nodes=Vector(NODE, require_node_count),
    mps_values=Vector(TENSOR),
    input_ids=Vector(INT32),
    output_ids=Vector(INT32),
    constant_ids=Vector(INT32),
    graph_type=INT16,
)
