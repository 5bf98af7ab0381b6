"""The estimators by name, for the package's own namespace and for model files."""

from importlib import import_module
from typing import Any

MODULES = {
    "CPTreeClassifier": "cp",
    "ColumnGenerationTreeClassifier": "column_generation",
    "ConstrainedTreeClustering": "constrained_clustering",
    "GreedyTreeClassifier": "greedy",
    "OptimalForestClassifier": "forest",
    "OptimalPolicyTree": "policy",
    "OptimalSurvivalTree": "survival",
    "OptimalTreeClassifier": "classifier",
    "OptimalTreeClassifierCV": "cv",
    "OptimalTreeClustering": "clustering",
    "OptimalTreeRegressor": "regressor",
    "OptimalTreeRegressorCV": "cv",
}


def estimator_class(name: str) -> Any:
    """Imported at first use: scikit-learn takes seconds, and `gpuodt --help` needs none of it."""
    return getattr(import_module(f"gpuodt.estimators.{MODULES[name]}"), name)
