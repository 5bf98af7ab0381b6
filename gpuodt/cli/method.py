"""Which estimator `gpuodt fit` runs, and which options each one takes."""

from __future__ import annotations

import inspect
import warnings
from typing import Any

# Every method but the optimal search learns classes.
METHODS = {
    "greedy": "GreedyTreeClassifier",
    "column-generation": "ColumnGenerationTreeClassifier",
    "cp": "CPTreeClassifier",
    "forest": "OptimalForestClassifier",
}

# The options that have another name than the parameter that they set.
RENAMED = {
    "depth": "max_depth",
    "min_leaf": "min_samples_leaf",
    "max_leaves": "max_leaf_nodes",
    "jobs": "n_jobs",
    "scheduler": "client",
    "seed": "random_state",
    "search": "use_search",
    "boosting": "method",
    "max_trees": "max_estimators",
    "weights": "sample_weight",
    "fair": "constraints",
    "monotone": "monotonic_cst",
}


def takes(estimator: Any, option: str) -> bool:
    calls = estimator, estimator.fit
    name = RENAMED.get(option, option)
    return any(name in inspect.signature(call).parameters for call in calls)


def fit_model(model: Any, *data: Any, **more: Any) -> bool:
    """Whether Ctrl-C ended the search, and left a tree."""
    from sklearn.exceptions import ConvergenceWarning

    # The report tells of a missing proof. `plain_messages` takes this filter away again.
    warnings.simplefilter("ignore", ConvergenceWarning)
    try:
        model.fit(*data, **more)
    except KeyboardInterrupt:
        if not hasattr(model, "result_"):
            raise
        return True
    return False


def is_forest(model: Any) -> bool:
    return hasattr(model, "estimators_")


def trees_of(model: Any) -> list[Any]:
    """A fitted model's trees, which share one schema."""
    return [each.tree_ for each in (model.estimators_ if is_forest(model) else [model])]
