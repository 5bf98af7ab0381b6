"""What the classifier and the regressor add to the shared fit: control over the leaves' values."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Any

from gpuodt.estimators.fitting.constructor import with_parameters
from gpuodt.estimators.fitting.optimal import OptimalTree
from gpuodt.estimators.fitting.parameters import Reader, Settings
from gpuodt.estimators.fitting.training import Training
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.result import Solution
from gpuodt.tree import Tree
from gpuodt.tree.shrinkage import shrunk_values


@with_parameters
class EstimatingTree(OptimalTree):
    """An optimal tree whose leaves estimate means or class probabilities."""

    _: KW_ONLY
    shrinkage: float = 0.0

    def _train(
        self, X: Any, y: Any, sample_weight: Any, settings: Settings, for_query: bool = False
    ) -> Training:
        self._read_shrinkage()
        return super()._train(X, y, sample_weight, settings, for_query)

    def _conclude(
        self, training: Training, problem: Problem, options: SearchOptions, solution: Solution
    ) -> None:
        strength = self._read_shrinkage()
        super()._conclude(training, problem, options, solution)
        self.tree_ = self._shrunk(self.tree_, strength, training, solution)

    def _shrunk(self, tree: Tree, strength: float, training: Training, solution: Solution) -> Tree:
        """The tree of a solution under this shrinkage, whatever shrinkage it has now."""
        task = training.task
        if not (strength or (task and task.gives_probabilities)):
            return tree
        values = shrunk_values(tree, strength * (task.row_weight if task else 1))
        if not (task and strength):
            return tree.with_values(values, None if strength else tree.by_class.chosen)
        return task.with_values(tree, values, solution)

    def _read_shrinkage(self) -> float:
        return Reader(self).number("shrinkage", "a finite number of rows, 0 or more")
