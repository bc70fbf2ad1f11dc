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

_GENERATIONS = (80, 86, 87, 89, 90, 100, 101, 103, 110, 120, 121)


def require_packages(*modules: str) -> None:
    for module in modules:
        if importlib.util.find_spec(module.partition(".")[0]) is None or importlib.util.find_spec(module) is None:
            raise Error(f"CUDA needs the package {module.replace('.', '-')}; install Directrix with the extra [cuda]")


@dataclass(frozen=True)
class CudaTarget:
    """`capability` is the compute capability times ten: 90 for an H100."""

    capability: int
    half = DType.FLOAT16
    has_functions = False
    nests_products = True
    gathers_slowly = False
    cache_bytes = None
    byte_activations = DType.INT8

    def __post_init__(self) -> None:
        if self.capability not in _GENERATIONS:
            raise Error(f"compute capability {self.capability} is not among {', '.join(map(str, _GENERATIONS))}")

    @property
    def name(self) -> str:
        return f"cuda-{self.capability}"

    def machine(self) -> Machine:
        return self

    @property
    def stages(self) -> Sequence[Callable[[Block], Block]]:
        from ...passes.attention import fuse_attention

        return (fuse_attention,)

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
