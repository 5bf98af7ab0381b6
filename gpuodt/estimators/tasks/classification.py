"""Classification with weights, costs, or an objective other than the number of errors."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.labels import Labels, read_labels
from gpuodt.data.weights import rescale
from gpuodt.estimators.fitting.inputs import read_weights
from gpuodt.estimators.tasks.costs import (
    class_totals,
    equal_shares,
    read_class_weight,
    read_cost_matrix,
)
from gpuodt.estimators.tasks.own import Own, on_rows, read_objective
from gpuodt.estimators.tasks.task import Members, Task, cheapest
from gpuodt.objectives.classes import Misclassification
from gpuodt.objectives.impurity import IMPURITIES, Impurity
from gpuodt.objectives.metrics import NAMED, Metric
from gpuodt.search.result import Solution
from gpuodt.tree import Tree
from gpuodt.tree.labels import plain_label
from gpuodt.tree.outcomes import Classes

OBJECTIVES = ("error", "balanced_accuracy", *IMPURITIES, *NAMED)


class Weighed(NamedTuple):
    """The labels of all the table's rows, and what is at stake in each."""

    labels: Labels
    weights: NDArray[np.float64] | None  # with `class_weight` applied; some may be zero
    costs: NDArray[np.float64] | None  # [true, predicted]
    row_weight: float = 1.0  # as in `Task`


def classification_task(model: Any, y: Any, sample_weight: Any, n_rows: int) -> ClassTask:
    """The task that a classifier's `objective`, `class_weight` and `cost_matrix` ask for."""
    objective = model.objective
    if not isinstance(objective, Metric):
        objective = read_objective(objective, OBJECTIVES)
    weighed = weigh(model, read_labels(y, n_rows), read_weights(sample_weight, n_rows))
    if isinstance(objective, Own):
        return OwnClassTask(weighed, objective)
    if isinstance(objective, str) and objective in IMPURITIES:
        return ProbabilityTask(weighed, IMPURITIES[objective])
    return ClassTask(weighed, metric_of(objective))


def metric_of(objective: Any) -> Metric | None:
    if isinstance(objective, str) and objective in NAMED:
        return Metric(objective)
    return objective if isinstance(objective, Metric) else None


def weigh(model: Any, labels: Labels, weights: NDArray[np.float64] | None) -> Weighed:
    """Apply those parameters that a classifier has. A class with no sample weight is no class."""
    costs = factors = None
    if getattr(model, "cost_matrix", None) is not None:
        costs = read_cost_matrix(model.cost_matrix, labels.classes)
    if getattr(model, "class_weight", None) is not None:
        factors = read_class_weight(model.class_weight, labels, weights)
    totals, row_weight = class_totals(labels, weights), 1.0
    if str(getattr(model, "objective", "")) == "balanced_accuracy":
        factors, row_weight = equal_shares(totals), 1 / float(totals.sum())
    if factors is not None:
        weights = factors[labels.numbers] * (1 if weights is None else weights)
        if not weights.any():
            raise ValueError("class_weight is zero for every class of y. Give one a weight.")
    if not (present := totals > 0).all():
        numbers = np.maximum(present.cumsum() - 1, 0).astype(np.uint8)[labels.numbers]
        labels = Labels(labels.classes[present], numbers)
        costs = None if costs is None else costs[np.ix_(present, present)]
    return Weighed(labels, weights, costs, row_weight)


