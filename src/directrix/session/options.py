"""Options of sessions and runs. Many tune machinery that a compiler does not have, and are only remembered."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Any

from ..ir.errors import Error


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class _Options:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    entries: dict[str, str] = field(default_factory=dict)

    def _add_entry(self, key: str, value: str) -> None:
        self.entries[key] = value

    def _get_entry(self, key: str) -> str:
        if key not in self.entries:
            raise Error(f"there is no configuration entry {key!r}")
        return self.entries[key]


@dataclass(slots=True)
class SessionOptions(_Options):
    """`intra_op_num_threads`, `precision` and `operators` go to `directrix.load`. Every level optimises fully."""

    intra_op_num_threads: int = 0
    precision: str = "full"
    operators: Any = None
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    enable_profiling: bool = False
    optimized_model_filepath: str = ""
    dimensions: dict[str, int] = field(default_factory=dict)

    add_session_config_entry, get_session_config_entry = _Options._add_entry, _Options._get_entry

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.dimensions[name] = size

    def register_custom_ops_library(self, path: str) -> None:
        raise Error(f"{path} is a library for ONNX Runtime; set `operators` to a directrix.OperatorRegistry instead")


@dataclass(slots=True)
class RunOptions(_Options):
    terminate: bool = False
    only_execute_path_to_fetches: bool = False

    add_run_config_entry, get_run_config_entry = _Options._add_entry, _Options._get_entry


def set_default_logger_severity(level: int) -> None:
    """Nothing is logged at any level."""
