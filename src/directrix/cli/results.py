"""Results as people read them: summaries, and the best classes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..ir.errors import Error
from .console import print_rows
from .files import in_standard_type
from .inputs import read_json, reading

_SHOWN = 10


def _labels_in(document: Any) -> list[str]:
    labels = document.get("id2label", document) if isinstance(document, dict) else document
    if isinstance(labels, dict):
        labels = [labels.get(str(index)) for index in range(len(labels))]
    if not isinstance(labels, list):
        raise Error("it is neither a list of labels, nor an object with a label for each index from 0")
    synonyms = [label if isinstance(label, list) else [label] for label in labels]
    for index, words in enumerate(synonyms):
        if not all(isinstance(word, str) for word in words):
            raise Error(f"it has no text for the index {index}")
    return list(map(" ".join, synonyms))


def read_labels(path: Path) -> list[str]:
    """One on each line or, in JSON, a list, an object from index to label, or a configuration with `id2label`."""
    with reading(path):
        if path.suffix.lower() == ".json":
            labels = _labels_in(read_json(path))
        else:
            labels = [line.strip() for line in path.read_text("utf-8-sig").rstrip().split("\n")]
        if not any(labels):
            raise Error("it has no labels")
    return labels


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


def print_results(results: Mapping[str, Any]) -> None:
    print_rows((name, described(value), summary(value)) for name, value in results.items())