class ClassTask(Task):
    """Under a `metric`, `objective` measures the mistakes that the metric is a function of."""

    def __init__(self, weighed: Weighed, metric: Metric | None = None) -> None:
        super().__init__(weighed.weights)
        self.classes, self.numbers = weighed.labels.classes, self.keep(weighed.labels.numbers)
        self.costs, self.metric, self.row_weight = weighed.costs, metric, weighed.row_weight
        self.objective = Misclassification(
            self.numbers, len(self.classes), self.weights, self.costs
        )

    def outcome(self, members: Members, solution: Solution) -> Classes:
        counts = self.counts(members)
        chosen, labels = self.choose(counts, members, solution)
        rows = [np.bincount(self.numbers[at], None, len(self.classes)) for at in members]
        return Classes.of(counts, self.classes, rows, chosen, labels)

    def with_values(self, tree: Tree, values: NDArray[np.float64], solution: Solution) -> Tree:
        # Labels that the search chose, for a metric or a constraint, are part of its answer.
        is_free = solution.nodes.labels is None
        return tree.with_values(
            values, self.best_class(values) if is_free else tree.by_class.chosen
        )

    def penalty_base(self) -> float:
        """The cost of getting every row wrong, each by its dearest mistake."""
        totals = np.bincount(self.numbers, self.weights, len(self.classes))
        if self.costs is None:
            return float(totals.sum())
        return float(totals @ (self.costs * (1 - np.eye(len(totals)))).max(axis=1))

    def counts(self, members: Members) -> NDArray[Any]:
        """[nodes, classes]: weights, summed in their common unit so that ties stay ties."""
        width = len(self.classes)
        if self.weights is None:
            return np.array([np.bincount(self.numbers[rows], None, width) for rows in members])
        values, unit, _ = rescale(self.weights)
        return np.array([np.bincount(self.numbers[at], values[at], width) for at in members]) * unit

    def choose(
        self, counts: NDArray[Any], members: Members, solution: Solution
    ) -> tuple[NDArray[np.intp], NDArray[Any]]:
        """Each node's prediction as a position in some labels, which begin with the classes."""
        return self.best_class(counts), self.classes

    def best_class(self, counts: NDArray[Any]) -> NDArray[np.intp]:
        """For weights [nodes, classes]: the first class that costs least."""
        if self.costs is None:
            return counts.argmax(axis=1)
        # What a class costs under every prediction must not round the differences away.
        return cheapest(counts @ (self.costs - self.costs.min(axis=1)[:, None]))


class ProbabilityTask(ClassTask):
    """The tree is fitted for its class shares. Any costs only decide what the leaves predict."""

    gives_probabilities = True

    def __init__(self, weighed: Weighed, kind: type[Impurity]) -> None:
        super().__init__(weighed)
        self.objective = kind(self.numbers, len(self.classes), self.weights)

    def penalty_base(self) -> float:
        return Task.penalty_base(self)


class OwnClassTask(ClassTask):
    def __init__(self, weighed: Weighed, own: Own) -> None:
        super().__init__(weighed)
        own = on_rows(own, self.kept, len(weighed.labels.numbers))
        self.objective = own.bind(self.classes[self.numbers], self.weights, self.objective.guide)

    def penalty_base(self) -> float:
        return Task.penalty_base(self)

    def with_values(self, tree: Tree, values: NDArray[np.float64], solution: Solution) -> Tree:
        return tree.with_values(values, tree.by_class.chosen)

    def choose(
        self, counts: NDArray[Any], members: Members, solution: Solution
    ) -> tuple[NDArray[np.intp], NDArray[Any]]:
        chosen = counts.argmax(axis=1)
        places = {plain_label(label): at for at, label in enumerate(self.classes)}
        for leaf in np.flatnonzero(solution.nodes.test < 0).tolist():
            answer = self.objective.predict(members[leaf])
            if answer is None:
                continue
            if np.ndim(answer) or answer != answer:
                raise ValueError(
                    f"The objective's predict gave {answer!r:.80}, but a classifier's leaf needs "
                    "one label. For a vector of numbers, use OptimalTreeRegressor."
                )
            label = plain_label(answer[()] if isinstance(answer, np.ndarray) else answer)
            chosen[leaf] = places.setdefault(label, len(places))
        if len(places) == len(self.classes):
            return chosen, self.classes
        return chosen, np.fromiter(places, object, len(places))
