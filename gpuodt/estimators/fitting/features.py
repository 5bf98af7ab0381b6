"""An estimator's parameters as features of the capability table.

The values have not been checked yet. One that is of no known kind is no feature, and is refused
where it is read.
"""

from __future__ import annotations

from collections.abc import Mapping, Sized
from numbers import Real
from typing import Any

from gpuodt import constraints as c
from gpuodt.objectives import Additive, Metric, RowFunction
from gpuodt.search.capabilities import Feature
from gpuodt.tree.outcomes import Actions, Risks

_NAMED = {
    "error": Feature.ERRORS,
    "balanced_accuracy": Feature.BALANCED,
    "brier": Feature.BRIER,
    "log_loss": Feature.LOG_LOSS,
    "f1": Feature.F1,
    "mcc": Feature.MCC,
    "squared_error": Feature.SQUARED_ERROR,
    "absolute_error": Feature.ABSOLUTE_ERROR,
}
_CONSTRAINTS = {
    c.Fairness: Feature.FAIRNESS,
    c.ColumnCosts: Feature.COLUMN_COSTS,
    c.LDiversity: Feature.L_DIVERSITY,
    c.Significance: Feature.SIGNIFICANCE,
    c.FixedRoot: Feature.FIXED_ROOT,
    c.Apart: Feature.APART,
    c.OnlyBelow: Feature.ONLY_BELOW,
    c.Predicate: Feature.PREDICATE,
}


def features_of(model: Any) -> list[Feature]:
    """Empty for the methods that are no optimal tree."""
    if not (hasattr(model, "constraints") and hasattr(model, "fit")):
        return []
    listed = model.constraints
    listed = listed if isinstance(listed, list | tuple | None) else [listed]
    fraction, expert = getattr(model, "min_weight_fraction_leaf", 0), getattr(model, "expert", None)
    used = [_objective(model)]
    if getattr(model, "class_weight", None) is not None:
        used.append(Feature.CLASS_WEIGHT)
    if getattr(model, "cost_matrix", None) is not None:
        used.append(Feature.COST_MATRIX)
    if isinstance(fraction, Real) and fraction != 0:
        used.append(Feature.MIN_WEIGHT)
    if isinstance(expert, Mapping) and any(name != "cache" for name in expert):
        used.append(Feature.EXPERT)
    for kind, feature in _CONSTRAINTS.items() if listed else ():
        used += [feature] * any(isinstance(each, kind) for each in listed or ())
    return used


def has_constraints(model: Any) -> bool:
    listed = model.constraints
    return listed is not None and not (isinstance(listed, Sized) and not len(listed))


def _objective(model: Any) -> Feature:
    if not hasattr(model, "objective"):
        by_outcome = {Actions: Feature.REWARDS, Risks: Feature.SURVIVAL}
        return by_outcome.get(model._outcome, Feature.SQUARED_ERROR)
    objective = model.objective
    if isinstance(objective, str):
        return _NAMED.get(objective, Feature.ERRORS)
    if isinstance(objective, Metric):
        return _NAMED[objective.score] if isinstance(objective.score, str) else Feature.METRIC
    if callable(objective) or isinstance(objective, Additive | RowFunction):
        return Feature.OWN
    return Feature.ERRORS
