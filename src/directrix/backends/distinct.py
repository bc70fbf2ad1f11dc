"""Kernels that differ only in their arguments compile once."""

from __future__ import annotations

from ..ir.kernel import Kernel, Plan
from ..ir.printer import show


def distinct_kernels(plan: Plan) -> tuple[list[Kernel], dict[Kernel, int]]:
    """One kernel of each kind, and for every kernel the position of its kind."""
    kinds: dict[str, tuple[int, Kernel]] = {}
    numbers = {kernel: kinds.setdefault(show(kernel), (len(kinds), kernel))[0] for kernel in plan.kernels()}
    return [kernel for _, kernel in kinds.values()], numbers
