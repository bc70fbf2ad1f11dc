"""Gathers and scatters. No index makes one fail: reads are clamped, and stray writes are dropped."""

from __future__ import annotations

from typing import Annotated

from ...ir.graph import Tensor
from ...ir.index import unflatten
from ...ops import indexing
from ...ops.movement import with_rank
from ...ops.shapes import replaced
from ..descs import OperatorDesc
from ..fields import EVERY_TYPE, INDICES, UNSET, Input, Output, UInt


class _Indexed(OperatorDesc, types=EVERY_TYPE):
    InputTensor: Input = UNSET
    IndicesTensor: Annotated[Input, INDICES] = UNSET

    def trailing(self, tensor: Tensor, field: str, count_field: str, fewest: int = 1) -> Tensor:
        """The last axes of a tensor, as many as `count_field` says."""
        count = getattr(self, count_field)
        self.require(count_field, fewest <= count <= tensor.rank, f"must be from {fewest} to the rank, {tensor.rank}")
        self.require_sizes(field, (*[1] * (tensor.rank - count), *tensor.shape[tensor.rank - count :]))
        return with_rank(tensor, count)

    def at_rank(self, result: Tensor, rank: int, field: str = "OutputTensor") -> Tensor:
        fits = all(size == 1 for size in result.shape[:-rank])
        self.require(f"the shape of {field}", fits, f"must fit in {rank} dimensions", result.shape)
        return with_rank(result, rank)

    def match_off_axis(self, x: Tensor, indices: Tensor) -> int:
        axis = self.axis(x.rank)
        self.require_sizes("IndicesTensor", replaced(x.shape, axis, indices.shape[axis]))
        return axis

    def addressed(self, x: Tensor, indices: Tensor, batch: int = 0) -> tuple[Tensor, Tensor]:
        x = self.trailing(x, "InputTensor", "InputDimensionCount")
        indices = self.trailing(indices, "IndicesTensor", "IndicesDimensionCount")
        self.require(
            "BatchDimensionCount", batch < min(x.rank, indices.rank), "must be below both dimension counts", batch
        )
        fits = self.IndicesTensor.sizes[-1] <= x.rank - batch and indices.shape[:batch] == x.shape[:batch]
        rule = f"must share the input's {batch} batch sizes, and end in at most {x.rank - batch}"
        self.require("IndicesTensor.Sizes", fits, rule, self.IndicesTensor.sizes)
        return x, indices


class GatherDesc(_Indexed, number=67):
    OutputTensor: Output = UNSET
    Axis: UInt = UNSET
    IndexDimensions: UInt = UNSET

    def meaning(self, x: Tensor, indices: Tensor) -> Tensor:
        indices = self.trailing(indices, "IndicesTensor", "IndexDimensions", 0)
        return self.at_rank(indexing.gather(x, indices, self.axis(x.rank), strict=False), x.rank)


class GatherElementsDesc(_Indexed, number=107):
    OutputTensor: Output = UNSET
    Axis: UInt = UNSET

    def meaning(self, x: Tensor, indices: Tensor) -> Tensor:
        return indexing.gather_elements(x, indices, self.match_off_axis(x, indices), strict=False)


class GatherNdDesc(_Indexed, number=108):
    OutputTensor: Output = UNSET
    InputDimensionCount: UInt = UNSET
    IndicesDimensionCount: UInt = UNSET

    def meaning(self, x: Tensor, indices: Tensor) -> Tensor:
        batch = getattr(self, "BatchDimensionCount", 0)
        return self.at_rank(indexing.gather_nd(*self.addressed(x, indices, batch), batch, strict=False), x.rank)


class GatherNd1Desc(GatherNdDesc, number=140):
    BatchDimensionCount: UInt = 0


class _Scattering(_Indexed):
    UpdatesTensor: Input = UNSET
    OutputTensor: Output = UNSET


class ScatterDesc(_Scattering, number=94):
    Axis: UInt = UNSET

    def meaning(self, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        self.require_sizes("UpdatesTensor", indices.shape)
        return indexing.scatter_elements(x, indices, updates, self.match_off_axis(x, indices), strict=False)


class ScatterNdDesc(_Scattering, number=109):
    InputDimensionCount: UInt = UNSET
    IndicesDimensionCount: UInt = UNSET

    def meaning(self, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        target, indices = self.addressed(x, indices)
        wanted = indexing.gather_nd(target, indices, strict=False)
        self.require_sizes("UpdatesTensor", self.at_rank(wanted, x.rank, "UpdatesTensor").shape)
        return with_rank(indexing.scatter_nd(target, indices, with_rank(updates, wanted.rank), strict=False), x.rank)


class OneHotDesc(OperatorDesc, number=95, types=EVERY_TYPE):
    IndicesTensor: Annotated[Input, INDICES] = UNSET
    ValuesTensor: Input = UNSET
    OutputTensor: Output = UNSET
    Axis: UInt = UNSET

    def meaning(self, indices: Tensor, values: Tensor) -> Tensor:
        axis = self.axis(indices.rank)
        self.require_sizes("IndicesTensor", replaced(indices.shape, axis, 1))
        self.require("ValuesTensor.Sizes", values.size != 1, "must hold two or more elements", values.shape)
        off, on = (values[unflatten(at, values.shape)] for at in (0, 1))
        return indexing.one_hot(indices, axis, self.output_sizes()[axis], off, on)
