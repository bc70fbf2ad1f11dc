"""Whole .pte programs: ATen operators, sizes that vary, control flow, state and methods."""

import numpy as np
import pytest
from exported import HERE, assert_close, calls

import directrix
from directrix.ir.index import points
from directrix.mps.programs import ProgramModel
from directrix.passes.pipeline import make_plan
from directrix.runtime.tracing import Trace

PROGRAMS = HERE / "exports"
RUNNABLE = sorted({path.stem for path in PROGRAMS.glob("*.pte")} - {"other_delegate", "random", "conversation"})


@pytest.mark.parametrize("name", RUNNABLE)
def test_agrees_with_pytorch(name, device_name):
    path = PROGRAMS / f"{name}.pte"
    model = directrix.load(path, device_name)
    for inputs, expected in calls(path):
        assert_close(model.run(inputs), expected)
    assert model.compilations <= 2


def test_a_size_past_its_bound_is_refused(device_name):
    model = directrix.load(PROGRAMS / "dynamic_sizes.pte", device_name)
    assert model.inputs[0].shape == ("input_0.0", "input_0.1", "input_0.2")
    with pytest.raises(directrix.Error, match=r"input_0: .*\[2, 17, 8\].*at most \[4, 16, 8\]"):
        model.run({"input_0": np.zeros((2, 17, 8), np.float32)})


@pytest.mark.parametrize("name", ["cases/stateful_initial_value.pte", "exports/state.pte"])
def test_each_context_has_its_own_state_and_can_reset_it(name, device_name):
    directrix.load(HERE / name, device_name)  # So that the start comes from the cache.
    model, steps = directrix.load(HERE / name, device_name), calls(HERE / name)
    first, second = model.context(), model.context()
    for _ in range(2):
        for inputs, expected in steps:
            assert_close(first.run(inputs), expected)
        first.reset()
    first.run(steps[0][0])
    assert_close(second.run(steps[0][0]), steps[0][1])


def test_methods_are_chosen_by_name(device_name):
    path = PROGRAMS / "methods.pte"
    ((inputs, expected),) = calls(path)
    encoded = directrix.load(path, device_name, method="encode").run(inputs)
    assert_close(encoded, {"output_0": np.maximum(expected["output_0"] / 4, 0)})
    assert directrix.load(path, device_name, method="get_length").run({}) == {"output_0": 128}
    with pytest.raises(directrix.Error, match=r"no method 'decode'.*'encode'"):
        directrix.load(path, method="decode")
    with pytest.raises(directrix.Error, match="has no methods"):
        directrix.load(HERE / "cases" / "blob_add_mul.bin", method="forward")


def test_a_number_fixed_at_export_cannot_change(device_name):
    ((inputs, _),) = calls(PROGRAMS / "methods.pte")
    with pytest.raises(directrix.Error, match="input_1 must be 4"):
        directrix.load(PROGRAMS / "methods.pte", device_name).run(inputs | {"input_1": 5})


def test_random_tensors_differ_from_call_to_call(device_name):
    model = directrix.load(PROGRAMS / "random.pte", device_name)
    (uniform, normal), (later, _) = (model.run({"input_0": np.zeros(2, np.float32)}).values() for _ in range(2))
    assert uniform.min() >= 0 and uniform.max() < 1
    np.testing.assert_allclose([uniform.mean(), normal.mean(), normal.std()], [0.5, 0, 1], atol=0.06)
    assert abs(np.corrcoef(uniform, later)[0, 1]) < 0.06


def test_info_describes_a_program(command):
    printed = "".join(command("info", HERE / name).out for name in ("exports/methods.pte", "cases/llama_kv_cache.pte"))
    rows = [" ".join(line.split()) for line in printed.splitlines()]
    for start in (
        "input input_0 float32[2, 3]",
        "method forward (loaded) 2 inputs, 1 output,",
        "method get_length returns 128",
        "delegate 0 MPSBackend",
        "node Addmm 1",
        "state state_0 float32[",
        "operator aten::copy_",
    ):
        assert any(row.startswith(start) for row in rows), start


def test_appending_to_a_cache_writes_only_the_new_row(device):
    model = ProgramModel(memoryview((HERE / "cases" / "llama_kv_cache.pte").read_bytes()), None)
    ports = model.signature.inputs + model.signature.state
    trace = Trace(model.signature, model.trace, [np.zeros(port.shape, port.dtype) for port in ports], lambda *_: False)
    plan = make_plan(trace.program, device.target.machine())
    writers = [kernel for kernel in plan.kernels() if kernel.stores[0].buffer in plan.inputs[2:]]
    assert [points(kernel.grid + kernel.inner) for kernel in writers] == [32] * 4
