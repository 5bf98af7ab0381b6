"""The optimal forest."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from gpuodt.data.conforming import read_rows
from gpuodt.estimators.classifier import OptimalTreeClassifier
from gpuodt.estimators.fitting.base import TableEstimator, accuracy
from gpuodt.estimators.fitting.constructor import with_parameters
from gpuodt.estimators.fitting.convergence import warn_if_unproven
from gpuodt.estimators.fitting.parameters import Reader, Settings, read_settings
from gpuodt.estimators.fitting.training import conclude, open_rows, prepare_task
from gpuodt.estimators.tasks.classification import ClassTask, classification_task
from gpuodt.estimators.tasks.min_weight import read_min_weight
from gpuodt.methods.forest import METHODS, TOLERANCE, Options, Sample, grow, storage
from gpuodt.objectives.own_losses import OwnSums
from gpuodt.search.capabilities import Feature
from gpuodt.search.recount import rows_by_node
from gpuodt.search.result import Result, Solution, Step
from gpuodt.tree import Tree
from gpuodt.tree.outcomes import Classes

_OWN_PARAMETERS = ("method", "max_estimators", "regularization", "min_weight_fraction_leaf")
# The rounding of MDBoost's gap grows with the inverse of its regularization.
_REGULARIZATIONS = {"lpboost": (0, 1), "mdboost": (1e-4, 1e4)}
# To afford every threshold: a tree takes about two searches, and real rewards make each far slower.
_SEARCHES_A_TREE, _TREES_UNLIMITED = 150, 500


@with_parameters
class OptimalForestClassifier(ClassifierMixin, TableEstimator):
    """The weighted vote of trees with the best margins, with a proof or a true gap.

    Trees are added by column generation, each from an exact search, until none can improve the
    forest. The proof covers every weighted vote, of any size, of the trees within the limits.

    Parameters
    ----------
    max_depth : int or None, default=3
        Of each tree. 0 is one leaf; None is no limit.
    method : {"lpboost", "mdboost"}, default="lpboost"
        "lpboost" maximises the mean of the worst margins. "mdboost" maximises the margins' mean
        less a multiple of their variance, and needs the `solvers` extra.
    max_estimators : int or None, default=100
        The most trees that are generated. Those that end with no weight are dropped.
    regularization : "auto" or float, default="auto"
        Greater values give simpler forests. For "lpboost" it is the share of the training weight
        whose margins count, from 0, the hard margin, to 1; "auto" is twice the share that the best
        single tree gets wrong, and at least 0.01. For "mdboost" the variance is divided by twice
        this; "auto" is 0.1.
    min_weight_fraction_leaf : float, default=0
        The least share of the training weight in a leaf. Above 0, leaves are costed in NumPy.
    max_leaf_nodes : int or None, default=None
        The most leaves of each tree.
    max_thresholds : "auto", int or None, default="auto"
        The candidate cuts on each numeric column, which all trees share. None is every cut. So is
        "auto" where the depth and the table leave time for that in each of the many searches.
    time_limit : float or None, default=600
        Seconds for the whole fit, after which the best forest so far is kept.
    class_weight, min_samples_leaf, memory_limit, backend, devices, n_jobs, verbose
        As for `OptimalTreeClassifier`. The memory limit is that of each search.

    Attributes
    ----------
    estimators_ : list of OptimalTreeClassifier
        The trees, the heaviest first. Each one's `predict` is its vote.
    estimator_weights_ : ndarray of shape (n_trees,)
        Their weights, which are positive and add up to 1.
    result_ : Result
        Its `objective` is the negated value. It also has the `regularization` that was used, and
        the counts `n_rounds` of searches and `n_generated` of trees.
    classes_, n_features_in_, feature_names_in_
        As for `OptimalTreeClassifier`.

    Examples
    --------
    >>> from gpuodt import OptimalForestClassifier
    >>> X = [[a, b, c] for a in (0, 1) for b in (0, 1) for c in (0, 1)]
    >>> y = [sum(row) > 1 for row in X]
    >>> model = OptimalForestClassifier(max_depth=1).fit(X, y)
    >>> model.result_.optimal, len(model.estimators_), model.score(X, y)
    (True, 3, 1.0)
    """

    max_depth: int | None = 3
    _: KW_ONLY
    method: str = "lpboost"
    max_estimators: int | None = 100
    regularization: float | str = "auto"
    class_weight: Any = None
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    max_leaf_nodes: int | None = None
    max_thresholds: int | str | None = "auto"
    time_limit: float | None = 600
    memory_limit: int | str = "auto"
    backend: str = "auto"
    devices: Sequence[int] | None = None
    n_jobs: int | None = None
    verbose: bool | str = "auto"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Generate trees, and weigh them.

        On Ctrl-C, once there is a tree, the best forest so far is kept, with the status
        "interrupted", and KeyboardInterrupt is raised. On an error an earlier fit is left as it
        was. The arguments are as for `OptimalTreeClassifier.fit`.
        """
        single = self._single_tree()
        options = self._options()
        uses = [Feature.FOREST, *[Feature.MIN_WEIGHT] * bool(options.min_weight)]
        single._clock = self._clock
        settings = read_settings(single, uses)
        X, table = open_rows(X)
        task = classification_task(single, y, sample_weight, table.shape[0])
        trees, weights, result = _train(X, table, task, settings, options)
        if result.objective > -TOLERANCE and len(trees) > 1 and options.method == "lpboost":
            warnings.warn(
                f"The forest has no positive margin at regularization={result.regularization:.3g}, "
                "so its votes may be ties. Raise regularization, max_depth or max_estimators, or "
                'use method="mdboost".',
                RuntimeWarning,
                stacklevel=2,
            )
        self._adopt(trees, weights, result)
        if result.status == "interrupted":
            raise KeyboardInterrupt
        warn_if_unproven(result, self.time_limit, subject="The forest", limit="max_estimators")
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Each class's share of the weighted vote, in the order of `classes_`. Not calibrated."""
        leaves = self.apply(X)
        votes, rows = np.zeros((len(leaves), len(self.classes_))), np.arange(len(leaves))
        for tree, weight, at in zip(self._trees(), self.estimator_weights_, leaves.T, strict=True):
            votes[rows, tree.by_class.chosen[at]] += weight
        return np.minimum(votes, 1.0)

    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """With two classes, the second's share of the vote less the first's; else the shares."""
        votes = self.predict_proba(X)
        return votes[:, 1] - votes[:, 0] if votes.shape[1] == 2 else votes

    def predict(self, X: Any) -> NDArray[Any]:
        """The class with the greatest share of the vote, the first on a tie."""
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_.take(winners)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are predicted correctly, for labels of any type that fit takes."""
        predicted = self.predict_proba(X).argmax(axis=1)
        return accuracy(self._trees()[0].by_class, predicted, y, sample_weight, "forest")

    def apply(self, X: Any) -> NDArray[np.intp]:
        """The leaf that each row reaches in each tree, of shape (n_samples, n_trees)."""
        trees = self._trees()
        columns = sorted({column for tree in trees for column in tree.used_columns})
        rows = read_rows(trees[0].schema, X, columns, type(self).__name__)
        return np.array([tree.route(rows) for tree in trees]).T

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """The trees' own importances, weighted as their votes are."""
        importances = [tree.importances() for tree in self._trees()]
        totals = self.estimator_weights_ @ np.array(importances)
        return totals / (totals.sum() or 1)

    def export_text(self, *, max_depth: int | None = None) -> str:
        """Each tree as indented text under its weight, down to `max_depth` if that is given."""
        n_trees = len(self._trees())
        return "\n".join(
            f"tree {at + 1} of {n_trees}, weight {self.estimator_weights_[at]:.4g}\n"
            + each.export_text(max_depth=max_depth)
            for at, each in enumerate(self.estimators_)
        )

    def _trees(self) -> list[Tree]:
        check_is_fitted(self, "estimators_")
        return [each.tree_ for each in self.estimators_]

    def _single_tree(self) -> OptimalTreeClassifier:
        """An unfitted tree with the parameters that it shares with the forest."""
        names = set(OptimalForestClassifier._get_param_names()).difference(_OWN_PARAMETERS)
        return OptimalTreeClassifier(**{name: getattr(self, name) for name in names})

    def _options(self) -> Options:
        read, regularization = Reader(self), None
        method = read.choice("method", METHODS)
        if not read.is_auto("regularization"):
            low, high = _REGULARIZATIONS[method]
            expected = f"'auto' or a number from {low:g} to {high:g} for {method!r}"
            regularization = read.number("regularization", expected, low, high)
        most_trees = read.limit("max_estimators", 1)
        return Options(method, regularization, most_trees, read_min_weight(self))

    def _adopt(self, trees: list[Tree], weights: NDArray[np.float64], result: Result) -> None:
        members = [self._single_tree() for _ in trees]
        for member, tree in zip(members, trees, strict=True):
            member._adopt(tree, _own_result(tree, result))
        self.estimators_, self.estimator_weights_, self.result_ = members, weights, result
        self.classes_ = trees[0].classes
        self._adopt_columns(trees[0].schema)

    def _state_to_json(self) -> dict[str, Any]:
        return storage.forest_to_json(self._trees(), self.estimator_weights_)

    def _state_from_json(self, fields: dict[str, Any], result: Result) -> None:
        self._adopt(*storage.forest_from_json(fields), result)


