"""ONNX Runtime's calling convention, over `Model` and `Context`."""

from .bindings import IOBinding, OrtValue
from .inference import InferenceSession, ModelMetadata, NodeArg
from .options import ExecutionMode, GraphOptimizationLevel, RunOptions, SessionOptions, set_default_logger_severity
from .providers import get_available_providers, get_device

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]
