"""What the passes achieve, read off the plan."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from onnx_models import from_text, normal
from programs import compiled, traced

from directrix.backends.cpu.target import CpuTarget
from directrix.ir.build import program, tabulate
from directrix.ir.dtypes import DType
from directrix.ir.errors import CompilerFault
from directrix.ir.graph import Tensor
from directrix.ir.index import Symbol, slope
from directrix.ir.printer import show
from directrix.ir.verify import verify
from directrix.onnx.importer import OnnxModel
from directrix.ops import reductions
from directrix.ops.linear import matmul
from directrix.passes.pipeline import make_plan


def plan_of(text, **weights):
    model = OnnxModel(memoryview(from_text(text, **weights).SerializeToString()), "test", Path.read_bytes)
    guards = {}
    inputs = {
        port.name: Tensor(
            tuple(Symbol(size, 5, guards) if isinstance(size, str) else size for size in port.shape), port.element_type
        )
        for port in model.signature.inputs
    }
    traced = program(list(inputs.values()), [model.trace(inputs)["y"]])
    return make_plan(traced, replace(CpuTarget("avx512").machine(), cache_bytes=None))  # With no Winograd or tiles.


def test_softmax_and_a_spelled_out_layer_norm_are_one_kernel_each():
    assert len(plan_of("(float[1, 64, 100] x) => (float[] y) { s = Softmax(x) y = Relu(s) }").kernels()) == 1
    plan = plan_of(
        """(float[n, 96] x) => (float[] y) <int64[1] last = {-1}, float two = {2}> {
            mean = ReduceMean(x, last) centred = Sub(x, mean) squares = Pow(centred, two)
            variance = ReduceMean(squares, last) deviation = Sqrt(variance) y = Div(centred, deviation) }"""
    )
    assert len(plan.kernels()) == 1


def test_bias_activation_and_views_become_an_epilogue():
    plan = plan_of(
        """(float[1, 50, 64] x) => (float[] y) <int64[4] shape = {1, 50, 4, 32}> {
            product = MatMul(x, w) biased = Add(product, b) erf = Erf(biased) gated = Mul(biased, erf)
            heads = Reshape(gated, shape) y = Transpose<perm = [0, 2, 1, 3]>(heads) }""",
        w=normal(0, 64, 128),
        b=normal(1, 128),
    )
    (kernel,) = plan.kernels()
    assert kernel.product is not None


def test_convolutions_pass_channels_last_tensors_through_a_reused_workspace():
    layers = " ".join(f"c{n} = Conv<pads = [1, 1, 1, 1]>(r{n}, w) r{n + 1} = Relu(c{n})" for n in range(8))
    plan = plan_of(
        f"(float[1, 32, 20, 20] r0) => (float[] y) {{ {layers} y = Identity(r8) }}", w=normal(0, 32, 32, 3, 3)
    )
    staging, *products, transposing = plan.kernels()
    assert staging.product is transposing.product is None and len(products) == 8
    assert all(slope(kernel.stores[0].offset, kernel.grid[2]) == 1 for kernel in products)
    assert plan.segments[0].workspace.length <= 2 * 32 * 22 * 22 * 4


def test_shape_arithmetic_and_constant_subgraphs_emit_no_kernel():
    plan = plan_of(
        """(float[n, m, 8] x) => (float[] y) <int64[1] first = {0}, int64[2] rest = {-1, 4}> {
            shape = Shape(x) batch = Gather(shape, first) wanted = Concat<axis = 0>(batch, rest)
            folded = Reshape(x, wanted) square = MatMul(w, w) scale = ReduceSum<keepdims = 0>(square, first)
            y = Mul(folded, scale) }""",
        w=normal(0, 4, 4),
    )
    assert len(plan.kernels()) == len(plan.segments) == 1


@pytest.mark.parametrize("shape", [(3_000_001,), (3, 1_000_003), (700_001, 5), (100_003, 70)])
def test_long_sums_do_not_drift(shape, device):
    x, axis = np.full(shape, 0.1, np.float32), int(np.argmax(shape))
    (found,) = compiled(lambda x: reductions.along(x, [axis], False, reductions.total), x, device=device)
    np.testing.assert_allclose(found, x.sum(axis, np.float64), rtol=1e-5)


def test_long_products_do_not_drift(device):
    a, b = np.full((5, 200_000), 0.1, np.float32), np.ones((200_000, 16), np.float32)
    np.testing.assert_allclose(compiled(matmul, a, b, device=device)[0], a.astype(np.float64) @ b, rtol=1e-5)


def test_programs_print():
    text = show(traced(matmul, [normal(0, 2, 3), normal(0, 3, 4)]))
    assert text.splitlines() == [
        "block(t0: float32[2, 3], t1: float32[3, 4])",
        "  t2: float32[2, 4] = map i0 < 2, i1 < 4",
        "    %0 = contract<float32>(i2 < 3: t0[i0, i2], t1[i2, i1])",
        "    %0",
        "  return t2",
    ]


def test_the_verifier_catches_broken_programs():
    x, escaped = Tensor((4,), DType.FLOAT32), []
    first = tabulate([4], lambda at: (escaped.append(at), x[at])[1])
    good = program([x], [tabulate([4], lambda at: first[at])])
    verify(good)
    with pytest.raises(CompilerFault, match="before its definition"):
        verify(good.with_nodes(reversed(good.nodes)))
    with pytest.raises(CompilerFault, match="outside its scope"):
        verify(program([x], [tabulate([4], lambda _: x[escaped[0]])]))
