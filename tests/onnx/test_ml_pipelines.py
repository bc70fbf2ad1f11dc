"""scikit-learn models as skl2onnx converts them, against ONNX Runtime."""

import warnings

import numpy as np
import pytest
from classical import assert_close
from onnx_models import normal, onnx_runtime
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, Int64TensorType, StringTensorType
from sklearn import ensemble, linear_model, naive_bayes, neighbors, preprocessing, svm
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import directrix

X = normal(0, 300, 4)
SIGNAL = X[:, 0] * X[:, 1] + X[:, 2]
TARGETS = {
    "number": SIGNAL,
    "binary": np.where(SIGNAL > 0, "yes", "no"),
    "several": np.digitize(SIGNAL, [-0.5, 0.5]) * 10,
    "none": None,
}
SENTENCE = "The quick brown fox jumps over a lazy dog, and naïve cats nap. 42 times!"


def converted(estimator, x, y, /, **types):
    with warnings.catch_warnings(action="ignore"):
        options = {id(estimator[0]): {"locale": "C.UTF-8"}} if "text" in types else None
        return convert_sklearn(estimator.fit(x, y), initial_types=list(types.items()), options=options)


def assert_agrees(proto, device_name, *calls):
    model = directrix.load(proto, device_name)
    for feeds in calls:
        assert_close(list(model.run(feeds).values()), onnx_runtime(proto, feeds), 1e-4)
    return model


@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (ensemble.RandomForestClassifier(9, random_state=0), "binary"),
        (ensemble.ExtraTreesClassifier(100, random_state=0), "several"),
        (ensemble.RandomForestRegressor(5, random_state=0), "number"),
        (ensemble.GradientBoostingClassifier(n_estimators=20), "binary"),
        (ensemble.GradientBoostingClassifier(n_estimators=20), "several"),
        (ensemble.HistGradientBoostingClassifier(max_iter=10), "binary"),
        (ensemble.AdaBoostClassifier(n_estimators=3, random_state=0), "several"),
        (ensemble.IsolationForest(n_estimators=2, random_state=0), "none"),
        (linear_model.LogisticRegression(), "binary"),
        (linear_model.RidgeClassifier(), "several"),
        (svm.SVC(probability=True, random_state=0), "several"),
        (svm.SVC(kernel="poly"), "binary"),
        (svm.OneClassSVM(), "none"),
        (naive_bayes.GaussianNB(), "several"),
        (neighbors.KNeighborsClassifier(), "several"),
        (preprocessing.KBinsDiscretizer(3, encode="onehot-dense"), "none"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_estimator(estimator, target, device_name):
    with warnings.catch_warnings(action="ignore"):
        proto = convert_sklearn(
            estimator.fit(X, TARGETS[target]),
            initial_types=[("x", FloatTensorType([None, 4]))],
            target_opset={"": 18, "ai.onnx.ml": 3},
        )
    assert_agrees(proto, device_name, {"x": normal(1, 1, 4)}, {"x": normal(2, 500, 4)})


def test_columns_of_strings_and_numbers(device_name):
    def columns(seed, count, cities):
        generator = np.random.default_rng(seed)
        age = np.where(generator.random((count, 1)) < 0.2, np.nan, normal(seed, count, 1))
        city, size = (generator.choice(names, (count, 1)).astype(object) for names in (cities, list("SML")))
        return {"city": city, "size": size, "age": age, "rooms": generator.integers(1, 5, (count, 1))}

    steps = [
        ("city", preprocessing.OneHotEncoder(handle_unknown="ignore"), [0]),
        ("size", preprocessing.OrdinalEncoder(), [1]),
        ("age", make_pipeline(SimpleImputer(), preprocessing.StandardScaler()), [2]),
        ("rooms", preprocessing.OneHotEncoder(), [3]),
    ]
    pipeline, cities = make_pipeline(ColumnTransformer(steps), linear_model.LogisticRegression()), ["Oslo", "東京", ""]
    kinds = {"city": StringTensorType, "size": StringTensorType, "age": FloatTensorType, "rooms": Int64TensorType}
    types = {name: kind([None, 1]) for name, kind in kinds.items()}
    proto = converted(pipeline, np.hstack(list(columns(0, 300, cities).values())), TARGETS["binary"], **types)
    calls = [columns(count, count, [*cities, "Lima"]) for count in (1, 40, 7, 100)]
    assert assert_agrees(proto, device_name, *calls).compilations == 2


def test_dictionaries(device_name):
    records = [{name: float(value) for name, value in zip("abcd", row, strict=True) if value > -1} for row in X]
    pipeline = make_pipeline(DictVectorizer(sparse=False), ensemble.RandomForestClassifier(5, random_state=0))
    proto = converted(
        pipeline, records, TARGETS["several"], x=DictionaryType(StringTensorType([1]), FloatTensorType([1]))
    )
    assert_agrees(proto, device_name, *({"x": record | {"unseen": 1.0}} for record in records[:5]))


@pytest.mark.parametrize(
    "vectorizer",
    [CountVectorizer(), TfidfVectorizer(ngram_range=(1, 2), stop_words=["the", "and"]), CountVectorizer(binary=True)],
)
def test_text(vectorizer, device_name):
    def sentences(seed, count):
        generator = np.random.default_rng(seed)
        return np.array(
            [" ".join(generator.choice(SENTENCE.split(), n)) for n in generator.integers(3, 12, count)], object
        )

    pipeline = make_pipeline(vectorizer, linear_model.LogisticRegression())
    proto = converted(pipeline, sentences(0, 300), TARGETS["several"], text=StringTensorType([None, 1]))
    model = assert_agrees(proto, device_name, *({"text": sentences(count, count)[:, None]} for count in (1, 9, 2)))
    before = model.compilations
    for texts in (sentences(5, 31), np.array(["", "?"], object)):
        assert_close(list(model.run({"text": texts[:, None]}).values()), onnx_runtime(proto, {"text": texts[:, None]}))
    assert model.compilations <= before + 1
