"""`min_weight_fraction_leaf`, for classifiers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gpuodt.estimators.fitting.parameters import Settings, _is_real, _wrong
from gpuodt.objectives.classes import Misclassification
from gpuodt.objectives.min_weight import with_min_weight

if TYPE_CHECKING:
    from gpuodt.estimators.tasks.classification import ClassTask

NAME = "min_weight_fraction_leaf"


def read_least_weight(model: Any, settings: Settings) -> float:
    fraction = model.min_weight_fraction_leaf
    if not (_is_real(fraction) and 0 <= fraction <= 0.5):
        raise _wrong(NAME, fraction, "a number from 0 to 0.5")
    if fraction and (settings.options.backend == "cuda" or settings.options.checkpoint):
        raise ValueError(
            f'{NAME} works with neither backend="cuda" nor a checkpoint. Use min_samples_leaf, '
            "which counts rows, or leave those out."
        )
    return float(fraction)


def impose_least_weight(task: ClassTask, fraction: float) -> None:
    """Replace the task's objective by one that forbids lighter leaves."""
    if not fraction:
        return
    if type(task.objective) is not Misclassification:
        raise ValueError(f'{NAME} needs objective="error" or "balanced_accuracy".')
    weights = task.weights_of(np.arange(len(task.numbers)))
    matrix = 1 - np.eye(len(task.classes)) if task.costs is None else task.costs
    costs = matrix[task.numbers] * weights[:, None]
    task.objective = with_min_weight(costs, weights, fraction, task.objective.guide)
