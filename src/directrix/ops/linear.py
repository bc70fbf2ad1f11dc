"""Matrix products."""

from __future__ import annotations

from ..ir.build import tabulate
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import equal, shown
from ..ir.index import Size
from ..ir.loops import contract
from ..ir.scalar import Scalar
from .elementwise import elementwise
from .movement import move_axis, squeeze, unsqueeze
from .shapes import broadcast_position, broadcast_shapes, require_one_type, require_rank, require_shape, simpler


def accumulator(dtype: DType) -> DType:
    return DType.INT32 if dtype.is_integer and dtype.bits < 32 else dtype.widened


def matmul(a: Tensor, b: Tensor, dtype: DType | None = None) -> Tensor:
    """As NumPy's: leading axes broadcast, and a vector counts as one row or column."""
    require_one_type(a, b)
    return weighted_sums(a, b, dtype)


def weighted_sums(a: Tensor, b: Tensor, dtype: DType | None = None) -> Tensor:
    """`matmul` for an `a` that may be wider than `b`. It is rounded only on machines that multiply in `b`'s type."""
    for name, operand in (("the first operand", a), ("the second operand", b)):
        require_rank(operand, name, 1)
    if b.rank == 1:
        return squeeze(weighted_sums(a, unsqueeze(b, [1]), dtype), [-1])
    if a.rank == 1:
        return squeeze(weighted_sums(unsqueeze(a, [0]), b, dtype), [-2])
    if not equal(a.shape[-1], b.shape[-2]):
        raise Error(f"cannot multiply {shown(a.shape)} by {shown(b.shape)}")
    batch, depth = broadcast_shapes(a.shape[:-2], b.shape[:-2]), simpler(a.shape[-1], b.shape[-2])
    wide = accumulator(b.dtype)

    def element(*at: Size) -> Scalar:
        *outer, row, column = at
        in_a, in_b = (broadcast_position(operand.shape[:-2], batch, outer) for operand in (a, b))
        summed = contract([depth], lambda k: (a[(*in_a, row, k)].to(b.dtype), b[(*in_b, k, column)]), wide)
        return summed.to(dtype or b.dtype)

    return tabulate((*batch, a.shape[-2], b.shape[-1]), element)


def gemm(
    a: Tensor, b: Tensor, c: Tensor | None, alpha: float, beta: float, transpose_a: bool, transpose_b: bool
) -> Tensor:
    """`alpha * a @ b + beta * c`, left in the type that it was computed in."""
    require_one_type(a, b, c)
    a, b = (move_axis(x, -1, -2) if transposed else x for x, transposed in ((a, transpose_a), (b, transpose_b)))
    wide = accumulator(a.dtype)
    product = matmul(a, b, wide)
    if wide.is_integer and (alpha % 1 or beta % 1):
        wide = DType.FLOAT64
    result = elementwise(lambda value: value.to(wide) * alpha, product)
    if c is not None and beta != 0:
        result = elementwise(lambda value, addend: value + addend.to(wide) * beta, result, c)
        require_shape(result, "the addend, once broadcast,", product.shape)
    return result


def grouped_matmul(x: Tensor, weights: Tensor, groups: Tensor, bias: Tensor | None) -> Tensor:
    """Each row of `x` times each of the matrices in `weights` that its row of `groups` names, read where they lie."""
    require_one_type(x, weights, bias)
    require_rank(weights, "the weights", 3, 3)
    require_rank(groups, "the group indices", 2, 2)
    count, depth, width = weights.shape
    require_shape(x, "the input", (groups.shape[0], depth))
    if bias:
        require_shape(bias, "the bias", (count, width))

    def element(row: Size, selection: Size, column: Size) -> Scalar:
        group = groups[row, selection]
        summed = contract([depth], lambda k: (x[row, k], weights[group, k, column]), accumulator(x.dtype))
        return (summed + bias[group, column].to(summed.dtype) if bias else summed).to(x.dtype)

    return tabulate((*groups.shape, width), element)
