"""Parsed JSON whose values know their own path, so that a mistake can say where it is."""

from __future__ import annotations

import difflib
import enum
import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from functools import reduce
from operator import or_
from typing import Any, TypeVar

from ..ir.errors import Error, explaining
from .enums import c_prefix
from .tensors import UINT_LIMIT

T = TypeVar("T")
NOT_FINITE = ("nan", "inf", "-inf")
_MOST_LISTED, _MOST_QUOTED = 16, 60


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Case is a small slip, so it is not counted."""
    spellings = {each.lower(): each for each in reversed(list(known))}
    return next((spellings[match] for match in difflib.get_close_matches(name.lower(), spellings, 1, cutoff)), None)


def advice(name: str, known: Iterable[str]) -> str:
    """What to write in place of `name`."""
    names = list(known)
    if close := nearest(name, names, 0.4 if len(names) > _MOST_LISTED else 0.6):
        return f"did you mean {close!r}?"
    if len(names) > _MOST_LISTED:
        return f"none of the {len(names)} names is like it"
    return f"expected {' or '.join(map(repr, names))}" if names else "there are none"


def _refuse(message: str) -> None:
    raise Error(message)


class Entry:
    """A value in a document. `notify` hears of what is doubtful but that DxDispatch lets pass."""

    def __init__(self, value: Any, path: str = "", notify: Callable[[str], None] = _refuse) -> None:
        self.value, self.path, self._notify = value, path, notify
        self._asked: dict[str, None] = {}
        self._children: dict[str | int, Entry] = {}

    def _placed(self, message: str) -> str:
        return f"{self.path}: {message}" if self.path else message

    def mistake(self, cause: str) -> Error:
        return Error(self._placed(cause))

    def notice(self, doubt: str) -> None:
        self._notify(self._placed(doubt))

    def explaining(self) -> AbstractContextManager[None]:
        return explaining(self.path)

    def must_be(self, what: str) -> Error:
        text = json.dumps(self.value, ensure_ascii=False, default=repr)
        return self.mistake(f"must be {what}, but is {text[:_MOST_QUOTED]}{'...' * (len(text) > _MOST_QUOTED)}")

    def child(self, key: Any) -> Entry:
        if key not in self._children:
            step = f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{json.dumps(key)}]"
            self._children[key] = Entry(self.value[key], (self.path + step).removeprefix("."), self._notify)
        return self._children[key]

    def _as(self, kind: Any, what: str) -> Any:
        if not isinstance(self.value, kind):
            raise self.must_be(what)
        return self.value

    def get(self, *spellings: str) -> Entry | None:
        """An object's field, under the first of its names that is there."""
        fields = self._as(Mapping, "an object")
        self._asked |= dict.fromkeys(spellings)
        return next((self.child(name) for name in spellings if fields.get(name) is not None), None)

    def required(self, *spellings: str) -> Entry:
        if found := self.get(*spellings):
            return found
        close = nearest(spellings[0], (name for name in self.value if name not in self._asked), 0.8)
        raise self.mistake(f"{spellings[0]} is required" + (f"; is {close!r} meant to be it?" if close else ""))

    def read(self, name: str, reader: Callable[[Entry], T], default: T) -> T:
        """An optional field."""
        return reader(found) if (found := self.get(name)) else default

    def sizes(self, name: str) -> tuple[int, ...]:
        """An optional list of whole numbers."""
        return found.wholes() if (found := self.get(name)) else ()

    def members(self) -> dict[str, Entry]:
        """Of an object whose names are the user's."""
        return {name: self.child(name) for name in self._as(Mapping, "an object")}

    def items(self) -> list[Entry]:
        return [self.child(at) for at in range(len(self._as(list | tuple, "a list")))]

    def text(self) -> str:
        return self._as(str, "a string")

    def truth(self) -> bool:
        return self._as(bool, "true or false")

    def whole(self, low: int = 0, limit: int = UINT_LIMIT) -> int:
        if type(self.value) is not int or not low <= self.value < limit:
            raise self.must_be(f"a whole number from {low} to {limit - 1}")
        return self.value

    def long(self) -> int:
        return self.whole(limit=1 << 64)

    def wholes(self) -> tuple[int, ...]:
        return tuple(item.whole() for item in self.items())

    def real(self) -> float:
        if type(self.value) in (int, float) or (isinstance(self.value, str) and self.value.lower() in NOT_FINITE):
            return float(str(self.value))
        raise self.must_be('a number, "nan", "inf" or "-inf"')

    def choice(self, table: Mapping[str, T], what: str, prefix: str = "", any_case: bool = False) -> T:
        """What the table has for this name, which may start with `prefix`."""
        text = self.text()
        prefix = prefix if text.startswith(prefix) else ""
        name = text.removeprefix(prefix)
        name = (any_case and nearest(name, table, 1)) or name
        if name not in table:
            raise self.mistake(f"there is no {what} {text!r}; {advice(name, table)}")
        return table[name]

    def enumerated(self, kind: Any) -> Any:
        """By its short or its long name. Flags may be a list."""
        if issubclass(kind, enum.Flag) and isinstance(self.value, list):
            return reduce(or_, (item.enumerated(kind) for item in self.items()), kind(0))
        return self.choice(kind.__members__, c_prefix(kind).rstrip("_"), c_prefix(kind))

    def notice_misspellings(self) -> None:
        """Of all that has been read below here. Other unknown fields are taken for remarks."""
        absent = [name for name in self._asked if name not in self.value]
        for name in self.value if absent else ():
            if name not in self._asked and (close := nearest(name, absent)):
                self.child(name).notice(f"this field is ignored; did you mean {close!r}?")
        self._asked = {}
        for child in self._children.values():
            child.notice_misspellings()
