"""The CUDA back end without a GPU: its kernels compile, and give the right values under Triton's interpreter."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest
from onnx_models import from_text, normal
from programs import model_of
from random_programs import RandomProgram

import directrix

pytestmark = pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="needs the extra [cuda]")


@pytest.mark.seeds(24)
def test_kernels_compile(seed, device):
    function = RandomProgram(400_000 + seed, has_free_sizes=seed % 3 == 0)
    model = model_of(function, function.arrays(m=5, n=6), device, function.shapes)
    model.compile(f"cuda:{80 if seed % 2 else 90}")
    assert model.compilations == 1


@pytest.mark.parametrize(
    "tests", ["test_random_programs.py::test_compiled_code", "test_products.py", "test_cuda_schedules.py"]
)
def test_values_under_the_interpreter(tests):
    # Triton decides whether to interpret when it is imported, so this takes a process of its own.
    command = [sys.executable, "-m", "pytest", "-qx", "--device=triton-interpreter", "--seeds=0.3", tests]
    result = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-4000:]


def test_a_scan_over_a_function_that_loops():
    """The cosine of a float64 becomes a loop, which the store and the scan must share."""
    text = "(double[3, 4] x) => (double[3, 4] y) <int64 axis = {1}> { c = Cos(x)  y = CumSum(c, axis) }"
    model = directrix.load(from_text(text))
    model.compile("cuda:90")
    assert model.compilations == 1


@pytest.mark.parametrize("rows", [128, 6304])
def test_the_tensor_cores_finish_with_a_computed_operand_before_the_next_is_made(rows, monkeypatch):
    import triton

    programs = []

    def compile_and_keep(*arguments, original=triton.compile):
        programs.append(original(*arguments))
        return programs[-1]

    monkeypatch.setattr(triton, "compile", compile_and_keep)
    text = f"(float16[{rows}, 768] x) => (float16[{rows}, 768] y) {{ r = Relu(x) y = MatMul(r, w) }}"
    directrix.load(from_text(text, w=normal(0, 768, 768, dtype="f2"))).compile("cuda:90")
    left_running = re.findall(r"wgmma.wait_group.sync.aligned (\d+)", "".join(each.asm["ptx"] for each in programs))
    assert set(left_running) == {"0"}
