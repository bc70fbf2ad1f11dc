"""The work in a model as it is written, from which the benchmarks take its floor."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from directrix.ir.build import program
from directrix.ir.dtypes import DType
from directrix.ir.expr import walk
from directrix.ir.graph import Constant, Tensor, loads
from directrix.ir.index import points
from directrix.ir.loops import Contract
from directrix.onnx.importer import OnnxModel
from directrix.runtime.engine import NeedsStages


def model_work(path: Path, feeds: dict[str, np.ndarray]) -> tuple[int, int] | None:
    """The operations in a model's products, four on bytes being one, and the bytes of their weights and its inputs."""
    model = OnnxModel(
        memoryview(path.read_bytes()), str(path), lambda name: memoryview((path.parent / name).read_bytes())
    )
    inputs = {name: Tensor(array.shape, DType.of(array.dtype)) for name, array in feeds.items()}
    try:
        values = model.trace(inputs)
    except NeedsStages:  # Its work depends on the data.
        return None
    operations, weights = 0, set()
    for node in program(list(inputs.values()), [values[port.name] for port in model.signature.outputs]).nodes:
        for product in (expr for expr in walk(node.expressions()) if isinstance(expr, Contract)):
            operations += 2 * points(node.axes + product.axes) // (4 if product.dtype.is_integer else 1)
            weights |= {load.tensor for load in loads([product]) if isinstance(load.tensor.source, Constant)}
    return operations, sum(tensor.size * tensor.dtype.bytes for tensor in (*weights, *inputs.values()))
