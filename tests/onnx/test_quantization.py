"""Quantized operators over random attributes, shapes and opsets, against ONNX Runtime and ONNX's reference."""

import random

import ml_dtypes
import numpy as np
import pytest
from classical import reference
from onnx import helper
from onnx_models import from_text, normal, onnx_runtime, single_node
from programs import relative_error

import directrix

BYTES = [np.uint8, np.int8]


class Draw(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.arrays = np.random.default_rng(seed)

    def levels(self, dtype, *shape):
        if "float" in np.dtype(dtype).name:
            return (self.arrays.standard_normal(shape) * 3).astype(dtype)
        info = ml_dtypes.iinfo(dtype)
        return np.asarray(self.arrays.integers(info.min, info.max + 1, shape)).astype(dtype)

    def weights(self, dtype, *shape):
        """Of seven bits: without VNNI, ONNX Runtime's sums of pairs saturate."""
        return self.levels(dtype, *shape) // 2

    def scale(self, *shape, near=0.02):
        return np.asarray(self.arrays.uniform(near / 2, near * 2, shape), np.float32)

    def quantized(self, name, dtype, *shape):
        return {name: self.levels(dtype, *shape), f"{name}_scale": self.scale(), f"{name}_zero": self.levels(dtype)}

    def stored(self, inputs):
        """Either everything but the first input is in the model, or nothing is."""
        return [name for name, value in list(inputs.items())[1:] if value is not None] * (self.random() < 0.6)


def node(kind, inputs, stored, outputs, opset=21, **attributes):
    model, feeds = single_node(kind, inputs, stored, outputs, list(inputs)[:1], opset, **attributes)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    model.ir_version = 11
    return model, feeds


def contrib(kind, inputs, stored, output, **attributes):
    return node(kind, inputs, stored, [output], domain="com.microsoft", **attributes)


def assert_close(found, expected):
    """Implementations round a level differently only where it lies within an error of float32 from a half."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if found.dtype in BYTES:
        gaps = abs(found.astype(int) - expected)
        assert gaps.max() <= 1
        assert gaps.sum() <= 1 + gaps.size // 500
    else:
        assert relative_error(found, expected) <= {"int32": 0, "float16": 2e-3}.get(found.dtype.name, 2e-6)


def check(model, feeds, device, *oracles):
    """Also with the first input twice as long, which makes its sizes symbols."""
    ours, (first, x) = directrix.load(model, device), next(iter(feeds.items()))
    for found, *expected in zip(ours.run(feeds).values(), *(oracle(model, feeds) for oracle in oracles), strict=True):
        for each in expected:
            assert_close(found, each)
    return lambda axis=0: check_again(ours, model, feeds | {first: np.concatenate([x, x[::-1]], axis)}, oracles[0])


def check_again(ours, model, feeds, oracle):
    assert_close(ours.run(feeds)["y0"], oracle(model, feeds)[0])


LEVELS = {
    10: BYTES,
    13: BYTES,
    19: [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz],
    21: [np.int16, np.uint16, ml_dtypes.int4, ml_dtypes.uint4, np.int8],
    23: [ml_dtypes.float4_e2m1fn, ml_dtypes.int4],
    25: [ml_dtypes.int2, ml_dtypes.uint2],
    28: [ml_dtypes.float6_e2m3fn, ml_dtypes.float6_e3m2fn, np.uint8],
}


@pytest.mark.seeds(40)
def test_quantize_and_dequantize(seed, device_name):
    draw = Draw(seed)
    opset = draw.choice(list(LEVELS))
    dtype, real = draw.choice(LEVELS[opset]), draw.choice([np.float32, np.float16] if opset >= 19 else [np.float32])
    shape = [draw.choice([2, 5, 16, 32]) for _ in range(draw.randint(2, 3))]
    axis, block = draw.randrange(-len(shape), len(shape)), draw.choice([1, 3, 8])
    blocked = [-(-size // block) if at == axis % len(shape) else size for at, size in enumerate(shape)]
    granularities = [([], {}), ([shape[axis]], {"axis": axis}), (blocked, {"axis": axis, "block_size": block})]
    sizes, attributes = draw.choice(granularities[: 1 + (opset >= 13) + (opset >= 21)])
    zero = np.zeros(sizes, dtype) if "float" in np.dtype(dtype).name else draw.levels(dtype, *sizes)
    x, parameters = normal(seed, *shape, dtype=real), {"scale": draw.scale(*sizes, near=0.1).astype(real), "zero": zero}
    for kind, result in (("QuantizeLinear", dtype), ("DequantizeLinear", real)):
        inputs = {"x": x, **parameters}
        model, feeds = node(kind, inputs, draw.stored(inputs), [result], opset, **attributes)
        (x,) = (reference if opset >= 19 else onnx_runtime)(model, feeds)
        found = directrix.load(model, device_name).run(feeds)["y0"]
        assert found.dtype == x.dtype
        np.testing.assert_array_equal(found.astype(np.float32), x.astype(np.float32))


@pytest.mark.parametrize("kind", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_product_with_four_bit_weights(kind, axis, device_name):
    draw, blocks = Draw(axis), [(8, 320), (256, 10)][axis]
    weights = {"w": draw.levels(kind, 256, 320), "s": draw.scale(*blocks), "z": draw.levels(kind, *blocks)}
    text = f"""(float[3, 256] x) => (float[3, 320] y) {{
        v = DequantizeLinear<axis={axis}, block_size=32>(w, s, z)
        y = MatMul(x, v)
    }}"""
    check(from_text(text, 21, **weights), {"x": normal(0, 3, 256)}, device_name, reference)


@pytest.mark.parametrize(
    "x", [normal(0, 7, 50), abs(normal(1, 3, 9)), -abs(normal(2, 300, 400)), np.zeros((2, 2), "f")]
)
def test_dynamic_quantization(x, device_name):
    check(*node("DynamicQuantizeLinear", {"x": x}, (), [np.uint8, np.float32, np.uint8]), device_name, onnx_runtime)()


@pytest.mark.seeds(24)
def test_matrix_products(seed, device_name):
    draw = Draw(seed)
    left, right = draw.choice([(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)])
    batch, (rows, depth, columns) = draw.choice([(), (2,)]), (draw.choice([1, 5, 19, 70]) for _ in range(3))
    lines = draw.choice([(), (columns,)])
    a, b = draw.levels(left, *batch, rows, depth), draw.weights(right, depth, columns)
    scales = {"a_scale": draw.scale(), "b_scale": draw.scale(*lines)}
    zeros = {"a_zero": draw.levels(left), "b_zero": draw.weights(right, *lines) * draw.choice([0, 1])}
    zeros["b_zero"] = np.asarray(zeros["b_zero"])
    in_triples = {"a": a, "a_scale": 0, "a_zero": 0, "b": b, "b_scale": 0, "b_zero": 0} | scales | zeros
    output, bias = {"scale": draw.scale(near=0.2), "zero": draw.levels(left)}, {"bias": normal(seed, columns)}
    gemm = {"a": a.reshape(-1, depth), "b": b.T.copy(), "c": draw.levels(np.int16, columns).astype(np.int32)}
    dynamic = {"a": normal(seed, *a.shape), "b": b, "b_scale": scales["b_scale"], "b_zero": zeros["b_zero"]}
    kind, inputs, result, attributes = [
        ("MatMulInteger", {"a": a, "b": b} | zeros, np.int32, None),
        ("QLinearMatMul", in_triples | output, left, None),
        ("MatMulIntegerToFloat", {"a": a, "b": b} | scales | zeros | bias, np.float32, {}),
        ("DynamicQuantizeMatMul", dynamic | bias, np.float32, {}),
        ("QGemm", in_triples | gemm | output, left, {"transB": 1, "alpha": 0.5}),
        ("QGemm", in_triples | gemm, np.float32, {"transB": 1}),
    ][seed % 6]
    attributes = {} if attributes is None else attributes | {"domain": "com.microsoft"}
    check(*node(kind, inputs, draw.stored(inputs), [result], **attributes), device_name, onnx_runtime)(-2)


@pytest.mark.parametrize("b_type", BYTES)
@pytest.mark.parametrize("a_type", BYTES)
def test_zero_points_by_row_and_by_column(a_type, b_type, device_name):
    draw = Draw(0)
    a, b = draw.levels(a_type, 2, 9, 37), draw.levels(b_type, 2, 37, 20)
    a_zero, b_zero = draw.levels(a_type, 9), draw.levels(b_type, 2, 1, 20)
    model, feeds = node("MatMulInteger", {"a": a, "b": b, "a_zero": a_zero, "b_zero": b_zero}, (), [np.int32])
    expected = (a.astype(int) - a_zero[:, None]) @ (b.astype(int) - b_zero)
    np.testing.assert_array_equal(directrix.load(model, device_name).run(feeds)["y0"], expected)


def geometry(draw, rank):
    padding = [{"pads": [draw.randint(0, 2) for _ in range(2 * rank)]}, {"auto_pad": "SAME_UPPER"}, {}]
    return {"strides": [draw.randint(1, 2) for _ in range(rank)], **draw.choice(padding)}


@pytest.mark.seeds(30)
def test_convolutions(seed, device_name):
    draw = Draw(seed)
    left, right = draw.choice([(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)])
    rank, group = draw.choice([1, 2, 2, 2, 3]), draw.choice([1, 1, 2, 8])
    depth, filters = (1, 8) if group == 8 else (draw.choice([1, 3, 16, 22]), group * draw.choice([1, 6, 20]))
    x = draw.quantized("x", left, 1, group * depth, *(draw.randint(3, 18 // rank) for _ in range(rank)))
    x["x_zero"] = draw.choice([x["x_zero"], np.array(np.iinfo(left).min, left)])
    w = draw.weights(right, filters, depth, *(draw.choice([1, 2, 3]) for _ in range(rank)))
    w_zero, attributes = np.asarray(draw.weights(right) * draw.choice([0, 1])), geometry(draw, rank) | {"group": group}
    if seed % 3 == 0:
        kind, inputs, result = "ConvInteger", {"x": x["x"], "w": w, "x_zero": x["x_zero"], "w_zero": w_zero}, np.int32
    else:
        weights = {"w": w, "w_scale": draw.scale(*draw.choice([(), (filters,)])), "w_zero": w_zero}
        output = {"scale": draw.scale(near=0.3), "zero": draw.levels(left)}
        bias = draw.choice([None, draw.levels(np.int16, filters).astype(np.int32)])
        kind, inputs, result = "QLinearConv", x | weights | output | {"bias": bias}, left
    if seed % 3 == 2:
        inputs["x"] = np.moveaxis(x["x"], 1, -1).copy()
        attributes |= {"domain": "com.microsoft", "channels_last": 1}
    again = check(*node(kind, inputs, draw.stored(inputs), [result], **attributes), device_name, onnx_runtime)
    again(draw.choice([0, 1 if seed % 3 == 2 else 2]))


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize(
    ("kind", "operands", "attributes"),
    [
        ("Add", 2, {}),
        ("Mul", 2, {}),
        ("Sigmoid", 1, {}),
        ("LeakyRelu", 1, {"alpha": 0.3}),
        ("GlobalAveragePool", 1, {}),
        ("GlobalAveragePool", 1, {"channels_last": 1}),
        ("AveragePool", 1, {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1]}),
        ("AveragePool", 1, {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1, "channels_last": 1}),
        ("Concat", 2, {"axis": -2}),
        ("Where", 2, {}),
    ],
)
def test_operators_between_quantizers(kind, operands, attributes, dtype, device_name):
    draw = Draw(len(kind))
    inputs = draw.quantized("a", dtype, 2, 5, 6, 7)
    inputs |= draw.quantized("b", dtype, 2, 5, 1, 7) if operands == 2 else {}
    output = {"scale": draw.scale(), "zero": draw.levels(dtype)}
    inputs = output | inputs if kind == "Concat" else inputs | output
    inputs = {"condition": normal(0, 6, 7) > 0} | inputs if kind == "Where" else inputs
    check(*contrib(f"QLinear{kind}", inputs, (), dtype, **attributes), device_name, onnx_runtime)


@pytest.mark.parametrize(
    ("kind", "attributes", "meaning"),
    [
        ("ReduceMean", {"axes": [0, -1], "keepdims": 0}, lambda x: x.mean((0, -1))),
        ("Softmax", {"opset": 13, "axis": 1}, lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
        ("Softmax", {"opset": 12, "axis": 1}, lambda x: np.exp(x) / np.exp(x).sum((1, 2), keepdims=True)),
    ],
)
def test_reductions_between_quantizers(kind, attributes, meaning, device_name):
    """Against the definition. ONNX Runtime has no kernel for the first, and approximates the second."""
    inputs = Draw(0).quantized("x", np.uint8, 3, 4, 5) | {"scale": np.float32(1 / 256), "zero": np.uint8(3)}
    model, feeds = contrib(f"QLinear{kind}", inputs, (), np.uint8)
    model.graph.node[0].attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
    levels = meaning((inputs["x"] - float(inputs["x_zero"])) * inputs["x_scale"]) * 256 + 3
    check(model, feeds, device_name, lambda *_: [levels.round().clip(0, 255).astype(np.uint8)])


@pytest.mark.seeds(6)
def test_attention(seed, device_name):
    draw = Draw(seed)
    dtype, lines = draw.choice(BYTES), draw.choice([(), (96,)])
    inputs = {
        "x": draw.levels(np.uint8, 2, 5, 32),
        "weights": draw.weights(dtype, 32, 96),
        "bias": normal(seed, 96),
        "x_scale": draw.scale(),
        "weight_scale": draw.scale(*lines, near=0.002),
        "mask": draw.choice([None, np.int32([3, 5])]),
        "x_zero": draw.levels(np.uint8),
        "weight_zero": np.asarray(draw.weights(dtype, *lines)),
        "past": normal(1, 2, 2, 4, 3, 8) if seed % 2 else None,
    }
    attributes = {"domain": "com.microsoft", "num_heads": 4, "unidirectional": seed % 2}
    outputs = [np.float32] * (1 + seed % 2)
    check(*node("QAttention", inputs, draw.stored(inputs), outputs, **attributes), device_name, onnx_runtime)


@pytest.mark.seeds(16)
def test_matmul_nbits(seed, device_name):
    draw = Draw(seed)
    bits, block, depth, columns = draw.choice([4, 4, 2, 8]), draw.choice([16, 32]), draw.choice([40, 64, 128]), 24
    blocks, groups = -(-depth // block), None
    zeros = [None, draw.levels(np.uint8, columns, -(-blocks * bits // 8)), draw.scale(columns, blocks, near=4)]
    zeros = draw.choice(zeros[: 2 + (bits == 4)])
    if bits == 4 and depth % block == 0 and seed % 2:
        groups = draw.arrays.integers(0, blocks, depth).astype(np.int32)
    inputs = {
        "a": normal(seed, 2, 3, depth),
        "b": draw.levels(np.uint8, columns, blocks, block * bits // 8),
        "scales": draw.scale(columns, blocks).reshape(draw.choice([-1, (columns, blocks)])),
        "zeros": zeros,
        "groups": groups,
        "bias": draw.choice([None, normal(1, columns)]),
    }
    stored = [name for name, value in inputs.items() if name != "a" and value is not None]
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    check(*contrib("MatMulNBits", inputs, stored, np.float32, **attributes), device_name, onnx_runtime)(1)


@pytest.mark.seeds(12)
def test_gather_block_quantized(seed, device_name):
    draw = Draw(seed)
    dtype = draw.choice([ml_dtypes.int4, ml_dtypes.uint4, np.uint8])
    bits, along = (draw.choice([2, 4, 8]), 0) if dtype is np.uint8 else (4, draw.randrange(2))
    per_byte = 8 // bits if dtype is np.uint8 else 1
    inputs = {
        "data": draw.levels(dtype, 20, 48 // per_byte),
        "indices": draw.arrays.integers(-20, 20, (2, 3)),
        "scales": draw.scale(20, 3),
        "zeros": draw.choice([None, draw.levels(dtype, 20, -(-3 // per_byte))]),
    }
    stored = [name for name, value in inputs.items() if name != "indices" and value is not None]
    attributes = {"bits": bits, "block_size": 16, "gather_axis": along}
    check(*contrib("GatherBlockQuantized", inputs, stored, np.float32, **attributes), device_name, onnx_runtime)


@pytest.mark.parametrize(
    ("kind", "inputs", "attributes", "message"),
    [
        ("QuantizeLinear", [normal(0, 2, 3), normal(0, 2)], {}, r"the scale must have the shape \[3\]"),
        ("QuantizeLinear", [normal(0, 2, 9), normal(0, 2, 2)], {"block_size": 3}, r"shape \[2, 3\]"),
        ("QuantizeLinear", [normal(0, 2), normal(0), np.int8(0)], {"output_dtype": 2}, "must be uint8, but is int8"),
        ("DequantizeLinear", [np.int8([1]), normal(0), np.uint8(0)], {}, "must be int8, but is uint8"),
        ("MatMulInteger", [normal(0, 2, 2), np.int8([[1], [2]])], {}, "A must be uint8 or int8"),
        ("QLinearAdd", [np.int8([1]), normal(0), np.int8(0)], {"domain": "com.microsoft"}, "2 quantized operand"),
    ],
)
def test_refusals(kind, inputs, attributes, message, device_name):
    model, feeds = node(kind, {f"x{at}": np.asarray(x) for at, x in enumerate(inputs)}, (), [np.uint8], **attributes)
    with pytest.raises(directrix.Error, match=f"{kind}.*{message}"):
        directrix.load(model, device_name).run(feeds)
