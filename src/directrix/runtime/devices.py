"""Finds devices and targets by name."""

from __future__ import annotations

import contextlib
import re
from functools import cache

from ..backends.device import Device, Target
from ..ir.errors import Error


def _parse(name: str, examples: str) -> tuple[str, str | None]:
    found = re.fullmatch(r"(cpu)(?::(\w+))?|(cuda)(?::([0-9]{1,4}))?", name) if isinstance(name, str) else None
    if not found:
        raise Error(f"{name!r} is not a name such as {examples}")
    return found[1] or found[3], found[2] or found[4]


@cache
def _device(kind: str, detail: str | None) -> Device:
    if kind == "cpu":
        from ..backends.cpu.device import CpuDevice

        return CpuDevice(detail)
    from ..backends.cuda.target import require_packages

    require_packages("triton", "cuda.bindings")
    from ..backends.cuda.device import CudaDevice

    return CudaDevice(int(detail or 0))


def find_device(name: str) -> Device:
    kind, detail = _parse(name, "'cpu', 'cuda' or 'cuda:1'")
    return _device(kind, detail or ("0" if kind == "cuda" else None))


def find_target(name: str) -> Target:
    kind, detail = _parse(name, "'cpu:avx2' or 'cuda:90'")
    if detail is None:
        return find_device(kind).target
    if kind == "cpu":
        from ..backends.cpu.target import CpuTarget

        return CpuTarget(detail)
    from ..backends.cuda.target import CudaTarget

    return CudaTarget(int(detail))


def targets_of(device: Device) -> list[Target]:
    """Those whose code it can run, best first."""
    if device.name != "cpu":
        return [device.target]
    from ..backends.cpu.target import CpuTarget, host_instruction_sets

    return list(map(CpuTarget, host_instruction_sets()))


def device_for(target: Target) -> Device | None:
    """A device here that runs just this target's code."""
    from ..backends.cpu.target import CpuTarget, host_instruction_sets

    names = [f"cpu:{name}" for name in host_instruction_sets()] if isinstance(target, CpuTarget) else devices()
    return next((device for device in map(find_device, names) if device.target == target), None)


def devices() -> list[str]:
    """The names of the devices that models can run on here."""
    names = ["cpu"]
    with contextlib.suppress(Error):
        while True:
            names.append(find_device(f"cuda:{len(names) - 1}").name)
    return names
