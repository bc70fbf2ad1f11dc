"""Custom kernels and bindings on a real GPU."""

import numpy as np
import pytest
from gpus import assert_doubles_after_queued_work, keep_busy, needs_gpu
from onnx_models import from_text, normal

import directrix

pytestmark = needs_gpu

X, W = normal(0, 1000), normal(1, 1000)
BETWEEN = from_text("(float[n] x) => (float[n] y) { a = Neg(x) [mine] b = custom.Op(a, w) y = Abs(b) }", w=W)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def registry_with(kernel, **options):
    registry = directrix.OperatorRegistry()
    registry.kernel("custom", "Op", device="cuda", **options)(kernel)
    return registry


def test_a_kernel_gets_device_arrays_the_stream_and_temporary_memory():
    from cuda.bindings import driver

    addresses = []

    def second_operand(a, w, *, context):
        assert isinstance(a, directrix.DeviceArray) and a.numpy().tolist() == (-X).tolist()
        assert context.node.device == "cuda:0" and w.__cuda_array_interface__["shape"] == W.shape
        addresses.append(w.address)
        scratch = context.temporary(w.nbytes)
        for target, source in [(scratch, w), (context.output(dtype=w.dtype), scratch)]:
            (status,) = driver.cuMemcpyAsync(target.address, source.address, w.nbytes, context.stream)
            assert not status

    registry = registry_with(second_operand, infer_shapes=lambda node: [node.inputs[1].shape])
    model = directrix.load(BETWEEN, "cuda", operators=registry)
    for _ in range(3):
        np.testing.assert_array_equal(model.run({"x": X})["y"], abs(W))
    assert len(set(addresses)) == 1


@pytest.mark.parametrize("uses_our_stream", [True, False])
def test_a_kernel_in_torch_is_waited_for(uses_our_stream, torch):
    def slow_sum(a, w, *, context):
        stream = torch.cuda.ExternalStream(context.stream) if uses_our_stream else torch.cuda.current_stream()
        with torch.cuda.stream(stream):
            keep_busy(torch)
            return torch.from_dlpack(a) + torch.from_dlpack(w)

    model = directrix.load(BETWEEN, "cuda", operators=registry_with(slow_sum))
    for scale in (1, 2, 4):
        np.testing.assert_array_equal(model.run({"x": X * scale})["y"], abs(W - X * scale))


def test_each_device_takes_its_own_kernel(torch):
    registry = registry_with(lambda a, w: torch.from_dlpack(a) * 2)
    registry.kernel("custom", "Op")(lambda a, w: a * 3)
    model = directrix.load(BETWEEN, operators=registry)
    for device, factor in [("cuda", 2), ("cpu", 3), ("cuda", 2)]:
        np.testing.assert_array_equal(model.context(device).run({"x": X})["y"], abs(X * factor))


def test_integers_from_a_device_kernel_can_set_sizes(torch):
    text = "(float[n] x) => (float[?] y) { count = custom.Op(x) y, at = TopK(x, count) }"
    registry = registry_with(lambda x: (torch.from_dlpack(x) > 0).sum().reshape(1))
    result = directrix.load(from_text(text), "cuda", operators=registry).run({"x": X})["y"]
    np.testing.assert_array_equal(result, np.sort(X[X > 0])[::-1])


def test_a_failing_device_kernel_leaves_the_context_usable():
    faults = [ValueError("not yet")]

    def kernel(a, w):
        if faults:
            raise faults.pop()
        return a

    context = directrix.load(BETWEEN, "cuda", operators=registry_with(kernel)).context()
    context.bind("x", X)
    with pytest.raises(directrix.Error, match=r"Op 'mine': .*not yet"):
        context.evaluate()
    context.evaluate()
    np.testing.assert_array_equal(context["y"], abs(X))


def test_io_binding_on_the_gpu(torch):
    model = from_text("(float[n] x) => (float[n] y) { y = Add(x, x) }").SerializeToString()
    session = directrix.InferenceSession(model, providers=["DmlExecutionProvider"])
    binding, (x, y) = session.io_binding(), torch.zeros(2, 1024, device="cuda")
    binding.bind_input("x", "cuda", 0, np.float32, x.shape, x.data_ptr())
    binding.bind_output("y", "cuda", 0, np.float32, y.shape, y.data_ptr())
    assert_doubles_after_queued_work(torch, x, y, lambda: session.run_with_iobinding(binding))

    source = directrix.OrtValue.ortvalue_from_numpy(X, "dml", 0)
    binding.bind_ortvalue_input("x", source)
    binding.bind_output("y", "cuda")
    source.update_inplace(W)
    session.run_with_iobinding(binding)
    (result,) = binding.get_outputs()
    assert result.device_name() == "cuda" and torch.from_dlpack(result).tolist() == (2 * W).tolist()
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], 2 * W)
