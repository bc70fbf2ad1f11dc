"""Resampling, one axis at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..ir.build import scatter, tabulate
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.index import Size, ceil_div, clamp, greatest, typical
from ..ir.loops import reduce
from ..ir.scalar import Scalar, apply, as_scalar, const, from_index, maximum, minimum, select
from .activations import clip
from .elementwise import cast, elementwise, full
from .shapes import replaced

Ratio = tuple[Size, Size]  # A numerator and a denominator.

# How many pixels each blending filter reaches to either side.
RADII = {"linear": 1, "cubic": 2}
# For the methods that pick a pixel: how many half pixels they add to the position, and which way they then round.
_ROUNDINGS = {"floor": (0, "floor"), "ceil": (0, "ceil"), "nearest": (1, "floor"), "round_down": (-1, "ceil")}
_SHORT_PERIOD = 64


def filter_height(method: str, distance: Scalar, sharpness: float = -0.75) -> Scalar:
    """The weight of a pixel at `distance`. The cubic filter is Keys's, with `sharpness` for its `a`."""
    d = abs(distance)
    if method == "linear":
        return maximum(1 - d, 0)
    near, far = (d - 1) * (((sharpness + 2) * d - 1) * d - 1), sharpness * (d - 1) * (d - 2) * (d - 2)
    return select(d <= 1, near, select(d < 2, far, 0))


@dataclass(frozen=True)
class Grid:
    """Output `o` reads around the position `centre(o)`. Reads clamp to the edges.

    `method` is "floor", "ceil", "nearest" (ties go up), "round_down" (ties go down), "linear" or "cubic".
    """

    inputs: Size
    outputs: Size
    centre: Callable[[Size], Ratio | Scalar]
    method: str
    shrinkage: Ratio = (1, 1)  # Above 1, it widens the filter against aliasing.
    sharpness: float = -0.75
    excludes_outside: bool = False  # Gives taps past the edges no weight.
    beyond: float | None = None  # The result where the centre is past the edges.

    @property
    def blends(self) -> bool:
        return self.method in RADII

    def position(self, output: Size) -> Scalar:
        centre = self.centre(output)
        if isinstance(centre, Scalar):
            return centre
        return as_scalar(centre[0], DType.FLOAT64) / as_scalar(centre[1], DType.FLOAT64)

    def periodic_source(self, output: Size) -> Size | None:
        """The pixel picked, as plain index arithmetic, so that enlarging by a simple factor is only a view."""
        centre = self.centre(output)
        if self.blends or isinstance(centre, Scalar) or not isinstance(centre[1], int) or centre[1] > _SHORT_PERIOD:
            return None
        halves, rounding = _ROUNDINGS[self.method]
        dividend, divisor = 2 * centre[0] + halves * centre[1], 2 * centre[1]
        return clamp(ceil_div(dividend, divisor) if rounding == "ceil" else dividend // divisor, 0, self.inputs - 1)

    def taps(self, dtype: DType) -> tuple[Tensor, Tensor]:
        """For each output, the positions that it reads and their weights."""
        radius, (wide, narrow) = RADII.get(self.method, 1), self.shrinkage
        reach = greatest(ceil_div(radius * wide, narrow), radius)

        def centre(output: Size) -> Scalar:
            return clip(self.position(output), -reach - 1, self.inputs + reach)

        def source(output: Size, tap: Size) -> Scalar:
            if self.blends:
                return apply("floor", centre(output)) + (tap + 1 - reach)
            halves, rounding = _ROUNDINGS[self.method]
            return apply(rounding, centre(output) + halves / 2)

        def height(output: Size, tap: Size) -> Scalar:
            pixel = source(output, tap)
            stretch = minimum(as_scalar(narrow, pixel.dtype) / wide, 1)
            value = filter_height(self.method, (pixel - centre(output)) * stretch, self.sharpness)
            return select((pixel >= 0) & (pixel < self.inputs), value, 0) if self.excludes_outside else value

        def weight(output: Size, tap: Size) -> Scalar:
            if not self.blends:
                return const(1, dtype)
            whole = reduce("add", [2 * reach], lambda other: height(output, other))
            return select(whole.equals(0), 0, height(output, tap) / whole).to(dtype)

        shape = (self.outputs, 2 * reach if self.blends else 1)
        positions = tabulate(shape, lambda *at: clip(source(*at).to(DType.INT64), 0, from_index(self.inputs - 1)))
        return positions, tabulate(shape, weight)


def weighted(value: Scalar, weight: Scalar) -> Scalar:
    """A tap with no weight must not spread an infinity."""
    return select(weight.differs(0), value * weight, 0)


def _resample_axis(x: Tensor, axis: int, grid: Grid) -> Tensor:
    positions, weights = grid.taps(x.dtype)

    def element(*at: Size) -> Scalar:
        def read(tap: Size) -> Scalar:
            source = grid.periodic_source(at[axis])
            return x[replaced(at, axis, positions[at[axis], tap] if source is None else source)]

        if not grid.blends:
            return read(0)
        return reduce("add", positions.shape[1:], lambda tap: weighted(read(tap), weights[at[axis], tap]))

    return tabulate(replaced(x.shape, axis, grid.outputs), element)


def _extrapolated(x: Tensor, axis: int, grid: Grid, value: float) -> Tensor:
    is_inside = tabulate([grid.outputs], lambda at: (grid.position(at) >= 0) & (grid.position(at) <= grid.inputs - 1))
    return tabulate(x.shape, lambda *at: select(is_inside[at[axis]], x[at], const(value, DType.FLOAT64).to(x.dtype)))


def blending_type(dtype: DType) -> DType:
    return dtype.widened if dtype.is_float else DType.FLOAT32 if dtype.bits <= 16 else DType.FLOAT64


def resample(x: Tensor, grids: Sequence[Grid | None]) -> Tensor:
    """One grid for each axis that changes. Blended integers are rounded to the nearest."""
    changing = {axis: grid for axis, grid in enumerate(grids) if grid}
    result = cast(x, blending_type(x.dtype)) if any(grid.blends for grid in changing.values()) else x
    # Inner axes are the costly ones to gather along, so they go while the tensor is smallest.
    growing = [axis for axis, grid in changing.items() if typical(grid.outputs) > typical(grid.inputs)]
    for axis in (*(axis for axis in changing if axis not in growing), *reversed(growing)):
        result = _resample_axis(result, axis, changing[axis])
    for axis, grid in changing.items():
        result = result if grid.beyond is None else _extrapolated(result, axis, grid, grid.beyond)
    rounds = result.dtype.is_float and not x.dtype.is_float
    return cast(elementwise(lambda value: apply("round", value), result) if rounds else result, x.dtype)


def _spread_axis(gradient: Tensor, axis: int, grid: Grid) -> Tensor:
    positions, weights = grid.taps(gradient.dtype)

    def update(tap: Size, *at: Size) -> tuple[Sequence[Size | Scalar], Scalar]:
        return replaced(at, axis, positions[at[axis], tap]), weighted(gradient[at], weights[at[axis], tap])

    zeros = full(replaced(gradient.shape, axis, grid.inputs), 0, gradient.dtype)
    return scatter(zeros, (positions.shape[1], *gradient.shape), update, combine="add")


def resample_gradient(gradient: Tensor, grids: Sequence[Grid | None]) -> Tensor:
    result = cast(gradient, gradient.dtype.widened)
    for axis, grid in enumerate(grids):
        result = _spread_axis(result, axis, grid) if grid else result
    return cast(result, gradient.dtype)
