"""A check of many elements would be one program's reduction. Here each element reports its own failure."""

from __future__ import annotations

from dataclasses import replace

from ...ir.dtypes import DType
from ...ir.kernel import Kernel, Store
from ...ir.loops import Pick, Reduce, monoid
from ...ir.scalar import Apply, Const


def spread_check(kernel: Kernel) -> Kernel:
    """All that fail write the same constant, so their order does not matter."""
    match kernel.stores:
        case (Store(_, int(), Const(), Apply("xor", _, (Pick(Reduce() as every), Const(_, True)))) as store,):
            if not (kernel.grid or kernel.inner) and every.combiner is monoid("and", DType.BOOL):
                return replace(kernel, grid=every.axes, stores=(replace(store, when=~every.values[0]),))
    return kernel
