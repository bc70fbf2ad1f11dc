"""The gradient of a convolution by its filters."""

from __future__ import annotations

from ..ir.build import tabulate
from ..ir.graph import Tensor
from ..ir.index import Size
from ..ir.loops import contract
from ..ir.scalar import Scalar
from .linear import accumulator
from .windows import Window


def filter_gradient(x: Tensor, gradient: Tensor, window: Window, groups: int) -> Tensor:
    filters, depth = gradient.shape[1], x.shape[1] // groups

    def element(output: Size, channel: Size, *tap: Size) -> Scalar:
        channel += output // (filters // groups) * depth

        def factors(image: Size, *position: Size) -> tuple[Scalar, Scalar]:
            return x[(image, channel, *window.source(position, tap))], gradient[(image, output, *position)]

        return contract((gradient.shape[0], *gradient.shape[2:]), factors, accumulator(x.dtype)).to(x.dtype)

    return tabulate((filters, depth, *window.sizes), element)
