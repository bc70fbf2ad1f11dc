"""ONNX's operators on packed bits."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from ..ir.build import constant
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.known import sizes_in
from ..ops import gguf
from ..ops.bits import Digits
from ..ops.codings import require_type
from ..ops.elementwise import cast
from ..ops.movement import reshape
from ..ops.shapes import axis_in, require_shape
from .registry import choice, operator
from .tensors import element_type, type_code

_WORDS = (DType.UINT8, DType.UINT32)


def _digits(bits: int | None = None, radix: int | None = None, group_size: int | None = None) -> Digits:
    if bits is None and radix is not None and group_size is not None:
        return Digits(radix, group_size)
    if bits not in range(1, 9) or radix is not None or group_size is not None:
        raise Error("it needs either bits, from 1 to 8, or both radix and group_size")
    return Digits(1 << (bits or 0))


@operator("Pack")
def _pack(x: Tensor, *, axis: int = -1, output_type: int = type_code(DType.UINT8), **spelling: int) -> Tensor:
    require_type(x, "X", DType.UINT8)
    if (word := element_type(output_type)) not in _WORDS:
        raise Error(f"output_type must be uint8 or uint32, but is {word}")
    return _digits(**spelling).pack(x, axis_in(axis, x.rank), word)


@operator("Unpack")
def _unpack(x: Tensor, count: Tensor, *, axis: int = -1, **spelling: int) -> Tensor:
    require_type(x, "X", *_WORDS)
    require_shape(count, "count", ())
    return _digits(**spelling).unpack(x, axis_in(axis, x.rank), *sizes_in(count))


def _grid(name: str) -> Tensor:
    # The tables are part of the operator's specification, and this is where the onnx package keeps them.
    from onnx.reference.ops._gguf_codebooks import CODEBOOKS

    width, values, bits, text = CODEBOOKS[f"{name}_grid"]
    stream = np.unpackbits(np.frombuffer(bytes.fromhex(text), np.uint8), bitorder="little")
    choices = np.packbits(stream.reshape(-1, width, bits), axis=-1, bitorder="little")[..., 0]
    return constant(np.take(values, choices), DType.FLOAT32)


@operator("DequantizePacked")
def _dequantize_packed(
    x: Tensor, *, format: str, shape: list[int], output_dtype: int = type_code(DType.FLOAT32)
) -> Tensor:
    layout = choice("format", format, {f"gguf:{name}": each for name, each in gguf.FORMATS.items()})
    if not shape or min(shape) < 0 or shape[-1] % layout.elements:
        raise Error(f"the shape {shape} does not end in a whole number of blocks of {layout.elements}")
    require_type(x, "x", DType.UINT8)
    require_shape(x, "x", [math.prod(shape) // layout.elements * layout.bytes])
    return reshape(cast(layout.dequantize(x, cache(_grid)), element_type(output_dtype)), shape)
