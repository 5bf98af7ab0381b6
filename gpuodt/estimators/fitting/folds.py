"""A classifier's training data, cut into folds and scored on what is held out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.labels import read_labels
from gpuodt.data.table import take_rows
from gpuodt.errors import InfeasibleError, NoTreeFoundError
from gpuodt.estimators.classifier import OptimalTreeClassifier
from gpuodt.estimators.fitting.inputs import read_weights
from gpuodt.estimators.fitting.training import NoTree, open_rows
from gpuodt.estimators.frontier import status_of
from gpuodt.estimators.tasks.classification import metric_of, weigh
from gpuodt.estimators.tasks.costs import read_class_weight, read_cost_matrix
from gpuodt.estimators.tasks.own import Own, on_rows
from gpuodt.objectives import Metric, RowFunction

Rows = NDArray[np.intp]


class Trial(NamedTuple):
    """The best tree of one fold, depth and size."""

    score: float  # on the held-out rows; minus infinity if no tree met the constraints
    status: str
    gap: float

    @classmethod
    def without_tree(cls, why: NoTree) -> Trial:
        return cls(-np.inf, status_of(why), 0.0 if why is NoTree.INFEASIBLE else np.inf)


class Folds:
    def __init__(
        self, model: OptimalTreeClassifier, X: Any, y: Any, sample_weight: Any, scoring: Any
    ) -> None:
        from sklearn.metrics import check_scoring

        if isinstance(scoring, list | tuple | set | dict):
            raise ValueError("The 'scoring' parameter must be one scorer, not a collection.")
        self._scorer: Callable[..., float] = (
            _objective_score if scoring is None else check_scoring(model, scoring)
        )
        self.X, table = open_rows(X)
        self._labels = labels = read_labels(y, table.shape[0])
        self._y = labels.classes[labels.numbers]
        self._weights = read_weights(sample_weight, table.shape[0])
        # A fold may lack a class, so the parameters that go by class are spelt out by label.
        self._by_label: dict[str, Any] = {}
        if not isinstance(model.class_weight, str | None):
            factors = read_class_weight(model.class_weight, labels, None)
            self._by_label["class_weight"] = dict(zip(labels.classes, factors, strict=True))
        if model.cost_matrix is not None:
            costs = read_cost_matrix(model.cost_matrix, labels.classes)
            rows = (dict(zip(labels.classes, row, strict=True)) for row in costs)
            self._by_label["cost_matrix"] = dict(zip(labels.classes, rows, strict=True))

    def split(self, cv: Any, groups: Any) -> list[tuple[Rows, Rows]]:
        """Training and held-out rows, without those of weight zero."""
        from sklearn.model_selection import check_cv

        labels = self._labels.numbers
        rows = kept = np.arange(len(labels))
        if self._weights is not None:
            kept = np.flatnonzero(self._weights)
        cv = 5 if cv is None else cv
        if isinstance(cv, int | np.integer) and cv >= 2:
            # These folds are this estimator's own, so rows of no weight need not shape them.
            rows, labels, groups = kept, labels[kept], None
            cv = min(cv, int(np.bincount(labels).max()))
            if cv < 2:
                raise ValueError(
                    f"Cross-validation needs a class with two rows, and with n_samples="
                    f"{len(labels)} there is none. Use OptimalTreeClassifier."
                )
        splits = check_cv(cv, labels, classifier=True).split(labels[:, None], labels, groups)
        folds = [(self._weighty(rows[train]), self._weighty(rows[test])) for train, test in splits]
        if not folds:
            raise ValueError("The 'cv' parameter gave no folds. Is it an iterator that is used up?")
        if not (folds := [(train, test) for train, test in folds if len(train) and len(test)]):
            raise ValueError("No fold of 'cv' has weight in both its training and held-out rows.")
        return folds

    def _weighty(self, rows: Rows) -> Rows:
        return rows if self._weights is None else rows[self._weights[rows] > 0]

    def try_sizes(self, model: OptimalTreeClassifier, train: Rows, test: Rows) -> list[Trial]:
        """The trees with at most 1, 2, ... leaves. Changes `model`."""
        model.set_params(**self._by_label)
        objective = model.objective
        if callable(objective) and not isinstance(objective, type):
            objective = RowFunction(objective)
        if isinstance(objective, Own):
            model.set_params(objective=on_rows(objective, train, len(self._y)))
        rows = take_rows(self.X, train), self._y[train]
        try:
            sizes = model._sizes(*rows, self._of(train).get("sample_weight"))
        except InfeasibleError:
            sizes = [NoTree.INFEASIBLE]
        except NoTreeFoundError:
            sizes = [NoTree.NOT_FOUND]
        held_out, weights = (take_rows(self.X, test), self._y[test]), self._of(test)
        return [
            Trial.without_tree(m)
            if isinstance(m, NoTree)
            else Trial(self._scorer(m, *held_out, **weights), m.result_.status, m.result_.gap)
            for m in sizes
        ]

    def _of(self, rows: Rows) -> dict[str, Any]:
        return {} if self._weights is None else {"sample_weight": self._weights[rows]}


def _objective_score(
    model: OptimalTreeClassifier, X: Any, y: Any, sample_weight: Any = None
) -> float:
    """The model's metric, accuracy or negated mean cost, under the weights it is fitted with."""
    labels = read_labels(y, len(y))
    factors = model.class_weight
    if isinstance(factors, dict) and not any(factors[label] for label in labels.classes):
        return np.nan
    weights = weigh(model, labels, sample_weight).weights
    if metric := metric_of(model.objective):
        return _metric_score(metric, model, X, y, weights)
    if model.cost_matrix is None:
        return model.score(X, y, weights)
    predicted = model.tree_.by_class.chosen.take(model.apply(X))
    costs = [[model.cost_matrix[true][each] for each in model.classes_] for true in labels.classes]
    return -float(np.average(np.array(costs)[labels.numbers, predicted], weights=weights))


def _metric_score(
    metric: Metric, model: OptimalTreeClassifier, X: Any, y: Any, weights: Any
) -> float:
    positive = model.classes_[-1] if metric.positive is None else metric.positive
    cells = 2 * (y != positive) + (model.predict(X) != positive)
    tp, fn, fp, tn = np.bincount(cells, weights, 4).astype(np.float64)[:, None]
    with np.errstate(all="ignore"):
        return float(metric._function(tp, fp, fn, tn)[0])
