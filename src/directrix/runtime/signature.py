"""What a model takes and returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ..ir.dtypes import DType


@dataclass(frozen=True)
class Port:
    """An input or output. In `shape`, a free dimension is its name or None; an unknown rank is None altogether."""

    name: str
    element_type: DType
    shape: tuple[int | str | None, ...] | None
    description: str = ""

    @property
    def dtype(self) -> np.dtype:
        return self.element_type.numpy

    @property
    def type(self) -> str:
        sizes = ["..."] if self.shape is None else ["?" if size is None else str(size) for size in self.shape]
        return f"{self.element_type}[{', '.join(sizes)}]"

    def admits(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(a == b for a, b in pairs if isinstance(a, int))


@dataclass(frozen=True)
class Signature:
    """`state` lives in each context, and starts as `initial_state` or as zeros.

    `in_place` maps an output to the input that it overwrites. `details` are rows that describe the file's contents.
    """

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    state: tuple[Port, ...] = ()
    in_place: Mapping[str, str] = field(default_factory=dict)
    description: str = ""
    metadata: Mapping[str, str] = field(default_factory=dict)
    initial_state: Mapping[str, np.ndarray] = field(default_factory=dict)
    details: tuple[tuple[str, str, str], ...] = ()
