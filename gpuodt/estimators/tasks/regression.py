"""Regression tasks: what a leaf's numbers cost, and which they are."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.weights import rescale
from gpuodt.estimators.tasks.own import Own, on_rows
from gpuodt.estimators.tasks.task import Members, Task
from gpuodt.objectives.absolute import AbsoluteError
from gpuodt.objectives.squared import SquaredError
from gpuodt.search.result import Solution
from gpuodt.tree.outcomes import Values

Reals = NDArray[np.float64]


class ValueTask(Task):
    def __init__(self, y: Reals, names: Sequence[str], weights: Reals | None) -> None:
        """`y` is [rows, outputs]."""
        super().__init__(weights)
        self.y, self.names = self.keep(y), names


class SquaredTask(ValueTask):
    def __init__(self, y: Reals, names: Sequence[str], weights: Reals | None) -> None:
        super().__init__(y, names, weights)
        self.objective = SquaredError(self.y, self.weights)

    def outcome(self, members: Members, solution: Solution) -> Values:
        means, losses = self.means(self.y, members), self.losses(members)
        return Values(*self.sizes(members), means, self.names, losses, "squared_error")


class AbsoluteTask(ValueTask):
    def __init__(self, y: Reals, names: Sequence[str], weights: Reals | None) -> None:
        if len(names) > 1:
            raise ValueError(
                f"Absolute error takes one output, and y has {len(names)}. Fit a tree for each, or "
                "use squared error."
            )
        super().__init__(y, names, weights)
        self.objective = AbsoluteError(self.y[:, 0], self.weights)

    def outcome(self, members: Members, solution: Solution) -> Values:
        weights = np.ones(len(self.y)) if self.weights is None else rescale(self.weights).values
        medians = np.array([[_median(self.y[rows, 0], weights[rows])] for rows in members])
        return Values(
            *self.sizes(members), medians, self.names, self.losses(members), "absolute_error"
        )


def _median(values: Reals, weights: Reals) -> float:
    """Midway between the two middle values, where the weight divides evenly between them."""
    order = values.argsort()
    below = weights[order].cumsum()
    low, high = below.searchsorted(below[-1] / 2), below.searchsorted(below[-1] / 2, "right")
    return float(values[order[low]] + values[order[high]]) / 2


class OwnValueTask(ValueTask):
    def __init__(self, y: Reals, names: Sequence[str], weights: Reals | None, own: Own) -> None:
        super().__init__(y, names, weights)
        given = (self.y[:, 0] if len(names) == 1 else self.y).copy()
        guide = SquaredError(self.y, self.weights).guide
        self.objective = on_rows(own, self.kept, len(y)).bind(given, self.weights, guide)

    def outcome(self, members: Members, solution: Solution) -> Values:
        losses = self.losses(members)
        values = [np.empty(0)] * len(members)
        for node in reversed(range(len(members))):
            if losses[node] < np.inf:
                values[node] = self._predict(members[node])
            else:  # a split that may not be a leaf has no prediction, and gains nothing
                below = solution.nodes.children[node]
                losses[node], values[node] = losses[below].sum(), values[below[0]]
        if len(widths := sorted(set(map(len, values)))) > 1:
            raise ValueError(
                f"The objective's predict gave {widths[0]} numbers for one leaf and {widths[-1]} "
                "for another. It must give the same count for all."
            )
        names = self.names if widths == [len(self.names)] else [f"y{at}" for at in range(*widths)]
        return Values(*self.sizes(members), np.array(values), names, losses, "own")

    def _predict(self, rows: NDArray[np.intp]) -> Reals:
        answer = self.objective.predict(rows)
        if answer is None:
            return self.mean(self.y, rows)
        value = np.atleast_1d(answer)
        is_vector = value.ndim == 1 and value.size and value.dtype.kind in "biuf"
        if not (is_vector and np.isfinite(value).all()):
            raise ValueError(
                f"The objective's predict gave {answer!r:.80}, but a regressor's leaf needs a "
                "finite number or a vector of them. For labels, use OptimalTreeClassifier."
            )
        return value.astype(np.float64)
