"""Scores on held-out rows.

A grid holds many trees, and many shrinkages of each. So the commonest scores are computed here from
the leaves that the rows reach, which the shrinkage does not change.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.labels import Labels, read_labels
from gpuodt.estimators.many.requests import Rows
from gpuodt.estimators.tasks.classification import metric_of, weigh
from gpuodt.estimators.tuning.folds import Folds
from gpuodt.tree.labels import plain_label

Reals = NDArray[np.float64]

# Scorers that need to know the positive class: their function, and what it reads.
_OF_POSITIVE = {
    "average_precision": ("average_precision_score", "predict_proba"),
    "neg_brier_score": ("brier_score_loss", "predict_proba"),
    **{name: (f"{name}_score", "predict") for name in ("f1", "precision", "recall", "jaccard")},
}


class HeldOut:
    """The rows that one fold leaves out."""

    def __init__(self, folds: Folds, rows: Rows) -> None:
        self.X, self.y, self.weights = folds.take(rows)
        self._routed: tuple[Any, NDArray[np.intp]] | None = None

    @cached_property
    def labels(self) -> Labels:
        return read_labels(self.y, len(self.y))

    def leaves(self, model: Any) -> NDArray[np.intp]:
        if self._routed is None or self._routed[0] is not model:
            self._routed = model, model.apply(self.X)
        return self._routed[1]

    def shares(self, model: Any) -> Reals:
        """[nodes, held-out classes]: the model's probabilities, 0 for a class that it never saw."""
        known = {plain_label(label): at for at, label in enumerate(model.classes_)}
        shares = model.tree_.by_class.probabilities
        columns = [known.get(plain_label(label), -1) for label in self.labels.classes]
        return np.append(shares, np.zeros((len(shares), 1)), axis=1)[:, columns]


Scorer = Callable[[Any, HeldOut], float]


def read_scoring(model: Any, scoring: Any, labels: Labels | None) -> Scorer:
    if isinstance(scoring, list | tuple | set | dict):
        raise ValueError("The 'scoring' parameter must be one scorer, not a collection.")
    is_classifier = labels is not None
    if scoring is None:
        return _class_objective if is_classifier else _value_objective
    if isinstance(scoring, str) and (own := _BY_LEAVES.get((scoring, is_classifier))):
        return own
    from sklearn import metrics

    scorer, classes = (
        metrics.check_scoring(model, scoring),
        labels.classes.tolist() if labels else [],
    )
    if (
        isinstance(scoring, str)
        and scoring in _OF_POSITIVE
        and len(classes) == 2
        and 1 not in classes
    ):
        # scikit-learn's own takes the label 1 for the positive class.
        function, method = _OF_POSITIVE[scoring]
        scorer = metrics.make_scorer(
            getattr(metrics, function),
            response_method=method,
            greater_is_better=not scoring.startswith("neg_"),
            pos_label=classes[-1],
        )

    def score(model: Any, held: HeldOut) -> float:
        weights = {} if held.weights is None else {"sample_weight": held.weights}
        return scorer(model, held.X, held.y, **weights)

    return score


def objective_for(scoring: Any) -> str:
    """What a classifier should minimise to do well by a scorer."""
    from sklearn.metrics import get_scorer, get_scorer_names

    if isinstance(scoring, str) and scoring in get_scorer_names():
        scoring = get_scorer(scoring)
    # scikit-learn has no public way to ask this. A plain function says nothing of what it reads.
    methods = getattr(scoring, "_response_method", "predict")
    if (methods if isinstance(methods, str) else methods[0]) == "predict":
        return "error"
    name = getattr(getattr(scoring, "_score_func", None), "__name__", "")
    # The log loss gives more of a tree's splits to rows of low risk, which ranks gain from.
    return "brier" if "brier" in name else "log_loss"


def _accuracy(model: Any, held: HeldOut) -> float:
    return float(model.score(held.X, held.y, held.weights))


def _area_under_roc(model: Any, held: HeldOut) -> float:
    """With more than two classes, the mean for each held-out class against the rest."""
    if (n_classes := len(held.labels.classes)) < 2:
        return np.nan
    reached, leaves = np.unique(held.leaves(model), return_inverse=True)
    cells = leaves * n_classes + held.labels.numbers
    own = np.bincount(cells, held.weights, len(reached) * n_classes).reshape(-1, n_classes)
    others, shares, areas = own.sum(axis=1)[:, None] - own, held.shares(model)[reached], []
    for label in [1] if n_classes == 2 == len(model.classes_) else range(n_classes):
        order = shares[:, label].argsort()
        ranked, below = shares[order, label], np.append(0, others[order, label].cumsum())
        beaten = below[ranked.searchsorted(ranked)] + below[ranked.searchsorted(ranked, "right")]
        areas.append(own[order, label] @ beaten / (2 * own[:, label].sum() * below[-1]))
    return float(np.mean(areas))


def _mean_error(model: Any, held: HeldOut, power: int = 2) -> float:
    """Negated, and averaged over the outputs."""
    errors = np.abs(model.tree_.predictions.take(held.leaves(model), axis=0) - held.y) ** power
    return -float(np.average(errors, axis=0, weights=held.weights).mean())


_BY_LEAVES: dict[tuple[str, bool], Scorer] = {
    ("accuracy", True): _accuracy,
    ("roc_auc", True): _area_under_roc,
    ("roc_auc_ovr", True): _area_under_roc,
    ("neg_mean_squared_error", False): _mean_error,
}


def _value_objective(model: Any, held: HeldOut) -> float:
    if not isinstance(model.objective, str):
        return _accuracy(model, held)
    return _mean_error(model, held, 1 if model.objective == "absolute_error" else 2)


def _class_objective(model: Any, held: HeldOut) -> float:
    """The model's metric, accuracy or negated mean cost, under the weights it is fitted with."""
    labels, factors = held.labels, model.class_weight
    if isinstance(factors, dict) and not any(factors[label] for label in labels.classes):
        return np.nan
    weights = weigh(model, labels, held.weights).weights
    if metric := metric_of(model.objective):
        positive = model.classes_[-1] if metric.positive is None else metric.positive
        cells = 2 * (held.y != positive) + (model.predict(held.X) != positive)
        tp, fn, fp, tn = np.bincount(cells, weights, 4).astype(np.float64)[:, None]
        with np.errstate(all="ignore"):
            return float(metric._function(tp, fp, fn, tn)[0])
    if isinstance(model.objective, str) and model.objective in ("brier", "log_loss"):
        leaves = held.leaves(model)
        right = held.shares(model)[leaves, labels.numbers]
        losses = 1 - 2 * right + np.square(model.tree_.by_class.probabilities).sum(axis=1)[leaves]
        if model.objective == "log_loss":  # clipped as scikit-learn does
            losses = -np.log(np.maximum(right, np.finfo(np.float64).eps))
    elif model.cost_matrix is None:
        return float(model.score(held.X, held.y, weights))
    else:
        rows = (model.cost_matrix[true] for true in labels.classes)
        costs = np.array([[row[each] for each in model.classes_] for row in rows])
        losses = costs[labels.numbers, model.tree_.by_class.chosen.take(held.leaves(model))]
    return -float(np.average(losses, weights=weights))
