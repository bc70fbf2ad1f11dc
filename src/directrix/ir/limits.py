"""The limits that every front end shares. They are far above what real models need, and refuse the rest quickly."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .errors import Error

HIGHEST_RANK = 16
MOST_ELEMENTS = 1 << 40  # In a tensor. It leaves room in an int64 for the arithmetic on positions.
MOST_NESTING = 24  # Of graphs, branches and function calls.
MOST_NODES = 200_000  # With each function counted once for each call.
MOST_SIZES = 1 << 14  # In a tensor that lists sizes or axes, whose elements are traced one by one.


def require_allowed_rank(rank: int) -> None:
    if rank > HIGHEST_RANK:
        raise Error(f"a tensor may have {HIGHEST_RANK} dimensions, not {rank}")


def require_allowed_shape(shape: Sequence[int]) -> None:
    require_allowed_rank(len(shape))
    if min(shape, default=0) < 0:
        raise Error(f"the shape {list(shape)} has a negative size")
    if math.prod(filter(None, shape)) > MOST_ELEMENTS:
        raise Error(f"the shape {list(shape)} is too large; a tensor may have {MOST_ELEMENTS:,} elements")


def require_nesting(depth: int) -> None:
    if depth > MOST_NESTING:
        raise Error(f"graphs, branches and functions may be nested {MOST_NESTING} deep, and these are deeper")


def require_node_count(count: int) -> None:
    if count > MOST_NODES:
        raise Error(f"a model may have {MOST_NODES:,} nodes, but this one has at least {count:,}")
