"""The order of the passes. With DIRECTRIX_DEBUG set, each stage is printed."""

from __future__ import annotations

import sys
from collections.abc import Callable

from ..ir.debug import is_debugging
from ..ir.dtypes import DType
from ..ir.graph import Block
from ..ir.kernel import Plan
from ..ir.printer import show
from ..ir.verify import verify
from .bytes import multiply_in_bytes
from .fuse import fuse
from .lower import lower
from .machine import Machine
from .memory import plan_memory
from .precision import narrow_products
from .simplify import simplify
from .sorting import expand_sorts
from .split import split_long_reductions

STAGES: tuple[Callable[[Block], Block], ...] = (simplify, expand_sorts, fuse, split_long_reductions)


def trace(title: str, text: Callable[[], str]) -> None:
    if is_debugging():
        print(f"==== {title}\n{text()}", file=sys.stderr)


def _verified(title: str, program: Block) -> Block:
    trace(title, lambda: show(program))
    verify(program)
    return program


def optimize(program: Block) -> Block:
    for stage in STAGES:
        program = _verified(stage.__name__, stage(program))
    return program


def make_plan(program: Block, machine: Machine, half: DType | None = None) -> Plan:
    """With `half`, products may round their operands to that type."""
    in_bytes = multiply_in_bytes(_verified("traced", program), machine.byte_activations)
    program = optimize(program if in_bytes is program else _verified("multiply_in_bytes", in_bytes))
    if half:
        program = _verified("narrow_products", narrow_products(program, half))
    for stage in machine.stages:
        program = _verified(stage.__name__, stage(program))
    plan = plan_memory(lower(program, machine))
    trace("plan", lambda: show(plan))
    return plan
