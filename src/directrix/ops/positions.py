"""What decoders do with a token's position: rotate its features by it, and file it in a cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..ir.build import copy, require, scatter, tabulate
from ..ir.dtypes import DType
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import at_least, shown
from ..ir.index import Size
from ..ir.scalar import TRUE, Scalar, from_index, reaches, select, to_index
from .elementwise import cast
from .indexing import are_between, gather
from .movement import concatenate, expand, narrow, reshape
from .shapes import replaced, require_one_type, require_rank, require_shape


def rotate(x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None, interleaved: bool, width: Size = 0) -> Tensor:
    """Rotary embedding of the first `width` features of [batch, heads, sequence, size]; by default, of all.

    `cos` and `sin` are tables to look `positions` up in or, without those, [batch, sequence, pairs]. A feature is
    paired with its neighbour if `interleaved`, and otherwise with the one half the width away.
    """
    require_one_type(x, cos, sin)
    require_rank(x, "the input", 4, 4)
    require_rank(cos, "the table of cosines", *[2 if positions else 3] * 2)
    require_shape(sin, "the table of sines", cos.shape)
    if positions:
        require_rank(positions, "the positions", 2, 2)
    batch, heads, length, size = x.shape
    pairs = (size if width == 0 else width) // 2
    if width not in (0, 2 * pairs) or not all(map(at_least, (pairs, size, cos.shape[-1]), (0, 2 * pairs, pairs))):
        raise Error(f"cannot rotate {shown([width])} features of {shown(x.shape)} with a table of {shown(cos.shape)}")
    tables = (narrow(gather(table, positions, 0) if positions else table, 2, 0, pairs) for table in (cos, sin))
    cos, sin = (expand(table, (batch, length, pairs)) for table in tables)
    require_shape(cos, "the angles", (batch, length, pairs))

    def element(row: Size, head: Size, token: Size, *at: Size) -> Scalar:
        pair, side = at if interleaved else at[::-1]
        own, other = (
            x[row, head, token, 2 * pair + which if interleaved else which * pairs + pair].widened()
            for which in (side, 1 - side)
        )
        turn = sin[row, token, pair].widened()
        return (own * cos[row, token, pair].widened() + other * select(reaches(side, 1), turn, -turn)).to(x.dtype)

    turned = tabulate((batch, heads, length, *((pairs, 2) if interleaved else (2, pairs))), element)
    return concatenate(
        [reshape(turned, (batch, heads, length, 2 * pairs)), narrow(x, 3, 2 * pairs, size - 2 * pairs)], 3
    )


def counting_from(starts: Tensor, length: Size) -> Tensor:
    """The positions of `length` tokens in each sequence."""
    return tabulate((*starts.shape, length), lambda row, token: starts[row].to(DType.INT64) + from_index(token))


def append(
    cache: Tensor,
    new: Tensor,
    axis: int,
    starts: Tensor,
    wraps: bool = False,
    when: Callable[..., Scalar] | None = None,
) -> Tensor:
    """`cache`, with each sequence of `new` written from its own start along `axis`. What does not fit is dropped."""
    require_shape(new, "the update", replaced(cache.shape, axis, new.shape[axis] if new.rank == cache.rank else 0))
    require_shape(starts, "the positions to write at", cache.shape[:1])
    if wraps and not at_least(cache.shape[axis], new.shape[axis]):
        raise Error(f"an update of {shown(new.shape)} is longer than the cache of {shown(cache.shape)}")

    def element(*at: Size) -> tuple[Sequence[Size], Scalar]:
        position = to_index(starts[at[0]]) + at[axis]
        return replaced(at, axis, position % cache.shape[axis] if wraps else position), new[at]

    return scatter(cache, new.shape, element, when=when or (lambda *_: TRUE), distinct=True)


def between(values: Tensor, low: Size, high: Size, message: str) -> Tensor:
    """`values` as int64. The call fails unless they all lie within the bounds."""
    wide = cast(values, DType.INT64)
    return require(copy(wide), are_between(wide, low, high), message)
