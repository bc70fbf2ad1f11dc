"""Linear models, support vector machines, encoders and maps with random attributes, against ONNX Runtime."""

import numpy as np
import pytest
from classical import assert_agrees, assert_close, evaluated, model_of, reference, tensor_type
from onnx import TensorProto, helper
from onnx_models import normal, onnx_runtime
from scipy import stats

import directrix

NUMBERS = [np.float32, np.float64, np.int64, np.int32]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
KERNELS = ["LINEAR", "POLY", "RBF", "SIGMOID"]


def batches(seed, dtype=np.float32, width=5):
    return [(normal(seed + count, count, width) * 1.5).astype(dtype) for count in (7, 30, 2)]


@pytest.mark.seeds(4)
def test_linear_classifier(seed, device_name):
    classes, calls = 2 + seed, batches(seed, NUMBERS[seed % 4])
    labels = (
        {"classlabels_strings": list("abcdefgh")[:classes]}
        if seed % 2
        else {"classlabels_ints": np.arange(classes) * 3}
    )
    told = {
        "coefficients": normal(0, classes, 5),
        "intercepts": normal(1, classes),
        "post_transform": TRANSFORMS[seed % 4],
    }
    proto = model_of("LinearClassifier", calls[:1], [object if seed % 2 else np.int64, np.float32], **labels, **told)
    assert assert_agrees(proto, device_name, onnx_runtime, *calls).compilations == 2


def test_linear_classifier_with_one_row_for_two_classes(device_name):
    told = {"coefficients": normal(0, 5), "intercepts": [0.1], "post_transform": "LOGISTIC", "classlabels_ints": [4, 9]}
    assert_agrees(
        model_of("LinearClassifier", batches(0)[:1], [np.int64, np.float32], **told),
        device_name,
        reference,
        *batches(0),
    )


@pytest.mark.parametrize("targets", [1, 3])
def test_linear_regressor(targets, device_name):
    told = {"coefficients": normal(0, targets, 5), "intercepts": normal(1, targets), "targets": targets}
    assert_agrees(
        model_of("LinearRegressor", batches(0)[:1], [np.float32], **told), device_name, onnx_runtime, *batches(0)
    )


def test_probit(device_name):
    x = np.float32([0, 1e-12, 1e-6, *np.linspace(0.01, 0.99, 99), 0.50001, 1 - 1e-6, 1, 1.5, -1])[:, None]
    proto = model_of("LinearRegressor", [x], [np.float32], coefficients=[1.0], post_transform="PROBIT")
    assert_close(evaluated(proto, device_name, x), [stats.norm.ppf(x.astype(float)).astype(np.float32)])


def support(seed, count):
    return {
        "kernel_type": KERNELS[seed % 4],
        "kernel_params": [0.1, 0.5, 3.0],
        "support_vectors": normal(seed, count, 5),
    }


@pytest.mark.seeds(8)
def test_svm_classifier(seed, device_name):
    classes, calls = [2, 3, 6][seed % 3], batches(seed)
    counts, pairs = np.random.default_rng(seed).integers(1, 12, classes), classes * (classes - 1) // 2
    told = {"vectors_per_class": counts, "coefficients": normal(1, classes - 1, counts.sum()), "rho": normal(2, pairs)}
    told |= {"prob_a": -abs(normal(3, pairs)), "prob_b": normal(4, pairs)} if seed >= 4 else {}
    told |= support(seed, counts.sum()) | {"classlabels_ints": np.arange(classes) + 10}
    proto = model_of("SVMClassifier", calls[:1], [np.int64, np.float32], **told)
    assert assert_agrees(proto, device_name, onnx_runtime, *calls, tolerance=1e-4).compilations == 2


def test_svm_classifier_without_support_vectors(device_name):
    told = {
        "coefficients": normal(0, 3, 5),
        "rho": [0.2, 0.2, 0.2],
        "classlabels_ints": [1, 2, 3],
        "kernel_params": [0.0] * 3,
    }
    assert_agrees(
        model_of("SVMClassifier", batches(0)[:1], [np.int64, np.float32], **told),
        device_name,
        onnx_runtime,
        *batches(0),
    )


