"""Constraints as the listing sees them: verdicts and amounts for arrays of splits and leaves."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

from gpuodt.methods.queries.places import Cells, Indices, Marks, Places, Tally
from gpuodt.objectives.leaves import Reals

# From a batch, and the place and the test of each split.
SplitRule = Callable[[Places, Indices, Indices], Marks]
# From leaves and their labels.
LeafRule = Callable[[Cells, Indices], Marks]

ROUNDING = 1e-12  # relative: prices of 0.1 and 0.2 fit a cap of 0.3


@dataclass(frozen=True)
class Term:
    """An amount that adds up over a tree. Its magnitude is limited, or paid for, or both."""

    limit: float  # infinite for none
    penalty: float  # for each unit of `scale * amount`
    scale: float  # what a unit of the amount is to the user
    span: float  # no tree's amount is greater in magnitude
    at_splits: Callable[[Places, Indices, Indices], Reals] | None = None  # never negative
    at_leaves: Callable[[Cells, Indices], Reals] | None = None
    # With `at_leaves`: the label that counts, and what each row of the table then adds.
    label: int = 0
    by_row: Reals | None = None

    @property
    def signed(self) -> bool:
        return self.at_leaves is not None


@dataclass
class Rules:
    splits: list[SplitRule] = field(default_factory=list)
    leaves: list[LeafRule] = field(default_factory=list)
    terms: list[Term] = field(default_factory=list)
    names_columns: bool = False  # two tests that part a node's rows alike may yet differ
    reads_order: bool = False  # a rule may tell apart two paths that have the same literals
    free_labels: bool = False  # a leaf's cheapest label need not be its best

    @property
    def kernels_suffice(self) -> bool:
        """Whether the ordinary search finds the cheapest tree, once the terms have prices."""
        return not (self.splits or self.leaves or any(term.at_splits for term in self.terms))

    def allowed_splits(self, places: Places, at: Indices, test: Indices) -> tuple[Indices, Indices]:
        for rule in self.splits:
            allowed = rule(places, at, test)
            at, test = at[allowed], test[allowed]
        return at, test

    def allowed_leaves(self, cells: Cells, labels: Indices) -> Indices:
        kept = np.arange(len(labels))
        for rule in self.leaves:
            kept = kept[rule(cells.take(kept), labels[kept])]
        return kept


def significant(classes: Tally, n_classes: int, level: float) -> SplitRule:
    critical = np.concatenate([[np.inf, np.inf], chdtri(np.arange(1, n_classes), level)])

    def rule(places: Places, at: Indices, test: Indices) -> Marks:
        counts = places.read(classes)
        totals = counts[:, 1, :, 0].astype(np.float64)
        rows, inverse = totals.sum(axis=0), 1 / np.maximum(totals, 1)
        yes = Cells(places, at, np.ones_like(at), test).pick(counts).astype(np.float64)
        passing, n = yes.sum(axis=0), rows[at]
        excess = yes * n - totals.take(at, axis=1) * passing
        spread = (excess * excess * inverse.take(at, axis=1)).sum(axis=0)
        return spread >= critical[np.count_nonzero(totals, axis=0)][at] * passing * (n - passing)

    return rule


def diverse(values: Tally, n_values: int, distinct: int) -> SplitRule:
    """No part of a node has more values than the node, so the rule can judge splits."""

    def rule(places: Places, at: Indices, test: Indices) -> Marks:
        counts = Cells.below(places, at, test).pick(places.read(values)[:n_values])
        return (np.count_nonzero(counts, axis=0) >= distinct).reshape(2, -1).all(axis=0)

    return rule


def apart(column_of: Indices, columns: list[int]) -> SplitRule:
    member = np.isin(column_of, columns)

    def rule(places: Places, at: Indices, test: Indices) -> Marks:
        above = places.paths >> 1
        # The rule held so far, so a path has at most one of the columns.
        taken = np.where(member[above], column_of[above], -1).max(axis=1, initial=-1)[at]
        return ~member[test] | (taken < 0) | (taken == column_of[test])

    return rule


def only_below(column_of: Indices, column: int, ancestor: int) -> SplitRule:
    def rule(places: Places, at: Indices, test: Indices) -> Marks:
        unlocked = (column_of[places.paths >> 1] == ancestor).any(axis=1)
        return (column_of[test] != column) | unlocked[at]

    return rule


def rooted(tests: Marks) -> tuple[SplitRule, LeafRule]:
    def split(places: Places, at: Indices, test: Indices) -> Marks:
        return tests[test] | (places.level > 0)

    def leaf(cells: Cells, labels: Indices) -> Marks:
        return (cells.test > 0) | (cells.places.level > 0)

    return split, leaf


class Charges:
    """Column prices, paid once on a path."""

    def __init__(self, column_of: Indices, prices: Reals) -> None:
        self._column_of, self._prices = column_of, prices

    def within(self, cap: float) -> SplitRule:
        def rule(places: Places, at: Indices, test: Indices) -> Marks:
            above = np.sort(self._column_of[places.paths >> 1], axis=1)
            paid = (self._prices[above] * (np.diff(above, axis=1, prepend=-1) > 0)).sum(axis=1)
            return paid[at] + self._due(places, at, test) <= cap * (1 + ROUNDING)

        return rule

    def paid(self, rows: Tally) -> Callable[[Places, Indices, Indices], Reals]:
        def amount(places: Places, at: Indices, test: Indices) -> Reals:
            return places.read(rows)[:, 1, :, 0].sum(axis=0)[at] * self._due(places, at, test)

        return amount

    def _due(self, places: Places, at: Indices, test: Indices) -> Reals:
        column = self._column_of[test]
        is_new = (self._column_of[places.paths >> 1][at] != column[:, None]).all(axis=1)
        return self._prices[column] * is_new


def disparity_at_leaves(
    groups: Tally, sizes: NDArray[np.intp], positive: int
) -> Callable[[Cells, Indices], Reals]:
    """The difference in rates, times both groups' sizes: a whole number."""

    def amount(cells: Cells, labels: Indices) -> Reals:
        first, second = cells.pick(cells.places.read(groups)[:2]).astype(np.float64)
        return (first * sizes[1] - second * sizes[0]) * (labels == positive)

    return amount
