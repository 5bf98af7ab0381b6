"""The tree whose leaves are the tightest clusters."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClusterMixin

from gpuodt.data.conforming import read_rows
from gpuodt.data.table import Table, is_sparse, take_rows
from gpuodt.estimators.fitting.inputs import check_values, read_weights
from gpuodt.estimators.fitting.optimal import OptimalTree
from gpuodt.estimators.tasks.task import Members, Task
from gpuodt.objectives.squared import SquaredError
from gpuodt.objectives.sums import MAX_INPUTS
from gpuodt.search.result import Result, Solution
from gpuodt.tree import Tree
from gpuodt.tree.outcomes import Clusters


class OptimalTreeClustering(ClusterMixin, OptimalTree):
    """The tree with the least squared distance from the rows to the centres of their leaves.

    Each leaf is a cluster, so `max_leaf_nodes` is the number of clusters. Distances are Euclidean,
    over the numeric and boolean columns as they are given; a missing value counts as its column's
    mean. The tree may also ask about categories and times, which add no distance.

    Parameters
    ----------
    split_penalty : float or str, default=0
        Added to the sum of squared distances for each split. Text such as "0.5%" is that share of
        the sum in one cluster with all rows.
    max_depth, min_samples_leaf, max_leaf_nodes, max_thresholds, strategy, time_limit, \
memory_limit, checkpoint, backend, devices, n_jobs, constraints, client, verbose
        As for `OptimalTreeClassifier`.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster of each training row. A model file does not hold it.
    cluster_centers_ : ndarray of shape (n_clusters, n_features_in_)
        NaN in the columns that add no distance.
    tree_, result_, n_features_in_, feature_names_in_
        As for `OptimalTreeClassifier`.
    """

    _outcome = Clusters

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Search for the optimal tree, as `OptimalTreeClassifier.fit` does. `y` is ignored."""
        return self._fit(X, None, sample_weight)

    def _task(self, X: Any, table: Table, y: Any, sample_weight: Any) -> Task:
        return _ClusterTask(X, table, read_weights(sample_weight, table.shape[0]))

    def _adopt(self, tree: Tree, result: Result) -> None:
        super()._adopt(tree, result)
        clusters, columns = _measured(tree)
        self.cluster_centers_ = np.full((tree.n_leaves, self.n_features_in_), np.nan)
        self.cluster_centers_[:, columns] = clusters.centres

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The negated sum of squared distances from the rows to their centres, as for k-means."""
        leaves = self.apply(X)
        clusters, columns = _measured(self.tree_)
        values = read_rows(self.tree_.schema, X, columns, type(self).__name__).values
        points = np.stack([values[column].astype(np.float64) for column in columns], axis=1)
        points = np.where(np.isnan(points), clusters.values[0], points)
        distances = np.square(points - clusters.values[leaves]).sum(axis=1)
        weights = read_weights(sample_weight, len(leaves))
        return -float(distances.sum() if weights is None else distances @ weights)


def _measured(tree: Tree) -> tuple[Clusters, list[int]]:
    """The clusters, and the columns that their centres have."""
    assert isinstance(tree.outcome, Clusters)
    numbers = {name: number for number, name in enumerate(tree.schema.names)}
    return tree.outcome, [numbers[name] for name in tree.outcome.names]


class _ClusterTask(Task):
    def __init__(self, X: Any, table: Table, weights: NDArray[np.float64] | None) -> None:
        super().__init__(weights)
        self._is_left_out = np.zeros(table.shape[0], np.bool_) if weights is None else weights == 0
        self._left_out = None
        if self.kept is not None:
            self._left_out = take_rows(X, np.flatnonzero(self._is_left_out))
        if is_sparse(X):
            _check_width(table.shape[1])
        columns = {}
        for number in range(table.shape[1]):
            series, name = table.series(number), table.name(number)
            if series.kind in ("number", "boolean"):
                values = np.where(self._is_left_out, np.nan, series.values.astype(np.float64))
                if (filled := self._filled(values, name)) is not None:
                    columns[name] = filled
                    _check_width(len(columns))
        if not columns:
            raise ValueError(
                "X has no numeric or boolean column with a value, so there are no distances to "
                "cluster by. Encode the categories as numbers, for example one-hot."
            )
        self._names, self._points = list(columns), np.stack(list(columns.values()), axis=1)
        self.objective = SquaredError(self._points, self.weights)

    def _filled(self, values: NDArray[np.float64], name: str) -> NDArray[np.float64] | None:
        """A column's kept rows, with its mean for missing values; None if it has no others."""
        check_values(np.where(np.isnan(values), 0, values), f"Column {name!r}")
        values = self.keep(values)
        known = ~np.isnan(values)
        if not known.any():
            return None
        return np.where(known, values, self.mean(values[:, None], np.flatnonzero(known)))

    def outcome(self, members: Members, solution: Solution) -> Clusters:
        centres, losses = self.means(self._points, members), self.losses(members)
        # Numbered by their least points, which the tests and the order of the rows do not change.
        leaves = np.flatnonzero(solution.nodes.test < 0).tolist()
        leaves.sort(key=lambda leaf: self._least_point(members[leaf]))
        numbers = np.full(len(members), -1, np.int64)
        numbers[leaves] = np.arange(len(leaves))
        return Clusters(*self.sizes(members), centres, self._names, losses, numbers)

    def _least_point(self, rows: NDArray[np.intp]) -> list[float]:
        for column in self._points.T:
            if len(rows) > 1:
                rows = rows[column[rows] == column[rows].min()]
        return self._points[rows[0]].tolist()

    def attributes(self, tree: Tree, members: Members) -> dict[str, Any]:
        numbers, kept = tree.predictions, np.flatnonzero(~self._is_left_out)
        labels = np.empty(len(self._is_left_out), np.int64)
        for leaf in np.flatnonzero(numbers >= 0).tolist():
            labels[kept[members[leaf]]] = numbers[leaf]
        if self._left_out is not None:
            labels[self._is_left_out] = numbers[tree.apply(self._left_out)]
        return {"labels_": labels}


def _check_width(n_columns: int) -> None:
    if n_columns > MAX_INPUTS:
        raise ValueError(
            f"X has more than {MAX_INPUTS:,} numeric columns, which is the limit for clustering. "
            "Select some, or reduce them first."
        )
