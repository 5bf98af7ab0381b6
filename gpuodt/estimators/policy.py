"""The tree that prescribes the most rewarding actions."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.table import Table
from gpuodt.estimators.fitting.inputs import column_names, read_columns, read_weights
from gpuodt.estimators.fitting.optimal import OptimalTree
from gpuodt.estimators.frontier import SizeFrontier
from gpuodt.estimators.tasks.task import Members, Task, cheapest
from gpuodt.objectives.rewards import Rewards
from gpuodt.search.result import Result, Solution
from gpuodt.tree import Tree
from gpuodt.tree.outcomes import Actions


class OptimalPolicyTree(OptimalTree):
    """The tree whose actions earn the greatest total reward, with a proof or a true gap.

    `result_.objective` is that total, negated, plus the split penalties.

    Parameters
    ----------
    split_penalty : float or str, default=0
        The total reward that a split has to earn. Text such as "0.5%" is that share of the reward
        between every row's best action and its worst.
    max_depth, min_samples_leaf, max_leaf_nodes, max_thresholds, strategy, time_limit, \
memory_limit, checkpoint, backend, devices, n_jobs, constraints, client, verbose
        As for `OptimalTreeClassifier`.

    Attributes
    ----------
    actions_ : ndarray of shape (n_actions,)
        What `predict` gives: the column names of the rewards, or else 0, 1, 2 and so on.
    tree_, result_, n_features_in_, feature_names_in_
        As for `OptimalTreeClassifier`.

    Examples
    --------
    >>> from gpuodt import OptimalPolicyTree
    >>> model = OptimalPolicyTree(max_depth=1).fit([[20], [60]], [[3, 1], [0, 2]])
    >>> model.predict([[25], [70]]).tolist(), model.result_.objective
    ([0, 1], -5.0)
    """

    _outcome = Actions

    def fit(self, X: Any, rewards: Any, sample_weight: Any = None) -> Self:
        """Search for the optimal tree, as `OptimalTreeClassifier.fit` does.

        `rewards` has shape (n_samples, n_actions): what each action would earn on each row.
        """
        return self._fit(X, rewards, sample_weight)

    def size_frontier(  # type: ignore[override]
        self, X: Any = None, rewards: Any = None, sample_weight: Any = None
    ) -> SizeFrontier:
        """The optimal tree of each size; see `OptimalTreeClassifier.size_frontier`."""
        return super().size_frontier(X, rewards, sample_weight)

    def _task(self, X: Any, table: Table, y: Any, sample_weight: Any) -> Task:
        rewards, names = _read_rewards(y, table.shape[0])
        actions = np.arange(rewards.shape[1]) if names is None else _as_labels(names)
        return _PolicyTask(rewards, actions, read_weights(sample_weight, table.shape[0]))

    def _adopt(self, tree: Tree, result: Result) -> None:
        assert isinstance(tree.outcome, Actions)
        super()._adopt(tree, result)
        self.actions_ = tree.outcome.actions

    def _fitted_actions(self) -> Actions:
        outcome = self._fitted_tree().outcome
        assert isinstance(outcome, Actions)
        return outcome

    def predict_rewards(self, X: Any) -> NDArray[np.float64]:
        """The mean training reward of each action in each row's leaf, ordered as `actions_`."""
        return self._fitted_actions().rewards.take(self.apply(X), axis=0)

    def score(self, X: Any, rewards: Any, sample_weight: Any = None) -> float:
        """The mean reward of the prescribed actions. Named columns may come in any order."""
        chosen = self._fitted_actions().chosen.take(self.apply(X))
        values, names = _read_rewards(rewards, len(chosen))
        actions = self.actions_.tolist()
        by_name = names is not None and set(names) == set(actions)
        was_named = actions != list(range(len(actions)))
        if values.shape[1] != len(actions) or (names is not None and was_named and not by_name):
            raise ValueError(
                f"rewards has the columns {names or values.shape[1]!r:.200}, but the tree's "
                f"actions are {actions!r:.200}. Pass one column for each."
            )
        if names is not None and by_name:
            values = values[:, [names.index(action) for action in actions]]
        earned = values[np.arange(len(chosen)), chosen]
        return float(np.average(earned, weights=read_weights(sample_weight, len(chosen))))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        tags.target_tags.single_output = False
        return tags


def _read_rewards(rewards: Any, n_rows: int) -> tuple[NDArray[np.float64], list[Any] | None]:
    values, names = read_columns(rewards, n_rows, "rewards"), column_names(rewards)
    if values.shape[1] < 2:
        raise ValueError(
            "rewards has one column, but a policy chooses between at least two actions. Pass shape "
            "(n_samples, n_actions); for the effect of one treatment, put zeros beside it."
        )
    if names is not None and len(set(names)) < len(names):
        raise ValueError("rewards has two columns of one name. Give each action its own.")
    return values, names


def _as_labels(names: list[Any]) -> NDArray[Any]:
    if len(set(map(type, names))) == 1 and isinstance(names[0], int | float):
        return np.array(names)
    return np.fromiter(names, object, len(names))


class _PolicyTask(Task):
    def __init__(
        self,
        rewards: NDArray[np.float64],
        actions: NDArray[Any],
        weights: NDArray[np.float64] | None,
    ) -> None:
        super().__init__(weights)
        self._rewards, self._actions = self.keep(rewards), actions
        self.objective = Rewards(self._rewards, self.weights)

    def penalty_base(self) -> float:
        """The reward that is lost if every row gets its worst action."""
        return float(self.objective.regrets().max(axis=0).sum())

    def outcome(self, members: Members, solution: Solution) -> Actions:
        means = self.means(self._rewards, members)
        # Regrets lose no digits to what a row earns under every action.
        regrets = self.objective.regrets()
        sums = [regrets.take(rows, axis=1).sum(axis=1) for rows in members]
        return Actions(*self.sizes(members), means, self._actions, cheapest(np.array(sums)))
