"""What the classifier and the regressor add to the shared fit: control over the leaves' values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from gpuodt.data.restriction import Restriction
from gpuodt.estimators.fitting.constructor import with_parameters
from gpuodt.estimators.fitting.features import has_constraints
from gpuodt.estimators.fitting.optimal import OptimalTree
from gpuodt.estimators.fitting.parameters import Reader, Settings
from gpuodt.estimators.fitting.training import Training, open_rows
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.result import Solution
from gpuodt.tree import Tree
from gpuodt.tree.shrinkage import shrunk_values

if TYPE_CHECKING:
    from gpuodt.estimators.fitting.monotone import MonotoneTraining
    from gpuodt.estimators.fitting.querying import QueryTraining


@with_parameters
class EstimatingTree(OptimalTree):
    """An optimal tree whose leaves estimate means or class probabilities."""

    _: KW_ONLY
    shrinkage: float = 0.0
    monotonic_cst: Sequence[int] | Mapping[str, int] | None = None

    def _train(
        self, X: Any, y: Any, sample_weight: Any, settings: Settings, for_query: bool = False
    ) -> Training:
        self._read_shrinkage()
        if self.monotonic_cst is None:
            return super()._train(X, y, sample_weight, settings, for_query)
        from gpuodt.estimators.fitting.monotone import MonotoneTraining, read_signs

        X, table = open_rows(X)
        signs = read_signs(self.monotonic_cst, list(map(table.name, range(table.shape[1]))))
        # A column that repeats another may have another sign, so each keeps its own tests.
        apart = settings._replace(restriction=Restriction(np.arange(len(signs)) + 1))
        return MonotoneTraining.of(super()._train(X, y, sample_weight, apart), X, signs, settings)

    def _conclude(
        self, training: Training, problem: Problem, options: SearchOptions, solution: Solution
    ) -> None:
        strength = self._read_shrinkage()
        super()._conclude(training, problem, options, solution)
        self.tree_ = self._shrunk(self.tree_, strength, training, solution)
        if strength and has_constraints(self) and self.monotonic_cst is None:
            gaps = cast("QueryTraining", training).with_probability_gaps
            self.result_ = gaps(self.tree_, self.result_, solution)

    def _shrunk(self, tree: Tree, strength: float, training: Training, solution: Solution) -> Tree:
        """The tree that `training` makes of a solution, under this shrinkage and in order."""
        task, is_monotone = training.task, self.monotonic_cst is not None
        shows_values = task and task.gives_probabilities
        if not (strength or is_monotone or shows_values):
            return tree
        values = shrunk_values(tree, strength * (task.row_weight if task else 1))
        if is_monotone:
            values = cast("MonotoneTraining", training).in_order(values, tree, solution)
        is_moved = strength or (values[:, -1] != tree.estimates.observed[:, -1]).any()
        if not (is_moved or shows_values):
            return tree
        return task.with_values(tree, values, solution) if task else tree.with_values(values)

    def _read_shrinkage(self) -> float:
        return Reader(self).number("shrinkage", "a finite number of rows, 0 or more")
