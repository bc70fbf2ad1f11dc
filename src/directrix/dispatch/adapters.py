"""Devices, chosen as DxDispatch chooses adapters: the first whose description contains some text."""

from __future__ import annotations

import re

from ..directml.json_entries import advice
from ..ir.errors import Error
from ..runtime.devices import devices, find_device

# Scripts ask for Windows' software adapter when they want no GPU.
_SOFTWARE_ADAPTER = "Microsoft Basic Render Driver"


def adapters() -> list[str]:
    """The devices' names, with the quickest first."""
    cpu, *gpus = devices()
    return [*gpus, cpu]


def describe(name: str) -> str:
    return f"{find_device(name).description} ({name})"


def choose(text: str) -> str:
    if re.fullmatch(r"(cpu|cuda)(:\w+)?", text):
        return find_device(text).name
    descriptions = {describe(name): name for name in adapters()}
    for description, name in (descriptions | {_SOFTWARE_ADAPTER: "cpu"}).items():
        if text.lower() in description.lower():
            return name
    raise Error(f"no adapter's description contains {text!r}; {advice(text, descriptions)}")
