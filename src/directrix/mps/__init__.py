"""ExecuTorch's MPS graphs and the .pte programs around them. `directrix.load` opens both."""

from .writer import GraphWriter

__all__ = ["GraphWriter"]
