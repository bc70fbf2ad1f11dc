"""Indexing by several tensors at once, as NumPy and PyTorch do it. None in place of a tensor takes a whole axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..ir.build import scatter, tabulate
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import shown
from ..ir.index import Shape, Size
from .indexing import checked, from_start
from .movement import expand, with_rank
from .shapes import broadcast_position, broadcast_shapes, replaced, require_shape


def _selection(x: Tensor, indices: Sequence[Tensor | None]) -> tuple[Shape, Callable[..., Shape]]:
    """The shape of `x[indices]`, and where in `x` each of its elements lies."""
    if len(indices) > x.rank:
        raise Error(f"{len(indices)} indices are too many for the shape {shown(x.shape)}")
    given = {axis: checked(index, [x.shape[axis]], True) for axis, index in enumerate(indices) if index}
    whole = [axis for axis in range(x.rank) if axis not in given]
    joint = broadcast_shapes((), *(index.shape for index in given.values()))
    # The indices' own axes take the place of those that they index, unless a whole axis lies between; then they lead.
    first = min(given) if given and max(given) - min(given) < len(given) else 0
    sizes = [x.shape[axis] for axis in whole]

    def position(*at: Size) -> Shape:
        own, rest = at[first : first + len(joint)], at[:first] + at[first + len(joint) :]
        found = (
            from_start(index[broadcast_position(index.shape, joint, own)], x.shape[axis])
            for axis, index in given.items()
        )
        return replaced(x.shape, [*given, *whole], *found, *rest)

    return (*sizes[:first], *joint, *sizes[first:]), position


def read_at(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    shape, position = _selection(x, indices)
    return tabulate(shape, lambda *at: x[position(*at)])


def write_at(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, combine: str | None = None) -> Tensor:
    shape, position = _selection(x, indices)
    values = expand(with_rank(values, len(shape)), shape)
    require_shape(values, "the values, once broadcast,", shape)
    return scatter(x, shape, lambda *at: (position(*at), values[at]), combine=combine)
