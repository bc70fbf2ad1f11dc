"""The attributes of ai.onnx.ml: parallel lists of numbers or strings, under a name for each type."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ops.movement import with_rank
from ..ops.shapes import require_rank

# What follows an attribute's name, and the type that it then has. A tensor has its own.
_ENDINGS = {
    **dict.fromkeys(("_string", "_strings"), object),
    **dict.fromkeys(("_int64", "_int64s", "_ints"), np.int64),
    **dict.fromkeys(("", "_float", "_floats"), np.float32),
    **dict.fromkeys(("_tensor", "_as_tensor"), None),
}


def optional_list(attributes: Mapping[str, Any], name: str) -> np.ndarray | None:
    """The attribute `name`, in whichever of its types it is given."""
    given = {
        name + end: np.ravel(np.asarray(attributes[name + end], dtype))
        for end, dtype in _ENDINGS.items()
        if name + end in attributes
    }
    filled = [spelling for spelling, values in given.items() if values.size]
    if len(filled) > 1:
        raise Error(f"only one of {' and '.join(filled)} may be given")
    return given[filled[0]] if filled else None


def required_list(attributes: Mapping[str, Any], name: str) -> np.ndarray:
    if (values := optional_list(attributes, name)) is None:
        raise Error(f"its {name} are missing")
    return values


def sized(name: str, values: Any, count: int, dtype: Any = np.float32) -> np.ndarray:
    array = np.asarray(() if values is None else values, dtype).ravel()
    if array.size != count:
        raise Error(f"{name} has {array.size} entries, but {count} are needed")
    return array


def matrix(name: str, values: Any, rows: int) -> np.ndarray:
    if rows < 1 or not len(values) or len(values) % rows:
        raise Error(f"{name} has {len(values)} entries, which do not make {rows} rows")
    return np.asarray(values, np.float32).reshape(rows, -1)


def below(name: str, values: np.ndarray, limit: int) -> np.ndarray:
    if (wrong := values[(values < 0) | (values >= limit)]).size:
        raise Error(f"{name} holds {wrong[0]}, which is outside 0 to {limit - 1}")
    return values


def as_rows(x: Tensor) -> Tensor:
    """A vector is one row."""
    require_rank(x, "the input", 1, 2)
    return with_rank(x, 2)
