"""`class_weight` and `cost_matrix`, as arrays in the order of the classes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.labels import Labels
from gpuodt.data.table import is_pandas
from gpuodt.estimators.fitting.inputs import LARGEST, check_values, read_reals
from gpuodt.tree.labels import plain_label


def class_totals(labels: Labels, weights: NDArray[np.float64] | None) -> NDArray[np.float64]:
    return np.bincount(labels.numbers, weights, len(labels.classes)).astype(np.float64)


def equal_shares(totals: NDArray[np.float64]) -> NDArray[np.float64]:
    """Factors by class, under which those that have any weight share a total of 1 equally."""
    factors = np.zeros(len(totals))
    return np.divide(1, np.count_nonzero(totals) * totals, out=factors, where=totals > 0)


def read_class_weight(
    class_weight: Any, labels: Labels, weights: NDArray[np.float64] | None
) -> NDArray[np.float64]:
    """The factor on the weights of each class."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = class_totals(labels, weights)
        return equal_shares(totals) * totals.sum()
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            "The 'class_weight' parameter must be 'balanced', a dict from classes to weights, or "
            f"None. Got {class_weight!r} instead."
        )
    given, classes = _by_label(class_weight), _plain(labels.classes)
    for label, weight in given.items():
        if not (
            isinstance(weight, int | float | np.integer | np.floating) and 0 <= weight < LARGEST
        ):
            raise ValueError(
                f"class_weight gives {weight!r} for class {label!r}. A weight must be a finite "
                "number, and not negative or NaN."
            )
    # As in scikit-learn, a class that y lacks is let pass only if every class of y is named.
    unknown = [label for label in given if label not in classes]
    if unknown and not all(label in given for label in classes):
        raise ValueError(
            f"class_weight names {unknown[0]!r}, which is not a class of y. The classes are "
            f"{classes!r:.200}."
        )
    return np.array([given.get(label, 1) for label in classes], np.float64)


def read_cost_matrix(cost_matrix: Any, classes: NDArray[Any]) -> NDArray[np.float64]:
    """[true, predicted]. Nested dicts and a data frame with named columns go by label."""
    if is_pandas(cost_matrix, "DataFrame") and not is_pandas(cost_matrix.columns, "RangeIndex"):
        cost_matrix = {label: row.to_dict() for label, row in cost_matrix.iterrows()}
    if isinstance(cost_matrix, Mapping):
        rows, labels = _by_label(cost_matrix), _plain(classes)
        cost_matrix = [_row(rows, true, labels) for true in labels]
    costs = read_reals(cost_matrix, "cost_matrix")
    if costs.shape != (len(classes),) * 2:
        raise ValueError(
            f"cost_matrix has shape {costs.shape}, but y has {len(classes)} classes. Pass a row "
            "for each true class and a column for each predicted one, both in sorted order."
        )
    check_values(costs, "cost_matrix", signed=False)
    return costs


def _row(rows: dict[Any, Any], true: Any, classes: list[Any]) -> list[Any]:
    if not isinstance(rows.get(true), Mapping):
        raise ValueError(f"cost_matrix has no row of costs by label for the true class {true!r}.")
    costs = {true: 0} | _by_label(rows[true])
    for predicted in classes:
        if predicted not in costs:
            raise ValueError(
                f"cost_matrix lacks the cost of predicting {predicted!r} for {true!r}."
            )
    return [costs[predicted] for predicted in classes]


def _plain(classes: NDArray[Any]) -> list[Any]:
    return [plain_label(label) for label in classes]


def _by_label(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
    return {plain_label(label): value for label, value in mapping.items()}
