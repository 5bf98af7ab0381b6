"""Provably optimal decision trees."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpuodt._version import __version__
from gpuodt.errors import InfeasibleError, NoTreeFoundError
from gpuodt.estimators import registry as _registry

if TYPE_CHECKING:
    from gpuodt.estimators.classifier import OptimalTreeClassifier
    from gpuodt.estimators.clustering import OptimalTreeClustering
    from gpuodt.estimators.column_generation import ColumnGenerationTreeClassifier
    from gpuodt.estimators.constrained_clustering import ConstrainedTreeClustering
    from gpuodt.estimators.cp import CPTreeClassifier
    from gpuodt.estimators.cv import OptimalTreeClassifierCV, OptimalTreeRegressorCV
    from gpuodt.estimators.forest import OptimalForestClassifier
    from gpuodt.estimators.greedy import GreedyTreeClassifier
    from gpuodt.estimators.many.fitting import fit_many
    from gpuodt.estimators.persistence import load
    from gpuodt.estimators.policy import OptimalPolicyTree
    from gpuodt.estimators.regressor import OptimalTreeRegressor
    from gpuodt.estimators.survival import OptimalSurvivalTree

__all__ = [
    "CPTreeClassifier",
    "ColumnGenerationTreeClassifier",
    "ConstrainedTreeClustering",
    "GreedyTreeClassifier",
    "InfeasibleError",
    "NoTreeFoundError",
    "OptimalForestClassifier",
    "OptimalPolicyTree",
    "OptimalSurvivalTree",
    "OptimalTreeClassifier",
    "OptimalTreeClassifierCV",
    "OptimalTreeClustering",
    "OptimalTreeRegressor",
    "OptimalTreeRegressorCV",
    "__version__",
    "fit_many",
    "load",
]

_FUNCTIONS = {"fit_many": "many.fitting", "load": "persistence"}


def __getattr__(name: str) -> Any:
    if name in _FUNCTIONS:
        return getattr(import_module(f"gpuodt.estimators.{_FUNCTIONS[name]}"), name)
    if name not in _registry.MODULES:
        raise AttributeError(f"module 'gpuodt' has no attribute {name!r}")
    return _registry.estimator_class(name)


def __dir__() -> list[str]:
    return __all__
