"""A bad desc or binding is refused before anything runs, with the operator, the field, the rule and the value."""

import dataclasses
import re

import numpy as np
import pytest
from cases import CASES
from harness import Draw, describe

import directrix
import directrix.directml as dml
from directrix.directml import abi
from directrix.directml.fields import fields_of

T, DEVICE = dml.TensorDataType, dml.Device(False)


def tensor(*sizes, data_type=T.FLOAT32, **named):
    return dml.TensorDesc(data_type, sizes, **named)


def refused(message):
    return pytest.raises(directrix.Error, match=".*".join(map(re.escape, message.split("..."))))


ROW, IMAGE = tensor(8), tensor(1, 2, 4, 4)
ADD = {"ATensor": ROW, "BTensor": ROW, "OutputTensor": ROW}
CONVOLUTION = {"InputTensor": IMAGE, "FilterTensor": tensor(2, 2, 1, 1), "OutputTensor": IMAGE}


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ({"sizes": [1] * 9}, "Sizes must have 1 to 8 dimensions"),
        ({"sizes": [2, 0]}, "each of Sizes must be a whole number from 1 ... but is 0"),
        ({"sizes": [1 << 16, 1 << 16]}, "must span at most 4294967295 elements"),
        ({"sizes": [2, 3], "strides": [1]}, "Strides must have 2 entries"),
        ({"sizes": [3], "total_tensor_size_in_bytes": 8}, "TotalTensorSizeInBytes must be at least 12 ... but is 8"),
        ({"sizes": [3], "guaranteed_base_offset_alignment": 24}, "power of two ... but is 24"),
    ],
)
def test_tensor_descs(named, message):
    with refused(message):
        dml.TensorDesc(T.FLOAT32, **named)


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        (
            dml.ElementWiseAddDesc,
            ADD | {"BTensor": None},
            "DML_OPERATOR_ELEMENT_WISE_ADD: BTensor is required, but is missing",
        ),
        (dml.ElementWiseAddDesc, ADD | {"BTensor": tensor(1)}, "BTensor.Sizes must be [8], but is [1]"),
        (
            dml.ElementWiseAddDesc,
            ADD | {"BTensor": tensor(1, 8)},
            "BTensor.Sizes must have 1 dimensions, like ATensor, but is [1, 8]",
        ),
        (
            dml.ElementWiseAddDesc,
            ADD | {"BTensor": tensor(8, data_type=T.INT32)},
            "BTensor.DataType must be FLOAT32, like ATensor, but is INT32",
        ),
        (dml.ElementWiseAddDesc, ADD | {"OutputTensor": tensor(7)}, "OutputTensor.Sizes must be [8], but is [7]"),
        (
            dml.ElementWiseAddDesc,
            ADD | {"OutputTensor": tensor(8, strides=[0])},
            "OutputTensor.Strides must not make elements overlap, but is [0]",
        ),
        (
            dml.ElementWiseAddDesc,
            ADD | {"OutputTensor": tensor(8, flags=1)},
            "OutputTensor.Flags must be NONE, but is OWNED_BY_DML",
        ),
        (
            dml.ElementWiseAdd1Desc,
            ADD | {"FusedActivation": dml.ActivationSoftmaxDesc()},
            "FusedActivation must be an activation ... but is ACTIVATION_SOFTMAX",
        ),
        (
            dml.ElementWiseAdd1Desc,
            ADD | {"FusedActivation": dml.ActivationReluDesc(InputTensor=ROW)},
            "each tensor of FusedActivation must be left out",
        ),
        (
            dml.ElementWiseSinDesc,
            dict.fromkeys(["InputTensor", "OutputTensor"], tensor(8, data_type=T.INT8)),
            "InputTensor.DataType must be FLOAT32 or FLOAT16, but is INT8",
        ),
        (dml.GemmDesc, ADD, "DML_OPERATOR_GEMM: ATensor.Sizes must have 2 to 4 dimensions, but is [8]"),
        (dml.ConvolutionDesc, CONVOLUTION | {"Strides": [1, 0]}, "Strides must not hold 0, but is [1, 0]"),
        (
            dml.ConvolutionDesc,
            CONVOLUTION | {"Strides": [1, 1], "DimensionCount": 3},
            "Strides must have 3 entries, as DimensionCount says",
        ),
        (dml.ConvolutionDesc, CONVOLUTION | {"GroupCount": 3}, "GroupCount must divide ... but is 3"),
        (
            dml.ConvolutionDesc,
            CONVOLUTION | {"Mode": 5},
            "Mode must be one of CONVOLUTION, CROSS_CORRELATION, but is 5",
        ),
        (
            dml.ConvolutionDesc,
            CONVOLUTION | {"FilterTensor": tensor(2, 2, 5, 1)},
            "FilterTensor.Sizes must, once dilated, fit ... but is [5, 1]",
        ),
    ],
)
def test_operator_descs(kind, fields, message):
    with refused(message):
        DEVICE.compile_operator(kind(**fields))


