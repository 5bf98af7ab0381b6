"""What a query is about: the prepared table, the objective and the requirements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gpuodt.constraints import Leaf, Step
from gpuodt.data.ladder import narrowed
from gpuodt.data.prepare import Prepared
from gpuodt.methods.queries.requirements import Labelled, Requirements
from gpuodt.objectives.metrics import Metric, MetricLoss
from gpuodt.objectives.protocol import Objective


@dataclass(frozen=True)
class Subject:
    prepared: Prepared  # with bitsets from `pack_groups`, or ranks where no trees are listed
    objective: Objective  # under a `metric`, the weight of the misclassified rows
    requirements: Requirements
    labelled: Labelled | None  # for a classifier whose leaves predict by `objective`
    kept: NDArray[np.intp] | None  # the rows' positions in the user's table
    metric: Metric | None = None
    # By class: weight that counts in a metric's totals, though a mistake no longer pays it.
    removed: NDArray[np.number] | float = 0.0

    @cached_property
    def positive(self) -> int:
        """The metric's positive class."""
        assert self.labelled
        assert self.metric
        name = repr(self.metric.score) if isinstance(self.metric.score, str) else "Metric"
        return self.labelled.positive_of_two(self.metric.positive, f"The objective {name}")

    @cached_property
    def metric_loss(self) -> MetricLoss:
        assert self.labelled
        assert self.metric
        totals = np.bincount(self.labelled.numbers, self.labelled.weights, 2).astype(np.float64)
        return MetricLoss(self.metric, totals[self.positive], totals[1 - self.positive])

    @cached_property
    def column_of(self) -> NDArray[np.intp]:
        """The table's column for each column of the bitsets; -1 for column 0."""
        questions, tests = self.prepared.questions, self.prepared.bits.source.tolist()
        if isinstance(questions, list):
            tests = [questions[test].test.column for test in tests]
        return np.array([-1, *tests])

    def on_rung(self, columns: NDArray[np.intp]) -> Subject:
        """The same question about only these columns of the bitsets."""
        bits = narrowed(self.prepared.bits, columns)
        return replace(self, prepared=replace(self.prepared, bits=bits, rungs=()))

    @cached_property
    def _steps(self) -> dict[int, Step]:
        return {}

    def leaf(self, literals: Sequence[int], counts: Sequence[int], label: int) -> Leaf:
        """`counts` are by class, or for no classifier just the rows."""
        literals = [literal for literal in literals if literal > 1]

        def find_rows() -> NDArray[np.intp]:
            rows = np.arange(self.prepared.bits.n_rows)
            for literal in literals:
                rows = rows[self.prepared.bits.answers_of(rows, literal >> 1) == literal & 1]
            return rows if self.kept is None else self.kept[rows]

        path = tuple(map(self._step, literals))
        if self.labelled is None:
            return Leaf(path, sum(counts), None, None, find_rows)
        classes = self.labelled.classes.tolist()
        by_class = dict(zip(classes, counts, strict=True))
        return Leaf(path, sum(counts), by_class, classes[label], find_rows)

    def _step(self, literal: int) -> Step:
        if literal not in self._steps:
            test = int(self.prepared.bits.source[(literal >> 1) - 1])
            condition, negated = self.prepared.condition(test)
            name = self.requirements.names[condition.column]
            self._steps[literal] = Step(name, condition, bool(literal & 1) != negated)
        return self._steps[literal]
