"""Runs a model file. All of it is read, checked and compiled before its first command."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..backends.device import Action
from ..directml import Device
from ..directml.descs import OPERATOR_PREFIX
from ..directml.json_descs import OPERATOR_NAMES
from ..directml.json_entries import Entry, nearest
from ..ir.errors import explaining
from . import adapters
from .dispatchables import Dispatchable, Environment
from .document import read_document
from .models import Model
from .operators import Operator, SerializedGraph
from .outputs import plan_print, plan_write
from .paths import check_writable, writing
from .resources import Bindings, Resource
from .settings import Settings
from .shaders import Shader
from .timing import measure

# Any other type is an operator.
KINDS: dict[str, Any] = {"onnx": Model, "mps": Model, "hlsl": Shader, "dmlSerializedGraph": SerializedGraph}
# Files that may stand in for a whole model.
BARE_FILES = {".onnx": "onnx", ".pte": "mps"}


def _document(path: Path, settings: Settings) -> Entry:
    def notify(message: str) -> None:
        settings.warn(f"{path}: {message}")

    if kind := BARE_FILES.get(path.suffix.lower()):
        model = {
            "resources": {},
            "dispatchables": {path.name: {"type": kind, "sourcePath": str(path.absolute())}},
            "commands": [{"type": "dispatch", "dispatchable": path.name, "bindings": {}}],
        }
        return Entry(model, "", notify)
    return read_document(path, notify)


def _dispatchable(entry: Entry, environment: Environment) -> Dispatchable:
    kind = entry.required("type", "Type")
    is_operator = kind.text().startswith(OPERATOR_PREFIX) or kind.text() in OPERATOR_NAMES
    if is_operator or nearest(kind.text(), [*KINDS, *OPERATOR_NAMES], 0) not in KINDS:
        return Operator(entry, environment)
    return kind.choice(KINDS, "type of dispatchable", any_case=True)(entry, environment)


class Script:
    def __init__(self, document: Entry, device: Device, settings: Settings) -> None:
        self._settings, self._device = settings, device
        self._initializations: dict[str, float] = {}
        self._timings: list[dict[str, Any]] = []
        named, described, commands = map(document.required, ("resources", "dispatchables", "commands"))
        resources = {
            name: Resource(name, entry, device, settings.input_path) for name, entry in named.members().items()
        }
        named.notice_misspellings()
        environment = Environment(settings, device, resources)
        self._dispatchables: dict[str, Dispatchable] = {}
        for name, entry in described.members().items():
            with self._initializing(name):
                self._dispatchables[name] = _dispatchable(entry, environment)
            entry.notice_misspellings()
        planners = {"dispatch": self._plan_dispatch, "print": plan_print, "writeFile": plan_write}
        self._steps: list[tuple[Entry, Action]] = []
        for command in commands.items():
            plan = command.required("type").choice(planners, "command", any_case=True)
            self._steps.append((command, plan(command, environment)))
            command.notice_misspellings()

    @contextmanager
    def _initializing(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._initializations[name] = self._initializations.get(name, 0) + 1000 * (time.perf_counter() - start)

    def _plan_dispatch(self, command: Entry, environment: Environment) -> Action:
        chosen, settings = command.required("dispatchable"), self._settings
        dispatchable, name = chosen.choice(self._dispatchables, "dispatchable"), chosen.text()
        with self._initializing(name):
            launch = dispatchable.plan(command, Bindings(command.required("bindings"), environment.resources))

        def run() -> None:
            with launch() as action:
                timings = measure(name, action, settings)
            self._timings.append(timings.as_json())
            for line in timings.lines(settings.timing_verbosity):
                settings.say(line)

        return run

    def run(self) -> None:
        settings, say = self._settings, self._settings.say
        for name, dispatchable in self._dispatchables.items():
            if dispatchable.announcement:
                say(dispatchable.announcement)
            if settings.timing_verbosity:
                say(f"Initialize '{name}': {self._initializations[name]:.4f} ms")
        for at, (command, action) in enumerate(self._steps):
            if settings.print_commands:
                say(f"[StartCmd][{at:4}]\t: {json.dumps(command.value, separators=(',', ':'), ensure_ascii=False)}")
            with command.explaining():
                action()
            if settings.print_commands:
                say(f"[EndCmd][{at:4}]\t: hr={0:<#10x} ")
                say("")

    def timings(self) -> dict[str, Any]:
        return {
            "adapter": adapters.describe(self._device.name),
            "repeats": self._settings.dispatch_repeat,
            "initialize_ms": self._initializations,
            "dispatches": self._timings,
        }


def run_model(path: Path, settings: Settings) -> None:
    device = Device(name=adapters.choose(settings.adapter), threads=settings.threads)
    if settings.timings_json:
        check_writable(settings.timings_json)
    settings.say(f"Running on '{adapters.describe(device.name)}'")
    with explaining(str(path)):
        script = Script(_document(path, settings), device, settings)
        script.run()
    if settings.timings_json:
        with writing(settings.timings_json) as file:
            file.write(json.dumps(script.timings(), indent=2).encode() + b"\n")