def damaged(field, value):
    if field.item_type == "tensor" and not field.is_array:
        sizes = value.sizes
        shapes = [
            [2, *sizes][:8],
            sizes[1:] or [7],
            [*sizes[:-1], sizes[-1] + 1],
            [sizes[0] + 1, *sizes[1:]],
            [1] * len(sizes),
        ]
        return [None, dml.TensorDesc(T.INT16, sizes), *(dml.TensorDesc(value.data_type, shape) for shape in shapes)]
    if field.type in ("uint_array", "int_array", "float_array"):
        return [value[1:], [0] * len(value), [99] * len(value)]
    return {"uint": [0, 99], "tensor_array": [[]], "operator_desc_array": [[], [1] * 6]}.get(field.type, [None])


@pytest.mark.parametrize(
    ("kind", "make", "dtype"),
    {case[0]: case for case in reversed(CASES)}.values(),
    ids=lambda value: getattr(value, "name", ""),
)
def test_any_damaged_field_is_accepted_or_named(kind, make, dtype):
    draw = Draw(dtype, 0)
    with np.errstate(all="ignore"):
        desc = describe(kind, *make(kind, draw), draw)
    names, refusals = "|".join(["one output", "number of tensors", *(field.name for field in fields_of(kind))]), 0
    for field in fields_of(kind):
        for value in damaged(field, getattr(desc, field.name)) if getattr(desc, field.name) is not None else ():
            try:
                DEVICE.create_operator(dataclasses.replace(desc, **{field.name: value}))
            except directrix.Error as error:
                refusals += 1
                assert re.match(rf"DML_OPERATOR_{kind.name}: .*({names}).* (must|is required).*, but is ", str(error))
    assert refusals


