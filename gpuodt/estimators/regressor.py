"""The optimal regression tree."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Any, Self

from sklearn.base import RegressorMixin

from gpuodt.data.table import Table, on_host
from gpuodt.estimators.fitting.constructor import with_parameters
from gpuodt.estimators.fitting.estimating import EstimatingTree
from gpuodt.estimators.fitting.inputs import column_names, read_columns, read_weights
from gpuodt.estimators.tasks.own import Own, read_objective
from gpuodt.estimators.tasks.regression import AbsoluteTask, OwnValueTask, SquaredTask, ValueTask
from gpuodt.search.result import Result
from gpuodt.tree import Tree
from gpuodt.tree.outcomes import Values

_TASKS = {"squared_error": SquaredTask, "absolute_error": AbsoluteTask}
OBJECTIVES = tuple(_TASKS)


@with_parameters
class OptimalTreeRegressor(RegressorMixin, EstimatingTree):
    """The regression tree with the least training error, with a proof or a true gap.

    Parameters
    ----------
    objective : {"squared_error", "absolute_error"}, callable or objective object, \
default="squared_error"
        What is summed over the rows. Under squared error a leaf predicts its mean, of any number
        of outputs; under absolute error its median, of one. For your own, see `gpuodt.objectives`.
    split_penalty : float or str, default=0
        Added to that sum for each split. Text such as "0.5%" is that share of the sum under one
        leaf with all rows.
    shrinkage : float, default=0
        Pulls each leaf's value towards those of its ancestors, as in `OptimalTreeClassifier`.
    monotonic_cst : list of -1, 0 or 1, dict by column name, or None, default=None
        For squared error and one output: with 1 the prediction never falls as that column rises,
        and with -1 it never rises. Leaves that would break this share one value.
    max_depth, min_samples_leaf, max_leaf_nodes, max_thresholds, strategy, time_limit, \
memory_limit, checkpoint, backend, devices, n_jobs, constraints, client, verbose
        As for `OptimalTreeClassifier`.

    Attributes
    ----------
    n_outputs_ : int
        The numbers in one prediction.
    tree_, result_, n_features_in_, feature_names_in_
        As for `OptimalTreeClassifier`.

    Examples
    --------
    >>> from gpuodt import OptimalTreeRegressor
    >>> model = OptimalTreeRegressor(max_depth=1).fit([[1], [2], [3]], [1.0, 2.0, 9.0])
    >>> model.predict([[0], [5]]).tolist(), model.result_.objective
    ([1.5, 9.0], 0.5)
    """

    _: KW_ONLY
    objective: Any = "squared_error"

    _outcome = Values
    _objective_parameters = ("objective", "monotonic_cst")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Search for the optimal tree, as `OptimalTreeClassifier.fit` does.

        `y` has shape (n_samples,) or (n_samples, n_outputs), and holds finite numbers.
        """
        return self._fit(X, y, sample_weight)

    def _task(self, X: Any, table: Table, y: Any, sample_weight: Any) -> ValueTask:
        objective = read_objective(self.objective, OBJECTIVES)
        values = read_columns(y, table.shape[0], "y")
        weights = read_weights(sample_weight, table.shape[0])
        names = column_names(y) or range(values.shape[1])
        names = [name if isinstance(name, str) else f"y{name}" for name in names]
        if isinstance(objective, Own):
            return OwnValueTask(values, names, weights, objective)
        return _TASKS[objective](values, names, weights)

    def _adopt(self, tree: Tree, result: Result) -> None:
        super()._adopt(tree, result)
        self.n_outputs_ = len(tree.outcome.output_names)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R², averaged over the outputs."""
        return super().score(X, on_host(y), on_host(sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        is_absolute = isinstance(self.objective, str) and self.objective == "absolute_error"
        tags.target_tags.multi_output = not is_absolute
        return tags
