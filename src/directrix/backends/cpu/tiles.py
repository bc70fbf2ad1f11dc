"""The shape of the register tile in a matrix product."""

from __future__ import annotations

from dataclasses import dataclass

from ...ir.dtypes import DType
from ...ir.index import Size
from ...ir.loops import Contract
from ...passes.prologues import fuse_prologues
from .target import InstructionSet

_TALLEST = 8  # Each row needs a general register for its address.
_TALLEST_PACKED = 4  # Expanding the weights takes registers too.
# The time per multiplication of a tile that is this many vectors wide. Narrow tiles load more for each.
# Half a register of 512 bits takes half the time on AMD's cores, and no longer than a whole one on Intel's.
_RELATIVE_COST = {0.5: 2, 1: 1.4, 1.5: 1.3, 2: 1.08, 2.5: 1.18, 3: 1.02, 4: 1.0}

# Best first.
_DOT_INSTRUCTIONS = {
    (DType.UINT8, DType.INT8, DType.INT32): "avx512vnni",
    (DType.INT8, DType.UINT8, DType.INT32): "avx512vnni",
    (DType.INT16, DType.INT16, DType.INT32): "avx2",
    (DType.BFLOAT16, DType.BFLOAT16, DType.FLOAT32): "avx512bf16",
}


@dataclass(frozen=True)
class CpuMachine:
    traits: InstructionSet
    cache_bytes: int | None = 1 << 19
    stages = (fuse_prologues,)
    nests_products = False
    gathers_slowly = True

    @property
    def byte_activations(self) -> DType | None:
        return next((left for (left, *_), needed in _DOT_INSTRUCTIONS.items() if needed in self.traits.needs), None)

    def lanes(self, dtype: DType) -> int:
        return self.traits.vector_bytes // dtype.bytes

    def has_product(self, contraction: Contract) -> bool:
        return True

    def multiplies_words(self, contraction: Contract) -> bool:
        needed = _DOT_INSTRUCTIONS.get((contraction.left.dtype, contraction.right.dtype, contraction.dtype))
        return needed in self.traits.needs

    def panel_width(self, dtype: DType, columns: Size) -> int:
        lanes = self.lanes(dtype)
        if not isinstance(columns, int):
            return 2 * lanes
        widest, has_halves = 4 if self.traits.registers > 16 else 2, self.traits.vector_bytes == 64
        widths = {
            int(count * lanes): cost
            for count, cost in _RELATIVE_COST.items()
            if count <= widest and (has_halves or count % 1 == 0)
        }
        return min(widths, key=lambda width: -(-columns // width) * width * widths[width])

    def tile_height(self, vectors: int, rows: Size, is_packed: bool = False) -> int:
        """As many rows as fit beside one row of the right operand and one broadcast element of the left."""
        height = min((self.traits.registers - vectors - 1) // vectors, _TALLEST_PACKED if is_packed else _TALLEST)
        return min(height, rows) if isinstance(rows, int) else height
