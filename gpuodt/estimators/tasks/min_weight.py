"""`min_weight_fraction_leaf`, for classifiers."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuodt.estimators.fitting.parameters import Reader
from gpuodt.estimators.tasks.classification import ClassTask
from gpuodt.objectives.impurity import Impurity
from gpuodt.objectives.min_weight import with_min_weight


def read_min_weight(model: Any) -> float:
    return Reader(model).number("min_weight_fraction_leaf", "a number from 0 to 0.5", 0, 0.5)


def impose_min_weight(task: ClassTask, fraction: float) -> None:
    """Replace the task's objective by one that forbids lighter leaves."""
    if not fraction:
        return
    weights = task.weights_of(np.arange(len(task.numbers)))
    if isinstance(objective := task.objective, Impurity):
        totals = np.eye(len(task.classes))[task.numbers] * weights[:, None]
        task.objective = with_min_weight(
            totals, weights, fraction, objective.guide, objective.of_totals
        )
        return
    matrix = 1 - np.eye(len(task.classes)) if task.costs is None else task.costs
    costs = matrix[task.numbers] * weights[:, None]
    task.objective = with_min_weight(costs, weights, fraction, task.objective.guide)
