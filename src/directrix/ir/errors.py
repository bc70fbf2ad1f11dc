from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """The base of every error that bad input causes."""

    __module__ = "directrix"


class CompilerFault(AssertionError):
    """A broken invariant inside the compiler. Never the user's doing."""


@contextmanager
def explaining(place: str) -> Iterator[None]:
    """Puts `place` before the message of any `Error`."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{place}: {error}") from error.__cause__
