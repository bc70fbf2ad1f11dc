"""The tensors of an MPS graph while it is traced.

Declared types need care. The exporter drops conversions, so an operand may not yet have the type that its node
computes in. And with `use_fp16`, everything stays declared float32 while Casts and constants make it float16.
"""

from __future__ import annotations

import math

from ..ir.build import constant
from ..ir.dtypes import Coding, DType, ElementType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import shown
from ..ops import complex_numbers
from ..ops.bits import split_bits
from ..ops.elementwise import cast, elementwise
from ..ops.movement import narrow, reshape
from .blobs import Blob
from .checks import without_ones
from .schema import ABSENT, DataType


def port_type(declared: DataType) -> ElementType:
    if declared.is_complex:
        return Coding.COMPLEX64
    return Coding(declared.name) if declared.is_packed else declared.carrier


def converted(x: Tensor, wanted: DataType) -> Tensor:
    """Four-bit values are held one to a byte, and complex ones as the bits of a complex64."""
    if wanted.is_complex:
        return complex_numbers.rounded(x, wanted.carrier)
    x = cast(x, wanted.carrier)
    return elementwise(lambda byte: byte << 4 >> 4, x) if wanted.is_packed else x


class Values:
    def __init__(self, blob: Blob) -> None:
        self._blob, self.declared = blob, blob.declared
        self._tensors: dict[int, Tensor] = {}

    def __getitem__(self, id: int) -> Tensor:
        declared = self.declared(id)
        if id not in self._tensors:
            if id not in self._blob.constants:
                raise Error(f"nothing before it defines tensor {id}")
            stored = constant(self._blob.constants[id])
            if declared.type.is_packed:
                stored = narrow(split_bits(stored, 4, declared.type.carrier), 0, 0, math.prod(declared.shape))
            self[id] = (
                complex_numbers.from_pairs(stored) if declared.type.is_complex else reshape_to(stored, declared.shape)
            )
        return self._tensors[id]

    def __setitem__(self, id: int, x: Tensor) -> None:
        """Axes of size 1 may differ from those declared, as the format holds a scalar in a vector."""
        declared = self.declared(id)
        if without_ones(x.shape) != without_ones(declared.shape):
            raise Error(f"tensor {id} is declared {declared}, but has the shape {shown(x.shape)}")
        self._tensors[id] = reshape_to(x, declared.shape)

    def optional(self, id: int) -> Tensor | None:
        return None if id == ABSENT else self[id]

    def packed(self, id: int) -> Tensor | None:
        """The bytes of a four-bit constant."""
        is_stored = self.declared(id).type.is_packed and id in self._blob.constants
        return constant(self._blob.constants[id]) if is_stored else None

    def index(self, id: int) -> Tensor:
        return cast(self[id], DType.INT64) if self[id].dtype.is_float else self[id]

    def working_type(self, result: int, *operands: int) -> DType:
        """The declared type of `result`, unless that is float32 and `use_fp16` has narrowed all the float operands."""
        declared = self.declared(result).type
        if declared.is_complex:
            return Coding.COMPLEX64.storage
        floats = [id for id in operands if id != ABSENT and self[id].dtype.is_float]
        are_narrowed = (
            self[id].dtype is DType.FLOAT16 and (id in self._blob.constants or self.declared(id).type == declared)
            for id in floats
        )
        return DType.FLOAT16 if declared.name == "float32" and floats and all(are_narrowed) else declared.carrier


def reshape_to(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return x if x.shape == shape else reshape(x, shape)
