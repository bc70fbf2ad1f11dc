"""A GPU generation to compile for."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...ir.dtypes import DType
from ...ir.errors import Error

if TYPE_CHECKING:
    from ...ir.graph import Block
    from ...ir.index import Size
    from ...ir.kernel import Plan
    from ...ir.loops import Contract
    from ...passes.machine import Machine
    from ..device import Progress
    from ..frame import FrameLayout

ALIGNMENT = 16  # In bytes: what kernels assume of every pointer, and the copy engine of every stride.
HOPPER = 90  # From this generation on, a kernel can start while the one ahead runs.
# For each generation, the most shared memory that a program may have.
SHARED_KILOBYTES = {80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 100: 227, 101: 227, 103: 227, 110: 227, 120: 99, 121: 99}


def require_packages(*modules: str) -> None:
    for module in modules:
        if importlib.util.find_spec(module.partition(".")[0]) is None or importlib.util.find_spec(module) is None:
            raise Error(f"CUDA needs the package {module.replace('.', '-')}; install Directrix with the extra [cuda]")


@dataclass(frozen=True)
class CudaTarget:
    """`capability` is the compute capability times ten: 90 for an H100."""

    capability: int
    half = DType.FLOAT16
    nests_products = True
    gathers_slowly = False
    cache_bytes = None
    byte_activations = DType.INT8

    def __post_init__(self) -> None:
        if self.capability not in SHARED_KILOBYTES:
            raise Error(f"compute capability {self.capability} is not among {', '.join(map(str, SHARED_KILOBYTES))}")

    @property
    def name(self) -> str:
        return f"cuda-{self.capability}"

    def machine(self) -> Machine:
        return self

    @property
    def stages(self) -> Sequence[Callable[[Block], Block]]:
        from ...passes.attention import fuse_attention
        from ...passes.collisions import sort_collisions
        from ...passes.depth import split_depth
        from .tiles import Problem, parts

        def split_products(program: Block) -> Block:
            return split_depth(program, self, lambda problem, is_added_later: parts(Problem(*problem), is_added_later))

        return sort_collisions, fuse_attention, split_products

    def has_product(self, contraction: Contract) -> bool:
        operand = contraction.left.dtype
        tensor_core_types = (DType.FLOAT16, DType.BFLOAT16, DType.FLOAT32, DType.INT8)
        return operand is contraction.right.dtype and operand in tensor_core_types and contraction.dtype.bits == 32

    def multiplies_words(self, contraction: Contract) -> bool:
        return False

    def panel_width(self, dtype: DType, columns: Size) -> None:
        return None

    def compile(self, plan: Plan, frame: FrameLayout, progress: Progress) -> Any:
        require_packages("triton")
        from .binaries import build
        from .module import generate

        kernels, driver = generate(plan, frame, self.capability)
        return build(kernels, self.capability, progress), driver
