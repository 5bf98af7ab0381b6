"""What `gpuodt fit` prints below the tree."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.cli.baseline import Baseline
from gpuodt.cli.method import is_forest, trees_of
from gpuodt.cli.training import Data
from gpuodt.data.labels import read_labels
from gpuodt.estimators.fitting.inputs import read_weights
from gpuodt.estimators.fitting.parameters import parse_penalty
from gpuodt.estimators.tasks.classification import weigh
from gpuodt.search.result import chosen_tests
from gpuodt.tree.outcomes.base import digits_for, rounded
from gpuodt.tree.wording import counted

_WIDTH = 100
_STOPPED = {
    "time_limit": "the time limit was reached",
    "interrupted": "the search was interrupted",
    "error": "the device or cluster failed",
    "heuristic": "the method ended without a proof",
    "imprecise": "the values span too wide a range for the arithmetic",
}
_ADVICE = {
    "time_limit": "Raise --time-limit, or lower --depth.",
    "imprecise": "Clip or drop the most extreme targets, weights or costs.",
}


class _Account(NamedTuple):
    """How well a tree suits its training rows."""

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


def _votes(model: Any, data: Data) -> _Account:
    outcome, n_rows = trees_of(model)[0].outcome, len(data.X)
    weighed = weigh(model, read_labels(data.y, n_rows), read_weights(data.weights, n_rows))
    wrong = model.predict(data.X) != np.asarray(data.y)
    errors = wrong.sum() if weighed.weights is None else weighed.weights[wrong].sum()
    share = partial(_share, outcome=outcome)
    return _Account("Errors", share(errors), "the value of the margins, negated", share)


def _classes(model: Any, leaves: NDArray[np.intp], data: Data) -> _Account:
    outcome = model.tree_.outcome
    errors = sum(map(outcome.errors, leaves))
    objective = getattr(model, "objective", "error")

    def share(errors: float) -> str:
        if objective == "balanced_accuracy":
            return f"{errors:.2%} of a class's training rows, on average"
        return _share(errors, outcome)

    if getattr(model, "cost_matrix", None) is not None:
        return _Account("Errors", share(errors), "the total cost", lambda x: f"cost {x:,.10g}")
    if not isinstance(objective, str):
        return _Account("Errors", share(errors), "your own")
    name = objective.upper() if objective in ("f1", "mcc") else objective.replace("_", " ")
    meaning = None if objective == "error" else f"1 - {name}"
    return _Account("Errors", share(errors), meaning, share)


def _values(model: Any, leaves: NDArray[np.intp], data: Data) -> _Account:
    outcome = model.tree_.outcome
    loss, total = outcome.losses[leaves].sum(), outcome.weights[0] * len(outcome.names)

    def rmse(loss: float) -> str:
        return f"RMSE {rounded(math.sqrt(loss / total), 6)} on {_rows(model)}"

    if outcome.measure == "squared_error":
        return _Account("Error", rmse(loss), "the sum of squared errors", rmse)
    if outcome.measure == "absolute_error":
        words = f"MAE {rounded(loss / total, 6)} on {_rows(model)}"
        return _Account("Error", words, "the sum of absolute errors")
    return _Account("Cost", f"{rounded(loss, 6)} on {_rows(model)}", "your own")


def _clusters(model: Any, leaves: NDArray[np.intp], data: Data) -> _Account:
    outcome = model.tree_.outcome
    within, whole = np.sqrt([outcome.losses[at].sum() / outcome.weights[0] for at in (leaves, 0)])
    words = f"RMS distance {rounded(within)} ({rounded(whole)} in one cluster) on {_rows(model)}"
    return _Account("Spread", words, "the sum of squared distances")


def _actions(model: Any, leaves: NDArray[np.intp], data: Data) -> _Account:
    outcome = model.tree_.outcome
    mean = np.average(outcome.earned[leaves], weights=outcome.weights[leaves])
    ours, single = (rounded(x, digits_for(outcome.earned)) for x in (mean, outcome.earned[0]))
    words = f"mean {ours} ({single} with the best single action) on {_rows(model)}"
    return _Account("Reward", words, "the total reward, negated")


def _risks(model: Any, leaves: NDArray[np.intp], data: Data) -> _Account:
    try:
        words = f"concordance {model.score(data.X, data.y, data.weights):.4f} on {_rows(model)}"
    except ValueError:
        words = f"no comparable pair in {_rows(model)}"
    return _Account("Ranking", words, "half the deviance")


_ACCOUNTS = {
    "classes": _classes,
    "values": _values,
    "clusters": _clusters,
    "actions": _actions,
    "risks": _risks,
}


def _rows(model: Any) -> str:
    return counted(model.tree_.rows[0], "training row")


def _status(model: Any) -> str:
    result = model.result_
    if result.optimal:
        tests = chosen_tests(result)
        return f"optimal over {tests} only, proven" if tests else "optimal, proven"
    words = (
        f"not proven: {_STOPPED.get(result.status, result.status)}; "
        f"lower bound {result.lower_bound:,.10g}, gap {result.gap:,.10g}"
    )
    advice = _ADVICE.get(result.status)
    if is_forest(model) and result.status == "heuristic":
        advice = "Raise --max-trees."
    return f"{words}. {advice}" if advice else words


def summary(model: Any, data: Data, cart: Baseline | None) -> str:
    trees, result = trees_of(model), model.result_
    tree, size = trees[0], counted(sum(each.n_leaves for each in trees), "leaf", "leaves")
    if is_forest(model):
        account, size = _votes(model, data), f"{size} in {counted(len(trees), 'tree')}"
    else:
        leaves = np.flatnonzero(tree.children[:, 0] < 0)
        account = _ACCOUNTS[tree.outcome.kind](model, leaves, data)
    depth = max(each.max_depth for each in trees)
    lines = {account.label: f"{account.words}, {size}, depth {depth}"}
    if cart and account.of_loss:
        remark = f"; {cart.remark}" if cart.remark else ""
        words = f"{account.of_loss(cart.loss)}, {counted(cart.n_leaves, 'leaf', 'leaves')}"
        lines["CART"] = f"{words} (scikit-learn, same limits{remark})"
    penalised = any(parse_penalty(getattr(model, "split_penalty", 0))) and tree.n_leaves > 1
    meanings = [account.objective, "with the split penalties" if penalised else None]
    if any(meanings):
        lines["Objective"] = ", ".join([f"{result.objective:,.10g}", *filter(None, meanings)])
    lines["Status"] = _status(model)
    lines["Scope"] = result.scope
    lines["Back end"] = f"{result.backend} ({result.kernels})"
    lines["Time"] = f"{result.seconds:.2f} s"
    return "\n".join(
        textwrap.fill(text, _WIDTH, initial_indent=f"{label + ':':<11}", subsequent_indent=" " * 11)
        for label, text in lines.items()
    )
