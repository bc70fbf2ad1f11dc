"""Every operator against an oracle in NumPy, in each class of type, on packed and on strided tensors."""

import numpy as np
import pytest
from cases import CASES
from harness import Draw, check

import directrix.directml as dml
from directrix.directml.descs import OPERATORS


def test_every_operator_has_a_case():
    assert {kind for kind, _, _ in CASES} == set(OPERATORS.values())


@pytest.mark.seeds(1)
@pytest.mark.parametrize("is_strided", [False, True], ids=["packed", "strided"])
@pytest.mark.parametrize(
    "number", range(len(CASES)), ids=[f"{kind.name}-{dtype}-{at}" for at, (kind, _, dtype) in enumerate(CASES)]
)
def test_operator(number, is_strided, seed, device_name):
    kind, make, dtype = CASES[number]
    draw = Draw(dtype, [seed, number, is_strided])
    with np.errstate(all="ignore"):
        arguments = make(kind, draw)
    check(dml.Device(name=device_name), kind, *arguments, draw, is_strided)
