"""Neighbouring kernels that do not depend on each other start in one launch, each on programs of its own.

That is how the three projections of attention become one, whatever follows each, and how small checks come free.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ...ir.index import points, typical
from ...ir.kernel import Kernel, Plan, Step
from ...ir.loops import Looping
from ...passes.inline import contains
from .attention import AttentionKernel
from .checks import spread_check
from .nests import NestKernel
from .products import ProductKernel, as_sibling, without_idle_round
from .schedule import Schedule
from .transposes import TransposingKernel, read_along

Bundle = tuple[Schedule, ...]

_MOST_KERNELS = 4
_SMALL_NEST = 1 << 20


def _is_attention(kernel: Kernel) -> bool:
    return kernel.product is not None and contains([kernel.product.left], Looping)


def _are_plain_products(step: Any) -> bool:
    return isinstance(step, list) and step[0].product is not None and not _is_attention(step[0])


def _collide(plan: Plan, first: Kernel, second: Kernel) -> bool:
    return any(
        plan.place(store.buffer) in map(plan.place, other.buffers)
        for writer, other in ((first, second), (second, first))
        for store in writer.stores
    )


def _are_alike(first: Kernel, second: Kernel) -> bool:
    """All programs of a launch take as many registers and as much shared memory as its hungriest kernel."""
    if first.product or second.product:
        return not _is_attention(first) and as_sibling(first, second) is not None
    return all(typical(points(each.grid + each.inner)) <= _SMALL_NEST for each in (first, second))


def scheduled(kernels: Sequence[Kernel], capability: int, is_large: bool) -> Bundle:
    """`is_large` says what to expect of symbolic sizes."""
    if kernels[0].product is None:
        return tuple(
            TransposingKernel(each, row) if (row := read_along(each)) is not None else NestKernel(each)
            for each in kernels
        )
    if _is_attention(kernels[0]):
        return (AttentionKernel(kernels[0], is_large),)
    return (ProductKernel(kernels, capability, is_large),)


def bundled(plan: Plan, steps: Iterable[Step]) -> list[Any]:
    """`steps`, with each run of kernels that can start together as a list."""
    found: list[Any] = []
    for step in (spread_check(each) if isinstance(each, Kernel) else each for each in steps):
        run = found[-1] if found and isinstance(found[-1], list) else []
        if not isinstance(step, Kernel):
            found.append(step)
        elif 0 < len(run) < _MOST_KERNELS and all(
            _are_alike(each, step) and not _collide(plan, each, step) for each in run
        ):
            run.append(step)
        else:
            found.append([step])
    return [part for step in found for part in (without_idle_round(step) if _are_plain_products(step) else [step])]
