"""scikit-learn's models, converted by skl2onnx, beside ONNX Runtime: CPU time of one call on one thread."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import onnxruntime
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn import ensemble, linear_model, preprocessing
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from timing import print_header, print_row

import directrix

FEATURES, TRAINING_ROWS = 28, 3000
# Rows in a call, and the number of different calls. One input over and over would train the branch predictor.
BATCHES = {1: 500, 100: 20, 10_000: 1}
COLOURS = ["red", "orange", "yellow", "green", "blue", "violet"]
# As skl2onnx exports them by default, with a map of probabilities for each row.
ZIPPED = {
    "Logistic regression, ZipMap": linear_model.LogisticRegression(),
    "Random, 10 trees of depth 5, ZipMap": ensemble.RandomForestClassifier(10, max_depth=5, random_state=0),
}
FORESTS = {
    "Boosted, 200 trees of depth 3": ensemble.GradientBoostingRegressor(n_estimators=200, max_features=4),
    "Boosted, 300 trees of depth 6": ensemble.GradientBoostingRegressor(n_estimators=300, max_depth=6, max_features=4),
    "Boosted, 5 x 100 trees of 31 leaves": ensemble.HistGradientBoostingClassifier(early_stopping=False),
    "Random, 100 full trees": ensemble.RandomForestRegressor(max_features=4),
    "Random, 100 full trees, 5 classes": ensemble.RandomForestClassifier(),
}


def microseconds(run, calls: list[dict[str, np.ndarray]]) -> float:
    turns = []
    for _ in range(6):
        start = time.process_time()
        for feeds in calls:
            run(feeds)
        turns.append(time.process_time() - start)
    return min(turns) / len(calls) * 1e6


def compare(name: str, data: bytes, feeds_of: Callable[[int], dict[str, np.ndarray]]) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model, peer, cells = directrix.load(data, threads=1), onnxruntime.InferenceSession(data, options), []
    for rows, count in BATCHES.items():
        calls = [feeds_of(rows) for _ in range(count)]
        for found, expected in zip(model.run(calls[0]).values(), peer.run(None, calls[0]), strict=True):
            if isinstance(found, list):
                found, expected = ([sorted(row.items()) for row in maps] for maps in (found, expected))
            np.testing.assert_allclose(found, expected, atol=1e-4)
        ours, theirs = microseconds(model.run, calls), microseconds(partial(peer.run, None), calls)
        cells.append(f"{ours:,.1f}, {theirs:,.1f} ({theirs / ours:.1f}x)")
    print_row([name, *cells])


def main() -> None:
    generator = np.random.default_rng(0)

    def numbers(rows: int) -> dict[str, np.ndarray]:
        return {"X": generator.standard_normal((rows, FEATURES), np.float32)}

    def with_colours(rows: int) -> dict[str, np.ndarray]:
        return numbers(rows) | {"colour": generator.choice(COLOURS, (rows, 1)).astype(object)}

    x, colours = with_colours(TRAINING_ROWS).values()
    y = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + 0.3 * (x[:, 3:12].sum(1) + generator.standard_normal(len(x)))
    classes = np.digitize(y, [-1, -0.3, 0.3, 1])
    print_header("Model", *(f"{rows:,} rows: ours, ONNX Runtime (µs)" for rows in BATCHES))
    for name, classifier in ZIPPED.items():
        compare(name, to_onnx(classifier.fit(x, classes), x[:1]).SerializeToString(), numbers)
    columns = (preprocessing.StandardScaler(), list(range(FEATURES))), (preprocessing.OneHotEncoder(), [FEATURES])
    pipeline = make_pipeline(make_column_transformer(*columns), linear_model.LogisticRegression())
    types = [("X", FloatTensorType([None, FEATURES])), ("colour", StringTensorType([None, 1]))]
    data = to_onnx(pipeline.fit(np.hstack([x, colours]), classes), initial_types=types).SerializeToString()
    compare("Scaler, one-hot string column, logistic regression, ZipMap", data, with_colours)
    for name, forest in FORESTS.items():
        is_classifier = hasattr(forest, "predict_proba")
        forest.set_params(random_state=0).fit(x, classes if is_classifier else y)
        data = to_onnx(forest, x[:1], options={"zipmap": False} if is_classifier else None).SerializeToString()
        compare(name, data, numbers)


if __name__ == "__main__":
    main()
