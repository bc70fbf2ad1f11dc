"""ONNX's tree ensembles: the operator that lists splits and leaves apart, and the two older ones that mix them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..ir.build import constant
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ops.elementwise import cast, elementwise
from ..ops.scores import both_sides
from ..ops.splits import Splits, Test
from ..ops.trees import Forest, combine_votes
from .listed import as_rows, below, optional_list, required_list, sized
from .predictors import TRANSFORMS, classified, transformed
from .registry import ML, choice, operator

# In the order of their numbers.
_AGGREGATES = {"AVERAGE": "add", "SUM": "add", "MIN": "min", "MAX": "max"}
_LEAF = -1
_MODES = {f"BRANCH_{test.name}": int(test) for test in Test if test is not Test.MEMBER} | {"LEAF": _LEAF}
_MOST_IDS = 1 << 31


def _integers(attributes: Mapping[str, Any], name: str, count: int) -> np.ndarray:
    return sized(name, attributes.get(name), count, np.int64)


def _nan_passes(attributes: Mapping[str, Any], count: int) -> np.ndarray:
    name = "nodes_missing_value_tracks_true"
    return _integers(attributes, name, count) != 0 if attributes.get(name) else np.zeros(count, bool)


def _forest_of_nodes(attributes: Mapping[str, Any], prefix: str, targets: int) -> Forest:
    """Nodes are named by their tree and their number within it. `prefix` begins the names of the votes' lists."""
    modes = attributes.get("nodes_modes", ())
    known = {mode: choice("a node's mode", mode, _MODES) for mode in set(modes)}
    tests, count = np.fromiter(map(known.__getitem__, modes), np.int64), len(modes)
    if not count:
        raise Error("it has no nodes")
    is_split = tests != _LEAF
    branch_to = np.where(is_split, np.cumsum(is_split) - 1, -np.cumsum(~is_split))
    trees = below("nodes_treeids", _integers(attributes, "nodes_treeids", count), _MOST_IDS)
    names = trees << 32 | below("nodes_nodeids", _integers(attributes, "nodes_nodeids", count), _MOST_IDS)
    ordered, places = np.unique(names, return_index=True)
    if len(ordered) < count:
        raise Error("two nodes of one tree have the same id")

    def branches(name: str, tree: np.ndarray, node: np.ndarray) -> np.ndarray:
        wanted = below(name, tree, _MOST_IDS) << 32 | below(name, node, _MOST_IDS)
        at = np.minimum(np.searchsorted(ordered, wanted), count - 1)
        if (wrong := np.flatnonzero(ordered[at] != wanted)).size:
            raise Error(f"{name} names the node {node[wrong[0]]}, which tree {tree[wrong[0]]} does not have")
        return branch_to[places[at]]

    def children(name: str) -> np.ndarray:
        return branches(name, trees[is_split], _integers(attributes, name, count)[is_split])

    splits = Splits(
        below("nodes_featureids", _integers(attributes, "nodes_featureids", count)[is_split], _MOST_IDS),
        tests[is_split],
        sized("nodes_values", optional_list(attributes, "nodes_values"), count, np.float64)[is_split],
        _nan_passes(attributes, count)[is_split],
        children("nodes_truenodeids"),
        children("nodes_falsenodeids"),
    )
    weights = required_list(attributes, f"{prefix}_weights")
    tree, node, target = (
        _integers(attributes, f"{prefix}_{each}", len(weights)) for each in ("treeids", "nodeids", "ids")
    )
    voters, target = branches(f"{prefix}_nodeids", tree, node), below(f"{prefix}_ids", target, targets)
    roots, at_leaf = branch_to[np.unique(trees, return_index=True)[1]], voters < 0
    return Forest(splits, roots, ~voters[at_leaf], target[at_leaf], weights[at_leaf], int((~is_split).sum()), targets)


def _scores(x: Tensor, forest: Forest, aggregate: str, base: np.ndarray | None = None) -> Tensor:
    scores = combine_votes(as_rows(x), forest, choice("aggregate_function", aggregate, _AGGREGATES))
    if aggregate == "AVERAGE":
        scores = elementwise(lambda total: total / len(forest.roots), scores)
    if base is None:
        return scores
    addend = constant(sized("base_values", base, 1 if len(base) == 1 else forest.targets, scores.dtype.numpy))
    return elementwise(lambda score, start: score + start, scores, addend)


