"""Conversions between element types, against ml_dtypes, and packed formats, against ONNX's reference."""

import random

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx_models import single_node
from programs import compiled

import directrix
from directrix.ir.build import coded
from directrix.ir.dtypes import Coding, DType
from directrix.ops import gguf
from directrix.ops.codings import FORMATS, Rounding, bits_in, convert, decoded

FLOATS = [coding for coding in FORMATS if coding.is_float and coding is not Coding.FLOAT8E8M0]
INTEGERS = [coding for coding in FORMATS if coding.is_integer]


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def run(kind, device, *inputs, result, **attributes):
    model, feeds = single_node(kind, {f"x{at}": x for at, x in enumerate(inputs)}, (), [result], opset=29, **attributes)
    return directrix.load(model, device).run(feeds)["y0"]


def assert_same_floats(found, expected):
    """Zeros must also agree in sign."""
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


def every_value(coding):
    return np.arange(1 << bits_in(coding), dtype=np.uint8).view(coding.numpy)


@pytest.mark.parametrize("coding", FORMATS, ids=str)
def test_every_code_decodes_whatever_the_spare_bits_hold(coding, device):
    (found,) = compiled(lambda x: decoded(coded(x, coding)), np.arange(256, dtype=np.uint8), device=device)
    assert_same_floats(found, np.resize(every_value(coding), 256))


def around(values, dtype):
    """The values, the middles between them, and the nearest numbers on both sides of each."""
    values = np.unique(values.astype(np.float64))
    values = values[np.isfinite(values)]
    values = np.concatenate([values, (values[1:] + values[:-1]) / 2]).astype(dtype)
    return np.concatenate([values, np.nextafter(values, np.inf), np.nextafter(values, -np.inf)])


@pytest.mark.parametrize("coding", FLOATS, ids=str)
def test_floats_round_as_in_ml_dtypes(coding, device):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    singles = np.concatenate([around(every_value(coding), np.float32), np.float32([1e-45, 3e38, -3e38])])
    for x in (halves, halves.view(ml_dtypes.bfloat16), singles):
        x = x if FORMATS[coding].nan else x[~np.isnan(x.astype(np.float32))]
        found = compiled(lambda x: [convert(x, coding, Rounding(each)) for each in (False, True)], x, device=device)
        with np.errstate(all="ignore"):
            x, largest = x.astype(np.float32), float(ml_dtypes.finfo(coding.numpy).max)
            for codes, values in zip(found, (x, np.clip(x, -largest, largest)), strict=True):
                assert_same_floats(codes.view(coding.numpy), values.astype(coding.numpy))


@pytest.mark.parametrize("coding", FLOATS, ids=str)
def test_doubles_are_rounded_once(coding, device):
    values = np.unique(every_value(coding).astype(np.float64))
    values = values[np.isfinite(values)]
    middles = (values[1:] + values[:-1]) / 2
    x = np.stack([middles - abs(middles) * 1e-12, middles + abs(middles) * 1e-12])
    (found,) = compiled(lambda x: convert(x, coding), x, device=device)
    np.testing.assert_array_equal(found.view(coding.numpy).astype(np.float64), [values[:-1], values[1:]])


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_powers_of_two(mode, device_name):
    dtype = Coding.FLOAT8E8M0.numpy
    x = around(every_value(Coding.FLOAT8E8M0), np.float32)
    x = x[(x >= 2.0**-127) & (x <= 2.0**127)]
    special = np.float32([0, 1e-45, 3e38, np.inf, np.nan])
    for saturate, codes in ((1, [0, 0, 254, 254, 255]), (0, [255] * 5)):
        both = np.concatenate([x, special])
        found = run("Cast", device_name, both, result=dtype, to=code_of(dtype), saturate=saturate, round_mode=mode)
        assert found.view(np.uint8).tolist() == [*onnx.numpy_helper.to_float8e8m0(x, True, mode).view(np.uint8), *codes]


