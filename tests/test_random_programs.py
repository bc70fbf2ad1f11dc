"""Random graphs of primitives, optimised and compiled, against the interpreter."""

import pytest
from programs import assert_same, call, compiled, interpreted, model_of, traced
from random_programs import RandomProgram

from directrix.backends.cpu.device import CpuDevice
from directrix.backends.cpu.target import host_instruction_sets
from directrix.ir.interpreter import interpret
from directrix.ir.printer import show
from directrix.passes.pipeline import optimize


@pytest.mark.seeds(150)
def test_passes_keep_results(seed):
    function = RandomProgram(seed)
    arrays = function.arrays()
    program = traced(function, arrays)
    optimized = optimize(program)
    assert show(optimized).startswith("block(")
    assert_same(interpret(optimized, arrays), interpret(program, arrays))


@pytest.mark.seeds(250)
def test_compiled_code(seed, device):
    function = RandomProgram(100_000 + seed)
    arrays = function.arrays()
    assert_same(compiled(function, *arrays, device=device), interpreted(function, *arrays))


@pytest.mark.seeds(80)
def test_size_generic_code(seed, device):
    function = RandomProgram(200_000 + seed, has_free_sizes=True)
    model = model_of(function, function.arrays(m=5, n=6), device, function.shapes)
    for m, n in [(5, 6), (9, 19), (1, 2), (37, 1), (0, 3), (16, 64)]:
        arrays = function.arrays(m=m, n=n)
        assert_same(call(model, *arrays), interpreted(function, *arrays))


@pytest.mark.skipif("avx2" not in host_instruction_sets(), reason="needs an x86 processor")
@pytest.mark.seeds(100)
def test_narrower_vectors(seed):
    function = RandomProgram(300_000 + seed)
    arrays = function.arrays()
    assert_same(compiled(function, *arrays, device=CpuDevice("avx2")), interpreted(function, *arrays))
