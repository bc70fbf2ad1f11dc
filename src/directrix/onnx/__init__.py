"""The ONNX front end."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    if name == "backend":
        return importlib.import_module(".backend", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
