"""Compiles Triton source to machine code. It needs no GPU."""

from __future__ import annotations

import importlib.util
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..device import Progress
from ..host import available_processors
from .target import ALIGNMENT, SHARED_KILOBYTES

if TYPE_CHECKING:
    from .source import KernelSource


_KERNELS_PER_WORKER = 2


class Binary(NamedTuple):
    image: bytes
    threads: int
    shared_bytes: int
    # For each tensor descriptor: the block that the copy engine moves, its swizzle, and the size of an element.
    blocks: list[tuple[tuple[int, ...], int, int]]


def import_kernel(source: KernelSource, path: Path) -> Any:
    """Triton reads a function's source from its file, so there has to be one."""
    path.write_text(source.text, encoding="utf-8")
    specification: Any = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module.kernel


def _compile(sources: Iterable[KernelSource], capability: int) -> Generator[Binary]:
    import triton
    from triton.backends.compiler import GPUTarget

    with tempfile.TemporaryDirectory() as folder, triton.knobs.cache.scope(), triton.knobs.compilation.scope():
        # Our cache holds the result, so Triton's own need not grow.
        triton.knobs.cache.dir = folder
        triton.knobs.compilation.disable_line_info = True
        for number, source in enumerate(sources):
            function = import_kernel(source, Path(folder, f"kernel{number}.py"))
            pointers = [at for at, kind in enumerate(source.parameters.values()) if kind.startswith("*")]
            aligned = {(at,): [["tt.divisibility", ALIGNMENT]] for at in pointers}
            # Only compiling tells how much shared memory a kernel takes.
            for stages in range(source.stages, 0, -1):
                compiled = triton.compile(
                    triton.compiler.ASTSource(function, source.parameters, attrs=aligned),
                    GPUTarget("cuda", capability, 32),
                    {"num_warps": source.warps, "num_stages": stages, "enable_fp_fusion": False},
                )
                if compiled.metadata.shared <= SHARED_KILOBYTES[capability] << 10:
                    break
            facts = compiled.metadata
            blocks = [
                (tuple(each["block_size"]), each["swizzle"], each["elem_size"]) for each in facts.tensordesc_meta or ()
            ]
            yield Binary(compiled.asm["cubin"], 32 * facts.num_warps, facts.shared, blocks)


def serve() -> None:
    """The life of a worker process: sources come in on standard input, and binaries go out."""
    results, sys.stdout = sys.stdout.buffer, sys.stderr
    for binary in _compile(*pickle.load(sys.stdin.buffer)):
        pickle.dump(binary, results)
        results.flush()


def _compile_elsewhere(sources: Sequence[KernelSource], capability: int, stack: ExitStack) -> Iterator[Binary]:
    """Triton's front end is Python and not thread-safe. `multiprocessing` would import the user's script again."""
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryFile() as job:
        pickle.dump((sources, capability), job)
        job.seek(0)
        worker: Any = stack.enter_context(subprocess.Popen(command, stdin=job, stdout=subprocess.PIPE, env=environment))
    return (pickle.load(worker.stdout) for _ in sources)


def build(sources: Sequence[KernelSource], capability: int, progress: Progress) -> list[Binary]:
    workers = max(min(available_processors(), len(sources) // _KERNELS_PER_WORKER), 1)
    with ExitStack() as stack:
        streams = [_compile_elsewhere(sources[first::workers], capability, stack) for first in range(1, workers)]
        streams.insert(0, stack.enter_context(closing(_compile(sources[::workers], capability))))
        binaries = []
        for number in range(len(sources)):
            progress(number, len(sources))
            binaries.append(next(streams[number % workers]))
        return binaries
