"""How well each kind of model suits its training rows, in words."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from gpuodt.cli.measures import brier_scale
from gpuodt.cli.method import is_forest, trees_of
from gpuodt.cli.training import Data
from gpuodt.data.labels import read_labels
from gpuodt.estimators.fitting.inputs import read_weights
from gpuodt.estimators.tasks.classification import weigh
from gpuodt.tree.outcomes.base import digits_for, rounded
from gpuodt.tree.wording import counted


class Account(NamedTuple):
    label: str
    words: str
    objective: str | None  # what is minimised, unless `words` have its very number
    of_loss: Callable[[float], str] | None = None  # the words for another tree's objective


def _share(errors: float, outcome: Any) -> str:
    what, total = (
        "in training weight" if outcome.is_weighted else "training rows",
        outcome.weights[0],
    )
    return f"{errors:,.10g} of {total:,.10g} {what} ({errors / total:.2%})"


def _votes(model: Any, data: Data) -> Account:
    outcome, n_rows = trees_of(model)[0].outcome, len(data.X)
    weighed = weigh(model, read_labels(data.y, n_rows), read_weights(data.weights, n_rows))
    wrong = model.predict(data.X) != np.asarray(data.y)
    errors = wrong.sum() if weighed.weights is None else weighed.weights[wrong].sum()
    share = partial(_share, outcome=outcome)
    return Account("Errors", share(errors), "the value of the margins, negated", share)


def _classes(model: Any, leaves: NDArray[np.intp], data: Data) -> Account:
    outcome = model.tree_.outcome
    errors = sum(map(outcome.errors, leaves))
    objective = getattr(model, "objective", "error")
    if objective in ("brier", "log_loss"):
        return _probabilities(model, leaves, objective)

    def share(errors: float) -> str:
        if objective == "balanced_accuracy":
            return f"{errors:.2%} of a class's training rows, on average"
        return _share(errors, outcome)

    words = share(errors)
    if outcome.class_rows is not None:
        real = sum(map(outcome.wrong_rows, leaves))
        words += f", which are {real:,} of {outcome.rows[0]:,} rows ({real / outcome.rows[0]:.2%})"
    if getattr(model, "cost_matrix", None) is not None:
        return Account("Errors", words, "the total cost", lambda x: f"cost {x:,.10g}")
    if not isinstance(objective, str):
        return Account("Errors", words, "your own")
    name = objective.upper() if objective in ("f1", "mcc") else objective.replace("_", " ")
    meaning = None if objective == "error" else f"1 - {name}"
    return Account("Errors", words, meaning, share)


def _probabilities(model: Any, leaves: NDArray[np.intp], objective: str) -> Account:
    outcome = model.tree_.outcome
    counts, chances = outcome.counts[leaves], outcome.probabilities[leaves]
    if objective == "brier":
        name, scale = "Brier score", brier_scale(len(outcome.classes))
        loss = (counts * (np.square(chances).sum(axis=1, keepdims=True) - 2 * chances + 1)).sum()
        meaning = "the squared errors of the probabilities, summed over rows and classes"
    else:
        name, scale, loss = "log loss", 1, -xlogy(counts, chances).sum()
        meaning = "the log loss, summed over the rows"

    def mean(loss: float) -> str:
        weighted = "weighted " * outcome.is_weighted
        return f"{weighted}{name} {rounded(scale * loss / outcome.weights[0])} on {_rows(model)}"

    return Account("Error", mean(loss), meaning, mean)


def _values(model: Any, leaves: NDArray[np.intp], data: Data) -> Account:
    outcome = model.tree_.outcome
    loss, total = outcome.losses[leaves].sum(), outcome.weights[0] * len(outcome.names)

    def rmse(loss: float) -> str:
        return f"RMSE {rounded(math.sqrt(loss / total), 6)} on {_rows(model)}"

    if outcome.measure == "squared_error":
        loss += outcome.weights[leaves] @ np.square(outcome.values - outcome.observed)[leaves].sum(
            1
        )
        return Account("Error", rmse(loss), "the sum of squared errors", rmse)
    rows = _rows(model) + " before shrinkage" * bool(model.shrinkage)
    if outcome.measure == "absolute_error":
        words = f"MAE {rounded(loss / total, 6)} on {rows}"
        return Account("Error", words, "the sum of absolute errors")
    return Account("Cost", f"{rounded(loss, 6)} on {rows}", "your own")


def _clusters(model: Any, leaves: NDArray[np.intp], data: Data) -> Account:
    outcome = model.tree_.outcome
    within, whole = np.sqrt([outcome.losses[at].sum() / outcome.weights[0] for at in (leaves, 0)])
    words = f"RMS distance {rounded(within)} ({rounded(whole)} in one cluster) on {_rows(model)}"
    return Account("Spread", words, "the sum of squared distances")


def _actions(model: Any, leaves: NDArray[np.intp], data: Data) -> Account:
    outcome = model.tree_.outcome
    mean = np.average(outcome.earned[leaves], weights=outcome.weights[leaves])
    ours, single = (rounded(x, digits_for(outcome.earned)) for x in (mean, outcome.earned[0]))
    words = f"mean {ours} ({single} with the best single action) on {_rows(model)}"
    return Account("Reward", words, "the total reward, negated")


def _risks(model: Any, leaves: NDArray[np.intp], data: Data) -> Account:
    try:
        words = f"concordance {model.score(data.X, data.y, data.weights):.4f} on {_rows(model)}"
    except ValueError:
        words = f"no comparable pair in {_rows(model)}"
    return Account("Ranking", words, "half the deviance")


_ACCOUNTS = {
    "classes": _classes,
    "values": _values,
    "clusters": _clusters,
    "actions": _actions,
    "risks": _risks,
}


def _rows(model: Any) -> str:
    return counted(model.tree_.rows[0], "training row")


def account_of(model: Any, data: Data) -> Account:
    if is_forest(model):
        return _votes(model, data)
    leaves = np.flatnonzero(model.tree_.children[:, 0] < 0)
    return _ACCOUNTS[model.tree_.outcome.kind](model, leaves, data)
