"""`directrix dispatch`, with DxDispatch's flags. They are a table, which argparse takes more directly than Typer."""

from __future__ import annotations

import argparse
import dataclasses
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..directml.json_entries import advice
from ..dispatch import adapters
from ..dispatch.paths import find_file, portable
from ..dispatch.script import run_model
from ..dispatch.settings import Settings
from .console import complain, printable

_DEPENDENCIES = ("directrix", "numpy", "llvmlite", "onnx", "triton", "cuda-bindings", "slangpy")


def _whole(text: str, low: int = 0) -> int:
    if not re.fullmatch("[0-9]{1,10}", text) or int(text) < low:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least {low}, not {text!r}")
    return int(text)


def _positive(text: str) -> int:
    return _whole(text, 1)


def _pair(value: Callable[[str], Any]) -> Callable[[str], tuple[str, Any]]:
    def parse(text: str) -> tuple[str, Any]:
        name, colon, rest = text.rpartition(":")
        if not colon:
            raise argparse.ArgumentTypeError(f"expected a name, a colon and a value, not {text!r}")
        return name, value(rest)

    return parse


_SIZE, _SHAPE = _pair(_whole), _pair(lambda text: tuple(map(_whole, text.split(","))))

# Each flag's names, with a placeholder if it takes a value; the value's type; and its help.
FLAGS: dict[str, list[tuple[str, Any, str]]] = {
    "general": [
        ("-m --model PATH", str, "the model, if not given last"),
        ("--input_path FOLDER", portable, "where the model's files are; by default, beside it"),
        ("--output_path FOLDER", portable, "where writeFile writes; by default, here"),
        ("--print_commands", None, "print each command as it starts and ends"),
        ("-a --adapter TEXT", str, "part of a device's description, or cpu, cuda or cuda:N; by default, the first GPU"),
        ("--threads N", _positive, "CPU threads; by default, all that are available"),
        ("-s --show_adapters", None, "list the devices"),
        ("-S --show_dependencies", None, "list the versions of Directrix and of what it uses"),
        ("--print_schema", None, "print a JSON Schema for model files"),
    ],
    "timing": [
        ("-i --dispatch_iterations N", _whole, "samples to take of each dispatch (1)"),
        ("-r --dispatch_repeat N", _positive, "dispatches in each sample (1)"),
        ("-t --milliseconds_to_run MS", _whole, "take samples for this long instead"),
        ("-I --dispatch_interval MS", _whole, "the least time from one sample to the next (0)"),
        ("-w --warmup_samples N", _whole, "samples that count as cold (1)"),
        ("-v --timing_verbosity LEVEL", _whole, "0 for the median, 1 for statistics, 2 for every sample"),
        ("--timings_json FILE", portable, "write all the timings as JSON"),
    ],
    "ONNX and MPS models": [
        ("-f --onnx_free_dim_name_override NAME:SIZE", _SIZE, "the size of a free dimension"),
        ("-F --onnx_free_dim_denotation_override DENOTATION:SIZE", _SIZE, "the same, by denotation"),
        ("-b --binding_shape TENSOR:SHAPE", _SHAPE, "a tensor's shape, as in x:1,3,224,224"),
        ("-p --print_onnx_bindings", None, "print how each tensor is bound"),
    ],
}
# Flags that change nothing here, by the reason.
IGNORED_FLAGS = {
    "validation is always on": ["-d --debug"],
    "it concerns Direct3D": [
        "-q --queue_type TYPE",
        "--post_dispatch_barriers TYPE",
        "--dml_feature_level LEVEL",
        "--max_gpu_time_measurements N",
        "--disable_custom_heaps",
        "--clear_shader_caches",
        "--disable_gpu_timeout",
        "--enable_dred",
        "--disable_background_processing",
        "--set_stable_power_state",
        "--disable_agility_sdk",
        "--print_hlsl_disassembly",
        "--xbox_allow_precompile",
        "--present_separator",
    ],
    "it concerns PIX": ["-c --pix_capture_type TYPE", "-o --pix_capture_name NAME"],
    "it concerns ONNX Runtime": [
        "-e --onnx_session_config_entry KEY:VALUE",
        "-l --onnx_graph_optimization_level LEVEL",
        "-L --onnx_logging_level LEVEL",
        "-x --enable_ort_extensions",
        "--enable_onnx_profiling",
    ],
}


