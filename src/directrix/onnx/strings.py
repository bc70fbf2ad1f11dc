"""The operators that look inside strings. Regular expressions are RE2's, which match in linear time."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ..ir.errors import Error
from ..ops.shapes import broadcast_shapes
from .registry import MICROSOFT, choice, on_host

_CASES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}
_START_OF_TEXT, _END_OF_TEXT = "\x02", "\x03"
# Python matches these as RE2 does, also in linear time, and far sooner than RE2's binding. skl2onnx's default is one.
_RUN_OF_A_CLASS = re.compile(r"\[(\w-\w|\w)+\]\+", re.ASCII)


def _encoded(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise Error(f"{text[:40]!r} is not valid UTF-8") from None


@lru_cache(256)
def _compiled(pattern: str, is_longest: bool) -> Any:
    import re2

    options = re2.Options()
    options.log_errors, options.never_capture, options.longest_match = False, True, is_longest
    try:
        return re2.compile(_encoded(pattern), options)
    except re2.error as error:
        raise Error(f"{pattern!r} is not a regular expression in RE2's syntax: {error.args[0].decode()}") from None


def _padded(rows: list[list[str]], shape: tuple[int, ...], filler: str) -> np.ndarray:
    width = max(map(len, rows), default=0)
    return np.array([row + [filler] * (width - len(row)) for row in rows], object).reshape(*shape, width)


@on_host("StringConcat")
def _concat(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    broadcast_shapes(a.shape, b.shape)  # For its error.
    return np.asarray(a + b, object)


@on_host("RegexFullMatch")
def _full_match(x: np.ndarray, *, pattern: str = "") -> np.ndarray:
    matches = _compiled(pattern, False).fullmatch
    return np.array([matches(_encoded(text)) is not None for text in x.flat], bool).reshape(x.shape)


@on_host("StringSplit")
def _split(x: np.ndarray, *, delimiter: str = "", maxsplit: int = -1) -> tuple[np.ndarray, np.ndarray]:
    texts: list[str] = x.ravel().tolist()
    rows = [(text if delimiter else text.strip()).split(delimiter or None, maxsplit) if text else [] for text in texts]
    return _padded(rows, x.shape, ""), np.array(list(map(len, rows)), np.int64).reshape(x.shape)


@on_host("StringNormalizer")
def _normalize(
    x: np.ndarray,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    stopwords: Sequence[str] = (),
    locale: str = "",
) -> np.ndarray:
    """Case follows Unicode's default rules, whatever the locale."""
    if x.shape[:-1] not in ((), (1,)) or not x.ndim:
        raise Error(f"the input must have the shape [C] or [1, C], but has {list(x.shape)}")
    change, compared = (
        choice("case_change_action", case_change_action, _CASES),
        _CASES["NONE" if is_case_sensitive else "LOWER"],
    )
    dropped = set(map(compared, stopwords))
    kept = [change(text) for text in x.flat if not dropped or compared(text) not in dropped]
    return np.array(kept or [""] * bool(x.size), object, ndmin=x.ndim)


def _between(expression: Any, text: bytes) -> Iterator[bytes]:
    start = 0
    for end, following in (match.span() for match in expression.finditer(text)):
        if following > end:
            yield text[start:end]
            start = following
    yield text[start:]


@lru_cache(256)
def _token_finder(expression: str, separators: tuple[str, ...]) -> Callable[[str], list[str]]:
    if expression == "." or separators == ("",):
        return list
    matcher, splitters = _compiled(expression, True), [_compiled(separator, True) for separator in separators]
    if _RUN_OF_A_CLASS.fullmatch(expression):
        return re.compile(expression).findall

    def find(text: str) -> list[str]:
        pieces = matcher.findall(_encoded(text)) if expression else [_encoded(text)]
        for splitter in splitters:
            pieces = [part for piece in pieces for part in _between(splitter, piece)]
        return [piece.decode(errors="surrogateescape") for piece in pieces]

    return find


@on_host("Tokenizer", MICROSOFT)
def _tokenize(
    x: np.ndarray, *, mark: int, mincharnum: int, pad_value: str, separators: Sequence[str] = (), tokenexp: str = ""
) -> np.ndarray:
    if x.dtype != object or bool(separators) == bool(tokenexp) or mincharnum < 1:
        raise Error("it needs strings, a positive mincharnum, and either separators or tokenexp")

    find = _token_finder(tokenexp, tuple(separators))
    rows = [[token for token in find(text) if len(token) >= mincharnum] for text in x.flat]
    if mark and any(rows):
        rows = [[_START_OF_TEXT, *row, _END_OF_TEXT] for row in rows]
    return _padded(rows, x.shape, pad_value)
