"""Every instruction set gets vector code that links with no helper library."""

import io
import re
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest
from elftools.elf.elffile import ELFFile
from onnx_models import normal
from programs import traced
from random_programs import RandomProgram

from directrix.backends.cpu import jit, module
from directrix.backends.cpu.target import INSTRUCTION_SETS, CpuTarget
from directrix.backends.frame import FrameLayout
from directrix.ir.build import tabulate
from directrix.ir.dtypes import DType
from directrix.ir.scalar import apply
from directrix.ir.semantics import OPERATIONS
from directrix.ops.elementwise import cast
from directrix.ops.linear import matmul
from directrix.passes.pipeline import make_plan

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads ELF objects")


def objects(function, arrays, name):
    target = CpuTarget(name)
    plan = make_plan(traced(function, arrays), target.machine())
    kernels, _, team = target.compile(plan, FrameLayout(plan, {}, 0), lambda *_: None)
    return [ELFFile(io.BytesIO(image)) for image in (*kernels, team)]


def undefined_symbols(files):
    symbols = [symbol for file in files for symbol in file.get_section_by_name(".symtab").iter_symbols() if symbol.name]
    defined = {symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"}
    return {symbol.name for symbol in symbols} - defined


@pytest.mark.parametrize("name", INSTRUCTION_SETS)
def test_no_operation_or_conversion_calls_a_helper(name):
    def function(*inputs):
        results = [cast(x, dtype) for x in inputs for dtype in DType]
        for x in inputs:
            for operation, (kinds, meaning) in OPERATIONS.items():
                if x.dtype.kind in kinds and x.dtype.bits != 16:
                    count = 3 if operation == "fma" else getattr(meaning, "nin", 1 + (operation == "div"))
                    results.append(tabulate([19], lambda at: apply(operation, *(x[at + n] for n in range(count)))))  # noqa: B023
        return results

    files = objects(function, [np.zeros(21, dtype.numpy) for dtype in DType], name)
    assert {file["e_machine"] for file in files} == {"EM_AARCH64" if name == "neon" else "EM_X86_64"}
    assert undefined_symbols(files) == set()


@pytest.mark.seeds(30)
def test_random_programs_cross_compile(seed):
    function = RandomProgram(500_000 + seed)
    assert undefined_symbols(objects(function, function.arrays(), "neon")) == set()


@pytest.mark.parametrize(
    ("name", "pattern"), [("avx512", r"vfmadd\d+ps.*zmm"), ("avx2", r"vfmadd\d+ps.*ymm"), ("neon", r"fmla\s+v\d+\.4s")]
)
def test_products_use_the_full_vector_width(name, pattern, monkeypatch):
    listings = []

    def assemble(text, target):
        listings.append(jit.target_machine(target).emit_assembly(llvm.parse_assembly(text)))
        return jit.assemble(text, target)

    monkeypatch.setattr(module, "assemble", assemble)
    objects(matmul, [normal(0, 60, 64), normal(0, 64, 64)], name)
    assert len(re.findall(pattern, listings[0])) >= (12 if name == "avx2" else 24)
