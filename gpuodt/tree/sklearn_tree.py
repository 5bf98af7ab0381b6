"""The tree as scikit-learn's own, for the tools that accept only that."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, _tree

from gpuodt.data.schema import Column, Condition
from gpuodt.tree.outcomes import Actions, Classes, Clusters, Outcome, Values
from gpuodt.tree.structure import Tree
from gpuodt.tree.wording import question, shown

_TIE = 1e-12  # shares this close differ only by the rounding of their weights


def to_sklearn(tree: Tree) -> DecisionTreeClassifier | DecisionTreeRegressor:
    """A classifier for classes, actions and clusters, and a regressor for numbers."""
    classes, values = _node_values(tree.outcome, tree.children[:, 0] < 0)
    nodes = np.zeros(tree.node_count, _tree.NODE_DTYPE)
    nodes["left_child"] = nodes["right_child"] = _tree.TREE_LEAF
    nodes["feature"] = nodes["threshold"] = _tree.TREE_UNDEFINED
    if isinstance(tree.outcome, Classes | Values):
        nodes["impurity"] = tree.outcome.impurities
    nodes["n_node_samples"], nodes["weighted_n_node_samples"] = tree.rows, tree.weights
    for node, condition, (no, yes) in zip(nodes, tree.conditions, tree.children, strict=True):
        if condition is not None:
            threshold, yes_is_left = _cut(condition, tree.schema.columns[condition.column])
            node["feature"], node["threshold"] = condition.column, threshold
            node["left_child"], node["right_child"] = (yes, no) if yes_is_left else (no, yes)
            node["missing_go_to_left"] = condition.missing == yes_is_left

    n_columns, depth = len(tree.schema.columns), tree.max_depth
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
    if tree.schema.named:
        model.feature_names_in_ = np.array(tree.schema.names, object)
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
                "than errors can make it. Use to_python() or to_sql(), or express the costs as "
                "class_weight, which the probabilities follow."
            )
        shares[leaf, chosen] = np.nextafter(greatest, 1)
    return shares


def _cut(condition: Condition, column: Column) -> tuple[float, bool]:
    """The threshold, and whether the rows up to it are those that answer yes."""
    if column.kind not in ("number", "boolean") or column.spelling:
        raise ValueError(
            f"A scikit-learn tree compares only numbers, and this tree asks whether "
            f"{question(condition, column)}, of a column that held something else. Encode that "
            "column as numbers and fit again."
        )
    if condition.operator == "is missing":
        return np.inf, False
    if condition.operator == "is true":
        return 0.5, False
    # scikit-learn rounds its input to float32. A value equal to the threshold stays on its side
    # only if the threshold is rounded alike.
    cut = Decimal(str(condition.threshold))
    # The next number of as many decimals is the nearest that such a column is expected to hold.
    above = cut + min(Decimal(1), Decimal(1).scaleb(int(cut.as_tuple().exponent)))
    with np.errstate(over="ignore"):
        rounded, rounded_above = np.array([float(cut), float(above)]).astype(np.float32)
    if rounded == rounded_above:
        raise ValueError(
            f"A scikit-learn tree rounds its input to float32, which is too coarse for column "
            f"{column.name!r}: this tree asks whether {question(condition, column)}, and values "
            "just above that would answer yes. Shift, rescale or round the column to six digits "
            "and fit again, or use to_python() or to_sql()."
        )
    return float(rounded), True
