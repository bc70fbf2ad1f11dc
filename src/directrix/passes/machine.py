"""What the shared passes need to know about a back end."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

from ..ir.dtypes import DType
from ..ir.graph import Block
from ..ir.index import Size
from ..ir.loops import Contract


class Machine(Protocol):
    @property
    def stages(self) -> Sequence[Callable[[Block], Block]]:
        """The passes that it wants after fusion."""

    @property
    def nests_products(self) -> bool:
        """Whether a product's left operand may hold reductions over another product."""

    @property
    def gathers_slowly(self) -> bool:
        """Whether reading a vector from scattered places costs many times a contiguous read."""

    @property
    def cache_bytes(self) -> int | None:
        """The memory that one thread has close at hand, on a machine whose threads take whole tiles of work.

        With 0, nothing gains from sharing a kernel or a tile, so each node is lowered alone.
        """

    @property
    def byte_activations(self) -> DType | None:
        """The narrowest integers that it multiplies by signed weights of their width, if any are faster than int32."""

    def has_product(self, contraction: Contract) -> bool:
        """Whether it has a matrix-product kernel for these types. Other contractions run as plain reductions."""

    def multiplies_words(self, contraction: Contract) -> bool:
        """Whether one instruction adds all the products of two 32-bit words of these types."""

    def panel_width(self, dtype: DType, columns: Size) -> int | None:
        """How many columns of the right operand it wants side by side in memory.

        A machine that names a width gets both operands as plain reads in the accumulator's type. One that answers
        None gets them as expressions.
        """
