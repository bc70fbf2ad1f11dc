"""Execution providers, as names for devices."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from ..ir.errors import Error
from ..runtime.devices import devices, find_device

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
# These ask for a GPU, whichever way it is driven.
_GPU_PROVIDERS = (CUDA, "DmlExecutionProvider", "TensorrtExecutionProvider")


def get_available_providers() -> list[str]:
    return [CUDA, CPU] if len(devices()) > 1 else [CPU]


def get_device() -> str:
    return "GPU" if len(devices()) > 1 else "CPU"


def _device(provider: str, options: Mapping[str, Any]) -> str:
    if provider == CPU:
        return "cpu"
    if provider not in _GPU_PROVIDERS:
        raise Error("Directrix has no such provider")
    return find_device(f"cuda:{options.get('device_id', 0)}").name


def preferred_device(providers: Sequence[Any] | None, options: Sequence[Mapping[str, Any]] | None) -> str:
    """The device of the first provider that works here. As in ONNX Runtime, the CPU ends every list."""
    entries = [providers] if isinstance(providers, str) else list(providers or ())
    if options and len(options) != len(entries):
        raise Error(f"there are {len(entries)} providers, but {len(options)} sets of provider_options")
    device, refusals = "cpu", []
    for at, entry in enumerate(entries):
        if isinstance(entry, str):
            entry = entry, options[at] if options else {}
        if not (isinstance(entry, tuple | list) and len(entry) == 2 and isinstance(entry[1], Mapping)):
            raise Error(f"a provider is a name, or a name and a dict of options, not {entry!r}")
        try:
            device = _device(*entry)
            break
        except Error as error:
            refusals.append(f"{entry[0]} is not available: {error}")
    if refusals:
        warnings.warn(f"{'; '.join(refusals)}. The model runs on {device}.", stacklevel=4)
    return device
