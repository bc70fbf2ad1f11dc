"""Random tree ensembles, against ONNX Runtime and ONNX's reference."""

from collections import defaultdict

import numpy as np
import pytest
from classical import assert_agrees, assert_close, evaluated, model_of, reference
from onnx_models import onnx_runtime

import directrix

MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
FEATURES = 4
# Few values, so that features often equal thresholds.
SPECIAL = [-np.inf, -2, -1, -0.0, 0, 1e-45, 0.1, 1, 2, np.inf]


def rows(generator, count, dtype, has_nan=True):
    return generator.choice([*SPECIAL, 0.5, *[np.nan] * has_nan], (count, FEATURES)).astype(dtype)


def random_nodes(generator, trees, depth, targets, prefix="target", votes="any"):
    lists = defaultdict(list)

    def grow(tree, level):
        at, number = len(lists["nodes_modes"]), lists["nodes_treeids"].count(tree)
        is_leaf = level == depth or generator.random() < 0.12
        entries = {
            "treeids": tree,
            "nodeids": number,
            "modes": "LEAF" if is_leaf else generator.choice(MODES),
            "featureids": generator.integers(FEATURES),
            "values": generator.choice(SPECIAL),
            "missing_value_tracks_true": generator.integers(2),
            "truenodeids": 0,
            "falsenodeids": 0,
        }
        for name, value in entries.items():
            lists[f"nodes_{name}"].append(value)
        if not is_leaf:
            lists["nodes_truenodeids"][at], lists["nodes_falsenodeids"][at] = (
                grow(tree, level + 1),
                grow(tree, level + 1),
            )
            return number
        chosen = {"any": generator.permutation(targets)[:2], "own": [tree % targets], "all": range(targets)}[votes]
        for target in chosen:
            for name, value in {
                "treeids": tree,
                "nodeids": number,
                "ids": target,
                "weights": generator.normal(),
            }.items():
                lists[f"{prefix}_{name}"].append(value)
        return number

    for tree in range(trees):
        grow(tree, 0)
    return {name: values if name == "nodes_modes" else np.array(values) for name, values in lists.items()}