@operator("TreeEnsembleRegressor", ML)
def _regressor(
    x: Tensor, *, n_targets: int = 1, aggregate_function: str = "SUM", post_transform: str = "NONE", **lists: Any
) -> Tensor:
    forest = _forest_of_nodes(lists, "target", n_targets)
    return transformed(_scores(x, forest, aggregate_function, optional_list(lists, "base_values")), post_transform)


@operator("TreeEnsembleClassifier", ML)
def _classifier(x: Tensor, *, post_transform: str = "NONE", **lists: Any) -> tuple[Tensor, Tensor]:
    labels, base = required_list(lists, "classlabels"), optional_list(lists, "base_values")
    forest = _forest_of_nodes(lists, "class", len(labels))
    if len(labels) != 2 or len(voted := np.unique(forest.target)) != 1:
        return classified(_scores(x, forest, "SUM", base), labels, post_transform)
    # Converters write a binary classifier with votes under one class id, whichever it is, for the second label.
    # They are its probability in a random forest, and its margin in a boosted one.
    single = replace(forest, target=np.zeros_like(forest.target), targets=1)
    score = _scores(x, single, "SUM", base[voted] if base is not None and len(base) == 2 else base)
    is_probability = post_transform == "PROBIT" or (post_transform == "NONE" and (forest.weight >= 0).all())
    return classified(both_sides(score, int(is_probability)), labels, post_transform)


def _members(tests: np.ndarray, values: np.ndarray | None) -> dict[int, np.ndarray]:
    """NaN ends each set."""
    nodes, listed = np.flatnonzero(tests == Test.MEMBER).tolist(), np.ravel(() if values is None else values)
    sets = np.split(listed.astype(np.float64), np.flatnonzero(np.isnan(listed)) + 1)
    sets = sets if sets[-1].size else sets[:-1]
    if len(sets) != len(nodes):
        raise Error(f"membership_values holds {len(sets)} sets, but {len(nodes)} nodes test membership")
    return dict(zip(nodes, sets, strict=True))


def _numbered(attribute: str, number: int, names: Mapping[str, Any]) -> str:
    return choice(attribute, str(number), {str(at): name for at, name in enumerate(names)})


@operator("TreeEnsemble", ML)
def _ensemble(
    x: Tensor,
    *,
    tree_roots: list[int],
    nodes_modes: np.ndarray,
    nodes_splits: np.ndarray,
    leaf_weights: np.ndarray,
    membership_values: np.ndarray | None = None,
    n_targets: int | None = None,
    aggregate_function: int = 1,
    post_transform: int = 0,
    **lists: Any,
) -> Tensor:
    tests, count, leaves = below("nodes_modes", nodes_modes.ravel(), len(Test)), nodes_modes.size, leaf_weights.size

    def children(side: str) -> np.ndarray:
        name, is_leaf = f"nodes_{side}nodeids", _integers(lists, f"nodes_{side}leafs", count) != 0
        numbers = _integers(lists, name, count)
        below(name, numbers[is_leaf], leaves)
        below(name, numbers[~is_leaf], count)
        return np.where(is_leaf, ~numbers, numbers)

    splits = Splits(
        below("nodes_featureids", _integers(lists, "nodes_featureids", count), _MOST_IDS),
        tests,
        sized("nodes_splits", nodes_splits, count, np.float64),
        _nan_passes(lists, count),
        children("true"),
        children("false"),
        _members(tests, membership_values),
    )
    target, roots = (
        _integers(lists, "leaf_targetids", leaves),
        below("tree_roots", np.array(tree_roots, np.int64), count),
    )
    targets = int(target.max(initial=0)) + 1 if n_targets is None else n_targets
    forest = Forest(
        splits,
        roots,
        np.arange(leaves),
        below("leaf_targetids", target, targets),
        leaf_weights.ravel(),
        leaves,
        targets,
    )
    scores = _scores(x, forest, _numbered("aggregate_function", aggregate_function, _AGGREGATES))
    return cast(TRANSFORMS[_numbered("post_transform", post_transform, TRANSFORMS)](scores), x.dtype)
