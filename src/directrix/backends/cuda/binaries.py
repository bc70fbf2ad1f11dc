"""Compiles Triton source to machine code. It needs no GPU."""

from __future__ import annotations

import importlib.util
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..device import Progress

if TYPE_CHECKING:
    from .module import KernelSource


class Binary(NamedTuple):
    image: bytes
    threads: int
    shared_bytes: int


def import_kernel(source: KernelSource, path: Path) -> Any:
    """Triton reads a function's source from its file, so there has to be one."""
    path.write_text(source.text, encoding="utf-8")
    specification: Any = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module.kernel


def build(sources: Sequence[KernelSource], capability: int, progress: Progress) -> list[Binary]:
    import triton
    from triton.backends.compiler import GPUTarget

    def compile_one(source: KernelSource, function: Any) -> Binary:
        pointers = [at for at, kind in enumerate(source.parameters.values()) if kind.startswith("*")]
        aligned = {(at,): [["tt.divisibility", 16]] for at in pointers}
        options = {"num_warps": source.warps, "num_stages": source.stages, "enable_fp_fusion": False}
        compiled = triton.compile(
            triton.compiler.ASTSource(function, source.parameters, attrs=aligned), GPUTarget("cuda", capability, 32), options
        )
        return Binary(compiled.asm["cubin"], 32 * compiled.metadata.num_warps, compiled.metadata.shared)

    binaries = []
    with tempfile.TemporaryDirectory() as folder, triton.knobs.cache.scope(), ThreadPoolExecutor() as pool:
        # Our cache holds the result, so Triton's own need not grow.
        triton.knobs.cache.dir = folder
        functions = [import_kernel(source, Path(folder, f"kernel{at}.py")) for at, source in enumerate(sources)]
        for binary in pool.map(compile_one, sources, functions):
            binaries.append(binary)
            progress(len(binaries) - 1, len(sources))
    return binaries
