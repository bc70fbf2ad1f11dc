"""What random nodes seldom reach: the specification's corner cases, accuracy, generic sizes and bad input."""

import numpy as np
import pytest
from onnx_models import normal, onnx_runtime, single_node

import directrix

F = np.float32


def int64(values):
    return np.array(values, np.int64)


@pytest.fixture
def run(device_name):
    def run(kind, *arrays, weights=(), **named):
        model, feeds = single_node(kind, dict(zip("abcdefgh", arrays, strict=False)), weights, **named)
        results = list(directrix.load(model, device_name, threads=1).run(feeds).values())
        return results if len(results) > 1 else results[0]

    return run


def assert_is_transform(found, signal, tolerance):
    expected = np.fft.fft(signal.astype(np.float64) @ [1, 1j])
    assert abs(found @ [1, 1j] - expected).max() <= tolerance * abs(expected).max()


@pytest.mark.parametrize("length", [1, 400, 127 * 6, 4096, 10007])
def test_fourier_transform_of_a_known_length(length, run):
    x = normal(0, 2, length, 2)
    assert_is_transform(run("DFT", x), x, 1e-6)


def test_fourier_transform_in_double_precision(run):
    x = normal(0, 2, 131, 2, dtype=np.float64)
    assert_is_transform(run("DFT", x, outputs=[np.float64]), x, 1e-14)


def test_one_variant_transforms_every_length(device_name):
    model = directrix.load(single_node("DFT", {"x": normal(0, 2, 5, 2)}, free=["x"])[0], device_name, threads=1)
    for length in (5, 6, 1, 2, 3, 64, 65, 1009, 2048):
        x = normal(length, 2, length, 2)
        assert_is_transform(model.run({"x": x})["y0"], x, 1e-6)
    assert model.compilations == 2


@pytest.mark.parametrize(
    ("kind", "others", "attributes"),
    [
        ("Resize", {"roi": None, "scales": F([1, 1, 2.5])}, {"mode": "linear"}),
        ("Resize", {"roi": None, "scales": F([1, 1, 2])}, {}),
        ("ConvTranspose", {"w": normal(1, 2, 5, 8)}, {"strides": [4], "pads": [2, 2]}),
        ("Einsum", {"w": normal(1, 2, 5)}, {"equation": "bct,cf->btf"}),
        ("Trilu", {}, {}),
    ],
)
def test_later_lengths_compile_nothing(kind, others, attributes, device_name):
    stored = [name for name, value in others.items() if value is not None]
    proto, _ = single_node(kind, {"x": normal(0, 1, 2, 4)} | others, stored, free=["x"], **attributes)
    model = directrix.load(proto, device_name, threads=1)
    for length in (4, 7, 2, 33, 128):
        feeds = {"x": normal(length, 1, 2, length)}
        np.testing.assert_allclose(model.run(feeds)["y0"], onnx_runtime(proto, feeds)[0], atol=1e-4)
    assert model.compilations == 2


@pytest.mark.parametrize("weights", ["", "c"])
def test_a_scale_just_under_its_decimal_gives_the_whole_size(weights, run):
    assert run("Resize", normal(0, 10), None, F([0.7]), weights=weights).shape == (7,)


@pytest.mark.parametrize(("rounding", "picked"), [("round_prefer_floor", 6), ("round_prefer_ceil", 7)])
def test_resize_ties_are_exact(rounding, picked, run):
    # The middle of 41 outputs lies exactly between two of 14 inputs, which floats do not find.
    assert run("Resize", np.arange(14, dtype=F), None, None, int64([41]), nearest_mode=rounding)[20] == picked


def test_resize_saturates_integers(run):
    x = np.uint8([0, 0, 255, 255])
    exact = run("Resize", F(x), None, F([2]), mode="cubic", weights="c")
    assert exact.min() < 0 and exact.max() > 255
    found = run("Resize", x, None, F([2]), mode="cubic", weights="c", outputs=[np.uint8])
    np.testing.assert_array_equal(found, exact.round().clip(0, 255))


@pytest.mark.parametrize(("auto_pad", "first"), [("NOTSET", 1), ("SAME_UPPER", 0), ("SAME_LOWER", 1)])
def test_transposed_convolution_crops_to_output_shape(auto_pad, first, run):
    x, w = normal(0, 1, 1, 4), normal(1, 1, 1, 3)
    found = run("ConvTranspose", x, w, output_shape=[5], auto_pad=auto_pad)
    np.testing.assert_allclose(found[0, 0], np.convolve(x[0, 0], w[0, 0])[first:][:5], atol=1e-6)


@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool", "LpPool"])
def test_valid_padding_ignores_ceil_mode(kind, run):
    assert run(kind, normal(0, 1, 1, 5), kernel_shape=[2], strides=[2], auto_pad="VALID", ceil_mode=1).shape[2] == 2


def test_recurrent_layout_puts_the_batch_first(run):
    x, w, r, h = normal(0, 4, 3, 5), normal(1, 2, 6, 5), normal(2, 2, 6, 2), normal(3, 2, 3, 2)
    named = {"hidden_size": 2, "direction": "bidirectional", "outputs": [F, F]}
    y, last = onnx_runtime(*single_node("GRU", {"x": x, "w": w, "r": r, "b": None, "n": None, "h": h}, **named))
    found = run("GRU", x.swapaxes(0, 1), w, r, None, None, h.swapaxes(0, 1), layout=1, **named)
    np.testing.assert_allclose(found[0], np.moveaxis(y, 2, 0), atol=1e-5)
    np.testing.assert_allclose(found[1], last.swapaxes(0, 1), atol=1e-5)


