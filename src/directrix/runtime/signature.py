"""What a model takes and returns."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

import numpy as np

from ..ir.dtypes import ElementType


@dataclass(frozen=True)
class ImageFormat:
    """What a model's metadata says about its images, in ONNX's words, such as Bgr8, Normalized_0_1 and SRGB."""

    pixel_format: str | None = None
    pixel_range: str | None = None
    gamma: str | None = None


@dataclass(frozen=True)
class Port:
    """An input or output. In `shape`, a free dimension is its name or None; an unknown rank is None altogether.

    `kind` is tensor, image, sequence or map. The last two hold values like `item`, whose `element_type` they share.
    `denotations` say what each axis means, where the model does.
    """

    name: str
    element_type: ElementType
    shape: tuple[int | str | None, ...] | None
    description: str = ""
    required: bool = True
    kind: str = "tensor"
    item: Port | None = None
    key_type: ElementType | None = None
    has_initializer: bool = False
    denotations: tuple[str, ...] = ()
    image: ImageFormat | None = None

    @property
    def dtype(self) -> np.dtype:
        return self.element_type.numpy

    @property
    def type(self) -> str:
        if self.item:
            return f"{self.kind}({f'{self.key_type}, ' if self.key_type else ''}{self.item.type})"
        sizes = ["..."] if self.shape is None else ["?" if size is None else str(size) for size in self.shape]
        return f"{self.element_type}[{', '.join(sizes)}]"

    @property
    def is_plain(self) -> bool:
        """Whether its value is always an array that compiled code can take as it is."""
        return self.required and self.item is None and not self.element_type.is_handle

    def admits(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(a == b for a, b in pairs if isinstance(a, int))


@dataclass(frozen=True)
class Signature:
    """`state` lives in each context, and starts as `initial_state` or as zeros.

    `in_place` maps an output to the input that it overwrites. `details` are rows that describe the file's contents.
    `overridable` inputs have values in the model, which callers may replace.
    With `is_staged`, it is never traced whole.
    A program's `method` has a key in `shared_state` for each state that its other methods may see, by the same key.
    """

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    state: tuple[Port, ...] = ()
    in_place: Mapping[str, str] = field(default_factory=dict)
    description: str = ""
    metadata: Mapping[str, str] = field(default_factory=dict)
    initial_state: Mapping[str, np.ndarray] = field(default_factory=dict)
    overridable: tuple[Port, ...] = ()
    is_staged: bool = False
    details: tuple[tuple[str, str, str], ...] = ()
    name: str = ""
    author: str = ""
    domain: str = ""
    version: int = 0
    graph_description: str = ""
    method: str = ""
    shared_state: Mapping[str, Hashable] = field(default_factory=dict)