@pytest.mark.seeds(5)
def test_svm_regressor(seed, device_name):
    count = 0 if seed == 4 else 13
    told = {"coefficients": normal(1, count or 5), "rho": [0.3], "n_supports": count, "one_class": int(seed == 2)}
    told |= support(seed, count) if count else {"kernel_params": [0.0] * 3}
    assert_agrees(
        model_of("SVMRegressor", batches(0)[:1], [np.float32], **told), device_name, onnx_runtime, *batches(seed)
    )


@pytest.mark.parametrize(
    ("kind", "dtype", "result", "told"),
    [
        *[("Scaler", dtype, np.float32, {"offset": normal(0, 5), "scale": normal(1, 5)}) for dtype in NUMBERS],
        ("Scaler", np.float32, np.float32, {"offset": [1.0], "scale": [2.0]}),
        *[
            ("Normalizer", dtype, np.float32, {"norm": norm})
            for dtype, norm in zip(NUMBERS, ["MAX", "L2", "L1", "MAX"], strict=True)
        ],
        ("Binarizer", np.float32, np.float32, {"threshold": 0.3}),
        ("Imputer", np.float32, np.float32, {"imputed_value_floats": normal(0, 5), "replaced_value_float": np.nan}),
        ("Imputer", np.float32, np.float32, {"imputed_value_floats": [9.0], "replaced_value_float": 0.0}),
        ("Imputer", np.int64, np.int64, {"imputed_value_int64s": [5, 6, 7, 8, 9], "replaced_value_int64": -1}),
        *[("OneHotEncoder", dtype, np.float32, {"cats_int64s": [2, -1, 0]}) for dtype in NUMBERS[:3]],
        ("CategoryMapper", np.int64, object, {"cats_int64s": [2, -1], "cats_strings": ["two", ""]}),
    ],
)
def test_preprocessing(kind, dtype, result, told, device_name):
    calls = batches(0, dtype)
    for x in calls:
        x[1] = 0
        x[0, 3] = told.get("replaced_value_float", 1)
    assert_agrees(model_of(kind, calls[:1], [result], **told), device_name, onnx_runtime, *calls)


def test_feature_vectorizer_cuts_and_pads(device_name):
    calls = [(x, x[:, :2].copy(), x) for x in batches(0, np.int64)]
    assert_agrees(
        model_of("FeatureVectorizer", calls[0], [np.float32], inputdimensions=[3, 4, 5]),
        device_name,
        onnx_runtime,
        *calls,
    )


@pytest.mark.parametrize("x", [normal(0, 6), normal(0, 2, 3, 6), np.array(list("abcdef"), object)])
def test_array_feature_extractor(x, device_name):
    indices = np.array([[5, 0], [2, 2]])
    model = assert_agrees(
        model_of("ArrayFeatureExtractor", [x, indices], [x.dtype]), device_name, onnx_runtime, (x, indices)
    )
    with pytest.raises(directrix.Error, match="out of range"):
        model.run({"x0": x, "x1": indices + 1})


def labels(generator, kind, count):
    numbers = generator.integers(-count, count, count)
    return {"strings": numbers.astype(str).astype(object), "int64s": numbers << 40, "floats": np.float32(numbers / 4)}[
        kind
    ]


@pytest.mark.parametrize("keys", ["strings", "int64s", "floats"])
@pytest.mark.parametrize(("values", "count"), [("strings", 3), ("int64s", 20_000), ("floats", 50)])
def test_label_encoder(keys, values, count, device_name):
    generator = np.random.default_rng(count)
    given, wanted, x = (labels(generator, kind, count) for kind in (keys, values, keys))
    proto = model_of(
        "LabelEncoder", [x], [wanted.dtype], version=4, **{f"keys_{keys}": given, f"values_{values}": wanted}
    )
    # Of repeated keys, the specification takes the last, and ONNX Runtime the first.
    table, default = dict(zip(given, wanted, strict=True)), {"strings": "_Unused", "int64s": -1, "floats": 0}[values]
    assert_close(evaluated(proto, device_name, x), [np.array([table.get(key, default) for key in x], wanted.dtype)], 0)


def test_label_encoder_with_special_keys(device_name):
    x = np.float32([np.nan, -np.nan, 0, -0.0, np.inf, 1])
    proto = model_of(
        "LabelEncoder", [x], [np.int64], version=4, keys_floats=[np.nan, 0.0, np.inf], values_int64s=[1, 2, 3]
    )
    assert_agrees(proto, device_name, onnx_runtime, x)