def test_old_batch_normalization_trains_when_it_has_more_outputs(run):
    x, ones = normal(0, 6), F([1])
    y, mean, variance, *saved = run("BatchNormalization", x, *[ones] * 4, opset=9, momentum=0.75, outputs=[F] * 5)
    np.testing.assert_allclose(y, (x - x.mean()) / x.std() + 1, atol=1e-4)
    measured = F([[x.mean()], [x.var()]])
    np.testing.assert_allclose([mean, variance, *saved], [*(0.75 + measured / 4), *measured], atol=1e-6)


def test_determinants_that_need_pivots_or_range(run):
    matrices = [np.eye(4)[[1, 2, 3, 0]], np.ones((4, 4)), np.diag([1e30, 1e30, 1e-30, 2e-30])]
    np.testing.assert_allclose(run("Det", F(matrices)), [-1, 0, 2], rtol=1e-6)


def test_unique_joins_nans_and_zeros(run):
    values, firsts, which, counts = run("Unique", F([np.nan, 0, 1, -0.0, np.nan]), outputs=[F, *[np.int64] * 3])
    np.testing.assert_array_equal(values, [0, 1, np.nan])
    assert [each.tolist() for each in (firsts, which, counts)] == [[1, 2, 0], [2, 0, 1, 0, 2], [2, 1, 2]]


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize("axis", [None, 0])
def test_unique_strings(axis, is_sorted, device_name):
    words = np.array([["pear", "é"], ["fig", ""], ["pear", "é"], ["fig", "Zoo"]], object)
    model, feeds = single_node("Unique", {"x": words}, outputs=[object, *[np.int64] * 3], axis=axis, sorted=is_sorted)
    found = directrix.load(model, device_name).run(feeds).values()
    assert [each.tolist() for each in found] == [each.tolist() for each in onnx_runtime(model, feeds)]


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample_survives_wild_positions(padding, run):
    grid = F([[[[1e30, 0], [-np.inf, 0], [np.nan, 0]]]])
    found = run("GridSample", np.ones((1, 1, 3, 3), F), grid, padding_mode=padding, opset=20)
    np.testing.assert_array_equal(found.ravel(), [padding != "zeros"] * 2 + [np.nan])


_IMAGE = normal(0, 1, 2, 4, 4)


@pytest.mark.parametrize(
    ("kind", "inputs", "attributes", "message"),
    [
        ("Resize", [_IMAGE], {}, "exactly one of scales and sizes"),
        ("Resize", [_IMAGE, None, F([1, 1, 2])], {}, "scales must have the shape"),
        ("Resize", [_IMAGE, None, F([1, 1, 2, -1])], {}, "a scale must be"),
        ("Resize", [_IMAGE, None, F([1, 1, 2, np.nan])], {"weights": "c"}, "a scale must be"),
        ("Resize", [_IMAGE, None, None, int64([1, 2, -4, 4])], {}, "negative"),
        ("Einsum", [_IMAGE], {"equation": "ab->a"}, "does not fit"),
        ("Einsum", [_IMAGE], {"equation": "abcd->ae"}, "no operand has"),
        ("Einsum", [_IMAGE], {"equation": "a..d"}, "ellipsis"),
        ("Einsum", [_IMAGE], {"equation": "abbd"}, "do not broadcast"),
        ("ConvTranspose", [_IMAGE, normal(1, 3, 1, 2, 2)], {}, "the weights must have"),
        ("ConvTranspose", [_IMAGE, normal(1, 2, 1, 2, 2)], {"pads": [4] * 4}, "crops more"),
        ("DepthToSpace", [_IMAGE], {"blocksize": 2}, "blocksize"),
        ("SpaceToDepth", [_IMAGE], {"blocksize": 3}, "blocksize"),
        ("Gelu", [_IMAGE], {"approximate": "fast", "opset": 20}, "approximate is 'fast'"),
        ("Unique", [np.array(["a"], object)], {"axis": 1, "outputs": [object]}, "axis 1 is out of range"),
        ("Det", [normal(0, 2, 3)], {}, "must have the shape"),
        ("DFT", [_IMAGE], {}, "last axis"),
        ("STFT", [normal(0, 1, 8, 1), int64(0), None, int64(4)], {}, "frame_step"),
        ("STFT", [normal(0, 1, 8, 1), int64(2), None, int64(9)], {}, "as long as a frame"),
        ("RoiAlign", [_IMAGE, F([[0, 0, 1, 1]]), int64([1])], {}, "names an image"),
        ("MaxUnpool", [normal(0, 1, 1, 1), int64([[[2]]])], {"kernel_shape": [2]}, "out of range"),
        ("ReverseSequence", [normal(0, 2, 1), int64([3])], {}, "out of range"),
        ("Compress", [normal(0, 2), np.array([True, False, True])], {}, "past the end"),
        ("NegativeLogLikelihoodLoss", [normal(0, 1, 3), int64([3])], {}, "label is out of range"),
        ("RNN", [normal(0, 1, 1, 1)] * 3, {"activations": ["Cosine"]}, "'Cosine'"),
    ],
)
def test_bad_input_is_named(kind, inputs, attributes, message, run):
    with pytest.raises(directrix.Error, match=f"{kind}.*{message}"):
        run(kind, *inputs, **attributes)
