"""How the processor time and memory of compiling, with a free dimension, grow with the number of nodes.

python benchmarks/scaling.py [KIND ...] [--nodes 1000 10000]
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Callable

import numpy as np
import onnx

import directrix

# Each gives the text of a few nodes that lead from `v{at}` to `v{at + 1}`. Any `w{at}` is a new matrix.
KINDS: dict[str, Callable[[int], str]] = {
    "elementwise": lambda at: (
        f"v{at + 1} = " + ("Add(v{}, x)", "Neg(v{})", "Mul(v{}, x)", "Relu(v{})")[at % 4].format(at)
    ),
    "layers": lambda at: f"a{at} = MatMul(v{at}, w{at})\nb{at} = Tanh(a{at})\nv{at + 1} = Add(b{at}, v{at})",
    "reductions": lambda at: f"a{at} = Softmax(v{at})\nv{at + 1} = Add(a{at}, v{at})",
    "views": lambda at: f"a{at} = Transpose(v{at})\nv{at + 1} = Reshape(a{at}, shape)",
    "shapes": lambda at: f"a{at} = Add(s{at}, shape)\ns{at + 1} = Sub(a{at}, shape)",
    "pieces": lambda at: f"v{at + 1} = Mul(row, w{at})",
    "slices": lambda at: f"a{at} = Slice(v{at}, one, last, zero)\nv{at + 1} = Concat<axis = 0>(a{at}, row)",
    "branches": lambda at: f"v{at + 1} = MatMul(x, w{at})",
    "scatters": lambda at: f"v{at + 1} = ScatterND(v{at}, first, row)",
    "conditions": lambda at: (
        f"v{at + 1} = If<then_branch = a () => (p{at}) {{ p{at} = Neg(v{at}) }},\n"
        f"else_branch = b () => (q{at}) {{ q{at} = Relu(v{at}) }}\n>(flag)"
    ),
}
_ENDINGS = {
    "shapes": lambda count: f"y = Reshape(x, s{count})",
    "pieces": lambda count: f"y = Concat<axis = 0>({', '.join(f'v{at + 1}' for at in range(count))})",
    "branches": lambda count: f"y = Sum({', '.join(f'v{at + 1}' for at in range(count))})",
}
FEEDS = {"x": np.full((8, 16), 0.5, np.float32), "flag": np.array(True)}


def graph_of(kind: str, nodes: int) -> onnx.ModelProto:
    step = KINDS[kind]
    count = nodes // (step(0).count("\n") + 1)
    ending = _ENDINGS.get(kind, "y = Identity(v{})".format)(count)
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 18]>
        graph (float[n, 16] x, bool flag) => (float[n, 16] y)
        <int64[1, 1] first = {{0}}, int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] last = {{99}}> {{
            v0 = Identity(x)  shape = Shape(x)  s0 = Identity(shape)  row = GatherND(x, first)
            {" ".join(map(step, range(count)))}  {ending}
        }}""")
    matrices = np.random.default_rng(0).standard_normal((count * ("w0" in step(0)), 16, 16), np.float32) / 4
    model.graph.initializer.extend(onnx.numpy_helper.from_array(each, f"w{at}") for at, each in enumerate(matrices))
    return model


def measure(kind: str, nodes: int, cache: str) -> tuple[float, float]:
    """Seconds of processor time, and megabytes added to the peak, once the compiler has been imported."""
    os.environ["DIRECTRIX_CACHE_DIR"] = cache
    directrix.load(graph_of(kind, 6), threads=1).run(FEEDS)
    model = graph_of(kind, nodes)
    start, before = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    directrix.load(model, threads=1).compile()
    return time.process_time() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--nodes", nargs="+", type=int, default=[1000, 10_000])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache, multiprocessing.Pool(1, maxtasksperchild=1) as pool:
        for kind in arguments.kinds:
            results = [pool.apply(measure, (kind, nodes, cache)) for nodes in arguments.nodes]
            print(f"| {kind} |", *(f"{seconds:.1f} s, {size:.0f} MB |" for seconds, size in results), flush=True)


if __name__ == "__main__":
    main()
