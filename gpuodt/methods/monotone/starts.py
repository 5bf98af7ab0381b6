"""scikit-learn's monotone trees, which the search starts from and whose cuts it adds to its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from gpuodt.data.features import Feature, Test
from gpuodt.data.schema import is_missing
from gpuodt.methods.monotone.order import MAX_LEAVES
from gpuodt.objectives.leaves import Reals
from gpuodt.search.options import Problem

Steps = tuple[tuple[Test, bool], ...]  # from the root: each test, with the answer


def greedy_tree(
    features: Sequence[Feature],
    signs: NDArray[np.int8],
    targets: Reals,
    weights: Reals | None,
    criterion: str,
    problem: Problem,
) -> dict[Steps, Test]:
    """Over the ordered columns. `signs` are by table column."""
    features = [feature for feature in features if feature.ordered]
    if not features or problem.max_depth == 0 or problem.max_leaves == 1:
        return {}
    model = (DecisionTreeRegressor if criterion == "squared_error" else DecisionTreeClassifier)(
        criterion=criterion,
        max_depth=problem.max_depth,
        min_samples_leaf=problem.min_leaf,
        max_leaf_nodes=problem.max_leaves,
        random_state=0,
        monotonic_cst=signs[[feature.number for feature in features]],
    )
    ranks = np.empty((len(targets), len(features)), np.float32, order="F")
    for feature, into in zip(features, ranks.T, strict=True):
        known = ~is_missing(feature.values)
        into[~known], into[known] = np.nan, feature.distinct.searchsorted(feature.values[known])
    try:
        model.fit(ranks, targets, weights)
    except ValueError:  # older releases take no missing values beside `monotonic_cst`
        complete = [feature for feature in features if not feature.column.has_missing]
        if len(complete) == len(features):
            raise
        return greedy_tree(complete, signs, targets, weights, criterion, problem)
    if model.get_n_leaves() > MAX_LEAVES:
        model.set_params(max_leaf_nodes=MAX_LEAVES).fit(ranks, targets, weights)
    return _read(model.tree_, features)


def _read(tree: Any, features: list[Feature]) -> dict[Steps, Test]:
    splits: dict[Steps, Test] = {}
    stack: list[tuple[int, Steps]] = [(0, ())]
    while stack:
        node, steps = stack.pop()
        if tree.children_left[node] < 0:
            continue
        feature, cut = features[tree.feature[node]], tree.threshold[node]
        yes, no = tree.children_left[node], tree.children_right[node]
        if cut >= feature.n_values - 1:  # every known value goes left
            test, yes, no = Test(feature.number, missing=True), no, yes
        else:
            missing = feature.column.has_missing and bool(tree.missing_go_to_left[node])
            test = Test(feature.number, int(cut), missing=missing)
        splits[steps] = test
        stack += [(yes, (*steps, (test, True))), (no, (*steps, (test, False)))]
    return splits
