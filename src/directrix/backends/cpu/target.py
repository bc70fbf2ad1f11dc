"""The instruction sets that the one emitter serves."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import llvmlite.binding as llvm

from ...ir.dtypes import DType
from ...ir.errors import Error

if TYPE_CHECKING:
    from ...ir.kernel import Plan
    from ...passes.machine import Machine
    from ..device import Progress
    from ..frame import FrameLayout


@dataclass(frozen=True)
class InstructionSet:
    architecture: str
    cpu: str
    needs: tuple[str, ...]
    vector_bytes: int
    registers: int


_AVX2 = ("avx2", "fma", "f16c", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512vl", "avx512bw", "avx512dq")
# Best first.
INSTRUCTION_SETS = {
    "avx512bf16": InstructionSet("x86_64", "x86-64-v4", (*_AVX512, "avx512vnni", "avx512bf16"), 64, 32),
    "avx512vnni": InstructionSet("x86_64", "x86-64-v4", (*_AVX512, "avx512vnni"), 64, 32),
    "avx512": InstructionSet("x86_64", "x86-64-v4", _AVX512, 64, 32),
    "avx2": InstructionSet("x86_64", "x86-64-v3", _AVX2, 32, 16),
    "neon": InstructionSet("aarch64", "generic", (), 16, 32),
}


@cache
def _host_triple() -> tuple[str, str]:
    architecture, system = llvm.get_process_triple().split("-", 1)
    return "aarch64" if architecture == "arm64" else architecture, system


@cache
def host_instruction_sets() -> list[str]:
    features = llvm.get_host_cpu_features() if _host_triple()[0] == "x86_64" else {}
    return [
        name
        for name, candidate in INSTRUCTION_SETS.items()
        if candidate.architecture == _host_triple()[0] and all(map(features.get, candidate.needs))
    ]


@dataclass(frozen=True)
class CpuTarget:
    instruction_set: str

    def __post_init__(self) -> None:
        if self.instruction_set not in INSTRUCTION_SETS:
            raise Error(f"unknown instruction set {self.instruction_set!r}; choose from {', '.join(INSTRUCTION_SETS)}")

    @property
    def traits(self) -> InstructionSet:
        return INSTRUCTION_SETS[self.instruction_set]

    @property
    def half(self) -> DType | None:
        return DType.BFLOAT16 if "avx512bf16" in self.traits.needs else None

    @property
    def triple(self) -> str:
        return f"{self.traits.architecture}-{_host_triple()[1]}"

    @property
    def name(self) -> str:
        return f"cpu-{self.instruction_set}-{self.triple}"

    def machine(self) -> Machine:
        from .tiles import CpuMachine

        return CpuMachine(self.traits)

    def compile(self, plan: Plan, frame: FrameLayout, progress: Progress) -> Any:
        from .module import compile_plan

        return compile_plan(plan, frame, self, progress)
