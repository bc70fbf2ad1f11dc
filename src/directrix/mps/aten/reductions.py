"""ATen's reductions and scans."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ...ir.dtypes import DType
from ...ir.graph import Tensor
from ...ir.index import volume
from ...ir.scalar import from_index, maximum
from ...ops import normalization, reductions
from ...ops.elementwise import cast, full
from ...ops.indexing import gather, triangle
from ...ops.movement import narrow, reshape, squeeze, unsqueeze
from ...ops.reductions import Reducer, along
from ...ops.selection import compact_padded
from ...ops.shapes import axes_in, require_rank
from .elementwise import pointwise, sub
from .indexing import at_least_vector
from .registry import Operand, operator

Dims = int | Sequence[int] | None


def _axes(x: Tensor, dims: Dims) -> list[int]:
    """No axes means all of them. A scalar has the axis 0 in name only."""
    axes = axes_in([dims] if isinstance(dims, int) else dims or range(x.rank), max(x.rank, 1))
    return axes if x.rank else []


def _reduction(reducer: Reducer) -> Callable[..., Tensor]:
    def run(x: Tensor, dims: Dims = None, keep: bool = False, result_type: Any = None, *, dtype: DType) -> Tensor:
        return along(cast(x, dtype), _axes(x, dims), keep, reducer)

    return run


def _whole_reduction(reducer: Reducer) -> Callable[..., Tensor]:
    def run(x: Tensor, result_type: Any = None, *, dtype: DType) -> Tensor:
        return _reduction(reducer)(x, dtype=dtype)

    return run


operator("mean")(_reduction(reductions.mean))
operator("sum")(_reduction(reductions.total))
operator("prod")(_reduction(reductions.product))
operator("amax", "max.unary_out")(_reduction(reductions.largest))
operator("amin", "min.unary_out")(_reduction(reductions.smallest))
operator("mean.dtype_out")(_whole_reduction(reductions.mean))
operator("sum.out")(_whole_reduction(reductions.total))
operator("prod.out")(_whole_reduction(reductions.product))


@operator("any")
def _any(x: Tensor, dims: Dims = None, keep: bool = False) -> Tensor:
    return along(cast(x, DType.BOOL), [] if dims == [] else _axes(x, dims), keep, reductions.largest)


@operator("argmax")
def _argmax(x: Tensor, dim: int | None, keep: bool) -> Tensor:
    return reductions.arg_extreme(x, _axes(x, dim), keep, True)


@operator("argmin")
def _argmin(x: Tensor, dim: int | None, keep: bool) -> Tensor:
    return reductions.arg_extreme(x, _axes(x, dim), keep, False)


@operator("max.dim_max")
def _max(x: Tensor, dim: int, keep: bool) -> Sequence[Tensor]:
    return along(x, _axes(x, dim), keep, reductions.largest), _argmax(x, dim, keep)


@operator("min.dim_min")
def _min(x: Tensor, dim: int, keep: bool) -> Sequence[Tensor]:
    return along(x, _axes(x, dim), keep, reductions.smallest), _argmin(x, dim, keep)


@operator("var_mean.correction_out")
def _var_mean(x: Tensor, dims: Dims, correction: Operand | None, keep: bool) -> Sequence[Tensor]:
    axes = _axes(x, dims)
    average, variance = normalization.moments(x, axes)
    count = volume(x.shape[axis] for axis in axes)
    variance = pointwise(
        lambda value, count, correction: value * (count / maximum(count - correction, 0)),
        x.dtype,
        variance,
        count,
        1 if correction is None else correction,
    )
    return [result if keep else squeeze(result, axes) for result in (variance, average)]


@operator("var.correction_out", "var.out")
def _var(x: Tensor, dims: Dims, correction: Operand | None, keep: bool) -> Tensor:
    return _var_mean(x, dims, correction, keep)[0]


@operator("cumsum")
def _cumsum(x: Tensor, dim: int, result_type: Any, *, dtype: DType) -> Tensor:
    return reductions.cumulative(at_least_vector(cast(x, dtype)), dim, "add")


@operator("cumprod")
def _cumprod(x: Tensor, dim: int, result_type: Any, *, dtype: DType) -> Tensor:
    return reductions.cumulative(at_least_vector(cast(x, dtype)), dim, "mul")


@operator("_softmax")
def softmax(x: Tensor, dim: int, half_to_float: bool = False, *, dtype: DType) -> Tensor:
    return normalization.softmax(cast(x, dtype), _axes(x, dim))


@operator("_log_softmax")
def log_softmax(x: Tensor, dim: int, half_to_float: bool = False, *, dtype: DType) -> Tensor:
    return normalization.log_softmax(cast(x, dtype), _axes(x, dim))


@operator("_cdist_forward")
def _cdist(a: Tensor, b: Tensor, p: float, compute_mode: Any, *, dtype: DType) -> Tensor:
    for x in (a, b):
        require_rank(x, "each operand", 2)
    differences = sub(unsqueeze(a, [-2]), unsqueeze(b, [-3]), dtype=dtype.widened)
    return along(differences, [-1], False, partial(reductions.lp_norm, p), dtype)


@operator("_pdist_forward")
def _pdist(x: Tensor, p: float, *, dtype: DType) -> Tensor:
    require_rank(x, "the input", 2, 2)
    rows = x.shape[0]
    distances = reshape(_cdist(x, x, p, None, dtype=dtype), [rows * rows])
    above = triangle(full((rows, rows), True, DType.BOOL), from_index(1), True)
    return gather(distances, narrow(compact_padded(above)[0], 0, 0, rows * (rows - 1) // 2), 0, strict=False)
