"""The operators that take or give maps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..ir.errors import Error
from ..runtime.values import Entries, Items
from .graphs import Node
from .registry import ML, choice, on_host

_MOST_ENTRIES = 1 << 28
_CASTS = {"TO_FLOAT": (float, np.float32), "TO_INT64": (int, np.int64), "TO_STRING": (str, object)}
_columns: WeakKeyDictionary[Node, dict[Any, int]] = WeakKeyDictionary()


def _keys(strings: Sequence[str], integers: Sequence[int]) -> Sequence[Any]:
    if bool(strings) == bool(integers):
        raise Error("it needs either strings or integers as its keys")
    return strings or integers


@on_host("ZipMap", ML)
def zip_map(x: np.ndarray, *, classlabels_strings: Sequence[str] = (), classlabels_int64s: Sequence[int] = ()) -> Items:
    keys = _keys(classlabels_strings, classlabels_int64s)
    if x.ndim not in (1, 2) or x.shape[-1] != len(keys):
        raise Error(f"it has {len(keys)} keys, but the input has the shape {list(x.shape)}")
    if x.size == len(keys):
        return Items([dict(zip(keys, x.ravel().tolist()))])  # noqa: B905 (`strict` would double its time)
    # Column by column, as a list for each row would cost more than its map.
    columns, blank = np.atleast_2d(x).T.tolist(), dict.fromkeys(keys)
    maps = Items([blank.copy() for _ in columns[0]])
    for at, key in enumerate(keys):
        for entries, value in zip(maps, columns[at], strict=False):
            entries[key] = value
    return maps


@on_host("DictVectorizer", ML)
def _vectorize(
    x: Entries, *, node: Node, string_vocabulary: Sequence[str] = (), int64_vocabulary: Sequence[int] = ()
) -> np.ndarray:
    """Keys outside the vocabulary are ignored, as in scikit-learn."""
    keys = _keys(string_vocabulary, int64_vocabulary)
    if not isinstance(x, Entries):
        raise Error("the map must hold single values")
    if x and isinstance(next(iter(x)), str) != bool(string_vocabulary):
        raise Error("the map's keys are not of its vocabulary's type")
    columns = _columns.get(node) or _columns.setdefault(node, {key: at for at, key in enumerate(keys)})
    row = np.full((1, len(keys)), "" if x.dtype == object else 0, x.dtype)
    for key in x.keys() & columns.keys():
        row[0, columns[key]] = x[key]
    return row


@on_host("CastMap", ML)
def _cast_map(x: dict[int, Any], *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1) -> np.ndarray:
    convert, dtype = choice("cast_to", cast_to, _CASTS)
    is_sparse, keys = choice("map_form", map_form, {"DENSE": False, "SPARSE": True}), sorted(x)
    if not all(isinstance(key, int) for key in keys):
        raise Error("the map's keys must be integers")
    if is_sparse and not 0 < max_map <= _MOST_ENTRIES:
        raise Error(f"max_map is {max_map}, but must be from 1 to {_MOST_ENTRIES}")
    if is_sparse and keys and not 0 <= keys[0] <= keys[-1] < max_map:
        raise Error(f"the keys run from {keys[0]} to {keys[-1]}, but must lie in 0 to {max_map - 1}")
    row = np.full((1, max_map if is_sparse else len(keys)), convert("0.f" if convert is str else 0), dtype)
    for at, key in enumerate(keys):
        try:
            row[0, key if is_sparse else at] = (
                f"{x[key]:f}" if convert is str and isinstance(x[key], float) else convert(x[key])
            )
        except (ValueError, OverflowError):
            raise Error(f"the value {x[key]!r} cannot be cast {cast_to}") from None
    return row
