"""What the estimators share: their place in scikit-learn, and how a tree becomes their state."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin

from gpuodt.backends import compiling
from gpuodt.data.labels import read_labels
from gpuodt.data.schema import Schema
from gpuodt.estimators.fitting.fitted import FittedTreeMixin
from gpuodt.estimators.fitting.inputs import read_weights
from gpuodt.search.result import Result
from gpuodt.tree import Tree
from gpuodt.tree.outcomes import Classes, Outcome


class TableEstimator(BaseEstimator):
    """An estimator that takes any table, and knows the columns that it was fitted on."""

    # Tests put a fake clock on the instance.
    _clock: Callable[[], float] = staticmethod(compiling.clock)

    def _adopt_columns(self, schema: Schema) -> None:
        self.n_features_in_ = len(schema.columns)
        if schema.named:
            self.feature_names_in_ = np.array(schema.names, object)
        else:
            self.__dict__.pop("feature_names_in_", None)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags


class TreeEstimator(FittedTreeMixin, TableEstimator):
    _outcome: ClassVar[type] = Outcome  # what the tree of a model file must hold

    def _adopt(self, tree: Tree, result: Result) -> None:
        """Replace the fitted state. Nothing here can fail, so a failed refit loses nothing."""
        self.tree_, self.result_ = tree, result
        self._adopt_columns(tree.schema)

    def _finish(self, tree: Tree, result: Result) -> None:
        """Keep what a method found, and only then pass on a Ctrl-C that it caught."""
        self._adopt(tree, result)
        if result.status == "interrupted":
            raise KeyboardInterrupt


class TreeClassifier(ClassifierMixin, TreeEstimator):
    _outcome = Classes

    def _adopt(self, tree: Tree, result: Result) -> None:
        super()._adopt(tree, result)
        self.classes_ = tree.classes

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """The class shares of the training weight in each row's leaf, in the order of `classes_`.

        Under costs, or an objective other than errors, `predict` need not give the greatest.
        """
        return self._fitted_tree().shares.take(self.apply(X), axis=0)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are predicted correctly, for labels of any type that fit takes."""
        outcome = self._fitted_tree().by_class
        return accuracy(outcome, outcome.chosen.take(self.apply(X)), y, sample_weight, "tree")


def accuracy(
    outcome: Classes, predicted: NDArray[Any], y: Any, sample_weight: Any, subject: str
) -> float:
    """The weighted share of `y` that equals `predicted`, which numbers the outcome's classes."""
    classes, numbers = read_labels(y, len(predicted))
    known = {label: number for number, label in enumerate(outcome.labels)}
    actual = np.array([known.get(label, -1) for label in classes])
    given, fitted = classes[:1].tolist()[0], outcome.classes[:1].tolist()[0]
    if actual.max() < 0 and isinstance(given, str) != isinstance(fitted, str):
        raise ValueError(
            f"y holds labels such as {given!r}, but the {subject} predicts labels such as "
            f"{fitted!r}. Give y the type that it had in fit."
        )
    weights = read_weights(sample_weight, len(predicted))
    return float(np.average(predicted == actual[numbers], weights=weights))
