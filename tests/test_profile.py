import itertools
import json
from pathlib import Path

import numpy as np
from onnx_models import from_text, normal

import directrix
from directrix.runtime.profile import time_kernels


def test_kernels_carry_their_nodes_and_their_work(device_name):
    text = "(float[n, 64] x) => (int64[2, ?] y) { z = MatMul(x, w)  r = Relu(z)  y = NonZero(r) }"
    model = directrix.load(from_text(text, w=normal(0, 64, 32)), device_name)
    for rows in (8, 24):
        product, *rest = time_kernels(model, {"x": normal(1, rows, 64)}, 0)
        assert product.step.nodes[0] == "MatMul 'z'" and product.operations == 2 * rows * 64 * 32
        assert product.nbytes >= 4 * (rows * 64 + 64 * 32) and product.seconds > 0
        assert rest[-1].step.nodes == ("NonZero 'y'",)
    # Profiling leaves the model as it was.
    x = normal(2, 3, 64)
    np.testing.assert_array_equal(model.run({"x": x})["y"], np.nonzero(x @ normal(0, 64, 32) > 0))


def test_the_command_lists_kernels_and_writes_a_trace(tmp_path, command):
    digits = Path(__file__).parents[1] / "examples" / "digits.onnx"
    arguments = ["profile", str(digits), "--seconds", "0", "--top", "0", "--trace", str(tmp_path / "trace.json")]
    head, *rows, whole = command(*arguments).out.splitlines()
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert head.split()[-2:] == ["floor", "nodes"] and whole.endswith(f"{len(events)} kernels")
    assert len(rows) == len(events) and any("Softmax 'probabilities'" in row for row in rows)
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in itertools.pairwise(events))