@pytest.mark.seeds(16)
def test_regressor(seed, device_name):
    generator, dtype = np.random.default_rng(seed), [np.float32, np.float64][seed % 3 == 0]
    targets, trees, depth = generator.integers(1, 5), generator.choice([1, 5, 19]), [2, 5, 6, 8][seed // 4 % 4]
    lists = random_nodes(generator, trees, depth, targets, votes=generator.choice(["any", "own"]))
    aggregate = ["SUM", "AVERAGE", "MIN", "MAX"][seed % 4]
    told = {
        "n_targets": targets,
        "aggregate_function": aggregate,
        "base_values": generator.normal(size=targets) if seed % 4 < 2 else None,
    }
    # ONNX Runtime lets NaN pass BRANCH_NEQ whatever the node says, and drops the base value of a MIN or MAX without
    # votes. The reference has no answer for those.
    oracle = reference if seed % 4 < 2 else onnx_runtime
    calls = [rows(generator, count, dtype, oracle is reference) for count in (3, 50, 1, 21)]
    proto = model_of("TreeEnsembleRegressor", calls[:1], [np.float32], **lists, **told)

    def in_float32(proto, feeds):
        return [oracle(proto, feeds)[0].astype(np.float32)]

    assert assert_agrees(proto, device_name, in_float32, *calls).compilations == 2


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
@pytest.mark.parametrize("labels", [{"classlabels_int64s": [7, -2, 4]}, {"classlabels_strings": ["no", "yes"]}])
def test_classifier(transform, labels, device_name):
    generator, (names,) = np.random.default_rng(0), labels.values()
    lists, x = random_nodes(generator, 6, 3, len(names), "class", "all"), rows(generator, 40, np.float32)
    outputs = [np.int64 if len(names) == 3 else object, np.float32]
    told = {"post_transform": transform, "base_values": generator.normal(size=len(names))}
    assert_agrees(
        model_of("TreeEnsembleClassifier", [x], outputs, **lists, **labels, **told), device_name, reference, x
    )


@pytest.mark.parametrize(
    ("transform", "base", "is_probability"),
    [("NONE", None, True), ("NONE", None, False), ("LOGISTIC", None, False), ("LOGISTIC", [0.3], False)],
)
def test_binary_classifier_with_one_score(transform, base, is_probability, device_name):
    generator = np.random.default_rng(1)
    lists, x = random_nodes(generator, 4, 3, 1, "class"), rows(generator, 40, np.float32, False)
    if is_probability:
        lists["class_weights"] = generator.random(len(lists["class_weights"])) / 4
    told = {"post_transform": transform, "base_values": base, "classlabels_int64s": [3, 8]}
    proto = model_of("TreeEnsembleClassifier", [x], [np.int64, np.float32], **lists, **told)
    assert_agrees(proto, device_name, onnx_runtime, x)


@pytest.mark.seeds(9)
def test_ensemble_with_sets_and_shared_branches(seed, device_name):
    generator, dtype = np.random.default_rng(seed), [np.float32, np.float64, np.float16][seed % 3]
    count, leaves = generator.integers(2, 30), 9
    # Runs of equalities with one true branch are how LightGBM's categories arrive.
    modes = generator.choice(7, count, p=[0.05] * 4 + [0.5, 0.1, 0.2]).astype(np.uint8)
    # The reference takes a zero for the end of a set.
    sets = [
        [*generator.choice(np.setdiff1d(dtype(SPECIAL), [0]), generator.integers(1, 5)), np.nan]
        for _ in range((modes == 6).sum())
    ]
    lists = {
        "nodes_modes": modes,
        "nodes_splits": generator.choice(SPECIAL, count).astype(dtype),
        "nodes_featureids": generator.choice(2, count, p=[0.8, 0.2]),
        "nodes_missing_value_tracks_true": generator.integers(2, size=count) | (modes == 5),
        "nodes_falseleafs": np.int64(np.arange(count) == count - 1),
        "nodes_falsenodeids": np.append(np.arange(1, count), leaves - 1),
        "nodes_trueleafs": np.ones(count, np.int64),
        "nodes_truenodeids": np.sort(generator.integers(leaves - 1, size=count)),
        "membership_values": np.concatenate(sets).astype(dtype) if sets else None,
        "leaf_weights": np.arange(leaves).astype(dtype),
        "leaf_targetids": generator.integers(2, size=leaves),
        "tree_roots": [0],
    }
    calls = [rows(generator, count, dtype) for count in (5, 200)]
    assert_agrees(
        model_of("TreeEnsemble", calls[:1], [dtype], version=5, n_targets=2, **lists), device_name, reference, *calls
    )


def stumps(**changes):
    lists = {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_featureids": [1, 0, 0],
        "nodes_values": [0.5, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        "target_treeids": [0, 0],
        "target_nodeids": [1, 2],
        "target_ids": [0, 0],
        "target_weights": [1.0, 2.0],
        "n_targets": 1,
    }
    return model_of("TreeEnsembleRegressor", [np.zeros((1, 2), np.float32)], [np.float32], **lists | changes)


def test_a_double_threshold_is_not_rounded_up(device_name):
    proto = stumps(nodes_values=None, nodes_values_as_tensor=np.array([0.1, 0, 0]))
    x = np.float32([[0, 0.1], [0, np.nextafter(np.float32(0.1), 0)]])
    assert float(x[0, 1]) > 0.1
    assert evaluated(proto, device_name, x)[0].tolist() == [[2], [1]]


def test_a_forest_too_large_for_the_cache(device_name):
    trees, generator = 40_000, np.random.default_rng(0)
    thresholds, x = generator.random(trees, np.float32), generator.random((9, 2), np.float32)
    repeated = {each.name: np.tile(each.ints, trees) for each in stumps().graph.node[0].attribute if each.ints}
    lists = {
        "nodes_treeids": np.arange(trees).repeat(3),
        "target_treeids": np.arange(trees).repeat(2),
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"] * trees,
        "nodes_values": thresholds.repeat(3),
        "target_weights": [0.0, 1.0] * trees,
    }
    assert_close(
        evaluated(stumps(**repeated | lists), device_name, x), [np.float32(x[:, 1:] > thresholds).sum(1)[:, None]], 0
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_falsenodeids": [0, 0, 0]}, "leads back"),
        ({"nodes_falsenodeids": [5, 0, 0]}, "names the node 5"),
        ({"nodes_nodeids": [0, 1, 1]}, "same id"),
        ({"nodes_featureids": [2, 0, 0]}, "test 3 features"),
        ({"nodes_featureids": [-1, 0, 0]}, "nodes_featureids holds -1"),
        ({"nodes_values": [0.5]}, "nodes_values has 1 entries"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "mode is 'BRANCH'"),
        ({"target_ids": [0, 1]}, "target_ids holds 1"),
        ({"n_targets": 1 << 40}, "1 to 1048576 are supported"),
        ({"base_values": [1.0, 2.0]}, "base_values has 2"),
    ],
)
def test_malformed_trees(changes, message, device_name):
    with pytest.raises(directrix.Error, match=f"TreeEnsembleRegressor.*{message}"):
        evaluated(stumps(**changes), device_name, np.zeros((1, 2), np.float32))
