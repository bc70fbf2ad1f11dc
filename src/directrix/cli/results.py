"""Results as people read them: summaries, the best classes, JSON and pictures."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..ir.errors import Error
from ..runtime.files import replacing
from ..runtime.images import array_to_image
from ..runtime.signature import Port
from .files import in_standard_type

_SHOWN = 10


def read_labels(path: Path) -> list[str]:
    """One on each line or, in JSON, a list, an object from index to label, or a configuration with `id2label`."""
    try:
        if path.suffix.lower() != ".json":
            return [line.strip() for line in path.read_text("utf-8-sig").rstrip().split("\n")]
        labels = json.loads(path.read_bytes())
        if isinstance(labels, dict):
            labels = labels.get("id2label", labels)
            labels = [labels[str(index)] for index in range(len(labels))]
        return [label if isinstance(label, str) else " ".join(label) for label in labels]
    except UnicodeDecodeError:
        raise Error(f"cannot read {path}: it is not UTF-8") from None
    except (KeyError, TypeError):
        raise Error(f"{path} is neither a list of labels, nor an object with a label for each index from 0") from None
    except (OSError, ValueError) as error:
        raise Error(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


class Ranked(list[Any]):
    """The best classes, or a list of those for each row."""


@dataclass(frozen=True)
class Ranking:
    """Turns scores into their `count` best classes. Scores are maps, and the last axis of floats that is not 1."""

    count: int | None
    labels: Sequence[str] | None
    takes_softmax: bool

    def _best(self, scores: np.ndarray, keys: Sequence[Any] | None = None) -> Ranked:
        if scores.ndim > 1:
            return Ranked(self._best(row) for row in scores)
        ranked = Ranked()
        for index in np.argsort(-scores, kind="stable")[: self.count].tolist():
            names = keys or self.labels
            ranked.append({"index": index, **({"label": names[index]} if names else {}), "score": scores[index]})
        return ranked

    def _applied(self, value: Any) -> Any:
        if isinstance(value, list) and value and isinstance(value[0], dict) and self.count:
            return Ranked(map(self._applied, value))
        if isinstance(value, dict) and self.count and all(isinstance(score, float) for score in value.values()):
            keys = [self._label(key) for key in value]
            return self._best(np.array(list(value.values()), np.float32), keys)
        if not isinstance(value, np.ndarray) or value.size < 2 or (scores := in_standard_type(value)).dtype.kind != "f":
            return value
        while scores.shape[-1] == 1:
            scores = scores[..., 0]
        if self.labels and len(self.labels) != scores.shape[-1]:
            return value
        if self.takes_softmax:
            with np.errstate(invalid="ignore"):
                weights = np.exp(scores.astype(np.float32) - scores.max(-1, keepdims=True))
            scores = weights / weights.sum(-1, keepdims=True)
        return self._best(scores) if self.count else scores.reshape(value.shape)

    def _label(self, key: Any) -> Any:
        return self.labels[key] if self.labels and isinstance(key, int) and 0 <= key < len(self.labels) else key

    def __call__(self, results: Mapping[str, Any]) -> dict[str, Any]:
        if not (self.count or self.takes_softmax):
            return dict(results)
        applied = {name: self._applied(value) for name, value in results.items()}
        if self.labels and not any(isinstance(value, Ranked) for value in applied.values()):
            found = ", ".join(f"{name!r} is {described(value)}" for name, value in results.items())
            raise Error(f"there are {len(self.labels)} labels, but no output has that many scores: {found}")
        return applied


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        array = array if array.dtype == object else in_standard_type(array)
        if array.dtype.kind == "c":
            return _plain(np.stack([array.real, array.imag], -1))
        if array.dtype.kind != "f":
            return array.tolist()
        # Through text, so that a float32 keeps its few digits.
        numbers = array.astype(str).astype(np.float64).tolist()
        return numbers if np.isfinite(array).all() else _plain(numbers)
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def json_line(value: Any) -> str:
    """JSON has no NaN or infinities, so they become strings. A complex number becomes a pair."""
    return json.dumps(_plain(value)) + "\n"


def described(value: Any) -> str:
    if isinstance(value, Ranked):
        return "best"
    if isinstance(value, list | dict):
        return f"{'map' if isinstance(value, dict) else 'sequence'} of {len(value)}"
    return "nothing" if value is None else f"{'string' if value.dtype == object else value.dtype}{list(value.shape)}"


def summary(value: Any, is_inner: bool = False) -> str:
    if isinstance(value, np.ndarray):
        items = value.flat[: _SHOWN + 1].tolist()
    elif isinstance(value, Ranked) and value and isinstance(value[0], dict):
        return ", ".join(f"{each.get('label', each['index'])} ({each['score']:.4g})" for each in value)
    elif isinstance(value, dict):
        items = [f"{key}={summary(each, True)}" for key, each in list(value.items())[: _SHOWN + 1]]
    elif isinstance(value, list):
        items = value[: _SHOWN + 1]
    else:
        return f"{value:.4g}" if isinstance(value, float) else "" if value is None else str(value)
    separator, is_nested = (" | ", False) if isinstance(value, Ranked) else (" ", True)
    text = separator.join(summary(item, is_nested) for item in items[:_SHOWN]) + " ..." * (len(items) > _SHOWN)
    return f"[{text}]" if is_inner else text


def write_picture(path: Path, array: np.ndarray, port: Port) -> None:
    image = array_to_image(array, port)
    if isinstance(image, list):
        raise Error(f"{port.name!r} holds {len(image)} pictures, which one file cannot")
    with replacing(path) as partial:
        image.save(partial, "PNG")
