"""The optimal survival tree."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.table import Table
from gpuodt.estimators.fitting.inputs import read_weights
from gpuodt.estimators.fitting.optimal import OptimalTree
from gpuodt.estimators.tasks.lifetimes import (
    StepFunction,
    concordance,
    nelson_aalen,
    read_lifetimes,
)
from gpuodt.estimators.tasks.task import Members, Task
from gpuodt.objectives.survival import Hazards
from gpuodt.search.result import Result, Solution
from gpuodt.tree import Tree
from gpuodt.tree.outcomes import Risks


class OptimalSurvivalTree(OptimalTree):
    """The proportional-hazards tree of the greatest likelihood, with a proof or a true gap.

    Each leaf multiplies the Nelson-Aalen hazard of all training rows by a ratio of its own: its
    events over those that the baseline expects. `predict` gives that ratio, so more is riskier.
    `result_.objective` is half the deviance, plus the split penalties.

    Parameters
    ----------
    split_penalty : float or str, default=0
        The log-likelihood that a split has to gain. Text such as "0.5%" is that share of the
        objective of one leaf with all rows.
    max_depth, min_samples_leaf, max_leaf_nodes, max_thresholds, strategy, time_limit, \
memory_limit, checkpoint, backend, devices, n_jobs, constraints, client, verbose
        As for `OptimalTreeClassifier`.

    Attributes
    ----------
    unique_times_ : ndarray of shape (n_unique_times,)
        The distinct training times, at which the curves are given.
    tree_, result_, n_features_in_, feature_names_in_
        As for `OptimalTreeClassifier`.
    """

    _outcome = Risks

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Search for the optimal tree, as `OptimalTreeClassifier.fit` does.

        `y` is a structured array, as in scikit-survival, or a table of two columns: first whether
        the event was seen, and then the time of the event or of censoring.
        """
        return self._fit(X, y, sample_weight)

    def _task(self, X: Any, table: Table, y: Any, sample_weight: Any) -> Task:
        events, times = read_lifetimes(y, table.shape[0])
        return _SurvivalTask(events, times, read_weights(sample_weight, table.shape[0]))

    def _adopt(self, tree: Tree, result: Result) -> None:
        assert isinstance(tree.outcome, Risks)
        super()._adopt(tree, result)
        self.unique_times_ = tree.outcome.times

    def predict_cumulative_hazard_function(
        self, X: Any, return_array: bool = False
    ) -> NDArray[Any]:
        """Each row's cumulative hazard, as a function of time with the attributes `x` and `y`.

        With `return_array`, it is an array of shape (n_samples, n_unique_times) instead.
        """
        hazards, of_row = self._hazards(X)
        return self._curves(hazards, 0, return_array)[of_row]

    def predict_survival_function(self, X: Any, return_array: bool = False) -> NDArray[Any]:
        """Each row's chance to outlive a time, as a function with the attributes `x` and `y`.

        With `return_array`, it is an array of shape (n_samples, n_unique_times) instead.
        """
        hazards, of_row = self._hazards(X)
        return self._curves(np.exp(-hazards), 1, return_array)[of_row]

    def _hazards(self, X: Any) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        """The cumulative hazards of the leaves that rows reach, and which is each row's."""
        leaves, of_row = np.unique(self.apply(X), return_inverse=True)
        risks = self.tree_.outcome
        assert isinstance(risks, Risks)
        return np.outer(risks.predictions[leaves], risks.baseline), of_row

    def _curves(self, values: NDArray[np.float64], start: float, as_array: bool) -> NDArray[Any]:
        if as_array:
            return values
        return np.array([StepFunction(self.unique_times_, each, start) for each in values], object)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Harrell's concordance: the share of comparable pairs whose riskier row fails first.

        A pair of equal risks counts half. A pair weighs the product of its rows' weights.
        """
        risks = self.predict(X)
        events, times = read_lifetimes(y, len(risks))
        return concordance(events, times, risks, read_weights(sample_weight, len(risks)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


class _SurvivalTask(Task):
    def __init__(
        self,
        events: NDArray[np.bool_],
        times: NDArray[np.float64],
        weights: NDArray[np.float64] | None,
    ) -> None:
        super().__init__(weights)
        self._events = self.keep(events)
        if not self._events.any():
            raise ValueError("Every row of y is censored, so there is no hazard to learn.")
        self._times, places = np.unique(self.keep(times), return_inverse=True)
        self._baseline = nelson_aalen(self._events, places, self.weights)
        self._exposures = self._baseline[places]
        self.objective = Hazards(self._events, self._exposures, self.weights)

    def outcome(self, members: Members, solution: Solution) -> Risks:
        events, expected = (
            np.array([self.weights_of(rows) @ values[rows] for rows in members])
            for values in (self._events, self._exposures)
        )
        return Risks(*self.sizes(members), events, expected, self._times, self._baseline)