class _Parser(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(
            "directrix dispatch",
            "%(prog)s [FLAGS] MODEL",
            "Runs a DxDispatch JSON model, or times an .onnx or .pte file.",
            "Flags that only concern Direct3D, PIX or ONNX Runtime are accepted, and change nothing.",
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        self.add_argument("path", nargs="?", metavar="MODEL")
        self._is_switch: dict[str, bool] = {}
        for title, flags in FLAGS.items():
            group = self.add_argument_group(title)
            for flag in flags:
                self._add(group, *flag)
        self.reasons = {
            self._add(self, names, str, argparse.SUPPRESS): reason
            for reason, listed in IGNORED_FLAGS.items()
            for names in listed
        }

    def _add(self, group: Any, description: str, kind: Any, help: str) -> str:
        *names, last = description.split()
        if is_switch := last.startswith("-"):
            names.append(last)
        value = {"type": kind, "metavar": last, "action": "append" if kind in (_SIZE, _SHAPE) else "store"}
        self._is_switch |= dict.fromkeys(names, is_switch)
        return group.add_argument(*names, help=help, **({"action": "store_true"} if is_switch else value)).dest

    def read(self, arguments: Sequence[str]) -> dict[str, Any]:
        plain = []
        for argument in arguments:
            # DxDispatch's switches also take a value.
            name, _, value = argument.partition("=")
            if not self._is_switch.get(name) or value.lower() not in ("true", "t", "1", "false", "f", "0"):
                plain.append(argument)
            elif value.lower() in ("true", "t", "1"):
                plain.append(name)
        found, others = self.parse_known_args(plain)
        for other in others:
            if not other.startswith("-"):
                self.error(f"it runs one model at a time, but was also given {other!r}")
            self.error(f"there is no flag {other!r}; {advice(other.partition('=')[0], self._is_switch)}")
        return {name: dict(value) if isinstance(value, list) else value for name, value in vars(found).items()}


def _say(line: str) -> None:
    print(line if line.isprintable() else "\t".join(map(printable, line.split("\t"))), flush=True)


def _show_dependencies() -> None:
    from importlib import metadata

    for name in _DEPENDENCIES:
        _say(f"{name:13} : {next((found.version for found in metadata.distributions(name=name)), 'not installed')}")


def _show_adapters() -> None:
    for name in adapters.adapters():
        print(f"{adapters.describe(name)}\n-Hardware: {str(name != 'cpu').lower()}\n")


def _print_schema() -> None:
    from ..dispatch.schema import model_schema

    print(json.dumps(model_schema(), indent=1))


_REPORTS = {"show_dependencies": _show_dependencies, "show_adapters": _show_adapters, "print_schema": _print_schema}


def dispatch(arguments: Sequence[str]) -> None:
    parser = _Parser()
    given = parser.read(arguments)
    for name in filter(parser.reasons.get, given):
        complain(f"--{name} changes nothing here, as {parser.reasons[name]}")
    for name in filter(_REPORTS.get, given):
        _REPORTS[name]()
    if (model := given.get("path") or given.get("model")) is not None:
        path = find_file(portable(model), Path(), given.get("input_path", Path()))
        chosen = {field.name: given[field.name] for field in dataclasses.fields(Settings) if field.name in given}
        chosen.setdefault("input_path", path.parent)
        run_model(path, Settings(_say, complain, **chosen))
    elif given.keys().isdisjoint(_REPORTS):
        parser.print_help()
