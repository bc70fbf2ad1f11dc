"""MPS graphs and .pte programs as dispatchables."""

from pathlib import Path

import numpy as np
import pytest
from dispatching import call, model, resource, save, show, zeros

from directrix.mps import GraphWriter

CASES = Path(__file__).parents[3] / "shared" / "mps" / "cases"


def test_a_blob(dispatch):
    graph = GraphWriter()
    x, offsets = graph.input([3]), graph.constant(np.float32([10, 20, 30]))
    graph.node("Add", input1_id=x, input2_id=offsets, output_id=graph.output([3]))
    graph.save("add.mps")
    resources, add = {"x": resource([1, 2, 3]), "y": zeros(3)}, {"add": {"type": "mps", "sourcePath": "add.mps"}}
    commands = call("add", input_0="x", output_0="y"), call("add", input_0="y", output_0="y"), show("y")
    assert dispatch(model(resources, add, *commands)).texts == {"y": "21, 42, 63"}


@pytest.mark.skipif(not CASES.exists(), reason="needs ../shared/mps")
def test_a_program(dispatch):
    arrays, resources, commands = np.load(CASES / "arithmetic.npz"), {}, []
    for name, array in arrays.items():
        if name.startswith("input"):
            np.save(name, array)
            resources[name] = {"initialValues": {"sourcePath": f"{name}.npy"}}
        else:
            resources[name] = {"initialValues": "deferred"}
            commands.append(save(name, f"{name}.npy"))
    program = {"program": {"type": "mps", "sourcePath": str(CASES / "arithmetic.pte")}}
    dispatch(model(resources, program, call("program", **{name: name for name in arrays}), *commands))
    assert commands
    for name, array in arrays.items():
        np.testing.assert_allclose(np.load(f"{name}.npy"), array, 1e-5, 1e-6)
    assert "Dispatch 'arithmetic.pte': 2 iterations" in dispatch(CASES / "arithmetic.pte", "-i", 2).out
