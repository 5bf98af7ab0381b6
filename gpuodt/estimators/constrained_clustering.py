"""Clusters that a short tree explains, and that honour must-links and cannot-links."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import ClusterMixin

from gpuodt.estimators.fitting.constructor import with_parameters
from gpuodt.estimators.fitting.convergence import warn_if_unproven
from gpuodt.estimators.fitting.fitted import TreeEstimator
from gpuodt.estimators.fitting.parameters import Reader, timed_options
from gpuodt.estimators.fitting.training import open_rows
from gpuodt.methods.linked_clustering import outcome, wcnf
from gpuodt.methods.linked_clustering.problem import OBJECTIVES, Task
from gpuodt.methods.linked_clustering.solver import pose, solve
from gpuodt.search.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@with_parameters
class ConstrainedTreeClustering(ClusterMixin, TreeEstimator):
    """The best clustering that honours every link and that a tree of limited depth describes.

    It solves the MaxSAT model of Shati, Cohen and McIlraith (2023), and needs the `solvers` extra.
    Each column is scaled to run from 0 to 100, and distances are Euclidean. Several leaves may
    share a cluster. `X` may have up to 10,000 rows, with no text and no missing values.

    Parameters
    ----------
    n_clusters : int, default=2
        None of them is left empty.
    max_depth : int or None, default=3
        None is the tree-free baseline: clusters of any shape, which a tree of whatever depth it
        takes then describes.
    objective : {"pareto", "diameter", "split"}, default="pareto"
        "diameter" minimises the largest distance within a cluster, and "split" maximises the
        smallest between clusters. "pareto" finds one clustering that none beats in both.
    epsilon : float, default=0.1
        Distances this close, in the scaled units, may count as equal. 0 is exact.
    smart_pairs : bool, default=True
        Leave out the clauses that are implied or not yet needed. The optimum is the same.
    time_limit : float or None, default=600
        Seconds for the whole fit, after which the best clustering so far is kept. A first
        clustering is always measured, which on thousands of rows can outlast a short limit.
    verbose : bool or "auto", default="auto"
        A live progress line. "auto" shows it on a terminal or in a notebook, after a second.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster of each training row, numbered by first appearance. A model file lacks it.
    tree_ : Tree
        The fitted tree, with thresholds in the units of `X`.
    result_ : Result
        Its `objective` and `lower_bound` count distance classes. It also has `verdict` ("optimal"
        or "feasible"), `diameter`, `split`, `epsilon`, `guarantee`, `n_distance_classes`,
        `n_variables` and `n_clauses`.
    n_features_in_, feature_names_in_
        As for `OptimalTreeClassifier`.

    Examples
    --------
    >>> from gpuodt import ConstrainedTreeClustering
    >>> X = [[0], [1], [2], [10], [11]]
    >>> ConstrainedTreeClustering(2).fit_predict(X, cannot_link=[(1, 2)]).tolist()
    [0, 0, 1, 1, 1]
    """

    n_clusters: int = 2
    max_depth: int | None = 3
    _: KW_ONLY
    objective: str = "pareto"
    epsilon: float = 0.1
    smart_pairs: bool = True
    time_limit: float | None = 600
    verbose: bool | str = "auto"

    def fit(self, X: Any, y: Any = None, *, must_link: Any = None, cannot_link: Any = None) -> Self:
        """Find the best clustering that honours the links. `y` is ignored.

        On Ctrl-C the best clustering so far is kept, if there is one, with the status
        "interrupted", and KeyboardInterrupt is raised. An error leaves an earlier fit as it was.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Numbers, booleans and times.
        must_link, cannot_link : list of pairs of int, optional
            Row positions, from 0, that must share a cluster, and that must not.

        Raises
        ------
        InfeasibleError
            If the links contradict each other, or need more clusters or a deeper tree.
        NoTreeFoundError
            If the time ran out while it was unknown whether any tree honours the links.
        """
        options, task = timed_options(self), self._task()
        tree, labels, result = solve(open_rows(X)[1], must_link, cannot_link, task, options)
        self.labels_ = labels.astype(np.int64)
        self._finish(tree, result)
        warn_if_unproven(result, self.time_limit, smaller="raise epsilon, or use fewer rows")
        return self

    def write_wcnf(
        self,
        path: str | os.PathLike[str],
        X: Any,
        *,
        must_link: Any = None,
        cannot_link: Any = None,
        proper_cuts: bool = False,
    ) -> int:
        """Write the whole problem for a MaxSAT solver, and return the number of clauses.

        This needs no fit. The file's optimal cost is the `result_.objective` of an optimal fit. A
        name that ends in .gz is compressed. `proper_cuts` adds the optional clauses by which each
        test sends a row either way.
        """
        problem = pose(open_rows(X)[1], must_link, cannot_link, self._task(), lambda: None)
        if self.n_clusters == 1:
            raise ValueError("One cluster leaves a solver nothing to choose. Raise n_clusters.")
        problem.links.check(self.n_clusters)
        return wcnf.write(problem, path, proper_cuts)

    def plot_clusters(
        self,
        X: Any,
        *,
        must_link: Any = None,
        cannot_link: Any = None,
        columns: Sequence[str | int] | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw the rows of `X` by cluster, with the links and the cuts on the two columns shown.

        `columns` are names or positions; by default, the two that the tree asks about first.
        """
        from gpuodt.methods.linked_clustering.scatter import choose_columns, scatter

        tree = self._fitted_tree()
        chosen = choose_columns(tree, columns)
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots(layout="constrained")[1]
        scatter(ax, tree, X, chosen, must_link, cannot_link)
        return ax

    def _task(self) -> Task:
        read = Reader(self)
        return Task(
            read.integer("n_clusters", 1),
            read.limit("max_depth", 0),
            read.choice("objective", OBJECTIVES),
            read.number("epsilon", "a finite number, 0 or more"),
            read.flag("smart_pairs"),
        )

    def _state_to_json(self) -> dict[str, Any]:
        return outcome.to_json(self.tree_)

    def _state_from_json(self, fields: dict[str, Any], result: Result) -> None:
        self._adopt(outcome.from_json(fields), result)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False
        return tags