@pytest.mark.parametrize("coding", INTEGERS, ids=str)
@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
def test_small_integers(coding, device):
    integers, floats = np.arange(-300, 300), np.arange(-20, 20, 0.25)
    found = compiled(lambda *inputs: [convert(x, coding) for x in inputs], integers, floats, device=device)
    expected = integers.astype(coding.numpy), floats.astype(coding.numpy)
    for codes, values in zip(found, expected, strict=True):
        np.testing.assert_array_equal(codes.view(np.uint8), values.view(np.uint8) & (1 << bits_in(coding)) - 1)


@pytest.mark.parametrize("source", [*DType, *FORMATS], ids=str)
def test_one_survives_a_cast_to_every_type(source, device_name):
    targets = [each.numpy for each in (*DType, *FORMATS, Coding.STRING)]
    graph = helper.make_graph(
        [helper.make_node("Cast", ["x"], [f"y{at}"], to=code_of(each)) for at, each in enumerate(targets)],
        "casts",
        [helper.make_tensor_value_info("x", code_of(source.numpy), [2])],
        [helper.make_tensor_value_info(f"y{at}", code_of(each), [2]) for at, each in enumerate(targets)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 29)])
    *numbers, texts = directrix.load(model, device_name).run({"x": np.ones(2).astype(source.numpy)}).values()
    assert [(y.dtype, y.astype(np.float32).tolist()) for y in numbers] == [(each, [1, 1]) for each in targets[:-1]]
    assert texts.tolist() == ["1", "1"]


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (
            ["0.47892547", "-0", "100000000000000000000", "NaN", "INF", "-INF"],
            np.float32([0.47892547, -0.0, 1e20, np.nan, np.inf, -np.inf]),
        ),
        (["0.1", "314.15926"], np.float64([0.1, 314.15926])),
        (["-9223372036854775807", "7"], np.int64([1 - 2**63, 7])),
        (["18446744073709551615"], np.uint64([2**64 - 1])),
        (["1", "0"], np.array([True, False])),
        (["-8", "7"], np.array([-8, 7], ml_dtypes.int4)),
        (["-448", "0.5"], np.array([-448, 0.5], ml_dtypes.float8_e4m3fn)),
    ],
)
def test_strings_both_ways(texts, values, device_name):
    texts = np.array(texts, object)
    assert run("CastLike", device_name, values, texts, result=object).tolist() == texts.tolist()
    found = run("Cast", device_name, texts, result=values.dtype, to=code_of(values.dtype))
    assert found.tobytes() == values.tobytes()


def test_other_spellings_of_numbers(device_name):
    def read(dtype, *texts):
        return run("Cast", device_name, np.array(texts, object), result=dtype, to=code_of(dtype)).tolist()

    assert read(np.float32, "+inf", "1E8", " 1e-1") == [np.inf, 1e8, np.float32(0.1)]
    assert read(np.int8, "100.5", "1e2", "200") == [100, 100, -56]
    assert read(ml_dtypes.float8_e4m3fn, "1e9") == [448]
    with pytest.raises(directrix.Error, match=r"Cast.*cannot read 'Hello' as int8"):
        read(np.int8, "Hello")


def test_bit_casts(device_name):
    codes = np.arange(16, dtype=np.uint8)
    for x, dtype in [
        (codes.view(ml_dtypes.uint4), ml_dtypes.float4_e2m1fn),
        (codes.view(ml_dtypes.float8_e5m2), np.int8),
        (codes.view(np.float64), np.complex64),
        (codes[:2], np.bool_),
    ]:
        assert run("BitCast", device_name, x, result=dtype, to=code_of(dtype)).tobytes() == x.tobytes()
    with pytest.raises(directrix.Error, match="cannot reinterpret uint4 as uint8"):
        run("BitCast", device_name, codes.view(ml_dtypes.uint4), result=np.uint8, to=code_of(np.uint8))


