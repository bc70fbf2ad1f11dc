"""How much work a step of a plan is."""

from __future__ import annotations

from ..ir.index import Axis, Size, least, points, total, typical
from ..ir.kernel import Choose, Kernel, Step, buffers_in, kernels_in


def _sure(size: Size) -> Size:
    """Sizes that change from round to round are left to a guess."""
    return typical(size) if any(isinstance(variable, Axis) for variable in getattr(size, "free", ())) else size


def multiply_adds(step: Step) -> Size:
    """In matrix products, weighted by how many of them fit in the time of one in float32."""
    if isinstance(step, Kernel):
        if step.product is None:
            return 0
        return _sure(points(step.grid + step.product.axes)) * min(step.product.left.dtype.bytes, 8) // 4
    if isinstance(step, Choose):
        return least(*(total(map(multiply_adds, arm)) for arm in (step.if_true, step.if_false)))
    return _sure(step.counter.extent) * total(map(multiply_adds, step.steps))


def traffic(step: Step) -> Size:
    """The bytes that it must read or write at least once."""
    if isinstance(step, Choose):
        return least(*(total(map(traffic, arm)) for arm in (step.if_true, step.if_false)))
    if not isinstance(step, Kernel):
        return total(_sure(each.length) * each.dtype.bytes for each in set(buffers_in(step)))
    accesses = [(read.buffer, read.free) for read in step.reads]
    accesses += ((store.buffer, frozenset(step.grid + step.inner)) for store in step.stores)
    touched = {
        buffer: total(points(v for v in free if isinstance(v, Axis)) for other, free in accesses if other is buffer)
        for buffer in step.buffers
    }
    return total(least(_sure(count), _sure(each.length)) * each.dtype.bytes for each, count in touched.items())


def origins(step: Step) -> tuple[str, ...]:
    return tuple(dict.fromkeys(origin for kernel in kernels_in([step]) for origin in kernel.origin))
