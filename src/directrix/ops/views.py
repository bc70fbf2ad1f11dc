"""Views that step through a tensor askew, or read an element more than once."""

from __future__ import annotations

from ..ir.build import tabulate
from ..ir.graph import Tensor
from ..ir.index import Shape, Size, dot, greatest, least
from .movement import transpose
from .shapes import axes_in, axis_in, replaced
from .windows import Window


def strided(x: Tensor, shape: Shape, strides: Shape, start: Size) -> Tensor:
    """The elements of the vector `x` that such a view of its memory holds."""
    return tabulate(shape, lambda *at: x[start + dot(at, strides)])


def diagonal(x: Tensor, offset: int, rows: int, columns: int) -> Tensor:
    """The elements whose `column - row` is `offset`, along a last axis that takes the place of those two."""
    axes = axes_in([rows, columns], x.rank)
    x = transpose(x, [*(axis for axis in range(x.rank) if axis not in axes), *axes])
    row, column = max(-offset, 0), max(offset, 0)
    length = greatest(least(x.shape[-2] - row, x.shape[-1] - column), 0)
    return tabulate((*x.shape[:-2], length), lambda *at: x[(*at[:-1], row + at[-1], column + at[-1])])


def sliding(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    """`axis` counts windows that are `step` apart, and a new last axis runs over each."""
    axis = axis_in(axis, x.rank)
    counts = Window([size], [step], [1], [0], [0]).output_shape((x.shape[axis],))
    return tabulate(
        (*replaced(x.shape, axis, *counts), size), lambda *at: x[replaced(at[:-1], axis, at[axis] * step + at[-1])]
    )
