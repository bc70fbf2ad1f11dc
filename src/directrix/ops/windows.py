"""The geometry of a window that slides over the spatial axes, for convolution and pooling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ..ir.errors import Error
from ..ir.guards import at_least, is_decidable, shown
from ..ir.index import Shape, Size, ceil_div, greatest, least, typical
from ..ir.loops import reduce
from ..ir.scalar import Scalar, all_of, in_range, reaches, select

_SHORT = 16


@dataclass(frozen=True)
class Window:
    sizes: Sequence[Size]
    strides: Sequence[int]
    dilations: Sequence[int]
    before: Sequence[Size]
    after: Sequence[Size]

    def __post_init__(self) -> None:
        if any(len(field) != len(self.sizes) for field in (self.strides, self.dilations, self.before, self.after)):
            raise Error(f"strides, dilations and padding must each cover {len(self.sizes)} spatial axes")
        if min((*self.strides, *self.dilations), default=1) < 1 or not all(at_least(size, 1) for size in self.sizes):
            raise Error("window sizes, strides and dilations must be at least 1")

    @property
    def spans(self) -> Shape:
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.sizes, self.dilations, strict=True))

    def padded_to_same(self, shape: Shape, extra_first: bool) -> Window:
        """Padded so that the output is the input over the stride, rounded up."""
        totals = [
            greatest((ceil_div(size, stride) - 1) * stride + span - size, 0)
            for size, stride, span in zip(shape, self.strides, self.spans, strict=True)
        ]
        return self.padded_by(totals, extra_first)

    def padded_by(self, totals: Sequence[Size], extra_first: bool) -> Window:
        """With each axis's total shared between its ends."""
        smaller, larger = [amount // 2 for amount in totals], [ceil_div(amount, 2) for amount in totals]
        return (
            replace(self, before=larger, after=smaller) if extra_first else replace(self, before=smaller, after=larger)
        )

    def output_shape(self, shape: Shape, round_up: bool = False) -> Shape:
        """With `round_up`, a last window may hang over the end, as long as it starts before the end padding."""
        if len(shape) != len(self.sizes):
            raise Error(f"the window has {len(self.sizes)} axes, but the input has the spatial shape {shown(shape)}")
        result = []
        for size, span, stride, before, after in zip(
            shape, self.spans, self.strides, self.before, self.after, strict=True
        ):
            room = size + before + after - span + (stride - 1) * round_up
            if is_decidable(room) and not at_least(room, 0):
                raise Error(
                    f"a window of {shown(self.spans)} does not fit the spatial shape {shown(shape)} with its padding"
                )
            count = room // stride + 1
            result.append(greatest(least(count, ceil_div(size + before, stride)) if round_up else count, 0))
        return tuple(result)

    def input_shape(self, shape: Shape, extra: Sequence[int] = ()) -> Shape:
        """The least shape whose `output_shape` is `shape`, plus any `extra`."""
        columns = zip(shape, self.strides, self.spans, self.before, self.after, extra or [0] * len(shape), strict=True)
        return tuple((size - 1) * stride + span - a - b + more for size, stride, span, a, b, more in columns)

    def reaching(self, shape: Shape) -> Shape:
        """`sizes`, without the last taps if they lie past the input's end in every window."""
        most = (ceil_div(size + pad, step) for size, pad, step in zip(shape, self.before, self.dilations, strict=True))
        # A short window keeps its size where the input's is symbolic, so that it can be unrolled.
        return tuple(
            least(size, greatest(limit, 1)) if isinstance(limit, int) or typical(size) > _SHORT else size
            for size, limit in zip(self.sizes, most, strict=True)
        )

    def source(self, position: Sequence[Size], tap: Sequence[Size]) -> Shape:
        """The input position under `tap` of the window at `position`."""
        columns = zip(position, self.strides, tap, self.dilations, self.before, strict=True)
        return tuple(at * stride + offset * dilation - before for at, stride, offset, dilation, before in columns)

    @property
    def most_covering(self) -> Shape:
        """Along each axis, how many windows can lie over one input position."""
        columns = zip(self.sizes, self.spans, self.strides, strict=True)
        return tuple(size if stride == 1 else ceil_div(span, stride) for size, span, stride in columns)

    def covering(self, position: Sequence[Size], number: Sequence[Size]) -> tuple[Shape, Shape, Scalar]:
        """The inverse of `source`: one of the windows over an input position, its tap there, and whether it has one."""
        windows, taps, conditions = [], [], []
        columns = zip(position, number, self.strides, self.dilations, self.before, strict=True)
        for at, count, stride, dilation, before in columns:
            offset = count * dilation if stride == 1 else (at + before) % stride + count * stride
            windows.append(at + before - offset if stride == 1 else (at + before) // stride - count)
            taps.append(offset // dilation)
            conditions.append(reaches(0, offset % dilation))
        return tuple(windows), tuple(taps), all_of([*conditions, in_range(taps, self.sizes)])

    def sum_over_covering(self, position: Sequence[Size], term: Callable[[Shape, Shape], Scalar]) -> Scalar:
        """Adds `term(window, tap)` for each window over `position`. This transposes any windowed operator."""

        def guarded(*number: Size) -> Scalar:
            window, tap, exists = self.covering(position, number)
            return select(exists, term(window, tap), 0)

        return reduce("add", self.most_covering, guarded)
