"""A learning problem, as the shared fit sees it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.search.result import Solution
from gpuodt.tree import Tree
from gpuodt.tree.outcomes import Outcome

Members = Sequence[NDArray[np.intp]]  # by node: its training rows, ascending

_TIE = 1e-13  # relative: what rounding can do to sums that are equal


class Task(ABC):
    """What the search minimises, and what the nodes of its tree then say.

    Rows of weight zero take no part: the objective, `weights` and members know only the others.
    """

    objective: Any  # of `gpuodt.objectives`
    gives_probabilities = False  # the objective scores class shares, so the leaves show those
    row_weight = 1.0  # what the tree counts for a row of sample weight 1, before any class weight

    def __init__(self, weights: NDArray[np.float64] | None) -> None:
        self.kept: NDArray[np.intp] | None = None  # positions in the table; None is all
        if weights is not None and not weights.all():
            self.kept = np.flatnonzero(weights)
            weights = weights[self.kept]
        self.weights = None if weights is None or (weights == 1).all() else weights

    def keep(self, by_row: NDArray[Any]) -> NDArray[Any]:
        return by_row if self.kept is None else by_row[self.kept]

    @abstractmethod
    def outcome(self, members: Members, solution: Solution) -> Outcome: ...

    def attributes(self, tree: Tree, members: Members) -> dict[str, Any]:
        """Fitted attributes about the training rows, which the tree does not hold."""
        return {}

    def with_values(self, tree: Tree, values: NDArray[np.float64], solution: Solution) -> Tree:
        """The tree of a solution, with other estimates [nodes, outputs] in its nodes."""
        return tree.with_values(values)

    def penalty_base(self) -> float:
        """What a `split_penalty` of 100% is: by default, the cost of one leaf with all rows."""
        guide = self.objective.guide
        rows = guide.classes if guide.values is None else guide.values
        return float(self.objective.cost(np.arange(len(rows))))

    def weights_of(self, rows: NDArray[np.intp]) -> NDArray[np.float64]:
        return np.ones(len(rows)) if self.weights is None else self.weights[rows]

    def sizes(self, members: Members) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Each node's rows and weight."""
        rows = np.array([len(each) for each in members], np.int64)
        if self.weights is None:
            return rows, rows.astype(np.float64)
        return rows, np.array([self.weights[each].sum() for each in members])

    def mean(self, values: NDArray[np.float64], rows: NDArray[np.intp]) -> NDArray[np.float64]:
        """Centred on one of the rows, so that a large common offset costs no digits."""
        # NumPy sums pairwise, and so with little rounding, only along a contiguous axis.
        taken = values.take(rows, axis=0).T
        if self.weights is None:
            return taken[:, 0] + np.subtract(taken, taken[:, :1], order="C").sum(1) / len(rows)
        weights = self.weights[rows]
        origin = taken[:, weights.argmax()]
        offsets = np.multiply(taken - origin[:, None], weights, order="C")
        return origin + offsets.sum(axis=1) / weights.sum()

    def means(self, values: NDArray[np.float64], members: Members) -> NDArray[np.float64]:
        return np.array([self.mean(values, rows) for rows in members])

    def losses(self, members: Members) -> NDArray[np.float64]:
        """What each node would cost as a leaf."""
        return np.array([self.objective.cost(rows) for rows in members])


def cheapest(costs: NDArray[np.float64]) -> NDArray[np.intp]:
    """For [nodes, choices] of costs from 0: the first least, whatever rounding did to a tie."""
    return (costs <= costs.min(axis=1, keepdims=True) * (1 + _TIE)).argmax(axis=1)