def test_bindings():
    add, buffer, x = (
        DEVICE.compile_operator(dml.ElementWiseAddDesc(**ADD)),
        DEVICE.create_buffer(b"\x07" * 96),
        np.zeros(8, np.float32),
    )
    softmax = DEVICE.compile_operator(dml.ActivationSoftmaxDesc(InputTensor=ROW, OutputTensor=ROW))
    owning = DEVICE.compile_operator(dml.ElementWiseAddDesc(**ADD | {"BTensor": tensor(8, flags=1)}))
    for operator, inputs, outputs, message in [
        (add, [x], [buffer], "DML_OPERATOR_ELEMENT_WISE_ADD: BTensor must be bound, but is missing"),
        (add, [x, x, x], [buffer], "a list of up to 2 (ATensor, BTensor), but got 3"),
        (add, {"CTensor": x}, [buffer], "there is no input CTensor"),
        (
            add,
            [x, x[:7]],
            [buffer],
            "the range bound to BTensor must cover TotalTensorSizeInBytes, 32, but is 28 bytes",
        ),
        (
            add,
            [x, x],
            [dml.BufferBinding(buffer, 80)],
            "the range bound to OutputTensor must cover ... but is 16 bytes",
        ),
        (
            add,
            [x, x],
            [dml.BufferBinding(buffer, 64, 64)],
            "the SizeInBytes bound to OutputTensor must be ... to 32, but is 64",
        ),
        (
            add,
            [x, x],
            [dml.BufferBinding(buffer, 4)],
            "the Offset bound to OutputTensor must be a multiple of 16, but is 4",
        ),
        (add, [x, np.zeros(8)], [buffer], "the array bound to BTensor must be float32, ... but is float64"),
        (add, [x, np.zeros(16, np.float32)[::2]], [buffer], "must be contiguous"),
        (add, [x, x], [np.frombuffer(bytes(32), np.float32)], "OutputTensor must be writable"),
        (
            add,
            [x, dml.BufferBinding(buffer, 16)],
            [buffer],
            "OutputTensor and BTensor must be the same range or not overlap, but share 16 bytes",
        ),
        (softmax, [buffer], [buffer], "must not overlap, as this cannot run in place"),
        (owning, [x], [buffer], "must be initialized first, with BTensor"),
    ]:
        with refused(message):
            operator.dispatch(inputs, outputs)
    owning.initialize([None, x])
    with refused("BTensor is OWNED_BY_DML, so it must be bound only at initialization"):
        owning.dispatch([x, x], [buffer])
    split = DEVICE.compile_operator(dml.SplitDesc(InputTensor=ROW, OutputTensors=[tensor(4)] * 2, Axis=0))
    with refused("outputs must not overlap, but OutputTensors[0] and OutputTensors[1] do"):
        split.dispatch([x], {"OutputTensors": [buffer, buffer]})
    assert (buffer.read() == 7).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"InputEdges": [], "IntermediateEdges": [(0, 0, 1, 0), (1, 0, 0, 0)]},
            "must have no cycle, but has node 0 ('first') -> node 1 -> node 0",
        ),
        ({"IntermediateEdges": []}, "node 1: DML_OPERATOR_ACTIVATION_RELU: no edge leads to InputTensor"),
        (
            {"IntermediateEdges": [(0, 0, 2, 0)]},
            "IntermediateEdges[0].ToNodeIndex must be a whole number from 0 to 1, but is 2",
        ),
        ({"IntermediateEdges": [(0, 1, 1, 0)]}, "IntermediateEdges[0].FromNodeOutputIndex must be ... but is 1"),
        ({"InputEdges": [(0, 0, 0), (0, 1, 0)]}, "IntermediateEdges[0] is a second edge into InputTensor of node 1"),
        ({"OutputEdges": []}, "no edge leads to output 0"),
        (
            {"second": tensor(9)},
            "InputTensor of node 1 must fit in the 32 bytes that node 0 ('first') gives, but is 36 bytes",
        ),
        ({"second": tensor(8, data_type=T.UINT8)}, "node 1: DML_OPERATOR_ACTIVATION_RELU: InputTensor.DataType"),
    ],
)
def test_graphs(changes, message):
    parts = {
        "InputEdges": [(0, 0, 0)],
        "IntermediateEdges": [(0, 0, 1, 0)],
        "OutputEdges": [(1, 0, 0)],
        "second": ROW,
    } | changes
    first, second = (dml.ActivationReluDesc(InputTensor=desc, OutputTensor=desc) for desc in (ROW, parts.pop("second")))
    edges = {
        name: [getattr(dml, f"{name[:-5]}GraphEdgeDesc")(*edge) for edge in edges] for name, edges in parts.items()
    }
    with refused(message):
        DEVICE.compile_graph(
            dml.GraphDesc(
                InputCount=1, OutputCount=1, Nodes=[dml.OperatorGraphNodeDesc(first, "first"), second], **edges
            )
        )


def test_structs_and_json():
    endless = abi.DML_OPERATOR_DESC(abi.DML_OPERATOR_GEMM, gemm := abi.DML_GEMM_OPERATOR_DESC())
    gemm.FusedActivation = endless
    for desc, message in [
        (None, "must point at something, but is null"),
        (abi.DML_OPERATOR_DESC(999, None), "Type must be an operator, from 1 to 177, but is 999"),
        (abi.DML_OPERATOR_DESC(1, None), "DML_OPERATOR_ELEMENT_WISE_IDENTITY: Desc must point at something"),
        (abi.DML_OPERATOR_DESC(70, abi.DML_TILE_OPERATOR_DESC(RepeatsCount=1 << 30)), "RepeatsCount must be at most 8"),
        (endless, "a fused activation cannot have one of its own"),
        (gemm, "must be a DML_OPERATOR_DESC"),
    ]:
        with refused(message):
            DEVICE.compile_operator(desc)
    row = {"DataType": "FLOAT32", "Sizes": [8]}
    with refused("DML_OPERATOR_TILE: RepeatsCount is required"):
        dml.desc_from_json("TILE", {"InputTensor": row, "OutputTensor": row, "Repeats": [1]})
    with refused("InputTensor.DataType: there is no DML_TENSOR_DATA_TYPE 'float'; did you mean 'FLOAT"):
        dml.desc_from_json("DML_OPERATOR_CAST", {"InputTensor": row | {"DataType": "float"}})


def test_the_builder():
    x = dml.input_tensor(dml.GraphBuilder(DEVICE), 0, ROW)
    with refused("DML_OPERATOR_CAST: the data type of OutputTensor cannot be inferred; give output_type"):
        dml.cast(x)
    with refused("BTensor must be an expression of the same builder"):
        x + dml.input_tensor(dml.GraphBuilder(DEVICE), 0, ROW)
    with refused("the data for input 0 must have 8 elements, but is 7"):
        dml.Binding(x, np.zeros(7))
    with refused("must fit in 32 bytes"):
        dml.reinterpret(x, T.FLOAT32, [9], None)
