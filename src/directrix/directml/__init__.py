"""DirectML's operators, descs, bindings and graphs, on any device."""

from typing import Any

from . import abi
from .abi import DML_OPERATOR_TYPE, desc_from_pointer
from .bindings import BufferBinding
from .buffers import Buffer
from .compiled import BindingTable, CompiledOperator
from .descs import BindPoint, BindPoints, OperatorDesc, bind_points
from .device import Device
from .enums import (
    AxisDirection,
    ConvolutionDirection,
    ConvolutionMode,
    DepthSpaceOrder,
    ExecutionFlags,
    InterpolationMode,
    IsInfinityMode,
    MatrixTransform,
    MultiheadAttentionMaskType,
    PaddingMode,
    QuantizationType,
    RandomGeneratorType,
    RecurrentNetworkDirection,
    ReduceFunction,
    RoundingMode,
    TensorDataType,
    TensorFlags,
)
from .expressions import Expression, GraphBuilder
from .functions import FUNCTION_NAMES as _FUNCTION_NAMES
from .functions import function_named as _function_named
from .graph_descs import (
    ConstantGraphNodeDesc,
    GraphDesc,
    InputGraphEdgeDesc,
    IntermediateGraphEdgeDesc,
    OperatorGraphNodeDesc,
    OutputGraphEdgeDesc,
)
from .json_descs import desc_from_json
from .models import Binding, Model
from .operators import *
from .shorthands import *
from .tensors import ScaleBias, Size2D, TensorDesc, TensorPolicy

OperatorType = DML_OPERATOR_TYPE

# PyDirectML also exports the members of its enumerations.
_EXPORTED: Any = (
    TensorDataType,
    TensorFlags,
    MatrixTransform,
    RecurrentNetworkDirection,
    ConvolutionMode,
    ConvolutionDirection,
    InterpolationMode,
    PaddingMode,
    ExecutionFlags,
    OperatorType,
)
_DERIVED = {
    **{name: value for kind in _EXPORTED for name, value in kind.__members__.items()},
    **{kind.__name__: kind for kind in abi.C_ENUMERATIONS},
}


def __getattr__(name: str) -> Any:
    try:
        return _function_named(name) if name in _FUNCTION_NAMES else _DERIVED[name]
    except KeyError:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}") from None


def __dir__() -> list[str]:
    return [*globals(), *_DERIVED, *_FUNCTION_NAMES]
