"""String operators on random text, against ONNX Runtime; and ImageDecoder."""

import io
import random
import time

import numpy as np
import pytest
from classical import assert_agrees, assert_close, evaluated, model_of, reference
from onnx_models import onnx_runtime
from PIL import Image

import directrix
from directrix.onnx import decoding


def texts(seed, *shape, letters="abAB  ,é世", longest=12):
    choose = random.Random(seed)
    drawn = ["".join(choose.choices(letters, k=choose.randint(0, longest))) for _ in range(np.prod(shape, dtype=int))]
    return np.array(drawn, object).reshape(shape)


def standard(kind, inputs, outputs, **attributes):
    return model_of(kind, inputs, outputs, "", 20, **attributes)


@pytest.mark.parametrize("shapes", [((2, 1), (3,)), ((), ()), ((0, 2), (1,))])
def test_concat(shapes, device_name):
    pair = texts(0, *shapes[0]), texts(1, *shapes[1])
    assert_agrees(standard("StringConcat", pair, [object]), device_name, onnx_runtime, pair)


@pytest.mark.parametrize("delimiter", [None, " ", ",", "ab", "世"])
@pytest.mark.parametrize("most", [None, 0, 2])
def test_split(delimiter, most, device_name):
    x = texts(0, 20, 3)
    assert_agrees(
        standard("StringSplit", [x], [object, np.int64], delimiter=delimiter, maxsplit=most),
        device_name,
        onnx_runtime,
        x,
    )


@pytest.mark.parametrize("action", ["NONE", "LOWER", "UPPER"])
@pytest.mark.parametrize("is_sensitive", [0, 1])
def test_normalizer(action, is_sensitive, device_name):
    x = texts(0, 60, letters="aAbBéÉ", longest=2)
    told = {
        "case_change_action": action,
        "is_case_sensitive": is_sensitive,
        "stopwords": ["a", "Éb"],
        "locale": "C.UTF-8",
    }
    assert_agrees(
        standard("StringNormalizer", [x], [object], **told), device_name, onnx_runtime, x, np.array(["a"], object)
    )


@pytest.mark.parametrize("pattern", [r"\w*", r"\pL+", r"(?i)[ab ]+", r"[[:upper:]].*", r".{3}", r"\p{Han}.*|a$", ""])
def test_full_match(pattern, device_name):
    x = texts(0, 200, letters="abA é世\n", longest=3)
    assert_agrees(standard("RegexFullMatch", [x], [np.bool_], pattern=pattern), device_name, onnx_runtime, x)


def test_matching_takes_linear_time(device_name):
    x, start = np.array(["a" * 100_000 + "b"], object), time.process_time()
    assert evaluated(standard("RegexFullMatch", [x], [np.bool_], pattern="(a+)+"), device_name, x)[0].tolist() == [
        False
    ]
    assert time.process_time() - start < 5


@pytest.mark.parametrize(
    ("pattern", "text", "message"), [(r"(a)\1", "aa", "RE2's syntax"), (".", b"\xff", "not valid UTF-8")]
)
def test_bad_patterns_and_text(pattern, text, message, device_name):
    with pytest.raises(directrix.Error, match=f"RegexFullMatch.*{message}"):
        evaluated(standard("RegexFullMatch", [texts(0, 1)], [np.bool_], pattern=pattern), device_name, [text])


@pytest.mark.parametrize(
    "told",
    [
        {"tokenexp": "[a-zA-Z0-9_]+"},
        {"tokenexp": r"\b(a|ab)\w*", "mincharnum": 2},
        {"tokenexp": "a|aB|.é", "mincharnum": 2, "mark": 1},
        {"tokenexp": ".", "mark": 1},
        {"separators": [""]},
        {"separators": [" ", ",+"], "mincharnum": 2},
        {"separators": ["世", "a|ab"], "mark": 1},
    ],
)
def test_tokenizer(told, device_name):
    x, told = texts(0, 30, 2), {"mark": 0, "mincharnum": 1, "pad_value": "#"} | told
    proto = model_of("Tokenizer", [x], [object], "com.microsoft", 1, **told)
    assert_agrees(proto, device_name, onnx_runtime, x, np.array([[""]], object))


@pytest.mark.seeds(9)
def test_tf_idf(seed, device_name):
    generator, is_text = np.random.default_rng(seed), seed % 2

    def tokens(numbers):
        return numbers.astype(str).astype(object) if is_text else numbers

    pools = [np.unique(generator.integers(4, size=(3**n, n)), axis=0) for n in (1, 2, 3)]
    count, shortest = sum(map(len, pools)), generator.integers(1, 4)
    told = {
        "pool_strings" if is_text else "pool_int64s": tokens(np.concatenate([pool.ravel() for pool in pools])),
        "ngram_counts": np.cumsum([0, pools[0].size, pools[1].size]),
        "ngram_indexes": generator.permutation(count),
        "weights": generator.random(count),
        "mode": ["TF", "IDF", "TFIDF"][seed % 3],
        "min_gram_length": shortest,
        "max_gram_length": generator.integers(shortest, 4),
        "max_skip_count": generator.choice([0, 2, 50]),
    }
    calls = [tokens(generator.integers(5, size=shape[seed % 4 == 0 :])) for shape in [(2, 9), (5, 40), (1, 1), (3, 2)]]
    model = assert_agrees(
        standard("TfIdfVectorizer", calls[:1], [np.float32], **told), device_name, onnx_runtime, *calls
    )
    assert model.compilations == 2


def encoded(image, format="PNG"):
    file = io.BytesIO()
    image.save(file, format)
    return np.frombuffer(file.getvalue(), np.uint8)


def decoder(pixel_format="RGB"):
    return standard("ImageDecoder", [np.zeros(1, np.uint8)], [np.uint8], pixel_format=pixel_format)


PICTURE = Image.fromarray(np.random.default_rng(0).integers(256, size=(9, 14, 3), dtype=np.uint8))


@pytest.mark.parametrize("pixel_format", ["RGB", "BGR", "Grayscale"])
def test_decoder(pixel_format, device_name):
    streams = [encoded(PICTURE.convert(mode)) for mode in ("RGB", "RGBA", "P", "L", "1")]
    assert_agrees(decoder(pixel_format), device_name, reference, *streams)


def test_sixteen_bit_greys_are_scaled(device_name):
    stream = encoded(Image.fromarray(np.uint16([[0, 0x8000, 0xFFFF]])))
    assert_close(evaluated(decoder("Grayscale"), device_name, stream), [np.uint8([[[0], [128], [255]]])])


@pytest.mark.parametrize("stream", [np.uint8([]), encoded(PICTURE)[:100], encoded(PICTURE, "GIF")])
def test_what_cannot_be_decoded_is_empty(stream, device_name):
    assert evaluated(decoder(), device_name, stream)[0].shape == (0, 0, 3)


@pytest.mark.parametrize("side", [9_000, 100_000])
def test_a_huge_image_is_refused_from_its_header(side, device_name):
    with pytest.raises(directrix.Error, match=f"ImageDecoder.*more than {decoding.MOST_PIXELS:,} pixels"):
        evaluated(decoder(), device_name, np.frombuffer(f"P6 {side} {side} 255 ".encode(), np.uint8))
