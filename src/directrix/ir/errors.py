class Error(Exception):
    """The base of every error that bad input causes."""

    __module__ = "directrix"


class CompilerFault(AssertionError):
    """A broken invariant inside the compiler. Never the user's doing."""
