"""The classification tree that is grown top-down."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY
from types import SimpleNamespace
from typing import Any, Self

from gpuodt.data.bitsets import check_size
from gpuodt.data.labels import read_labels
from gpuodt.data.table import take_rows
from gpuodt.estimators.classifier import OptimalTreeClassifier
from gpuodt.estimators.fitting.constructor import with_parameters
from gpuodt.estimators.fitting.fitted import TreeClassifier
from gpuodt.estimators.fitting.inputs import read_weights
from gpuodt.estimators.fitting.parameters import Reader, Settings, read_settings
from gpuodt.estimators.fitting.training import open_rows
from gpuodt.estimators.tasks.classification import ClassTask, weigh
from gpuodt.methods.top_down import NAMES, Options, of_function, solve


def search_settings(model: Any) -> Settings:
    """Check the parameters that a method shares with the search. The others take its defaults."""
    parameters = OptimalTreeClassifier().get_params() | model.get_params(deep=False)
    return read_settings(SimpleNamespace(**parameters, _clock=model._clock))


@with_parameters
class GreedyTreeClassifier(TreeClassifier):
    """A tree grown best-first, for sizes at which nothing can be proven.

    Each step makes the one split, over all leaves and all thresholds, that lowers the impurity
    most, even if that is by nothing. This is the procedure that Blanc, Lange and Tan (2020)
    analyse.

    Parameters
    ----------
    criterion : {"gini", "entropy", "kearns_mansour"} or callable, default="gini"
        A callable is a concave function G(p) of one class's share of a leaf. The impurity is half
        its sum over the classes.
    max_leaf_nodes : int or None, default=None
        The budget of leaves.
    max_depth : int or None, default=None
        0 is one leaf.
    lookahead : {1, 2, 3}, default=1
        Above 1, each split is chosen again by the exact best subtree of that depth. The tree never
        ends with more training errors than with 1.
    min_samples_leaf : int or float, default=1
        The fewest rows in a leaf, or a fraction of all rows.
    min_weight_fraction_leaf : float, default=0
        The least share of the training weight in a leaf, up to 0.5.
    target_error : float or None, default=None
        Stop once this share of the training weight, or less, is misclassified.
    max_thresholds : "auto", int or None, default="auto"
        The cuts of each column that lookahead tries at each node; None is all of them. Plain
        growth always tries all.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the weight of each class's rows.
    time_limit : float or None, default=600
        Seconds for the whole fit, after which the tree so far is kept.
    backend : {"auto", "cuda", "cpu", "numpy"}, default="auto"
        The kernels of lookahead.
    n_jobs : int or None, default=None
        Their CPU threads; None is all that the process may use.
    verbose : bool or "auto", default="auto"
        A live progress line. "auto" shows it on a terminal or in a notebook, after a second.

    Attributes
    ----------
    result_ : Result
        Its `objective`, with the status "heuristic". It also has `errors` and `impurities` for 1,
        2, 3, ... leaves, and the `gains` of the steps between them.
    tree_, classes_, n_features_in_, feature_names_in_
        As for `OptimalTreeClassifier`.

    Examples
    --------
    >>> from gpuodt import GreedyTreeClassifier
    >>> from gpuodt.datasets import make_parity
    >>> X, y = make_parity(6)
    >>> [GreedyTreeClassifier(lookahead=k).fit(X, y).get_n_leaves() for k in (1, 2)]
    [64, 4]
    """

    criterion: str | Callable[[Any], Any] = "gini"
    _: KW_ONLY
    max_leaf_nodes: int | None = None
    max_depth: int | None = None
    lookahead: int = 1
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    target_error: float | None = None
    max_thresholds: int | str | None = "auto"
    class_weight: Any = None
    time_limit: float | None = 600
    backend: str = "auto"
    n_jobs: int | None = None
    verbose: bool | str = "auto"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the tree.

        On Ctrl-C the tree so far is kept, with the status "interrupted", and KeyboardInterrupt is
        raised. On an error an earlier fit is left as it was. The arguments are as for
        `OptimalTreeClassifier.fit`.
        """
        settings = search_settings(self)
        options = self._options(settings)
        X, table = open_rows(X)
        check_size(n_rows := table.shape[0], 0, 0)
        weighed = weigh(self, read_labels(y, n_rows), read_weights(sample_weight, n_rows))
        task = ClassTask(weighed)
        if task.kept is not None:
            X, table = open_rows(take_rows(X, task.kept))
        labels = weighed.labels._replace(numbers=task.numbers)
        problem = settings.for_rows(table.shape[0])
        tree, result = solve(X, table, labels, task.weights, problem, options, settings.options)
        self._finish(tree, result)
        return self

    def _options(self, settings: Settings) -> Options:
        read, target = Reader(self), self.target_error
        lookahead = read.integer("lookahead", 1, 3, "1 for plain growth, 2 or 3")
        share = read.number(
            "min_weight_fraction_leaf", "a share of the weight from 0 to 0.5", 0, 0.5
        )
        if target is not None:
            read.number("target_error", "a share of the rows from 0 to 1, or None", 0, 1)
        if callable(self.criterion):
            impurity = of_function(self.criterion)
        else:
            impurity = NAMES[read.choice("criterion", NAMES, ", or a function")]
        return Options(impurity, lookahead, settings.max_thresholds, target, share)
