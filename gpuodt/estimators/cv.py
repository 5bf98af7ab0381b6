"""Optimal trees whose size, leaves and cuts are chosen by cross-validation."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Any

from sklearn.base import RegressorMixin

from gpuodt.data.table import on_host
from gpuodt.estimators.classifier import OptimalTreeClassifier
from gpuodt.estimators.fitting.constructor import with_parameters
from gpuodt.estimators.fitting.features import features_of
from gpuodt.estimators.fitting.fitted import TreeClassifier
from gpuodt.estimators.regressor import OptimalTreeRegressor
from gpuodt.estimators.tuning.estimator import TunedTree
from gpuodt.estimators.tuning.scoring import objective_for
from gpuodt.search import capabilities
from gpuodt.search.result import Result
from gpuodt.tree import Tree
from gpuodt.tree.outcomes import Values


@with_parameters
class OptimalTreeClassifierCV(TreeClassifier, TunedTree):
    """An optimal tree whose depth, size and other limits are chosen by cross-validation.

    The choice with the best mean score is fitted on all rows; on a tie, the one with fewer leaves,
    then less depth.

    Parameters
    ----------
    max_depth : int or None, default=3
        Depths from 1 to this are tried. With None, the depth is not chosen.
    cv : int, splitter or iterable of index pairs, default=5
        A number gives stratified folds without shuffling, fewer if no class has that many rows.
    scoring : str, callable or None, default=None
        A scikit-learn scorer. None is the objective on the held-out rows, with their weights and
        costs; under an objective of your own, accuracy. With more than two classes, "roc_auc" is
        the mean for each against the rest. Of two classes, neither of them 1, a named scorer takes
        the last as positive.
    objective : "auto", or as for `OptimalTreeClassifier`, default="auto"
        "auto" is "brier" under a scorer of that, "log_loss" under any other scorer of probabilities
        or ranks, and else "error".
    min_samples_leaf, max_thresholds, shrinkage : "auto", a value or a list of them, default="auto"
        A value is kept, and a list is chosen from. Under "brier" or "log_loss", "auto" tries a few
        leaf sizes and shrinkages, and below 4,000 rows a few cuts for each column. Under any other
        objective it is the default of `OptimalTreeClassifier`.
    max_leaf_nodes : int or None, default=None
        The largest size that is tried.
    time_limit : float or None, default=600
        Seconds for the whole fit. Each search gets an equal share of what is left, and the
        greatest depths are left out if that is too little to start them. A depth left out, or a
        tree unproven, gives a `ConvergenceWarning`.
    class_weight, cost_matrix, monotonic_cst, split_penalty, strategy, memory_limit, backend, \
devices, n_jobs, constraints, client, verbose
        As for `OptimalTreeClassifier`.

    Attributes
    ----------
    best_params_ : dict
        The chosen `max_depth` and `max_leaf_nodes`, and any other parameter that was chosen.
    best_score_ : float
        Their mean held-out score.
    best_estimator_ : OptimalTreeClassifier
        The model fitted with them on all rows.
    cv_results_ : dict of arrays
        An entry for each choice, in `GridSearchCV`'s spelling. `all_optimal` says whether the trees
        of all folds were proven.
    tree_, result_, classes_, n_features_in_, feature_names_in_
        Those of `best_estimator_`, except that `result_.seconds` and `result_.status` cover the
        whole fit: it is "optimal" only if every depth was tried and every fold's trees were proven.
    """

    _: KW_ONLY
    objective: Any = "auto"
    class_weight: Any = None
    cost_matrix: Any = None

    _plain = OptimalTreeClassifier

    def _objective_for(self, parameters: dict[str, Any]) -> dict[str, Any]:
        if not (isinstance(self.objective, str) and self.objective == "auto"):
            return {}
        parameters["objective"] = "error"
        if self.scoring is None or (suited := objective_for(self.scoring)) == "error":
            return {}
        features = features_of(self._model(parameters, objective=suited))
        is_refused = any(capabilities.obstacle(feature, features) for feature in features)
        return {} if is_refused else {"objective": suited}

    def _estimates(self, objective: Any) -> bool:
        return isinstance(objective, str) and objective in ("brier", "log_loss")


@with_parameters
class OptimalTreeRegressorCV(RegressorMixin, TunedTree):
    """An optimal regression tree whose depth, size and other limits are chosen by cross-validation.

    Parameters
    ----------
    cv : int, splitter or iterable of index pairs, default=5
        A number gives folds without shuffling.
    scoring : str, callable or None, default=None
        A scikit-learn scorer. None is the negated mean of the objective on the held-out rows; under
        an objective of your own, R².
    min_samples_leaf, max_thresholds, shrinkage : "auto", a value or a list of them, default="auto"
        A value is kept, and a list is chosen from. Under squared error, "auto" tries a few leaf
        sizes and shrinkages, and below 4,000 rows a few cuts for each column. Under any other
        objective it is the default of `OptimalTreeRegressor`.
    max_depth, max_leaf_nodes, time_limit
        As for `OptimalTreeClassifierCV`.
    objective, monotonic_cst, split_penalty, strategy, memory_limit, backend, devices, n_jobs, \
constraints, client, verbose
        As for `OptimalTreeRegressor`.

    Attributes
    ----------
    best_params_, best_score_, best_estimator_, cv_results_, tree_, result_
        As for `OptimalTreeClassifierCV`.
    n_outputs_, n_features_in_, feature_names_in_
        As for `OptimalTreeRegressor`.

    Examples
    --------
    >>> from gpuodt import OptimalTreeRegressorCV
    >>> X, y = [[0], [1]] * 10, [1.0, 5.0] * 10
    >>> OptimalTreeRegressorCV(cv=2).fit(X, y).predict([[0], [1]]).tolist()
    [1.0, 5.0]
    """

    _: KW_ONLY
    objective: Any = "squared_error"

    _plain = OptimalTreeRegressor
    _outcome = Values

    def _estimates(self, objective: Any) -> bool:
        return isinstance(objective, str) and objective == "squared_error"

    def _adopt(self, tree: Tree, result: Result) -> None:
        super()._adopt(tree, result)
        self.n_outputs_ = len(tree.outcome.output_names)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R², averaged over the outputs."""
        return super().score(X, on_host(y), on_host(sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags = self._plain(objective=self.objective).__sklearn_tags__().target_tags
        return tags
