"""What this processor can do at best, measured."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from .assembler import Function, Value, literal
from .device import CpuDevice
from .jit import Library, assemble

_CHAINS = 12


def _best_rate(work: Callable[[int], object], amount: float, threads: int) -> float:
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(10):
            start = time.perf_counter()
            list(pool.map(work, range(threads)))
            times.append(time.perf_counter() - start)
    return amount * threads / min(times)


def peak_flops(threads: int) -> float:
    """Floating-point operations a second, in float32 multiply-adds that wait for nothing."""
    target, rounds = CpuDevice().target, 3_000_000
    declarations: dict[str, None] = {}
    lanes = target.traits.vector_bytes // 4
    code, memory = Function("void @spin(ptr %memory)", declarations), Value("%memory", "ptr")
    places = [code.address(memory, "float", chain * lanes) for chain in range(_CHAINS)]
    starts = [code.load(place, "float", lanes) for place in places]
    with code.loop(literal(0), literal(rounds), starts) as loop:
        loop.following = [code.intrinsic("fma", starts[0], starts[0], value) for value in loop.values]
    for value, place in zip(loop.values, places, strict=True):
        code.store(value, place)
    library = Library(
        [assemble("\n".join((*declarations, code.text(), "attributes #0 = { nounwind }")), target)], ["spin"]
    )
    spin, zeros = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.addresses[0]), np.zeros(_CHAINS * lanes, np.float32)
    return _best_rate(lambda _: spin(zeros.ctypes.data), 2 * lanes * _CHAINS * rounds, threads)


def bandwidth(threads: int) -> float:
    """Bytes read a second, from arrays far larger than the caches."""
    arrays = np.ones((threads, (1 << 27) // threads), np.int32)
    return _best_rate(lambda thread: arrays[thread].max(), arrays[0].nbytes, threads)