def test_special_values_and_constants_of_coded_types(device_name):
    x = every_value(Coding.FLOAT8E5M2)
    for kind, oracle in (("IsNaN", np.isnan), ("IsInf", np.isinf)):
        np.testing.assert_array_equal(run(kind, device_name, x, result=bool), oracle(x.astype(np.float32)))
    for value in (np.array([-3], ml_dtypes.int4), np.array([1.5], ml_dtypes.float8_e4m3fnuz)):
        filling = onnx.numpy_helper.from_array(value)
        found = run("ConstantOfShape", device_name, np.array([2, 1]), result=value.dtype, value=filling)
        assert (found.dtype, found.tolist()) == (value.dtype, [value.tolist()] * 2)


@pytest.mark.seeds(16)
def test_packing_and_unpacking(seed, device_name):
    choose = random.Random(seed)
    radix, group = choose.choice([(3, 5), (3, 39), (5, 3), (255, 7), (11, 9), *((1 << n, 1) for n in range(1, 9))])
    spelling = {"radix": radix, "group_size": group} if group > 1 else {"bits": radix.bit_length() - 1}
    axis, word = choose.choice([0, 1, -1]), choose.choice([np.uint8, np.uint32])
    shapes = [[choose.randint(2, 45) for _ in range(2)] for _ in range(2)]
    samples = [np.random.default_rng(seed).integers(0, radix, shape).astype(np.uint8) for shape in shapes]
    pack, _ = single_node(
        "Pack", {"x": samples[0]}, (), [word], ["x"], 29, axis=axis, output_type=code_of(word), **spelling
    )
    inputs = {"x": samples[0].astype(word), "count": np.array(0)}
    unpack, _ = single_node("Unpack", inputs, (), [np.uint8], ["x"], 29, axis=axis, **spelling)
    packer, unpacker = (directrix.load(model, device_name) for model in (pack, unpack))
    for x in samples:
        (expected,) = ReferenceEvaluator(pack).run(None, {"x": x})
        np.testing.assert_array_equal(packer.run({"x": x})["y0"], expected, strict=True)
        np.testing.assert_array_equal(unpacker.run({"x": expected, "count": np.array(x.shape[axis])})["y0"], x)


@pytest.mark.parametrize("name", gguf.FORMATS)
def test_gguf_blocks(name, device_name):
    layout = gguf.FORMATS[name]
    x = np.random.default_rng(0).integers(0, 256, (260 if "fp4" in name else 12, layout.bytes)).astype(np.uint8)
    if "fp4" in name:
        x[:256, 0] = range(256)
    attributes = {"format": f"gguf:{name}", "shape": [len(x) // 2, 2 * layout.elements]}
    model, feeds = single_node("DequantizePacked", {"x": x.ravel()}, opset=29, **attributes)
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(model).run(None, feeds)
    assert_same_floats(directrix.load(model, device_name).run(feeds)["y0"], expected)


@pytest.mark.parametrize(
    ("kind", "attributes", "message"),
    [
        ("Pack", {"bits": 9}, "either bits"),
        ("Pack", {"bits": 2, "radix": 3, "group_size": 5}, "either bits"),
        ("Pack", {"radix": 3, "group_size": 10**12}, "cannot pack groups"),
        ("DequantizePacked", {"format": "gguf:q4_0", "shape": [64]}, r"must have the shape \[36\]"),
        ("DequantizePacked", {"format": "gguf:q4_0", "shape": [33]}, "whole number of blocks"),
        ("DequantizePacked", {"format": "q4", "shape": [32]}, "format is 'q4'"),
        ("Cast", {"to": onnx.TensorProto.COMPLEX64}, "cannot convert to or from complex64"),
    ],
)
def test_refusals(kind, attributes, message, device_name):
    with pytest.raises(directrix.Error, match=message):
        run(kind, device_name, np.zeros(18, np.uint8), result=np.uint8, **attributes)
