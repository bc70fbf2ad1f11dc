"""Directrix: one tensor compiler for machine-learning models, on CPUs and NVIDIA GPUs."""

import importlib
from typing import Any

from .backends.arrays import DeviceArray
from .ir.errors import Error
from .loading import load
from .runtime.context import Context
from .runtime.devices import devices
from .runtime.images import Picture
from .runtime.model import Model
from .runtime.resources import device_array, to_device
from .runtime.signature import Port

# These are imported on first use, as a warm start must not pay for ONNX or the compiler.
_MODULES = ("debugging", "directml", "onnx", "tensor")
_HOMES = {
    **dict.fromkeys(("OperatorRegistry", "Schema"), "onnx.custom"),
    **dict.fromkeys(("InferenceSession", "IOBinding", "OrtValue", "SessionOptions", "RunOptions"), "session"),
    **dict.fromkeys(("GraphOptimizationLevel", "ExecutionMode", "set_default_logger_severity"), "session"),
    **dict.fromkeys(("get_available_providers", "get_device", "NodeArg", "ModelMetadata"), "session"),
}

__all__ = [
    "Context",
    "DeviceArray",
    "Error",
    "Model",
    "Picture",
    "Port",
    "device_array",
    "devices",
    "load",
    "to_device",
]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f".{name}", __name__)
    if name in _HOMES:
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES, *_HOMES})
