"""The classification tree by constraint programming."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, Self

from gpuodt.estimators.fitting.constructor import with_parameters
from gpuodt.estimators.fitting.convergence import warn_if_unproven
from gpuodt.estimators.fitting.fitted import TreeClassifier
from gpuodt.estimators.fitting.parameters import Reader
from gpuodt.estimators.fitting.training import open_rows
from gpuodt.estimators.greedy import search_settings
from gpuodt.methods.cp import MAX_DEPTH, Options, solve


@with_parameters
class CPTreeClassifier(TreeClassifier):
    """The tree with the fewest training errors under constraints of your own.

    It solves the constraint model of Verhaeghe et al. (2020) with CP-SAT, and needs the `solvers`
    extra. Without side constraints, `OptimalTreeClassifier` is far faster.

    Parameters
    ----------
    max_depth : int, default=3
        From 0, which is one leaf, to 8.
    min_samples_leaf : int or float, default=1
        The fewest rows in a leaf, or a fraction of all rows.
    add_constraints : callable or None, default=None
        `add_constraints(model, variables)` posts constraints on OR-Tools' `CpModel`.
        docs/constraint-programming.md lists the variables. Leaves may then predict a minority.
    complete : bool, default=False
        Every node above `max_depth` must split.
    use_search : bool, default=True
        gpuodt's own search first supplies a tree and a lower bound, and bounds on each path keep
        the model small. Without further constraints, CP-SAT may have nothing left to do.
    max_thresholds : "auto", int or None, default="auto"
        Candidate cuts for each numeric column; None is all of them. "auto" offers fewer than it
        does to `OptimalTreeClassifier`.
    time_limit : float or None, default=600
        Seconds for the whole fit, after which the best tree so far is kept.
    backend : {"auto", "cuda", "cpu", "numpy"}, default="auto"
        The kernels of the search.
    n_jobs : int or None, default=1
        Threads; None is all. With several, the choice among optimal trees may vary between fits.
    verbose : bool or "auto", default="auto"
        A live progress line. "auto" shows it on a terminal or in a notebook, after a second.

    Attributes
    ----------
    result_ : Result
        Its `objective` and `lower_bound`. It also has `search_objective` and `search_bound`, which
        ignore the constraints, and CP-SAT's `n_variables`, `n_constraints` and `n_conflicts`.
    tree_, classes_, n_features_in_, feature_names_in_
        As for `OptimalTreeClassifier`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpuodt import CPTreeClassifier
    >>> def one_column(model, variables):
    ...     model.add(sum(map(variables.uses, variables.columns)) <= 1)
    >>> model = CPTreeClassifier(max_depth=2, add_constraints=one_column, max_thresholds=8)
    >>> model.fit(*load_iris(return_X_y=True)).tree_.used_columns
    [3]
    """

    max_depth: int = 3
    _: KW_ONLY
    min_samples_leaf: float = 1
    add_constraints: Callable[[Any, Any], object] | None = None
    complete: bool = False
    use_search: bool = True
    max_thresholds: int | str | None = "auto"
    time_limit: float | None = 600
    backend: str = "auto"
    n_jobs: int | None = 1
    verbose: bool | str = "auto"

    def fit(self, X: Any, y: Any) -> Self:
        """Find the best tree that meets the constraints.

        On Ctrl-C the best tree so far is kept, if there is one, with the status "interrupted", and
        KeyboardInterrupt is raised. On an error an earlier fit is left as it was.
        `X` and `y` are as for `OptimalTreeClassifier.fit`.

        Raises
        ------
        InfeasibleError
            If it is proven that no tree meets the constraints.
        NoTreeFoundError
            If the time ran out before one was found.
        """
        read = Reader(self)
        depth, settings = read.integer("max_depth", 0, MAX_DEPTH), search_settings(self)
        expected = "a function of (model, variables), or None"
        posts = read.valid("add_constraints", expected, lambda x: x is None or callable(x))
        options = Options(depth, read.flag("complete"), read.flag("use_search"), posts)
        X, table = open_rows(X)
        tree, result = solve(
            X, table, y, settings.wanted(table.shape[0]), options, settings.options
        )
        self._finish(tree, result)
        warn_if_unproven(result, self.time_limit)
        return self
