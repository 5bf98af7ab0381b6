"""The tree as scikit-learn's own, for the tools that accept only that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.pipeline import Pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, _tree

from gpuodt.tree.outcomes import Actions, Classes, Clusters, Outcome, Values
from gpuodt.tree.sklearn_features import (
    Feature,
    TreeFeatures,
    features_of,
    float32_cut,
    holds_plain_numbers,
)
from gpuodt.tree.structure import Tree
from gpuodt.tree.wording import shown

_TIE = 1e-12  # shares this close differ only by the rounding of their weights


def to_sklearn(tree: Tree) -> DecisionTreeClassifier | DecisionTreeRegressor | Pipeline:
    """The bare tree where it can read the training table itself."""
    schema, asked = tree.schema, [each for each in tree.conditions if each]
    if all(map(holds_plain_numbers, schema.columns)) and None not in map(float32_cut, asked):
        features = [
            Feature(name, at, tuple(each for each in asked if each.column == at), False)
            for at, name in enumerate(schema.names)
        ]
        return _twin(tree, features, schema.named)
    features = features_of(tree)
    steps = [("features", TreeFeatures(schema, features)), ("tree", _twin(tree, features, True))]
    return Pipeline(steps)


def _twin(
    tree: Tree, features: Sequence[Feature], named: bool
) -> DecisionTreeClassifier | DecisionTreeRegressor:
    """A classifier for classes, actions and clusters, and a regressor for numbers."""
    places = {each: at for at, feature in enumerate(features) for each in feature.conditions}
    classes, values = _node_values(tree.outcome, tree.children[:, 0] < 0)
    nodes = np.zeros(tree.node_count, _tree.NODE_DTYPE)
    nodes["left_child"] = nodes["right_child"] = _tree.TREE_LEAF
    nodes["feature"] = nodes["threshold"] = _tree.TREE_UNDEFINED
    if isinstance(tree.outcome, Classes | Values):
        nodes["impurity"] = tree.outcome.impurities
    nodes["n_node_samples"], nodes["weighted_n_node_samples"] = tree.rows, tree.weights
    for node, condition, (no, yes) in zip(nodes, tree.conditions, tree.children, strict=True):
        if condition is not None:
            node["feature"] = at = places[condition]
            yes_is_left = condition.operator == "<=" and not features[at].is_answer
            node["threshold"] = float32_cut(condition) if yes_is_left else 0.5
            node["left_child"], node["right_child"] = (yes, no) if yes_is_left else (no, yes)
            node["missing_go_to_left"] = condition.missing == yes_is_left

    n_columns, depth = len(features), tree.max_depth
    kind = DecisionTreeRegressor if classes is None else DecisionTreeClassifier
    # A fit on one row sets whichever private attributes this release of scikit-learn has. The
    # seed keeps it from drawing on NumPy's global generator.
    model = kind(max_depth=max(depth, 1), random_state=0).fit(np.zeros((1, n_columns)), [0])
    if classes is None:
        values = values[:, :, None]
    else:
        values = values[:, None, :]
        model.n_classes_, model.classes_ = np.intp(len(classes)), classes.copy()
    _, model.n_outputs_, width = values.shape
    if named:
        model.feature_names_in_ = np.array([each.name for each in features], object)
    _, (_, _, _, *further), _ = model.tree_.__reduce__()
    widths = np.full(model.n_outputs_, width, np.intp)
    model.tree_ = _tree.Tree(n_columns, widths, model.n_outputs_, *further)
    values = np.ascontiguousarray(values, np.float64)
    model.tree_.__setstate__(
        {"max_depth": depth, "node_count": tree.node_count, "nodes": nodes, "values": values}
    )
    return model


def _node_values(
    outcome: Outcome, is_leaf: NDArray[np.bool_]
) -> tuple[NDArray[Any] | None, NDArray[np.float64]]:
    """A classifier's classes and [nodes, classes], or None and a regressor's [nodes, outputs]."""
    if isinstance(outcome, Classes):
        return outcome.classes, _shares(outcome, is_leaf)
    if isinstance(outcome, Actions):
        labels, chosen = outcome.actions, outcome.chosen
    elif isinstance(outcome, Clusters):
        labels, chosen = np.arange(outcome.numbers.max() + 1), outcome.numbers
    else:
        return None, outcome.predictions.reshape(len(outcome.rows), -1)
    return labels, (chosen[:, None] == np.arange(len(labels))).astype(np.float64)


def _shares(outcome: Classes, is_leaf: NDArray[np.bool_]) -> NDArray[np.float64]:
    """The class shares, provided that the first greatest is each leaf's prediction."""
    shares = outcome.probabilities.copy()
    for leaf in np.flatnonzero(is_leaf & (outcome.chosen != shares.argmax(axis=1))).tolist():
        chosen, likeliest = outcome.chosen[leaf], shares[leaf].argmax()
        greatest = shares[leaf, likeliest]
        if chosen >= len(outcome.classes) or shares[leaf, chosen] < greatest - _TIE:
            raise ValueError(
                f"A scikit-learn tree always predicts its most probable class, but leaf {leaf} "
                f"predicts {outcome.title(leaf)} where {shown(outcome.classes[likeliest])} has "
                f"probability {greatest:.3g}, as a cost_matrix, a constraint or an objective other "
                "than errors can make it. Use to_onnx(), to_python() or to_sql(), or express the "
                "costs as class_weight, which the probabilities follow."
            )
        shares[leaf, chosen] = np.nextafter(greatest, 1)
    return shares
