"""Determinants, by Gaussian elimination with partial pivoting."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.build import loop, tabulate
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.index import Size
from ..ir.scalar import Scalar, from_index, reaches, select
from .elementwise import cast, full
from .reductions import arg_extreme
from .shapes import require_rank, require_shape


def determinant(x: Tensor) -> Tensor:
    require_rank(x, "the input", 2)
    *batch, size, _ = x.shape
    require_shape(x, "the input", (*batch, size, size))

    def eliminate(turn: Size, a: Tensor, product: Tensor) -> Sequence[Tensor]:
        candidates = tabulate(a.shape[:-1], lambda *at: select(reaches(at[-1], turn), abs(a[(*at, turn)]), -1))
        best = arg_extreme(candidates, [-1], False, True)

        def reduced(*at: Size) -> Scalar:
            matrix, (row, column) = at[:-2], at[-2:]
            # The row whose turn it is moves to the pivot's place. Finished rows are never read again.
            source = select(best[matrix].equals(row), turn, from_index(row))
            pivot = a[(*matrix, best[matrix], turn)]
            factor = select(pivot.equals(0), 0, a[(*matrix, source, turn)] / pivot)
            return a[(*matrix, source, column)] - factor * a[(*matrix, best[matrix], column)]

        def grown(*matrix: Size) -> Scalar:
            value = product[matrix] * a[(*matrix, best[matrix], turn)].to(DType.FLOAT64)
            return select(best[matrix].equals(turn), value, -value)

        return tabulate(a.shape, reduced), tabulate(batch, grown)

    # The product is wide, as it may leave the range of the result on its way.
    return cast(loop(size, [cast(x, x.dtype.widened), full(batch, 1, DType.FLOAT64)], eliminate)[1], x.dtype)
