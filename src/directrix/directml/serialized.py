"""DirectML graphs in the FlatBuffers form that ONNX Runtime's DirectML provider saves.

Edges are names. A node lists a name for each of its tensors, empty for an absent one, but descs only for those present.
Attributes are in the order of the desc's fields.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .. import flat
from ..flat import BYTES, FLOAT32, INT32, STRING, UINT32, UINT64, Record, Struct, Table, Union, Vector
from ..ir.errors import Error, explaining
from ..ir.limits import require_node_count
from .abi import union_value
from .descs import OperatorDesc
from .enums import TensorDataType
from .fields import Field, fields_of
from .graph_descs import (
    ConstantGraphNodeDesc,
    GraphDesc,
    InputGraphEdgeDesc,
    IntermediateGraphEdgeDesc,
    OperatorGraphNodeDesc,
    OutputGraphEdgeDesc,
    validated,
)
from .graphs import Graph
from .json_descs import operator_kind
from .json_entries import Entry
from .tensors import ScaleBias, Size2D, TensorDesc, member

ATTRIBUTE = Table("AttributeDesc", name=STRING)
ACTIVATION = Table("Activation", type=STRING, attributes=Vector(ATTRIBUTE))
# Writers always store a DML_SCALAR_UNION as its eight bytes.
UNION_BYTES = Struct("ByteArray", **{f"byte{at}": flat.UINT8 for at in range(8)})
# By the kind of field that each one holds, in the order of their tags.
VALUES: dict[str, Any] = {
    "operator_desc": ACTIVATION,
    "operator_desc_array": Table("ActivationArray", data=Vector(ACTIVATION)),
    "uint": Struct("UInt32", data=UINT32),
    "uint64": Struct("UInt64", data=UINT64),
    "int": Struct("Int32", data=INT32),
    "float": Struct("Float32", data=FLOAT32),
    "uint_array": Table("UIntArray", data=Vector(UINT32)),
    "int_array": Table("IntArray", data=Vector(INT32)),
    "float_array": Table("FloatArray", data=Vector(FLOAT32)),
    "scale_bias": Struct("ScaleBias", scale=FLOAT32, bias=FLOAT32),
    "size_2d": Struct("Size2D", width=UINT32, height=UINT32),
    "scalar_union": Table("ScalarUnionData", data=Union([UNION_BYTES])),
    "bool": Struct("Bool", data=flat.UINT8),
}
ATTRIBUTE.fields["val"] = Union(list(VALUES.values()))
TENSOR = Table(
    "DmlBufferTensorDesc", dataType=STRING, sizes=Vector(UINT32), strides=Vector(UINT32), totalTensorSizeInBytes=UINT64
)
OPERATOR = Table(
    "OperatorNodeDesc", type=STRING, inputs=Vector(TENSOR), outputs=Vector(TENSOR), attributes=Vector(ATTRIBUTE)
)
CONSTANT_NAME, CONSTANT_DATA = Table("ConstantName", name=STRING), Table("ConstantRawData", data=BYTES)
CONSTANT = Table("ConstantNodeDesc", data=Union([CONSTANT_NAME, CONSTANT_DATA]))
NODE = Table(
    "DmlGraphNode", desc=Union([OPERATOR, CONSTANT]), name=STRING, inputNames=Vector(STRING), outputNames=Vector(STRING)
)
GRAPH = Table(
    "DmlGraphDesc",
    nodes=Vector(NODE, require_node_count),
    graphInputNames=Vector(STRING),
    graphOutputNames=Vector(STRING),
)


def _tensor(record: Record) -> TensorDesc:
    data_type = Entry(record.dataType, "dataType").enumerated(TensorDataType)
    return TensorDesc(data_type, record.sizes, record.strides or None, record.totalTensorSizeInBytes or None)


def _tensors(field: Field, names: Iterator[str], records: Iterator[Record]) -> Any:
    if field.is_array:
        return [_tensor(record) for record in records]
    if not next(names, ""):
        return None
    if (record := next(records, None)) is None:
        raise Error("it has an edge but no tensor desc")
    return _tensor(record)


def _attribute(field: Field, value: Any, earlier: dict[str, Any]) -> Any:
    if value is None:
        return None
    # Enumerations are stored as numbers, and so were truth values at first.
    accepted = ("uint",) if field.enumeration else ("bool", "uint") if field.type == "bool" else (field.type,)
    if value.kind not in (VALUES[kind].name for kind in accepted):
        raise Error(f"it must be stored as {VALUES[accepted[0]].name}, not as {value.kind}")
    match field.type:
        case "operator_desc":
            return _operator(value)
        case "operator_desc_array":
            return [_operator(activation) for activation in value.data]
        case "scale_bias":
            return ScaleBias(value.scale, value.bias)
        case "size_2d":
            return Size2D(value.width, value.height)
        case "scalar_union":
            name = str(field.data_type_field)
            data_type = member(name, TensorDataType, earlier.get(name))
            return value.data and union_value(bytes(vars(value.data).values()), data_type)
    return value.data


def _operator(record: Record, input_names: Sequence[str] = (), output_names: Sequence[str] = ()) -> OperatorDesc:
    kind, attributes = operator_kind(Entry(record.type, "type")), (attribute.val for attribute in record.attributes)
    sides = {
        side: (iter(names), iter(getattr(record, f"{side}s", ())))
        for side, names in (("input", input_names), ("output", output_names))
    }
    values: dict[str, Any] = {}
    for field in fields_of(kind):
        with kind.explaining(), explaining(field.name):
            if field.kind in sides:
                values[field.name] = _tensors(field, *sides[field.kind])
            elif (value := _attribute(field, next(attributes, None), values)) is not None:
                values[field.name] = value
            elif not field.optional:
                raise Error("it is missing")
    return kind(**values)


def _node(node: Record, read_constant: Callable[[str], memoryview]) -> Any:
    desc, name = node.desc, node.name or ""
    if desc and desc.kind == OPERATOR.name:
        return OperatorGraphNodeDesc(_operator(desc, node.inputNames, node.outputNames), name)
    if not desc or not desc.data:
        raise Error("it is neither an operator nor a constant")
    is_named = desc.data.kind == CONSTANT_NAME.name
    return ConstantGraphNodeDesc(read_constant(f"{desc.data.name}.bin") if is_named else desc.data.data, name)


def read_graph(data: memoryview, read_constant: Callable[[str], memoryview]) -> Graph:
    """Its inputs and outputs keep their names. `read_constant` gives the contents of a file beside the graph's."""
    with explaining("it is not a serialized DirectML graph, or is damaged"):
        graph = flat.read(data, GRAPH)
    inputs, outputs = graph.graphInputNames, graph.graphOutputNames
    nodes, entries, links = [], [], []
    positions = {name: at for at, name in enumerate(inputs) if name}
    sources: dict[str, tuple[int, int]] = {}
    for number, node in enumerate(graph.nodes):
        with explaining(f"node {number} ({node.name!r})"):
            nodes.append(_node(node, read_constant))
            for at, name in enumerate(node.inputNames):
                if name in positions:
                    entries.append(InputGraphEdgeDesc(positions[name], number, at, name))
                elif name in sources:
                    links.append(IntermediateGraphEdgeDesc(*sources[name], number, at, name))
                elif name:
                    raise Error(f"{name!r} is neither an input of the graph nor an output of an earlier node")
        sources |= {name: (number, at) for at, name in enumerate(node.outputNames) if name}
    desc = GraphDesc(
        InputCount=len(inputs),
        OutputCount=len(outputs),
        Nodes=nodes,
        InputEdges=entries,
        OutputEdges=[
            OutputGraphEdgeDesc(*sources[name], at, name) for at, name in enumerate(outputs) if name in sources
        ],
        IntermediateEdges=links,
    )
    return validated(desc, inputs, outputs)