@pytest.mark.parametrize(
    ("x", "result"), [(np.array(["b", "z", "a"], object), np.int64), (np.array([1, 2, -1, 0]), object)]
)
def test_first_label_encoder(x, result, device_name):
    proto = model_of("LabelEncoder", [x], [result], version=1, classes_strings=["a", "b"], default_int64=7)
    assert_agrees(proto, device_name, onnx_runtime, x)


def test_an_unknown_category_can_be_an_error(device_name):
    x = np.array([["b"], ["é"]], object)
    model = assert_agrees(
        model_of("OneHotEncoder", [x], [np.float32], cats_strings=["é", "b"], zeros=0), device_name, onnx_runtime, x
    )
    with pytest.raises(directrix.Error, match=r"OneHotEncoder.*none of its categories"):
        model.run({"x0": [["b"], ["c"]]})


def map_type(key, value):
    return helper.make_map_type_proto(key, tensor_type(value))


@pytest.mark.parametrize(
    ("cast_to", "result"), [("TO_INT64", np.int64), ("TO_STRING", object), ("TO_FLOAT", np.float32)]
)
@pytest.mark.parametrize("form", ["DENSE", "SPARSE"])
def test_cast_map(cast_to, result, form, device_name):
    proto = model_of(
        "CastMap", [map_type(TensorProto.INT64, np.float32)], [result], cast_to=cast_to, map_form=form, max_map=6
    )
    assert_agrees(proto, device_name, onnx_runtime, {4: 2.5, 0: -1.75, 2: 8.0})


def test_cast_map_of_strings(device_name):
    model = directrix.load(model_of("CastMap", [map_type(TensorProto.INT64, object)], [np.float32]), device_name)
    assert model.run({"x0": {3: "2.5", -1: "1e3"}})["y0"].tolist() == [[1000, 2.5]]
    with pytest.raises(directrix.Error, match="'many' cannot be cast"):
        model.run({"x0": {0: "many"}})


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_dict_vectorizer(dtype, device_name):
    proto = model_of("DictVectorizer", [map_type(TensorProto.STRING, dtype)], [dtype], string_vocabulary=list("acbz"))
    for x, expected in [({"c": 8, "a": 4, "other": 1}, [4, 8, 0, 0]), ({}, [0] * 4)]:
        assert_close(evaluated(proto, device_name, x), [np.array([expected], dtype)])


@pytest.mark.parametrize("x", [normal(0, 3), normal(0, 4, 3), normal(0, 0, 3)])
def test_zip_map(x, device_name):
    maps = helper.make_sequence_type_proto(map_type(TensorProto.INT64, np.float32))
    assert_agrees(model_of("ZipMap", [x], [maps], classlabels_int64s=[5, 1, 3]), device_name, onnx_runtime, x)


@pytest.mark.parametrize(
    ("kind", "told", "message"),
    [
        ("Scaler", {"offset": [1.0, 2.0], "scale": [1.0, 2.0]}, "offset has 2 entries"),
        ("LinearRegressor", {"coefficients": [1.0] * 4}, r"must have the shape \[7, 4\]"),
        ("LinearRegressor", {"coefficients": [1.0] * 5, "targets": 0}, "do not make 0 rows"),
        ("LinearRegressor", {"coefficients": [1.0] * 5, "post_transform": "TANH"}, "post_transform is 'TANH'"),
        ("SVMRegressor", {"coefficients": [1.0] * 2, "n_supports": 2, "rho": [0.0]}, "support_vectors has 0"),
        ("LabelEncoder", {"keys_strings": ["a"], "values_floats": [1.0]}, "input is float32"),
        ("LabelEncoder", {"keys_floats": [1.0, 2.0], "values_floats": [1.0]}, "2 keys, but 1 values"),
        ("OneHotEncoder", {"cats_strings": ["a"], "cats_int64s": [1]}, "only one of"),
        ("Imputer", {}, "imputed_value.* missing"),
    ],
)
def test_malformed_attributes(kind, told, message, device_name):
    with pytest.raises(directrix.Error, match=f"{kind}.*{message}"):
        evaluated(model_of(kind, batches(0)[:1], [np.float32], **told), device_name, batches(0)[0])
