"""ONNX's random operators."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.build import require, tabulate
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.index import Size
from ..ir.known import constant_in
from ..ir.scalar import const, select
from ..ops import random
from ..ops.elementwise import cast, full
from ..ops.shapes import only_element
from .graphs import Node
from .registry import operator
from .scopes import TracingScope
from .tensors import element_type, type_code

_FLOAT, _INT32 = type_code(DType.FLOAT32), type_code(DType.INT32)


def _wanted(like: Tensor | None, shape: Sequence[int], code: int | None) -> tuple[Sequence[Size], DType]:
    dtype = element_type(code or (type_code(like.element_type) if like else _FLOAT))
    if not dtype.is_float:
        raise Error(f"it draws floats, not {dtype}")
    if min(shape, default=0) < 0:
        raise Error(f"the shape {shape} has a negative size")
    return like.shape if like else shape, dtype


@operator("RandomUniform", is_random=True)
@operator("RandomUniformLike", is_random=True)
def _uniform(
    like: Tensor | None = None,
    *,
    node: Node,
    scope: TracingScope,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    return random.uniform(scope.random_key(node, seed), *_wanted(like, shape, dtype), low, high)


@operator("RandomNormal", is_random=True)
@operator("RandomNormalLike", is_random=True)
def _normal(
    like: Tensor | None = None,
    *,
    node: Node,
    scope: TracingScope,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    return random.normal(scope.random_key(node, seed), *_wanted(like, shape, dtype), mean, scale)


@operator("Bernoulli", is_random=True)
def _bernoulli(
    chances: Tensor, *, node: Node, scope: TracingScope, dtype: int | None = None, seed: float | None = None
) -> Tensor:
    return cast(
        random.bernoulli(scope.random_key(node, seed), chances), element_type(dtype) if dtype else chances.dtype
    )


@operator("Multinomial", is_random=True)
def _multinomial(
    logits: Tensor,
    *,
    node: Node,
    scope: TracingScope,
    dtype: int = _INT32,
    sample_size: int = 1,
    seed: float | None = None,
) -> Tensor:
    if element_type(dtype) not in (DType.INT32, DType.INT64) or sample_size < 0:
        raise Error(f"it cannot draw {sample_size} samples of {element_type(dtype)}")
    return random.multinomial(scope.random_key(node, seed), logits, sample_size, element_type(dtype))


@operator("Dropout", is_random=True)
def _dropout(
    x: Tensor,
    rate: Tensor | None = None,
    training: Tensor | None = None,
    *,
    node: Node,
    scope: TracingScope,
    opset: int,
    ratio: float = 0.5,
    seed: int | None = None,
) -> tuple[Tensor, Tensor]:
    if training is None or constant_in(training) is False or (rate and constant_in(rate) == 0):
        return x, full(x.shape, 1, DType.BOOL if opset >= 10 else x.dtype)
    if x.coding or (rate and rate.coding):
        raise Error("it cannot train with 8-bit floats")
    given = only_element(rate) if rate else const(ratio, DType.FLOAT32)
    used = select(only_element(training), given, 0)
    checked = require(tabulate((), lambda: used), (used >= 0) & (used < 1), "the ratio must be at least 0 and below 1")
    return random.dropout(scope.random_key(node, seed), x, checked[()])
