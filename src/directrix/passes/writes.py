"""Loop nests that write tensors: what a node becomes on its way to being a kernel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..ir.expr import Replace, rewrite, substitute_all
from ..ir.graph import Load, Map, Scatter, Tensor
from ..ir.index import Axis, Size, ceil_div
from ..ir.scalar import TRUE, Scalar, in_range, reaches
from .nest import Axes, Exprs, in_reductions, ordered_axes, split_axes


class Write(NamedTuple):
    target: Load
    value: Scalar
    when: Scalar = TRUE


@dataclass(frozen=True)
class Nest:
    """Does `writes` at each point of `axes`, in order along those that are `serial`.

    `combine` merges a value with the old one. With `is_arranged`, the first target's dimensions are in memory order.
    """

    axes: Axes
    writes: tuple[Write, ...]
    origin: tuple[str, ...]
    serial: Axes = ()
    combine: str | None = None
    is_arranged: bool = False

    @staticmethod
    def of(node: Map | Scatter) -> Nest:
        if isinstance(node, Map):
            write = Write(Load(node.output, node.axes), node.value)
        else:
            write = Write(Load(node.output, node.index), node.value, node.when & in_range(node.index, node.base.shape))
        in_order = ordered_axes(node)
        serial = tuple(axis for axis in node.axes if axis.extent != 1 and axis in in_order)
        return Nest(node.axes, (write,), node.origin, serial, getattr(node, "combine", None)).simplified()

    @property
    def output(self) -> Tensor:
        return self.writes[0].target.tensor

    def expressions(self) -> Exprs:
        return tuple(part for write in self.writes for part in write)

    def values(self) -> Exprs:
        """What it reads: its expressions other than the targets."""
        return tuple(part for target, value, when in self.writes for part in (value, when, *target.index))

    def over(self, axes: Axes, exprs: Sequence[Any]) -> Nest:
        writes = map(Write, exprs[::3], exprs[1::3], exprs[2::3])
        # A target that is known to be outside its tensor has become a constant.
        return replace(self, axes=axes, writes=tuple(write for write in writes if isinstance(write.target, Load)))

    def rewritten(self, rule: Replace) -> Nest:
        return self.over(self.axes, rewrite(self.expressions(), rule))

    def substituted(self, axes: Axes, positions: Mapping[Axis, Size]) -> Nest:
        return self.over(axes, substitute_all(self.expressions(), positions))

    def simplified(self) -> Nest:
        """Without axes of one point, and with as few divisions as splitting axes allows."""
        long = tuple(axis for axis in self.axes if axis.extent != 1)
        nest = self.substituted(long, {axis: 0 for axis in self.axes if axis.extent == 1})
        return nest if self.serial else nest.over(*split_axes(long, in_reductions(nest.expressions(), split_axes)))

    def guarded(self, condition: Scalar) -> Nest:
        return replace(self, writes=tuple(write._replace(when=write.when & condition) for write in self.writes))

    def unrolled(self, axis: Axis, count: int) -> Nest:
        """With `count` neighbouring points of `axis` done together, so that they share what they have in common."""
        group = Axis(ceil_div(axis.extent, count))
        axes = tuple(group if each is axis else each for each in self.axes)
        copies = (
            self.substituted(axes, {axis: group * count + at}).guarded(reaches(axis.extent - 1, group * count + at))
            for at in range(count)
        )
        return replace(self, axes=axes, writes=tuple(write for copy in copies for write in copy.writes)).simplified()
