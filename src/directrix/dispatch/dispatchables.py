"""What every kind of dispatchable has in common."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from ..backends.device import Action
from ..directml import Device
from ..directml.json_entries import Entry
from .resources import Bindings, Resource
from .settings import Settings

# Entering binds the resources and gives the action that is timed. Leaving puts the results in the resources.
Launch = Callable[[], AbstractContextManager[Action]]


@dataclass(frozen=True)
class Environment:
    settings: Settings
    device: Device
    resources: Mapping[str, Resource]


class Dispatchable(Protocol):
    # What DxDispatch prints when it initializes this kind.
    announcement: str

    def plan(self, command: Entry, bindings: Bindings) -> Launch:
        """Checks a dispatch command and compiles for it, but runs nothing."""
