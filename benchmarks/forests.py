"""scikit-learn's forests, converted by skl2onnx, beside ONNX Runtime: CPU time of one call on one thread."""

from __future__ import annotations

import time

import numpy as np
import onnxruntime
from skl2onnx import to_onnx
from sklearn import ensemble
from timing import print_header, print_row

import directrix

FEATURES, TRAINING_ROWS = 28, 3000
# Rows in a call, and the number of different calls. One input over and over would train the branch predictor.
BATCHES = {1: 500, 100: 20, 10_000: 1}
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


def main() -> None:
    generator = np.random.default_rng(0)
    x = generator.standard_normal((TRAINING_ROWS, FEATURES), np.float32)
    y = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + 0.3 * (x[:, 3:12].sum(1) + generator.standard_normal(len(x)))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    print_header("Forest", *(f"{rows:,} rows: ours, ONNX Runtime (µs)" for rows in BATCHES))
    for name, forest in FORESTS.items():
        is_classifier = hasattr(forest, "predict_proba")
        forest.set_params(random_state=0).fit(x, np.digitize(y, [-1, -0.3, 0.3, 1]) if is_classifier else y)
        data = to_onnx(forest, x[:1], options={"zipmap": False} if is_classifier else None).SerializeToString()
        model, peer, cells = directrix.load(data, threads=1), onnxruntime.InferenceSession(data, options), []
        for rows, count in BATCHES.items():
            calls = [{"X": generator.standard_normal((rows, FEATURES), np.float32)} for _ in range(count)]
            for found, expected in zip(model.run(calls[0]).values(), peer.run(None, calls[0]), strict=True):
                np.testing.assert_allclose(found, expected, atol=1e-4)
            ours, theirs = (
                microseconds(model.run, calls),
                microseconds(lambda feeds, peer=peer: peer.run(None, feeds), calls),
            )
            cells.append(f"{ours:,.0f}, {theirs:,.0f} ({theirs / ours:.1f}x)")
        print_row([name, *cells])


if __name__ == "__main__":
    main()
