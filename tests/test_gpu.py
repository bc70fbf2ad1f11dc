"""What only a real GPU shows. Run the rest of the suite on it with --device=cuda."""

import numpy as np
import pytest
from gpus import assert_doubles_after_queued_work, keep_busy, needs_gpu
from onnx_models import from_text, normal, onnx_runtime
from programs import relative_error

import directrix

pytestmark = needs_gpu

DOUBLE = "(float[n] x) => (float[n] y) { y = Add(x, x) }"


def test_torch_tensors_are_used_where_they_lie():
    torch = pytest.importorskip("torch")
    context = directrix.load(from_text(DOUBLE), "cuda").context()
    storage = torch.arange(2002.0, device="cuda")
    # Aligned, misaligned, and with the output over the input.
    for x, y in [
        (storage[:1000], storage[1000:2000]),
        (storage[1:1001], storage[1001:2001]),
        (storage[4:], storage[:-4]),
    ]:
        context.bind("x", x)
        context.bind("y", y)
        for _ in range(3):
            x.copy_(torch.randn_like(x))
            expected = 2 * x
            context.evaluate()
            assert torch.equal(y, expected)
    with pytest.raises(directrix.Error, match="not contiguous"):
        context.bind("x", storage[::2])
    with pytest.raises(directrix.Error, match="on cuda:0, not on cpu"):
        directrix.load(from_text(DOUBLE)).run({"x": storage})


@pytest.mark.parametrize("nodes", ["y = Add(x, x)", "a = custom.Op(x) y = Add(a, a)"], ids=["whole", "staged"])
def test_work_queued_on_another_stream_comes_first(nodes):
    torch = pytest.importorskip("torch")
    registry = directrix.OperatorRegistry()
    registry.kernel("custom", "Op")(abs)
    model = directrix.load(from_text(f"(float[n] x) => (float[n] y) {{ {nodes} }}"), "cuda", operators=registry)
    context = model.context()
    with torch.cuda.stream(torch.cuda.Stream()):
        x, y = torch.zeros(2, 1024, device="cuda")
        context.bind("x", x)
        context.bind("y", y)
        assert_doubles_after_queued_work(torch, x, y, context.evaluate)


@pytest.mark.parametrize("library", ["torch", "cupy", "jax.numpy"])
def test_round_trip_without_the_host(library, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = pytest.importorskip(library)
    context = directrix.load(from_text(DOUBLE), "cuda").context()
    context.keep_on_device("y")
    value = np.arange(5, dtype=np.float32)
    for _ in range(3):
        context.bind("x", value)
        context.evaluate()
        value = module.from_dlpack(context["y"]) + 1
    assert value.__dlpack_device__()[0] == 2
    assert value.tolist() == [7, 15, 23, 31, 39]


def test_running_out_of_memory_leaves_the_model_usable():
    model = directrix.load(from_text("(float[n, 1] x, float[m] z) => (float[n, m] y) { y = Add(x, z) }"), "cuda")
    context = model.context()
    context.keep_on_device("y")
    context.bind("x", np.ones((1 << 20, 1), np.float32))
    context.bind("z", np.ones(1 << 20, np.float32))
    with pytest.raises(directrix.Error, match="out of memory"):
        context.evaluate()
    context.bind("z", np.ones(2, np.float32))
    context.evaluate()
    assert (context["y"].numpy() == 2).all()


def test_half_precision_is_opt_in():
    model = from_text("(float[64, 256] x) => (float[64, 96] y) { y = MatMul(x, w) }", w=normal(0, 256, 96))
    feeds = {"x": normal(1, 64, 256)}
    (expected,) = onnx_runtime(model, feeds)
    full, half = (directrix.load(model, "cuda", precision=name).run(feeds)["y"] for name in ("full", "half"))
    assert relative_error(full, expected) < 1e-6 < relative_error(half, expected) < 1e-3


def test_a_gpu_that_is_not_there():
    with pytest.raises(directrix.Error, match="there is no cuda:99"):
        directrix.load(from_text(DOUBLE), "cuda:99")


def test_memory_is_used_again_only_after_its_readers():
    torch = pytest.importorskip("torch")
    context = directrix.load(from_text(DOUBLE), "cuda").context()
    context.keep_on_device("y")
    addresses, copies = set(), []
    for value in range(8):
        context.bind("x", np.full(1000, value, np.float32))
        context.evaluate()
        y = torch.from_dlpack(context["y"])
        addresses.add(y.data_ptr())
        keep_busy(torch)
        copies.append(y.clone())
        del y
    assert [copy.unique().tolist() for copy in copies] == [[2 * value] for value in range(8)]
    assert len(addresses) <= 3


def test_overlapping_kernels_repeat_their_results():
    """In a graph each kernel starts while the last one runs. The first call launches them one by one."""
    layers = " ".join(f"m{at} = MatMul(x{at}, w) x{at + 1} = LayerNormalization(m{at}, g)" for at in range(8))
    weights = {"w": normal(0, 1024, 1024, dtype=np.float16), "g": normal(1, 1024, dtype=np.float16)}
    for rows in (100, 5000):
        text = f"(float16[{rows}, 1024] x0) => (float16[{rows}, 1024] x8) {{ {layers} }}"
        model, feeds = (
            directrix.load(from_text(text, **weights), "cuda"),
            {"x0": normal(2, rows, 1024, dtype=np.float16)},
        )
        first = model.run(feeds)["x8"]
        assert np.isfinite(first).all()
        assert all(np.array_equal(model.run(feeds)["x8"], first) for _ in range(30))


COMPUTED = {
    "float16": "(float16[40000, 768] x) => (float16[] y) { r = Relu(x) y = MatMul(r, w) }",
    "uint8": "(uint8[40000, 768] x) => (int32[] y) { y = MatMulInteger(x, w) }",
}


@pytest.mark.parametrize("dtype", COMPUTED)
def test_a_computed_operand_is_not_overwritten_while_the_tensor_cores_read_it(dtype):
    """Small integers make every sum exact. Unsigned bytes are computed, as the tensor cores get them signed."""
    generator = np.random.default_rng(0)
    x, weights = generator.integers(2, size=(40_000, 768)), generator.integers(-1, 2, (768, 768))
    model = directrix.load(from_text(COMPUTED[dtype], w=weights.astype(dtype.removeprefix("u"))), "cuda")
    feeds, expected = {"x": x.astype(dtype)}, x.astype(np.float32) @ weights.astype(np.float32)
    assert all(np.array_equal(model.run(feeds)["y"], expected) for _ in range(10))


def test_a_product_large_enough_for_the_widest_tiles():
    torch = pytest.importorskip("torch")
    a, b = (torch.randint(-1, 2, shape, device="cuda").half() for shape in [(4000, 4104), (4104, 4096)])
    text = "(float16[4000, 4104] a, float16[4104, 4096] b) => (float16[4000, 4096] y) { y = MatMul(a, b) }"
    found = directrix.load(from_text(text), "cuda").run({"a": a, "b": b})["y"]
    np.testing.assert_array_equal(found, (a.float() @ b.float()).half().cpu())
