"""The classification tree by column generation."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from gpuodt.estimators.fitting.constructor import with_parameters
from gpuodt.estimators.fitting.fitted import TreeClassifier
from gpuodt.estimators.fitting.parameters import Reader, _wrong, timed_options
from gpuodt.methods.column_generation import CUTS, MASTERS, MAX_DEPTH, PRICINGS, Options, solve

_RANDOM_PATHS = 100


@with_parameters
class ColumnGenerationTreeClassifier(TreeClassifier):
    """The best tree from each node's list of candidate splits, with a linear-programming bound.

    The candidates are the splits that CART picks most often on subsamples. The tree makes no more
    training errors than CART's, and whatever is proven holds only for those lists. The method is
    that of Patel, Desaulniers and Lodi (2024), and needs the `solvers` extra.

    Parameters
    ----------
    max_depth : int, default=3
        From 0, which is one leaf, to 10.
    n_subsamples : int, default=300
        The CART trees, each on 70% of the rows, that vote for the candidates.
    n_initial_trees : int, default=100
        More CART trees, each on 80% of the rows, whose paths the master starts with.
    preprocess : bool, default=True
        Leave out the cuts that are implied or repeated, and merge rows in tables of 5,000 or more.
    cuts : {"at_most", "at_least", "equal", "none", "all", "generated"}, default="at_most"
        How the master learns that a row reaches one leaf: by violated rows of that sense, not at
        all, by every row at once, or as "at_most" and then by points that are in no table.
    pricing : {"enumeration", "merged", "per_class"}, default="enumeration"
        Exact pricing tries every path on bitsets, or asks CP-SAT once for each leaf, or once for
        each leaf and class.
    add_best_tree : bool, default=True
        Enumeration counts the correct rows of every path, so the paths of the best tree among them
        can enter the master at once. The iterations then serve only the bound. CP-SAT pricing has
        no such counts, and ignores this.
    n_random_paths : "auto" or int, default="auto"
        The paths that are drawn and tried before exact pricing. "auto" is 100 before CP-SAT, and
        0 before enumeration.
    integer_master : {"recursion", "mip"}, default="recursion"
        The best tree of the generated paths is kept up to date by a recursion, or found at the end
        by HiGHS. Both are exact.
    time_limit : float or None, default=600
        Seconds for the whole fit, after which the best tree so far is kept.
    random_state : int, RandomState or None, default=None
        Seeds the subsamples and the random paths.
    verbose : bool or "auto", default="auto"
        A live progress line. "auto" shows it on a terminal or in a notebook, after a second.

    Attributes
    ----------
    result_ : Result
        Its `objective`, and a `lower_bound` that is 0 until exact pricing has closed. It also has
        `lp_bound`, `cart_objective`, `candidates`, and the counts `n_subsamples`, `n_iterations`,
        `n_paths`, `n_cuts` and `n_generated_cuts`.
    tree_, classes_, n_features_in_, feature_names_in_
        As for `OptimalTreeClassifier`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gpuodt import ColumnGenerationTreeClassifier
    >>> model = ColumnGenerationTreeClassifier(max_depth=2, random_state=0)
    >>> result = model.fit(*load_wine(return_X_y=True)).result_
    >>> result.optimal, result.objective < result.cart_objective
    (True, True)
    """

    max_depth: int = 3
    _: KW_ONLY
    n_subsamples: int = 300
    n_initial_trees: int = 100
    preprocess: bool = True
    cuts: str = "at_most"
    pricing: str = "enumeration"
    add_best_tree: bool = True
    n_random_paths: int | str = "auto"
    integer_master: str = "recursion"
    time_limit: float | None = 600
    random_state: int | np.random.RandomState | None = None
    verbose: bool | str = "auto"

    def fit(self, X: Any, y: Any) -> Self:
        """Generate paths, and keep the best tree that they make.

        On Ctrl-C, once CART has grown, the best tree so far is kept, with the status
        "interrupted", and KeyboardInterrupt is raised. On an error an earlier fit is left as it
        was. `X` and `y` are as for `OptimalTreeClassifier.fit`.
        """
        search_options = timed_options(self)
        self._finish(*solve(X, y, self._options(), search_options))
        return self

    def _options(self) -> Options:
        read = Reader(self)
        pricing = read.choice("pricing", PRICINGS)
        if read.is_auto("n_random_paths"):
            n_random_paths = 0 if pricing == "enumeration" else _RANDOM_PATHS
        else:
            n_random_paths = read.integer(
                "n_random_paths", 0, expected="'auto' or an integer from 0"
            )
        try:
            random = check_random_state(self.random_state)
        except ValueError:
            expected = "an integer from 0 to 2**32 - 1, a NumPy RandomState, or None"
            raise _wrong("random_state", self.random_state, expected) from None
        return Options(
            depth=read.integer("max_depth", 0, MAX_DEPTH),
            n_subsamples=read.integer("n_subsamples", 0),
            n_initial_trees=read.integer("n_initial_trees", 0),
            preprocess=read.flag("preprocess"),
            cuts=read.choice("cuts", CUTS),
            pricing=pricing,
            add_best_tree=read.flag("add_best_tree"),
            n_random_paths=n_random_paths,
            integer_master=read.choice("integer_master", MASTERS),
            seed=int(random.randint(2**31 - 1)),
        )
