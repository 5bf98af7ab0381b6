"""The training data, cut into folds."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from gpuodt.data.labels import Labels, read_labels
from gpuodt.data.table import take_rows
from gpuodt.estimators.fitting.inputs import read_columns, read_weights
from gpuodt.estimators.fitting.training import open_rows
from gpuodt.estimators.many.requests import Rows, restrict
from gpuodt.estimators.tasks.costs import read_class_weight, read_cost_matrix


class Folds:
    """`splits` are the training and the held-out rows of each, without those of weight zero."""

    def __init__(
        self, model: Any, X: Any, y: Any, sample_weight: Any, cv: Any, groups: Any
    ) -> None:
        self.X, self.table = open_rows(X)
        n_rows = self.table.shape[0]
        self.labels: Labels | None = None
        self._by_label: dict[str, Any] = {}
        if is_classifier(model):
            self.labels = labels = read_labels(y, n_rows)
            self.y, self._by_label = labels.classes[labels.numbers], _by_label(model, labels)
        else:
            self.y = read_columns(y, n_rows, "y")
            self.y = self.y[:, 0] if self.y.shape[1] == 1 else self.y
        self.weights = read_weights(sample_weight, n_rows)
        self.splits = self._split(cv, groups)

    def take(self, rows: Rows) -> tuple[Any, Any, Any]:
        """As the arguments of `fit`."""
        return take_rows(self.X, rows), self.y[rows], self.weights_of(rows)

    def weights_of(self, rows: Rows) -> Any:
        return None if self.weights is None else self.weights[rows]

    def adapt(self, model: Any, train: Rows) -> None:
        """Change the parameters that speak of the whole table's rows or classes."""
        vars(model).update(self._by_label)
        restrict(model, train, len(self.y))

    def _split(self, cv: Any, groups: Any) -> list[tuple[Rows, Rows]]:
        from sklearn.model_selection import KFold, StratifiedKFold, check_cv

        rows = np.arange(len(self.y))
        target = self.y if self.labels is None else self.labels.numbers
        cv = 5 if cv is None else cv
        if isinstance(cv, int | np.integer) and cv >= 2:
            # These folds are this estimator's own, so rows of no weight need not shape them.
            rows = self._weighty(rows)
            target, groups = target[rows], None
            cv = min(cv, len(rows) if self.labels is None else int(np.bincount(target).max()))
            if cv < 2:
                needed = "two rows" if self.labels is None else "a class with two rows"
                raise ValueError(
                    f"Cross-validation needs {needed}, which n_samples={len(rows)} does not give. "
                    "Use the estimator without CV."
                )
            cv = (KFold if self.labels is None else StratifiedKFold)(cv)
        splitter = check_cv(cv, target, classifier=self.labels is not None)
        splits = splitter.split(rows[:, None], target, groups)
        folds = [(self._weighty(rows[train]), self._weighty(rows[test])) for train, test in splits]
        if not folds:
            raise ValueError("The 'cv' parameter gave no folds. Is it an iterator that is used up?")
        if not (folds := [(train, test) for train, test in folds if len(train) and len(test)]):
            raise ValueError("No fold of 'cv' has weight in both its training and held-out rows.")
        return folds

    def _weighty(self, rows: Rows) -> Rows:
        return rows if self.weights is None else rows[self.weights[rows] > 0]


def _by_label(model: Any, labels: Labels) -> dict[str, Any]:
    """A fold may lack a class, so the parameters that go by class are spelt out by label."""
    spelt: dict[str, Any] = {}
    if not isinstance(model.class_weight, str | None):
        factors = read_class_weight(model.class_weight, labels, None)
        spelt["class_weight"] = dict(zip(labels.classes, factors, strict=True))
    if model.cost_matrix is not None:
        costs = read_cost_matrix(model.cost_matrix, labels.classes)
        rows = (dict(zip(labels.classes, row, strict=True)) for row in costs)
        spelt["cost_matrix"] = dict(zip(labels.classes, rows, strict=True))
    return spelt
