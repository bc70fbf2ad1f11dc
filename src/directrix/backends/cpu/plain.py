"""The host's processor without its fast paths. It gives the answers that those are checked against."""

from __future__ import annotations

from dataclasses import dataclass

from ...ir.dtypes import DType
from ...ir.loops import Contract
from .device import CpuDevice
from .target import CpuTarget
from .tiles import CpuMachine


@dataclass(frozen=True)
class _PlainMachine(CpuMachine):
    cache_bytes: int | None = 0
    stages = ()  # type: ignore[assignment]
    gathers_slowly = False

    @property
    def byte_activations(self) -> DType | None:
        return None

    def has_product(self, contraction: Contract) -> bool:
        return False


class _PlainTarget(CpuTarget):
    @property
    def name(self) -> str:
        return f"plain-{super().name}"

    def machine(self) -> CpuMachine:
        return _PlainMachine(self.traits)


class PlainCpu(CpuDevice):
    def __init__(self) -> None:
        super().__init__()
        self.target = _PlainTarget(self.target.instruction_set)
