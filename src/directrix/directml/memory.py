"""Between a tensor and the memory that its desc describes. Memory is a tensor too: its row-major bytes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..ir.build import scatter, tabulate
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.index import dot
from ..ops import bits
from ..ops.elementwise import full
from ..ops.movement import reshape
from ..ops.shapes import replaced
from .tensors import TensorDesc


class Form(NamedTuple):
    """The type and shape under which the compiler sees a range of memory."""

    dtype: DType
    shape: tuple[int, ...]


def _dense_order(desc: TensorDesc) -> list[int] | None:
    """The axes that move through memory, outermost first, if they leave no gaps."""
    order = sorted((axis for axis, step in enumerate(desc.steps) if step), key=lambda axis: -desc.steps[axis])
    reach = 1
    for axis in reversed(order):
        if desc.steps[axis] != reach:
            return None
        reach *= desc.sizes[axis]
    return order


def has_gaps(desc: TensorDesc) -> bool:
    """Whether writing the tensor leaves some of its memory as it was."""
    return _dense_order(desc) is None and not desc.is_four_bit


def form_of(*descs: TensorDesc) -> Form:
    """A form that serves all of `descs`. Where it keeps their axes apart, the compiler reasons best."""
    forms = set()
    for desc in descs:
        order = _dense_order(desc)
        if desc.is_four_bit:
            forms.add(Form(DType.UINT8, (desc.span_bytes,)))
        else:
            forms.add(
                Form(desc.element_type, (desc.span,) if order is None else tuple(desc.sizes[axis] for axis in order))
            )
    if len(forms) == 1:
        return forms.pop()
    narrowest = min((form.dtype for form in forms), key=lambda dtype: (dtype.bits, dtype.name))
    return Form(narrowest, (max(desc.span_bytes for desc in descs) // narrowest.bytes,))


def read(memory: Tensor, desc: TensorDesc) -> Tensor:
    order = _dense_order(desc)
    if order is not None and not desc.is_four_bit and (memory.dtype, memory.shape) == form_of(desc):
        return tabulate(desc.sizes, lambda *at: memory[[at[axis] for axis in order]])
    flat = bits.reinterpret(reshape(memory, [-1]), form_of(desc).dtype)
    elements = bits.split_bits(flat, 4, desc.element_type) if desc.is_four_bit else flat
    return tabulate(desc.sizes, lambda *at: elements[dot(at, desc.steps)])


def write(value: Tensor, desc: TensorDesc, earlier: Tensor | None = None) -> Tensor:
    """Memory in `form_of(desc)`. Gaps keep what `earlier` has there, or are zeros."""
    order: Sequence[int] | None = _dense_order(desc)
    if order is not None:
        memory = tabulate(
            [desc.sizes[axis] for axis in order], lambda *at: value[replaced([0] * value.rank, order, *at)]
        )
    else:
        base = earlier if earlier and has_gaps(desc) else full([desc.span], 0, value.dtype)
        memory = scatter(base, value.shape, lambda *at: ([dot(at, desc.steps)], value[at]), distinct=True)
    return bits.join_bits(reshape(memory, [-1]), 4, DType.UINT8) if desc.is_four_bit else memory
