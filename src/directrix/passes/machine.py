"""What the shared passes need to know about a back end."""

from __future__ import annotations

from typing import Protocol

from ..ir.dtypes import DType
from ..ir.index import Size
from ..ir.loops import Contract


class Machine(Protocol):
    @property
    def nests_products(self) -> bool:
        """Whether a product's left operand may hold reductions over another product."""

    @property
    def gathers_slowly(self) -> bool:
        """Whether reading a vector from scattered places costs many times a contiguous read."""

    def has_product(self, contraction: Contract) -> bool:
        """Whether it has a matrix-product kernel for these types. Other contractions run as plain reductions."""

    def multiplies_bytes(self, contraction: Contract) -> bool:
        """Whether it has an instruction that adds four products of an unsigned and a signed byte, for these types."""

    def panel_width(self, dtype: DType, columns: Size) -> int | None:
        """How many columns of the right operand it wants side by side in memory.

        A machine that names a width gets both operands as plain reads in the accumulator's type. One that answers
        None gets them as expressions.
        """
