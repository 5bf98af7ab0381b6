"""scikit-learn's CART on the same rows, to show what the search gained."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import xlogy
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from gpuodt.cli.measures import Measures, of_classes, of_values, truth
from gpuodt.cli.method import trees_of
from gpuodt.cli.training import Data
from gpuodt.data.conforming import read_rows
from gpuodt.data.labels import read_labels
from gpuodt.data.schema import Column, Schema, is_missing
from gpuodt.estimators.fitting.inputs import read_weights
from gpuodt.estimators.tasks.classification import weigh

_MAX_CELLS = 1 << 27  # of indicator columns: scikit-learn takes NaN only in a dense matrix
_LARGEST = 1e30  # scikit-learn refuses what overflows float32, alone or in a sum
# What a method without these parameters does.
_ABSENT = {"max_leaf_nodes": None, "min_samples_leaf": 1}
_CRITERIA = {
    "squared_error": "squared_error",
    "error": "gini",
    "balanced_accuracy": "gini",
    "brier": "gini",
    "log_loss": "entropy",
}


class Baseline(NamedTuple):
    loss: float  # in the units of the model's objective
    n_leaves: int
    remark: str  # how it was given the columns that it cannot read
    held_out: Measures | None


def fit_cart(model: Any, data: Data, held: Data | None) -> Baseline | None:
    """CART under the fitted model's limits on size, if it has the objective."""
    tree = trees_of(model)[0]
    absent = {"objective": "error" if tree.outcome.kind == "classes" else None} | _ABSENT
    limits = SimpleNamespace(**absent | model.get_params(deep=False))
    objective, n_rows = limits.objective, len(data.X)
    if not (isinstance(objective, str) and objective in _CRITERIA):
        return None
    weights = read_weights(data.weights, n_rows)
    y: Any
    costs: Any
    if objective == "squared_error":
        y, costs = np.asarray(data.y, np.float64).reshape(n_rows, -1), None
    else:
        weighed = weigh(limits, read_labels(data.y, n_rows), weights)
        (classes, y), weights = weighed.labels, weighed.weights
        costs = 1 - np.eye(len(classes)) if weighed.costs is None else weighed.costs
    X = data.X
    if weights is None:
        weights = np.ones(n_rows)
    else:
        X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
    if held:
        X = pd.concat([X, held.X])
    if costs is None:
        origin = np.median(y, axis=0)  # scikit-learn's sums of squares lose a large offset's digits
        y = y - origin

    reached, remark = np.zeros(len(X), np.intp), ""
    if limits.max_depth != 0 and limits.max_leaf_nodes != 1:
        matrix, remark = _as_numbers(tree.schema, X)
        cart = (DecisionTreeRegressor if costs is None else DecisionTreeClassifier)(
            criterion=_CRITERIA[objective],
            max_depth=limits.max_depth,
            min_samples_leaf=limits.min_samples_leaf,
            max_leaf_nodes=limits.max_leaf_nodes,
            random_state=0,
        )
        stakes = weights
        if costs is not None and objective not in ("brier", "log_loss"):
            stakes = weights * np.ptp(costs, axis=1)[y]
        cart.fit(matrix[: len(y)], y, stakes if stakes.any() else weights)
        reached = np.unique(cart.apply(matrix), return_inverse=True)[1]
    leaves, new = reached[: len(y)], reached[len(y) :]
    targets = y if costs is None else np.eye(len(costs))[y]
    sums = np.stack([np.bincount(leaves, weights * column) for column in targets.T], axis=1)
    means = sums / np.bincount(leaves, weights)[:, None]
    if objective in ("squared_error", "brier"):
        loss = weights @ np.square(targets - means[leaves]).sum(axis=1)
    elif objective == "log_loss":
        loss = -xlogy(sums, means).sum()
    else:
        loss = (sums @ costs).min(axis=1).sum()

    held_out = None
    if held:
        known, known_weights = truth(model, held)
        if costs is None:
            held_out = of_values(known, means[new] + origin, known_weights)
        else:
            held_out = of_classes(known, (sums @ costs).argmin(1)[new], means[new], known_weights)
    return Baseline(float(loss), len(means), remark, held_out)


def _is_nominal(column: Column) -> bool:
    return column.kind == "category" and not column.ordered


def _as_numbers(schema: Schema, X: Any) -> tuple[NDArray[np.float32], str]:
    rows = read_rows(schema, X, range(len(schema.columns)))
    sizes = [len(each.levels) for each in schema.columns if _is_nominal(each)]
    most = max(sizes, default=0)
    while most > 1 and rows.n_rows * sum(min(size, most) for size in sizes) > _MAX_CELLS:
        most //= 2
    columns = []
    for number, column in enumerate(schema.columns):
        values = rows.values[number]
        if _is_nominal(column):
            counts = np.bincount(values[values >= 0].astype(np.intp))
            columns += [values == code for code in np.argsort(-counts, kind="stable")[:most]]
            columns.append(is_missing(values))
        elif column.kind in ("datetime", "time"):
            ranks = np.unique(values, return_inverse=True)[1]
            columns.append(np.where(is_missing(values), np.nan, ranks))
        else:
            columns.append(values.astype(np.float64).clip(-_LARGEST, _LARGEST))
    remark = "text one-hot encoded" if sizes else ""
    if most < max(sizes, default=0):
        remark += f", the {most} commonest values of each column"
    return np.array(columns, np.float32).T, remark
