"""The least time that the hardware allows: the larger of operations over the FMA peak and bytes over bandwidth."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from directrix.backends.cpu.assembler import Function, Value, literal
from directrix.backends.cpu.device import CpuDevice
from directrix.backends.cpu.jit import Library, assemble
from directrix.ir.build import program
from directrix.ir.dtypes import DType
from directrix.ir.expr import walk
from directrix.ir.graph import Constant, Tensor, loads
from directrix.ir.index import points
from directrix.ir.loops import Contract
from directrix.onnx.importer import OnnxModel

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
    target, declarations, rounds = CpuDevice().target, {}, 10_000_000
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


def model_work(path: Path, feeds: dict[str, np.ndarray]) -> tuple[int, int]:
    """The operations in a model's products, and the bytes of their weights and of its inputs."""
    model = OnnxModel(
        memoryview(path.read_bytes()), str(path), lambda name: memoryview((path.parent / name).read_bytes())
    )
    inputs = {name: Tensor(array.shape, DType.of(array.dtype)) for name, array in feeds.items()}
    values = model.trace(inputs)
    operations, weights = 0, set()
    for node in program(list(inputs.values()), [values[port.name] for port in model.signature.outputs]).nodes:
        for product in (expr for expr in walk(node.expressions()) if isinstance(expr, Contract)):
            operations += 2 * points(node.axes + product.axes)
            weights |= {load.tensor for load in loads([product]) if isinstance(load.tensor.source, Constant)}
    return operations, sum(tensor.size * tensor.dtype.bytes for tensor in (*weights, *inputs.values()))
