"""Directrix: one tensor compiler for machine-learning models, on CPUs and NVIDIA GPUs."""

from .backends.arrays import DeviceArray
from .ir.errors import Error
from .loading import load
from .runtime.context import Context
from .runtime.devices import devices
from .runtime.model import Model
from .runtime.signature import Port

__all__ = ["Context", "DeviceArray", "Error", "Model", "Port", "devices", "load"]
