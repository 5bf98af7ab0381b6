"""`min_weight_fraction_leaf`, for classifiers."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuodt.estimators.fitting.parameters import _is_real, _wrong
from gpuodt.estimators.tasks.classification import ClassTask
from gpuodt.objectives.min_weight import with_min_weight


def read_min_weight(model: Any) -> float:
    fraction = model.min_weight_fraction_leaf
    if not (_is_real(fraction) and 0 <= fraction <= 0.5):
        raise _wrong("min_weight_fraction_leaf", fraction, "a number from 0 to 0.5")
    return float(fraction)


def impose_min_weight(task: ClassTask, fraction: float) -> None:
    """Replace the task's objective by one that forbids lighter leaves."""
    if not fraction:
        return
    weights = task.weights_of(np.arange(len(task.numbers)))
    matrix = 1 - np.eye(len(task.classes)) if task.costs is None else task.costs
    costs = matrix[task.numbers] * weights[:, None]
    task.objective = with_min_weight(costs, weights, fraction, task.objective.guide)
