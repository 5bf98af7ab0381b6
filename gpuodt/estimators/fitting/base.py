"""What the estimators share: their place in scikit-learn, their columns and their model file."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from gpuodt.backends import compiling
from gpuodt.data.labels import read_labels
from gpuodt.data.schema import Schema
from gpuodt.estimators import persistence
from gpuodt.estimators.fitting.inputs import read_weights
from gpuodt.tree.outcomes import Classes


class TableEstimator(BaseEstimator):
    """An estimator that takes any table, and knows the columns that it was fitted on."""

    # Tests put a fake clock on the instance.
    _clock: Callable[[], float] = staticmethod(compiling.clock)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, for `gpuodt.load`. A failure leaves an existing file intact."""
        check_is_fitted(self, "result_")
        persistence.save(self, path)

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
