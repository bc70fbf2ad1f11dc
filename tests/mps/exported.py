"""Programs from ExecuTorch's exporter, each with the results of eager PyTorch. `export.py` makes those in exports/."""

import json
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
CASES = json.loads((HERE / "cases" / "index.json").read_text())["files"]


def calls(path):
    """The inputs and expected outputs of each call, in order."""
    found = {}
    for key, array in np.load(path.with_suffix(".npz")).items():
        step, name = key.split("_", 1) if key.startswith("step") else ("step0", key)
        if name != "method":
            found.setdefault(step, ({}, {}))[name.startswith("output")][name] = array
    return list(found.values())


def assert_close(found, expected, rtol=1e-4, atol=1e-5):
    assert found.keys() == expected.keys()
    for name, wanted in expected.items():
        assert (name, found[name].dtype, found[name].shape) == (name, wanted.dtype, wanted.shape)
        if wanted.dtype.kind in "fc":
            np.testing.assert_allclose(found[name], wanted, rtol, atol, err_msg=name)
        else:
            np.testing.assert_array_equal(found[name], wanted, name)
