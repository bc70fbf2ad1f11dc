"""ONNX's reductions, scans and selections."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..ir.dtypes import Coding, DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import concrete, equal, is_decidable
from ..ir.index import volume
from ..ir.scalar import const
from ..ops import reductions, selection
from ..ops.boxes import corners_from_centres, non_max_suppression
from ..ops.determinant import determinant
from ..ops.indexing import gather
from ..ops.movement import move_axis, regrouped
from ..ops.shapes import axis_in, only_element, replaced, require_rank
from .movement import size_in
from .registry import NeedsHost, integers, on_host, operator

_REDUCERS = {
    "ReduceSum": reductions.total,
    "ReduceProd": reductions.product,
    "ReduceMax": reductions.largest,
    "ReduceMin": reductions.smallest,
    "ReduceMean": reductions.mean,
    "ReduceSumSquare": reductions.sum_of_squares,
    "ReduceL1": reductions.l1_norm,
    "ReduceL2": reductions.l2_norm,
    "ReduceLogSum": reductions.log_sum,
    "ReduceLogSumExp": reductions.log_sum_exp,
}


def _register_reduction(name: str, reducer: reductions.Reducer) -> None:
    @operator(name)
    def _reduce(
        x: Tensor,
        given: Tensor | None = None,
        *,
        axes: list[int] | None = None,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        chosen = integers(given, axes) or ([] if noop_with_empty_axes else range(x.rank))
        return reductions.along(x, chosen, bool(keepdims), reducer)


def _register_extreme(name: str) -> None:
    @operator(name)
    def _arg(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        length = x.shape[axis_in(axis, x.rank)]
        if is_decidable(length) and equal(length, 0):
            raise Error(f"axis {axis} is empty")
        return reductions.arg_extreme(x, [axis], bool(keepdims), name == "ArgMax", bool(select_last_index))


for _name, _reducer in _REDUCERS.items():
    _register_reduction(_name, _reducer)
_register_extreme("ArgMax")
_register_extreme("ArgMin")


def _cumulative(operation: str, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return reductions.cumulative(x, concrete(size_in(axis)), operation, bool(exclusive), bool(reverse))


operator("CumSum")(partial(_cumulative, "add"))
operator("CumProd")(partial(_cumulative, "mul"))


@operator("LogCumSumExp")
def _log_cum_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    return reductions.cumulative_log_sum_exp(x, axis)


@operator("Det")
def _det(x: Tensor) -> Tensor:
    return determinant(x)


@operator("Compress")
def _compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return selection.compress(regrouped(x, [x.size]) if axis is None else x, condition, axis or 0)


@operator("Unique")
def _unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> Sequence[Tensor]:
    if x.coding and sorted:
        if x.coding is not Coding.STRING:
            raise Error(f"{x.coding} has no order, so sorted must be 0")
        raise NeedsHost  # Handles are not in the order of their strings.
    x, axis = (regrouped(x, [x.size]), 0) if axis is None else (x, axis_in(axis, x.rank))
    rows = regrouped(move_axis(x, axis, 0), (x.shape[axis], volume(replaced(x.shape, axis))))
    firsts, which, counts = selection.unique_rows(rows, bool(sorted))
    return gather(x, firsts, axis, strict=False), firsts, which, counts


@on_host("Unique")
def _unique_on_host(x: np.ndarray, *, axis: int | None = None, sorted: int = 1) -> Sequence[np.ndarray]:
    """Sorts strings."""
    axis = None if axis is None else axis_in(axis, x.ndim)
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    _, firsts, which, counts = np.unique(ranks, True, True, True, axis)
    return np.take(x, firsts, axis), firsts, which.ravel(), counts


@operator("TopK")
def _top_k(
    x: Tensor, count: Tensor | None = None, *, k: int = 0, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    return selection.top_k(x, size_in(count) if count else k, axis, bool(largest))


@operator("NonZero")
def _non_zero(x: Tensor) -> Tensor:
    return selection.non_zero(x)


@operator("NonMaxSuppression")
def _non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    overlap: Tensor | None = None,
    threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    require_rank(boxes, "boxes", 3, 3)
    return non_max_suppression(
        corners_from_centres(boxes) if center_point_box else boxes,
        scores,
        only_element(most) if most else const(0, DType.INT64),
        only_element(overlap) if overlap else const(0, boxes.dtype),
        only_element(threshold) if threshold else None,
    )
