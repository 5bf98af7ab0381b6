"""scikit-learn's CART on the same rows, to show what the search gained."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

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


class Baseline(NamedTuple):
    loss: float  # in the units of the model's objective
    n_leaves: int
    remark: str  # how it was given the columns that it cannot read


def fit_cart(model: Any, data: Data) -> Baseline | None:
    """CART under the fitted model's limits on size, if it has the objective."""
    tree = trees_of(model)[0]
    absent = {"objective": "error" if tree.outcome.kind == "classes" else None} | _ABSENT
    model = SimpleNamespace(**absent | model.get_params(deep=False))
    objective, n_rows = model.objective, len(data.X)
    weights = read_weights(data.weights, n_rows)
    y: Any
    if objective == "squared_error":
        y, costs = np.asarray(data.y, np.float64).reshape(n_rows, -1), None
    elif objective in ("error", "balanced_accuracy"):
        (classes, y), weights, costs, _ = weigh(model, read_labels(data.y, n_rows), weights)
        costs = 1 - np.eye(len(classes)) if costs is None else costs
    else:
        return None
    X = data.X
    if weights is None:
        weights = np.ones(n_rows)
    else:
        X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
    if costs is None:
        y = y - np.median(y, axis=0)  # scikit-learn's sums of squares lose a large offset's digits

    leaves, remark = np.zeros(len(y), np.intp), ""
    if model.max_depth != 0 and model.max_leaf_nodes != 1:
        matrix, remark = _as_numbers(tree.schema, X)
        cart = (DecisionTreeRegressor if costs is None else DecisionTreeClassifier)(
            max_depth=model.max_depth,
            min_samples_leaf=model.min_samples_leaf,
            max_leaf_nodes=model.max_leaf_nodes,
            random_state=0,
        )
        worst_costs = weights if costs is None else weights * np.ptp(costs, axis=1)[y]
        cart.fit(matrix, y, worst_costs if worst_costs.any() else weights)
        leaves = np.unique(cart.apply(matrix), return_inverse=True)[1]
    return Baseline(_loss(leaves, y, weights, costs), int(leaves.max()) + 1, remark)


def _loss(
    leaves: NDArray[np.intp], y: NDArray[Any], weights: NDArray[np.float64], costs: Any
) -> float:
    """With each leaf's cheapest class, or without costs its mean."""
    if costs is None:
        sums = np.stack([np.bincount(leaves, weights * column) for column in y.T], axis=1)
        means = sums / np.bincount(leaves, weights)[:, None]
        return float(weights @ np.square(y - means[leaves]).sum(axis=1))
    counts = np.zeros((leaves.max() + 1, len(costs)))
    np.add.at(counts, (leaves, y), weights)
    return float((counts @ costs).min(axis=1).sum())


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
