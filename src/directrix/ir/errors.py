class Error(Exception):
    """The base of every error that bad input causes."""

    __module__ = "directrix"


class CompilerFault(AssertionError):
    """A broken invariant inside the compiler. Never the user's doing."""


class explaining:
    """Puts `place` before the message of any `Error`. A class, as a generator would slow every step on the host."""

    def __init__(self, place: str) -> None:
        self._place = place

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, Error):
            raise type(error)(f"{self._place}: {error}") from error.__cause__
