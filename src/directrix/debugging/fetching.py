"""Fetches intermediate tensors by name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..loading import open_source
from ..runtime.devices import find_device
from ..runtime.values import unknown_name
from .subjects import subject_of


def _stacked(rounds: list[Any]) -> Any:
    are_alike = all(isinstance(each, np.ndarray) and each.shape == rounds[0].shape for each in rounds)
    return np.stack(rounds) if are_alike else rounds


def fetch(
    source: Any,
    inputs: Mapping[str, Any],
    names: str | Sequence[str] | None = None,
    *,
    device: str = "cpu",
    threads: int | None = None,
    precision: str = "full",
    operators: Any = None,
    method: str | None = None,
) -> dict[str, Any]:
    """The values of the tensors with these names, or of all that the nodes make. The rest is as for `load`.

    A tensor of a loop's body is stacked over the rounds, or listed if its shape changes. One never computed is None.
    """
    subject = subject_of(open_source(source, operators, method).parsed, inputs, threads)
    known = dict.fromkeys(subject.names())
    wanted = list(known) if names is None else [names] if isinstance(names, str) else names
    for name in wanted:
        if name not in known:
            raise unknown_name(name, "tensor", known)
    found = defaultdict(list)
    for (name, _), value in subject.values(wanted, find_device(device), precision).items():
        found[name].append(value)
    results = {name: _stacked(rounds) if name in subject.repeated else rounds[0] for name, rounds in found.items()}
    return {name: results.get(name) for name in wanted}
