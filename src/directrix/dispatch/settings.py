"""What the command line decides about a run."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    """Fields are named after their flags. `say` prints a line of results, and `warn` a notice."""

    say: Callable[[str], None]
    warn: Callable[[str], None]
    input_path: Path = Path()
    output_path: Path = Path()
    adapter: str = ""
    threads: int | None = None
    print_commands: bool = False
    dispatch_iterations: int = 1
    dispatch_repeat: int = 1
    milliseconds_to_run: int | None = None
    dispatch_interval: int = 0
    warmup_samples: int = 1
    timing_verbosity: int = 0
    timings_json: Path | None = None
    onnx_free_dim_name_override: Mapping[str, int] = field(default_factory=dict)
    onnx_free_dim_denotation_override: Mapping[str, int] = field(default_factory=dict)
    binding_shape: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    print_onnx_bindings: bool = False
