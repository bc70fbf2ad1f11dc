"""Resampling, one axis at a time. Output `o` reads position `(o - output_offset) / scale - input_offset`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..ir.build import scatter, tabulate
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.index import Size
from ..ir.loops import reduce
from ..ir.scalar import Scalar, apply, as_scalar, const, from_index, maximum, select
from .activations import clip
from .elementwise import cast, elementwise, full
from .shapes import replaced


@dataclass(frozen=True)
class Grid:
    """`method` is "floor", "ceil", "nearest" (ties go up), "linear" or "antialias". Reads clamp to the edges."""

    inputs: Size
    outputs: Size
    scale: float
    input_offset: float
    output_offset: float
    method: str

    @property
    def is_identity(self) -> bool:
        return self.inputs == self.outputs and self.scale == 1 and self.input_offset == -self.output_offset

    @property
    def blends(self) -> bool:
        return self.method in ("linear", "antialias")

    def taps(self) -> tuple[Tensor, Tensor]:
        """For each output, the positions that it reads and their weights."""
        stretch = min(self.scale, 1) if self.method == "antialias" else 1
        reach = math.ceil(1 / stretch)

        def centre(output: Size) -> Scalar:
            position = (as_scalar(output, DType.FLOAT32) - self.output_offset) / self.scale - self.input_offset
            return clip(position, -reach - 1, as_scalar(self.inputs + reach, DType.FLOAT32))

        def source(output: Size, tap: Size) -> Scalar:
            if self.blends:
                return apply("floor", centre(output)) + as_scalar(tap + 1 - reach, DType.FLOAT32)
            return apply(
                "ceil" if self.method == "ceil" else "floor", centre(output) + 0.5 * (self.method == "nearest")
            )

        def height(output: Size, tap: Size) -> Scalar:
            return maximum(1 - abs(source(output, tap) - centre(output)) * stretch, 0)

        def weight(output: Size, tap: Size) -> Scalar:
            if not self.blends:
                return const(1, DType.FLOAT32)
            return height(output, tap) / reduce("add", [2 * reach], lambda other: height(output, other))

        shape = (self.outputs, 2 * reach if self.blends else 1)
        positions = tabulate(shape, lambda *at: clip(source(*at).to(DType.INT64), 0, from_index(self.inputs - 1)))
        return positions, tabulate(shape, weight)


def _weighted(value: Scalar, weight: Scalar) -> Scalar:
    """A tap with no weight must not spread an infinity."""
    return select(weight > 0, value * weight.to(value.dtype), 0)


def _resample_axis(x: Tensor, axis: int, grid: Grid) -> Tensor:
    positions, weights = grid.taps()

    def element(*at: Size) -> Scalar:
        def read(tap: Size) -> Scalar:
            return x[replaced(at, axis, positions[at[axis], tap])]

        if not grid.blends:
            return read(0)
        return reduce("add", positions.shape[1:], lambda tap: _weighted(read(tap), weights[at[axis], tap]))

    return tabulate(replaced(x.shape, axis, grid.outputs), element)


def resample(x: Tensor, grids: Sequence[Grid]) -> Tensor:
    """One grid for each axis. Blended integers are rounded to the nearest."""
    wide = x.dtype.widened if x.dtype.is_float else DType.FLOAT32 if x.dtype.bits <= 16 else DType.FLOAT64
    result = cast(x, wide) if any(grid.blends for grid in grids) else x
    # Inner axes are the costly ones to gather along, so they go while the tensor is smallest.
    for axis, grid in sorted(
        enumerate(grids), key=lambda pair: (pair[1].scale > 1, -pair[0] if pair[1].scale > 1 else pair[0])
    ):
        result = result if grid.is_identity else _resample_axis(result, axis, grid)
    rounds = result.dtype.is_float and not x.dtype.is_float
    return cast(elementwise(lambda value: apply("round", value), result) if rounds else result, x.dtype)


def _spread_axis(gradient: Tensor, axis: int, grid: Grid) -> Tensor:
    positions, weights = grid.taps()

    def update(tap: Size, *at: Size) -> tuple[Sequence[Size | Scalar], Scalar]:
        return replaced(at, axis, positions[at[axis], tap]), _weighted(gradient[at], weights[at[axis], tap])

    zeros = full(replaced(gradient.shape, axis, grid.inputs), 0, gradient.dtype)
    return scatter(zeros, (positions.shape[1], *gradient.shape), update, combine="add")


def resample_gradient(gradient: Tensor, grids: Sequence[Grid]) -> Tensor:
    result = cast(gradient, gradient.dtype.widened)
    for axis, grid in enumerate(grids):
        result = result if grid.is_identity else _spread_axis(result, axis, grid)
    return cast(result, gradient.dtype)
