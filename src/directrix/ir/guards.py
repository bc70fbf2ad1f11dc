"""Decisions about symbolic sizes.

What cannot be proven is decided on the symbols' example values, and recorded as a guard. Compiled code serves only
the calls for which all of its guards hold.
"""

from __future__ import annotations

from typing import NamedTuple

from .errors import Error
from .expr import substitute
from .index import Index, Size, nonnegative


class Guard(NamedTuple):
    """The claim `size <relation> 0`."""

    size: Size
    relation: str


class Undecidable(Error):
    """A decision hangs on a size that only the data determines."""


def is_decidable(size: Size) -> bool:
    return isinstance(size, int) or all(getattr(symbol, "example", None) is not None for symbol in size.free)


def example(size: Size) -> int:
    if not is_decidable(size):
        raise Undecidable(f"the size {size} depends on the data, but is needed before the model runs")
    return size if isinstance(size, int) else substitute(size, {symbol: symbol.example for symbol in size.free})


def shown(shape: tuple[Size, ...] | list[Size]) -> str:
    """A shape for an error message, with the sizes of the call at hand."""
    return f"[{', '.join(str(example(size)) if is_decidable(size) else '?' for size in shape)}]"


def _record(size: Size, relation: str) -> None:
    if isinstance(size, Index):
        next(iter(size.free)).guards[Guard(size, relation)] = None


def at_least(a: Size, b: Size) -> bool:
    if nonnegative(a - b) or nonnegative(b - a - 1):
        return nonnegative(a - b)
    holds = example(a - b) >= 0
    _record(a - b, ">=" if holds else "<")
    return holds


def equal(a: Size, b: Size) -> bool:
    if a == b or nonnegative(a - b - 1) or nonnegative(b - a - 1):
        return a == b
    holds = example(a - b) == 0
    _record(a - b, "==" if holds else "!=")
    return holds


def concrete(size: Size) -> int:
    """The value of `size`, which the compiled code is then specialised on."""
    value = example(size)
    _record(size - value, "==")
    return value
