"""The one fit that every optimal tree shares."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, cast

from gpuodt import search
from gpuodt.data import threads
from gpuodt.data.ranks import Ranks
from gpuodt.data.table import Table
from gpuodt.estimators.fitting.client import SharesClient
from gpuodt.estimators.fitting.constructor import with_parameters
from gpuodt.estimators.fitting.convergence import warn_if_unproven
from gpuodt.estimators.fitting.features import has_constraints
from gpuodt.estimators.fitting.fitted import TreeEstimator
from gpuodt.estimators.fitting.parameters import Settings, read_settings
from gpuodt.estimators.fitting.training import NoTree, Training, open_rows, prepare_task
from gpuodt.estimators.frontier import SizeFrontier, warn_of_sizes
from gpuodt.estimators.tasks.task import Task
from gpuodt.search.capabilities import Feature
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.result import Solution

if TYPE_CHECKING:
    from gpuodt.estimators.fitting.querying import QueryTraining
    from gpuodt.estimators.sets.tree_sets import BestTrees


class Query(NamedTuple):
    """A query for several trees, as it stood when it was asked."""

    kind: type[OptimalTree]
    parameters: dict[str, Any]
    training: QueryTraining
    problem: Problem
    options: SearchOptions

    def model_of(self, solution: Solution, **changes: Any) -> OptimalTree:
        model = self.kind(**self.parameters | changes)
        options = replace(self.options, started=self.options.clock() - solution.result.seconds)
        model._conclude(self.training, self.problem, options, solution)
        return model


class _Memory(NamedTuple):
    training: Training
    parameters: dict[str, Any]  # those of `_objective_parameters`, as they were
    tests: list[int]  # of the fitted tree


@with_parameters
class SearchEstimator(SharesClient, TreeEstimator):
    """The parameters of the exact search, for an estimator that runs it once or many times."""

    max_depth: int | None = 3
    _: KW_ONLY
    min_samples_leaf: float = 1
    max_leaf_nodes: int | None = None
    split_penalty: float | str = 0
    max_thresholds: int | str | None = "auto"
    constraints: Sequence[Any] | None = None
    strategy: str = "auto"
    time_limit: float | None = 600
    memory_limit: int | str = "auto"
    backend: str = "auto"
    devices: Sequence[int] | None = None
    n_jobs: int | None = None
    client: Any = None
    verbose: bool | str = "auto"


@with_parameters
class OptimalTree(SearchEstimator):
    """A subclass says how its targets become a `Task`, and inherits the search."""

    _: KW_ONLY
    checkpoint: str | os.PathLike[str] | None = None

    _objective_parameters: ClassVar[tuple[str, ...]] = ()
    _memory = cast("_Memory | None", None)  # an annotation would make it a parameter for mypy

    def _task(self, X: Any, table: Table, y: Any, sample_weight: Any) -> Task:
        raise NotImplementedError

    def _prepare(self, X: Any, y: Any, sample_weight: Any, settings: Settings) -> Training:
        X, table = open_rows(X)
        return prepare_task(X, table, self._task(X, table, y, sample_weight), settings)

    def _asks_a_query(self) -> bool:
        return has_constraints(self)

    def _train(
        self, X: Any, y: Any, sample_weight: Any, settings: Settings, for_query: bool = False
    ) -> Training:
        if not (for_query or self._asks_a_query()):
            return self._prepare(X, y, sample_weight, settings)
        from gpuodt.estimators.fitting.querying import QueryTraining
        from gpuodt.methods.queries.requirements import Requirements

        X, table = open_rows(X)
        names = [table.name(column) for column in range(table.shape[1])]
        requirements = Requirements(() if self.constraints is None else self.constraints, names)
        settings = settings._replace(
            restriction=requirements.restriction, min_leaf=requirements.min_leaf
        )
        return QueryTraining.of(self._prepare(X, y, sample_weight, settings), requirements, X)

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> Self:
        self._search(X, y, sample_weight)
        warn_if_unproven(self.result_, self.time_limit, stacklevel=4)
        return self

    def _search(self, X: Any, y: Any, sample_weight: Any) -> None:
        """Fit, and leave it to the caller to tell of a missing proof."""
        settings = read_settings(self)
        with threads.using(settings.options.n_jobs):
            training = self._train(X, y, sample_weight, settings)
            problem = training.problem(settings)
            try:
                solution = training.solve(problem, settings.options)
            except search.Interrupted as stop:
                solution = stop.solution
            training, solution = training.refine(problem, settings, solution)
        self._conclude(training, problem, settings.options, solution)
        self._remember(training, [test for test in solution.nodes.test.tolist() if test >= 0])
        if solution.result.status == "interrupted":
            raise KeyboardInterrupt

    def _remember(self, training: Training, tests: list[int]) -> None:
        names = ("constraints", *self._objective_parameters)
        self._memory = _Memory(training, {name: getattr(self, name) for name in names}, tests)

    def _conclude(
        self, training: Training, problem: Problem, options: SearchOptions, solution: Solution
    ) -> None:
        tree, result, attributes = training.conclude(problem, options, solution)
        self._adopt(tree, result)
        for name, value in attributes.items():
            setattr(self, name, value)

    def size_frontier(
        self, X: Any = None, y: Any = None, sample_weight: Any = None
    ) -> SizeFrontier:
        """The optimal tree with at most 1, 2, 3, ... leaves, from one shared search.

        The sizes run up to `max_leaf_nodes`, or to what `max_depth` allows, and end early once more
        leaves cannot help. Sizes too small for the constraints are left out. The search has its
        own `time_limit` and uses no checkpoint. This estimator is not changed. If some size is not
        proven, there is a `ConvergenceWarning`.

        Parameters
        ----------
        X, y, sample_weight : optional
            As for `fit`. By default, the data and the tests of the last `fit`.
        """
        _, sizes = self._sizes(X, y, sample_weight)
        results = [size if isinstance(size, NoTree) else size[0].result_ for size in sizes]
        warn_of_sizes(results, self.time_limit)
        return SizeFrontier([size[0] for size in sizes if not isinstance(size, NoTree)])

    def _sizes(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Training, list[tuple[Self, Solution] | NoTree]]:
        """The models with at most 1, 2, ... leaves, each with what it was made from."""
        settings, training = self._again(X, y, sample_weight, Feature.SIZE_FRONTIER)
        problem = training.problem(settings)
        parameters = self.get_params(deep=False) | {"checkpoint": None}
        models: list[tuple[Self, Solution] | NoTree] = []
        for leaves, solution in enumerate(training.solve_sizes(problem, settings.options), 1):
            if isinstance(solution, NoTree):
                models.append(solution)
                continue
            model = type(self)(**parameters | {"max_leaf_nodes": leaves})
            model._conclude(
                training, replace(problem, max_leaves=leaves), settings.options, solution
            )
            models.append((model, solution))
        return training, models

    def best_trees(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        k: int | None = None,
        within: float | str | None = None,
    ) -> BestTrees:
        """Distinct fitted trees in order of objective, found as they are asked for.

        The search has its own `time_limit`, and stays within `memory_limit`. This estimator is not
        changed.

        Parameters
        ----------
        X, y, sample_weight : optional
            As for `size_frontier`. Where "auto" gave the fit every threshold, the trees range over
            chosen cuts and those of the fitted tree.
        k : int, optional
            The most trees.
        within : float or str, optional
            The most that a tree's objective may exceed the best, in the objective's units. Text
            such as "2%" is that share of the best objective.
        """
        from gpuodt.estimators.sets.ranking import Ranking, read_margin
        from gpuodt.estimators.sets.tree_sets import BestTrees

        if k is not None and (isinstance(k, bool) or not isinstance(k, Integral) or k < 1):
            raise ValueError(f"k must be an integer from 1, or None. Got {k!r} instead.")
        margin = read_margin(within)
        query = self._query(X, y, sample_weight, Feature.BEST_TREES)
        ranking = Ranking(query.training.subject, query.problem, query.options, k, margin)
        return BestTrees(ranking, query.model_of, type(self).__name__)

    def _query(self, X: Any, y: Any, sample_weight: Any, use: Feature) -> Query:
        from gpuodt.estimators.fitting.querying import QueryTraining
        from gpuodt.methods.queries.requirements import Requirements

        settings, training = self._again(X, y, sample_weight, use)
        if not isinstance(training, QueryTraining):
            training = QueryTraining.of(training, Requirements((), training.prepared.schema.names))
        problem = training.check(training.problem(settings))
        parameters = self.get_params(deep=False) | {"checkpoint": None}
        return Query(type(self), parameters, training, problem, settings.options)

    def _again(self, X: Any, y: Any, sample_weight: Any, use: Feature) -> tuple[Settings, Training]:
        """What a search besides the fit works on."""
        settings = read_settings(self, [use])
        asker, is_listed = use.value.words, use is not Feature.SIZE_FRONTIER
        if X is not None:
            return settings, self._train(X, y, sample_weight, settings, is_listed)
        if not (y is None and sample_weight is None):
            given = "sample_weight" if y is None else "y"
            raise ValueError(f"{asker} got {given} without X. Pass both, or neither.")
        training, _, tests = self._recall(asker)
        if isinstance(training.prepared.bits, Ranks) and settings.needs_bitsets:
            training = training.with_bitsets(settings, tests)
        return settings, training

    def _recall(self, asker: str) -> _Memory:
        self._fitted_tree()
        if self._memory is None:
            raise ValueError(
                "This model does not hold its training data, which saving, pickling and copying "
                f"leave out. Call {asker}(X, y)."
            )
        for name, then in self._memory.parameters.items():
            now = getattr(self, name)
            if now is not then and not (type(now) is type(then) is str and now == then):
                raise ValueError(f"{name} has changed since the fit. Call {asker}(X, y).")
        return self._memory

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key != "_memory"}
