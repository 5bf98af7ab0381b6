"""How good some predictions are, as plain values under scikit-learn's names where it has them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics

from gpuodt.cli.demands import Groups
from gpuodt.cli.method import is_forest, trees_of
from gpuodt.cli.training import Data
from gpuodt.estimators.fitting.exports import read_targets
from gpuodt.estimators.fitting.inputs import read_weights
from gpuodt.tree.outputs import position_of

Measures = dict[str, Any]
Reals = NDArray[np.float64]


def measure(model: Any, data: Data) -> Measures:
    outcome, n_rows = trees_of(model)[0].outcome, len(data.X)
    if outcome.kind == "actions":
        return {"rows": n_rows, "mean_reward": model.score(data.X, data.y, data.weights)}
    if outcome.kind == "risks":
        return {"rows": n_rows, "concordance": model.score(data.X, data.y, data.weights)}
    targets, weights = truth(model, data)
    if outcome.kind == "values":
        predicted = model.predict(data.X).reshape(targets.shape)
        return {"rows": n_rows} | of_values(targets, predicted, weights)
    chosen, chances = _answers(model, data)
    found = of_classes(targets, chosen, chances, weights)
    if is_forest(model):  # the shares of a vote rank rows, but are no probabilities
        del found["brier_score"], found["log_loss"]
    return {"rows": n_rows} | found


def truth(model: Any, data: Data) -> tuple[NDArray[Any], Reals]:
    """The targets as `read_targets` gives them, and a weight for each row."""
    weights = read_weights(data.weights, len(data.X))
    targets = read_targets(trees_of(model)[0].outcome, data.y, len(data.X))
    return targets, np.ones(len(targets)) if weights is None else weights


def _answers(model: Any, data: Data) -> tuple[NDArray[Any], Reals]:
    """Each row's predicted position in the classes, or -1 for no class; and its probabilities."""
    chances = model.predict_proba(data.X)
    if is_forest(model):
        return chances.argmax(axis=1), chances
    chosen = model.tree_.outcome.chosen[model.apply(data.X)]
    return np.where(chosen < chances.shape[1], chosen, -1), chances


def of_values(targets: Reals, predicted: Reals, weights: Reals) -> Measures:
    misses = targets - predicted
    found = {
        "rmse": float(np.sqrt(np.average(np.square(misses).mean(axis=1), weights=weights))),
        "mae": float(np.average(np.abs(misses).mean(axis=1), weights=weights)),
    }
    if np.ptp(targets[weights > 0], axis=0).all():
        found["r2"] = float(metrics.r2_score(targets, predicted, sample_weight=weights))
    return found


def of_classes(
    targets: NDArray[Any], chosen: NDArray[Any], chances: Reals, weights: Reals
) -> Measures:
    """A target of one past the classes is a class that the model does not know."""
    targets, chosen, chances, weights = (
        x[weights > 0] for x in (targets, chosen, chances, weights)
    )
    width = chances.shape[1]
    totals = np.bincount(targets, weights, width + 1)
    right = np.bincount(targets, weights * (chosen == targets), width + 1)
    present = np.flatnonzero(totals)
    found = {
        "accuracy": right.sum() / totals.sum(),
        "commonest_class_share": totals.max() / totals.sum(),
        "balanced_accuracy": (right[present] / totals[present]).mean(),
    }
    if len(present) > 1:
        areas = [
            metrics.roc_auc_score(targets == at, chances[:, at], sample_weight=weights)
            for at in present[present < width]
        ]
        found["roc_auc"] = np.mean(areas)
    own = np.where(targets < width, chances[np.arange(len(targets)), targets % width], 0)
    squares = np.square(chances).sum(axis=1) - 2 * own + 1
    found["brier_score"] = np.average(squares, weights=weights) * brier_scale(width)
    with np.errstate(divide="ignore"):
        found["log_loss"] = np.average(-np.log(own), weights=weights)
    return {name: float(value) + 0.0 for name, value in found.items()}


def brier_scale(n_classes: int) -> float:
    """By custom, the score of two classes counts one of them, and the objective counts both."""
    return 0.5 if n_classes == 2 else 1.0


def disparities(
    model: Any, data: Data, groups: Sequence[Groups], label: Any, fairness: str
) -> list[Measures]:
    """As in the constraints, rows count whatever their weights."""
    if not groups:
        return []
    at = len(model.classes_) - 1 if label is None else position_of(label, model.classes_, "classes")
    (targets, weights), (chosen, chances) = truth(model, data), _answers(model, data)
    counted = (weights > 0) & ((targets == at) | (fairness == "parity"))
    found = []
    for column, first, names in groups:
        values = data.X[column] if data.groups is None else data.groups[column]
        is_first = values.isin([first]).to_numpy(np.bool_)
        parts = [counted & is_first, counted & ~is_first & values.notna().to_numpy()]
        rates, means = (
            [float(each[part].mean()) if part.any() else np.nan for part in parts]
            for each in (chosen == at, chances[:, at])
        )
        found.append(
            {"column": column, "groups": names, "fairness": fairness}
            | {"label": str(model.classes_[at]), "rates": rates, "mean_probabilities": means}
            | {"disparity": abs(rates[0] - rates[1])}
        )
    return found
