"""Files made for the MPS delegate by the real exporter."""

import pytest
from exported import CASES, HERE, assert_close, calls

import directrix


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_pytorch(name, device_name):
    path = HERE / "cases" / name
    model, steps = directrix.load(path, device_name), calls(path)
    assert len(steps) == CASES[name]["calls"]
    for inputs, expected in steps:
        assert_close(model.run(inputs), expected, **CASES[name]["tolerance"])
    assert model.compilations == 1
