"""The measures of a tree, which add up over its splits and leaves, and its value from them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuodt.methods.queries.places import Cells, Indices, Places, Pricer
from gpuodt.methods.queries.rules import Rules
from gpuodt.methods.queries.trees import OWN
from gpuodt.objectives.leaves import Reals
from gpuodt.objectives.metrics import MetricLoss


@dataclass(frozen=True)
class Meter:
    """Measures are OWN, then the terms, and then false positives and negatives if `positive`."""

    base: Pricer
    rules: Rules
    n_labels: int
    positive: int | None = None
    metric: MetricLoss | None = None
    split_penalty: float = 0.0  # beside the metric; otherwise it is part of OWN

    @property
    def size(self) -> int:
        return 1 + len(self.rules.terms) + 2 * (self.positive is not None)

    @property
    def terms(self) -> slice:
        return slice(1, 1 + len(self.rules.terms))

    def at_leaves(self, cells: Cells, labels: Indices) -> Reals:
        measures = np.zeros((len(labels), self.size))
        if not len(labels):
            return measures
        errors = cells.pick(cells.places.read(self.base).errors, labels * self.base.has_labels)
        measures[:, OWN] = errors * float(self.base.prices.error)
        for column, term in enumerate(self.rules.terms, 1):
            if term.at_leaves:
                measures[:, column] = term.at_leaves(cells, labels)
        if self.positive is not None:
            measures[:, -2] = errors * (labels == self.positive)
            measures[:, -1] = errors - measures[:, -2]
        return measures

    def at_splits(self, places: Places, at: Indices, test: Indices) -> Reals:
        """[measure, split]"""
        measures = np.zeros((self.size, len(at)))
        measures[OWN] = self.base.prices.split
        for column, term in enumerate(self.rules.terms, 1):
            if term.at_splits:
                measures[column] = term.at_splits(places, at, test)
        return measures

    def mistakes(self, measures: Reals) -> tuple[Reals, Reals]:
        unit = self.base.prices.unit
        return measures[:, -2] * unit, measures[:, -1] * unit

    def values(self, measures: Reals, leaves: Indices) -> Reals:
        """The user's objective, which is infinite past a limit."""
        if self.metric:
            values = self.metric(*self.mistakes(measures)) + self.split_penalty * (leaves - 1)
        else:
            values = self.base.value(measures[:, OWN])
        for column, term in enumerate(self.rules.terms, 1):
            amount = np.abs(measures[:, column])
            values += np.where(amount > term.limit, np.inf, term.penalty * term.scale * amount)
        return values
