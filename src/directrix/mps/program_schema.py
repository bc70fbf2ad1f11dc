"""The FlatBuffer of a .pte program, as far as running it needs. Tables end at the last field that is read."""

from __future__ import annotations

import struct

from ..flat import BOOL, BYTES, FLOAT64, INT8, INT32, INT64, STRING, UINT8, UINT32, UINT64, Table, Union, Vector
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.limits import require_node_count

# From byte 8: its identifier and length, the size of the FlatBuffer, and where segments start.
EXTENDED_HEADER, EXTENDED_IDENTIFIER = struct.Struct("<8x4sIQQ"), b"eh00"

_SCALAR_TYPES = {
    0: DType.UINT8,
    1: DType.INT8,
    2: DType.INT16,
    3: DType.INT32,
    4: DType.INT64,
    5: DType.FLOAT16,
    6: DType.FLOAT32,
    7: DType.FLOAT64,
    11: DType.BOOL,
    15: DType.BFLOAT16,
    27: DType.UINT16,
    28: DType.UINT32,
    29: DType.UINT64,
}


def scalar_type(code: int) -> DType:
    if code not in _SCALAR_TYPES:
        raise Error(f"PyTorch's scalar type {code} is not supported")
    return _SCALAR_TYPES[code]


_IDS = Vector(INT32)
_TENSOR = Table(
    "Tensor",
    scalar_type=INT8,
    storage_offset=INT32,
    sizes=Vector(INT32),
    dim_order=Vector(UINT8),
    requires_grad=BOOL,
    data_buffer_idx=UINT32,
    allocation_info=Table("Allocation", memory_id=UINT32, memory_offset_low=UINT32, memory_offset_high=UINT32),
    layout=INT8,
    shape_dynamism=INT8,
    extra_tensor_info=Table("TensorInfo", mutable_data_segments_idx=UINT64, fully_qualified_name=STRING, location=INT8),
)
_VALUE = Union(
    [
        Table("Null"),
        Table("Int", content=INT64),
        Table("Bool", content=BOOL),
        Table("Double", content=FLOAT64),
        _TENSOR,
        Table("String", content=STRING),
        Table("IntList", ids=Vector(INT64)),
        Table("DoubleList", content=Vector(FLOAT64)),
        Table("BoolList", content=Vector(BOOL)),
        Table("TensorList", ids=_IDS),
        Table("OptionalTensorList", ids=_IDS),
    ]
)
_INSTRUCTION = Union(
    [
        Table("KernelCall", op_index=INT32, args=_IDS),
        Table("DelegateCall", delegate_index=INT32, args=_IDS),
        Table("MoveCall", move_from=INT32, move_to=INT32),
        Table("JumpFalseCall", cond_value_index=INT32, destination_instruction=INT32),
        Table("FreeCall", value_index=INT32),
    ]
)
_PLAN = Table(
    "Plan",
    name=STRING,
    container_meta_type=Table("ContainerMetadata"),
    values=Vector(Table("Value", value=_VALUE)),
    inputs=_IDS,
    outputs=_IDS,
    chains=Vector(
        Table(
            "Chain",
            inputs=_IDS,
            outputs=_IDS,
            instructions=Vector(Table("Instruction", call=_INSTRUCTION), require_node_count),
        )
    ),
    operators=Vector(Table("Operator", name=STRING, overload=STRING)),
    delegates=Vector(Table("Delegate", id=STRING, processed=Table("DataReference", location=INT8, index=UINT32))),
    non_const_buffer_sizes=Vector(INT64),
)
_BUFFER = Table("Buffer", storage=BYTES)
_OFFSETS = Table("Offsets", segment_index=UINT32, offsets=Vector(UINT64))
PROGRAM = Table(
    "Program",
    version=UINT32,
    execution_plan=Vector(_PLAN),
    constant_buffer=Vector(_BUFFER),
    backend_delegate_data=Vector(_BUFFER),
    segments=Vector(Table("Segment", offset=UINT64, size=UINT64)),
    constant_segment=_OFFSETS,
    mutable_data_segments=Vector(_OFFSETS),
)
