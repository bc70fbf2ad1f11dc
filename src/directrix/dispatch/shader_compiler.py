"""Compiles HLSL with Slang, from DXC's arguments."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from ..directml.json_entries import Entry, advice
from ..ir.errors import Error
from .paths import portable, read_text

_SIZES = ["", *"1234", *(f"{rows}x{columns}" for rows in "1234" for columns in "1234")]
# Slang lacks the types of minimum precision, which a device may always compute in full.
_WIDENED = {f"min16{kind}{size}": f"{kind}{size}" for kind in ("float", "int", "uint") for size in _SIZES}
# Without -enable-16bit-types, DXC's half has 32 bits.
_HALVES = {f"half{size}": f"float{size}" for size in _SIZES}
# Slang's CPU device renames an entry point called main, and then cannot find it.
_MAIN = "main_of_the_shader"
_AS_STRUCTURED = {"Buffer": "StructuredBuffer", "RWBuffer": "RWStructuredBuffer"}
# Direct3D reads zero outside a buffer and drops writes there, and shaders count on it. These are hooks in the C++ that
# Slang generates for its CPU and CUDA devices.
_BOUNDS = {
    "SLANG_BOUND_CHECK(index,count)": "if(index>=count){static T none;return none=T();}",
    "SLANG_BOUND_CHECK_BYTE_ADDRESS(index,size,total)": "if(index>total||size>total-index){"
    "static uint64_t none[size/8+1];for(auto&part:none)part=0;index=(char*)none-(char*)data;}",
}
_LONGEST_MESSAGE = 400


@dataclass
class Arguments:
    """What matters of DXC's arguments. The others choose a profile, optimisation or debug output."""

    entry_point: str = "main"
    defines: dict[str, str] = field(default_factory=dict)
    includes: list[Path] = field(default_factory=list)
    is_row_major: bool = False
    has_halves: bool = False

    @staticmethod
    def read(entry: Entry, folder: Path) -> Arguments:
        found, items = Arguments(), iter(entry.items())
        for item in items:
            text = re.sub("^/", "-", item.text())
            option, value = text[:2], text[2:].strip()
            if option in ("-D", "-E", "-I") and not value:
                if (following := next(items, None)) is None:
                    raise item.mistake(f"{option} must be followed by its value")
                value = following.text()
            if option == "-D":
                name, equals, meaning = value.partition("=")
                found.defines[name] = meaning if equals else "1"
            elif option == "-E":
                found.entry_point = value
            elif option == "-I":
                found.includes += [folder / portable(value), portable(value)]
            found.is_row_major = {"-Zpr": True, "-Zpc": False}.get(text, found.is_row_major)
            found.has_halves |= text.lstrip("-") == "enable-16bit-types"
        return found


def slang() -> Any:
    try:
        import slangpy
    except ImportError:
        raise Error("HLSL needs the package slangpy; install Directrix with the extra [hlsl]") from None
    # Its errors are raised as well.
    slangpy.Logger.get().level = slangpy.LogLevel.fatal
    return slangpy


@cache
def open_device(kinds: tuple[str, ...]) -> Any:
    """The first of these kinds of Slang device that works here, or else its CPU device."""
    spy = slang()
    for kind in kinds:
        try:
            if spy.Device.enumerate_adapters(spy.DeviceType[kind]):
                return spy.Device(type=spy.DeviceType[kind], enable_hot_reload=False)
        except RuntimeError:
            continue
    return spy.Device(type=spy.DeviceType.cpu, enable_hot_reload=False)


def _explained(message: str, device: Any) -> Error:
    kind = device.desc.type.name
    if "unavailable features" in message:
        features = ", ".join(dict.fromkeys(re.findall(r"see using of '(\w+)'", message))) or "something"
        limit = "; it has no group barriers, atomics or wave operations, so this needs a GPU" * (kind == "cpu")
        return Error(f"the shader uses {features}, which Slang's {kind} device cannot do{limit}")
    if kind == "cpu" and re.search("downstream|pass-through", message):
        return Error("Slang's cpu device needs a C++ compiler, such as g++ or clang++, and found none")
    faults = re.findall(r"error\[\w+\]: (.*)\n *--> (.*)\n(?:.*\n.*\n *\| *\^+ (.*))?", message)
    if not faults:
        report = " ".join(message.rpartition("RHI messages:")[2].split())
        return Error(f"Slang's {kind} device cannot compile the shader: {report[:_LONGEST_MESSAGE]}")
    return Error("; ".join(f"{place}: {detail or cause}" for cause, place, detail in faults[:3]))


class CompiledShader:
    """Typed buffers are compiled as structured ones. `typed` has their names."""

    def __init__(self, device: Any, path: Path, arguments: Arguments) -> None:
        self._device, self._path, self._arguments = device, path, arguments
        self.source = read_text(path)
        try:
            module = self._module({})
            declared = {each.name: each.type_layout.type for each in module.layout.parameters}
            self.typed = {name for name, kind in declared.items() if kind.resource_shape.name == "texture_buffer"}
            module = self._module(_AS_STRUCTURED) if self.typed else module
            name = arguments.entry_point
            entry_points = {each.name.replace(_MAIN, "main"): each for each in module.entry_points}
            if name not in entry_points:
                raise Error(f"{path} has no entry point {name!r} with numthreads; {advice(name, entry_points)}")
            self.program = module.session.link_program([module], [entry_points[name]])
            self.pipeline = device.create_compute_pipeline(self.program)
        except (RuntimeError, slang().SlangCompileError) as error:
            raise _explained(str(error).replace(_MAIN, "main"), device) from None

    def _module(self, renamed: dict[str, str]) -> Any:
        arguments, layouts = self._arguments, slang().SlangMatrixLayout
        options = {
            "include_paths": [self._path.parent, Path(), *arguments.includes],
            "matrix_layout": layouts.row_major if arguments.is_row_major else layouts.column_major,
            "defines": _BOUNDS if self._device.desc.type.name in ("cpu", "cuda") else {},
        }
        # The session's own defines reach the C++ compiler too, where a name such as N or T would break Slang's headers.
        defines = _WIDENED | ({} if arguments.has_halves else _HALVES) | {"main": _MAIN} | renamed | arguments.defines
        heading = "".join(f"#define {name} {' '.join(value.splitlines())}\n" for name, value in defines.items())
        session = self._device.create_slang_session(options)
        return session.load_module_from_source("shader", f"{heading}#line 1\n{self.source}", self._path.absolute())