def _train(
    X: Any, table: Any, task: ClassTask, settings: Settings, options: Options
) -> tuple[list[Tree], NDArray[np.float64], Result]:
    # A forest searches many times, so "auto" chooses it the fewer cuts of a tree one level deeper.
    search_options, depth = settings.options, settings.problem.max_depth
    extra = int(bool(depth and depth < 5))
    if options.min_weight:
        task.objective.leaf_seconds = OwnSums.leaf_seconds
    searches = _SEARCHES_A_TREE * (options.max_trees or _TREES_UNLIMITED)
    cuts = {"max_depth": depth and depth + extra, "extra_depth": extra, "searches": searches}
    prepared = prepare_task(X, table, task, settings, **cuts).prepared
    bits = prepared.bits
    problem = settings.for_rows(bits.n_rows)
    sample = Sample.of(bits, task.numbers, len(task.classes), task.weights)
    forest = grow(bits, sample, problem, options, search_options)
    trees = []
    for nodes, votes, _ in forest.members:
        rows = rows_by_node(bits, nodes)
        outcome = Classes.of(task.counts(rows), task.classes, list(map(len, rows)), votes)
        tree, result = conclude(
            prepared, problem, search_options, Solution(nodes, forest.result), outcome
        )
        trees.append(tree)
    return trees, forest.weights, replace(result, scope=f"every weighted vote of {result.scope}")


def _own_result(tree: Tree, forest: Result) -> Result:
    """A member's training errors. It was chosen to help the others, so nothing is claimed of it."""
    leaves = np.flatnonzero(tree.children[:, 0] < 0).tolist()
    errors = math.fsum(map(tree.by_class.errors, leaves))
    scope, history = "none: the tree is one vote of a forest", (Step(0.0, errors, 0.0),)
    return Result(errors, 0.0, "heuristic", scope, forest.backend, forest.kernels, 0.0, history)
