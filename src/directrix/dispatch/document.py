"""The text of a model: JSON with comments and trailing commas."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import rapidjson

from ..directml.json_entries import Entry
from ..ir.errors import Error
from .paths import read_text

_TRAILING_TEXT = "The document root must not be followed by other values."
# Where the user chooses the names, DxDispatch keeps the last of a repeated one. Of a field, it reads the first.
_NAMED_BY_THE_USER = ("resources", "dispatchables", "bindings")


class _Object(dict[str, Any]):
    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs
        self.update(reversed(pairs))
        for name in _NAMED_BY_THE_USER:
            if isinstance(members := self.get(name), _Object):
                members.update(members.pairs)


class _Decoder(rapidjson.Decoder):
    repeated: list[str]

    def start_object(self) -> list[Any]:
        return []

    def end_object(self, pairs: list[tuple[str, Any]]) -> _Object:
        self.repeated += (name for name, count in Counter(name for name, _ in pairs).items() if count > 1)
        return _Object(pairs)


def _parse(text: str, notify: Callable[[str], None]) -> Any:
    decoder = _Decoder(parse_mode=rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS)
    decoder.repeated = []
    try:
        value = decoder(text)
    except RecursionError:
        raise Error("it is nested too deeply") from None
    except ValueError as error:
        if not (found := re.fullmatch(r"Parse error at offset (\d+): (.*)", str(error))):
            raise Error(f"it is not JSON: {error}") from None
        before, cause = text.encode()[: int(found[1])].decode(), found[2]
        lines = before.split("\n")
        place = f"line {len(lines)}, column {len(lines[-1]) + 1}"
        if cause != _TRAILING_TEXT:
            raise Error(f"{place}: it is not JSON: {cause}") from None
        notify(f"{place}: the text after the model's closing brace is ignored")
        return _parse(before, notify)
    for name in decoder.repeated:
        notify(f"{name!r} is given more than once in one object, and only one of them is used")
    return value


def read_document(path: Path, notify: Callable[[str], None]) -> Entry:
    return Entry(_parse(read_text(path), notify), "", notify)
