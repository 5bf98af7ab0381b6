"""The optimal classification tree."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Any, Self

from gpuodt.estimators.fitting.constructor import with_parameters
from gpuodt.estimators.fitting.estimating import EstimatingTree
from gpuodt.estimators.fitting.fitted import TreeClassifier
from gpuodt.estimators.fitting.parameters import Settings
from gpuodt.estimators.fitting.training import Training, open_rows, prepare_input, prepare_task
from gpuodt.estimators.tasks.classification import classification_task, metric_of
from gpuodt.estimators.tasks.min_weight import impose_min_weight, read_min_weight
from gpuodt.search.capabilities import Feature

if TYPE_CHECKING:
    from gpuodt.estimators.sets.tree_sets import Front


@with_parameters
class OptimalTreeClassifier(TreeClassifier, EstimatingTree):
    """The tree with the fewest errors or the best probabilities, with a proof or a true gap.

    Parameters
    ----------
    max_depth : int or None, default=3
        0 is one leaf; None is no limit.
    objective : {"error", "brier", "log_loss", "balanced_accuracy", "f1", "mcc"}, callable or \
object, default="error"
        What is minimised: the weight of the misclassified rows; the Brier score or the log loss,
        summed over the rows, which suit probabilities and ranks; 1 less the named score; or your
        own cost, see `gpuodt.objectives`. F1 takes the last of two classes as positive.
    class_weight : dict, "balanced" or None, default=None
        A factor on the weight of each class's rows. "balanced" makes the classes equally heavy.
    cost_matrix : array-like of shape (n_classes, n_classes), nested dicts or None, default=None
        `cost_matrix[true][predicted]` is what a row of weight 1 costs. An array follows the sorted
        labels. A leaf predicts its cheapest class.
    min_samples_leaf : int or float, default=1
        The fewest rows in a leaf, or that fraction of all rows, rounded up. Weights play no part.
    min_weight_fraction_leaf : float, default=0.0
        The least share of all weight in a leaf. It runs in NumPy, so prefer `min_samples_leaf`.
    max_leaf_nodes : int or None, default=None
        The most leaves.
    split_penalty : float or str, default=0
        Added to the objective for each split, in its units: for errors, in rows of weight 1.
        Text such as "0.5%" is that share of the cost of getting every row wrong. With "brier",
        "log_loss" or your own objective, it is a share of the cost of one leaf with all rows.
    shrinkage : float, default=0
        Pulls each leaf's probabilities towards those of its ancestors: the step from a node of N
        rows to its child is divided by 1 + `shrinkage` / N. It changes no split, nor `result_`.
    monotonic_cst : list of -1, 0 or 1, dict by column name, or None, default=None
        For two classes: with 1 the second class's probability never falls as that column rises,
        and with -1 it never rises. Leaves that would break this share one probability.
    max_thresholds : "auto", int or None, default="auto"
        The candidate cuts on each numeric column. None is every cut. So is "auto" where the depth
        and the size of the table allow; elsewhere it chooses cuts, CART's own among them.
    constraints : list or None, default=None
        Requirements that the tree must meet, from `gpuodt.constraints`.
    strategy : {"auto", "dfs", "best_first", "lds"}, default="auto"
        The order of the search. All reach the same optimum.
    time_limit : float or None, default=600
        Seconds for the whole fit, after which the best tree so far is kept, with a
        `ConvergenceWarning`.
    memory_limit : "auto", int or str, default="auto"
        Bytes, or text such as "2GB", for the search's cache and frontier.
    checkpoint : path or None, default=None
        A file that the search saves to as it runs, and resumes from if it exists.
    backend : {"auto", "cuda", "cpu", "numpy"}, default="auto"
        "auto" is the best that works. One that is named and unusable is an error.
    devices : list of int or None, default=None
        The CUDA devices to use; None is the current one.
    n_jobs : int or None, default=None
        CPU threads; None is all that the process may use.
    client : dask.distributed.Client, str or None, default=None
        A Dask client, or its scheduler's address, to spread the search over.
    expert : dict or None, default=None
        Switches for experiments on the search; see `docs/constraint-programming.md`.
    verbose : bool or "auto", default="auto"
        A live progress line. "auto" shows it on a terminal or in a notebook, after a second.

    Attributes
    ----------
    tree_ : Tree
        The fitted tree.
    result_ : Result
        Its `objective`, the `lower_bound`, whether it is `optimal`, and the `scope` of the proof.
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names, if `X` had any.

    Examples
    --------
    >>> from gpuodt import OptimalTreeClassifier
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> model = OptimalTreeClassifier(max_depth=2).fit(X, y)
    >>> model.result_.optimal, model.score(X, y)
    (True, 1.0)
    """

    _: KW_ONLY
    objective: Any = "error"
    class_weight: Any = None
    cost_matrix: Any = None
    min_weight_fraction_leaf: float = 0.0
    expert: dict[str, Any] | None = None

    _objective_parameters = (
        "objective",
        "class_weight",
        "cost_matrix",
        "min_weight_fraction_leaf",
        "monotonic_cst",
    )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Search for the optimal tree.

        On Ctrl-C during the search the best tree so far is kept, with the status "interrupted",
        and KeyboardInterrupt is raised. On an error an earlier fit is left as it was.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            A pandas, polars or Arrow table; a NumPy, CuPy or SciPy sparse array; or a list of
            rows. Columns may hold numbers, booleans, text, categories, times and missing values.
        y : array-like of shape (n_samples,)
            Labels of any type, matched to the rows by position.
        sample_weight : array-like of shape (n_samples,), optional
            Numbers from 0. A row of weight 0 is left out.
        """
        return self._fit(X, y, sample_weight)

    def pareto_front(
        self, X: Any = None, y: Any = None, sample_weight: Any = None, *, positive: Any = None
    ) -> Front:
        """Every best trade between false positives and false negatives, for two classes.

        Whatever monotone metric you prefer, one of these trees is its optimum. `positive` is the
        last class by default, and the other arguments are as for `size_frontier`. `split_penalty`
        plays no part.
        """
        from gpuodt.estimators.sets.fronts import pareto_front

        return pareto_front(self._query(X, y, sample_weight, Feature.PARETO_FRONT), positive)

    def fairness_front(
        self, X: Any = None, y: Any = None, sample_weight: Any = None, *, step: float = 0
    ) -> Front:
        """The best tree for every tolerance of the first fairness constraint.

        That constraint's own tolerance and penalty play no part. With a `step`, the front may lack
        a tree whose disparity is less than that much below that of one as good. The other
        arguments are as for `size_frontier`.
        """
        from gpuodt.estimators.sets.fronts import fairness_front

        return fairness_front(self._query(X, y, sample_weight, Feature.FAIRNESS_FRONT), step)

    def _asks_a_query(self) -> bool:
        return super()._asks_a_query() or metric_of(self.objective) is not None

    def _prepare(self, X: Any, y: Any, sample_weight: Any, settings: Settings) -> Training:
        unweighted = sample_weight is None and self.class_weight is None
        counts_errors = isinstance(self.objective, str) and self.objective == "error"
        fraction, is_query = read_min_weight(self), settings.restriction is not None
        counts_errors &= not (fraction or is_query)
        if unweighted and counts_errors and self.cost_matrix is None:
            return Training(prepare_input(X, y, settings))
        X, table = open_rows(X)
        task = classification_task(self, y, sample_weight, table.shape[0])
        if counts_errors and task.weights is None and task.kept is None and task.costs is None:
            return Training(prepare_input(X, y, settings))
        impose_min_weight(task, fraction)
        return prepare_task(X, table, task, settings)
