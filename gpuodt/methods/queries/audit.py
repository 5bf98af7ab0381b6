"""Holds a finished tree to its constraints, from its rows and with none of the search's rules."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from gpuodt import constraints as c
from gpuodt.methods.queries.binding import verdict
from gpuodt.methods.queries.subject import Subject
from gpuodt.search.result import Nodes

_ROUNDING = 1e-9  # relative


class Reached(NamedTuple):
    values: dict[str, Any]
    met: bool
    penalty: float = 0.0


class Audit:
    def __init__(
        self,
        subject: Subject,
        nodes: Nodes,
        members: Sequence[NDArray[np.intp]],
        labels: NDArray[np.intp],
    ) -> None:
        """`members` and `labels` are by node."""
        self._subject, self._nodes, self._members, self._labels = subject, nodes, members, labels
        self._requirements = subject.requirements
        self._leaves = np.flatnonzero(nodes.test < 0).tolist()
        self._literals: dict[int, list[int]] = {0: []}
        self._columns: dict[int, list[int]] = {0: []}
        for node, test in enumerate(nodes.test.tolist() if self._requirements.constraints else ()):
            for answer, child in enumerate(nodes.children[node].tolist() if test >= 0 else ()):
                column = int(subject.prepared.bits.column_of(test))
                self._literals[child] = [*self._literals[node], 2 * column + answer]
                tested = subject.prepared.condition(test)[0].column
                self._columns[child] = [*self._columns[node], tested]

    def report(self) -> tuple[list[dict[str, Any]], float]:
        """The values reached under each constraint, and the sum of their penalties."""
        lines, penalty = [], 0.0
        for number, each in enumerate(self._requirements.constraints):
            reached = self._check(number, each)
            if not reached.met:
                raise RuntimeError(
                    f"The tree found breaks {each!r}, so it is withheld. A predicate of your own "
                    "must give a leaf the same answer each time; otherwise this is a fault in "
                    "gpuodt, and please report it."
                )
            lines.append({"constraint": repr(each), **reached.values})
            penalty += reached.penalty
        return lines, penalty

    def _check(self, number: int, each: c.Constraint) -> Reached:
        rows = [self._members[leaf] for leaf in self._leaves]
        if isinstance(each, c.Fairness):
            return self._fairness(number, each)
        if isinstance(each, c.ColumnCosts):
            return self._costs(each)
        if isinstance(each, c.Significance):
            splits = self._nodes.children[self._nodes.test >= 0]
            worst = max(map(self._p_value, splits), default=0.0)
            return Reached({"max_p_value": worst}, worst <= each.level * (1 + _ROUNDING))
        if isinstance(each, c.KAnonymity):
            fewest = min(map(len, rows))
            return Reached({"min_rows": fewest}, fewest >= each.k)
        if isinstance(each, c.LDiversity):
            values = self._requirements.values[number]
            fewest = min(len(set(values[at].tolist()) - {-1}) for at in rows)
            return Reached({"min_distinct": fewest}, fewest >= each.distinct and self._heeds(each))
        if isinstance(each, c.Predicate):
            return Reached({}, all(verdict(each, self._leaf(leaf)) for leaf in self._leaves))
        return Reached({}, all(self._allows(each, self._columns[leaf]) for leaf in self._leaves))

    def _fairness(self, number: int, fairness: c.Fairness) -> Reached:
        of_row, positive = self._requirements.groups[number]
        favoured = np.zeros(len(of_row), np.bool_)
        for leaf in self._leaves:
            favoured[self._members[leaf]] = self._labels[leaf] == positive
        groups = [favoured[of_row == group] for group in (0, 1)]
        first, second = (Fraction(int(group.sum()), len(group)) for group in groups)
        disparity = abs(first - second)
        met = fairness.tolerance is None or disparity <= Fraction(str(fairness.tolerance))
        penalty = (fairness.penalty or 0) * float(disparity)
        return Reached({"gap": float(disparity)}, met and self._heeds(fairness), penalty)

    def _costs(self, costs: c.ColumnCosts) -> Reached:
        prices = self._requirements.prices(costs)
        paid = [math.fsum(prices[list(set(self._columns[leaf]))]) for leaf in self._leaves]
        mean = float(np.average(paid, weights=[len(self._members[at]) for at in self._leaves]))
        met = all(
            cap is None or value <= cap * (1 + _ROUNDING)
            for value, cap in ((max(paid), costs.max_path), (mean, costs.max_mean))
        )
        return Reached({"max_path": max(paid), "mean": mean}, met, (costs.penalty or 0) * mean)

    def _counts(self, node: int) -> NDArray[np.intp]:
        if labelled := self._subject.labelled:
            return np.bincount(labelled.numbers[self._members[node]], None, len(labelled.classes))
        return np.array([len(self._members[node])])

    def _p_value(self, children: NDArray[np.intp]) -> float:
        seen = np.array(list(map(self._counts, children)), np.float64)
        seen = seen[:, seen.any(axis=0)]
        expected = np.outer(seen.sum(axis=1), seen.sum(axis=0)) / seen.sum()
        statistic = (np.square(seen - expected) / expected).sum()
        return float(chdtrc(seen.shape[1] - 1, statistic)) if seen.shape[1] > 1 else 1.0

    def _leaf(self, node: int) -> c.Leaf:
        counts = self._counts(node).tolist()
        return self._subject.leaf(self._literals[node], counts, int(self._labels[node]))

    def _heeds(self, each: c.Fairness | c.LDiversity) -> bool:
        barred = c.ForbiddenColumns([each.column] if each.exclude else [])
        return all(self._allows(barred, path) for path in self._columns.values())

    def _allows(self, each: c.Constraint, path: list[int]) -> bool:
        column = self._requirements.column
        if isinstance(each, c.ForbiddenColumns):
            return not set(self._requirements.columns(each.columns)) & set(path)
        if isinstance(each, c.Apart):
            return len(set(map(column, each.columns)) & set(path)) < 2
        if isinstance(each, c.OnlyBelow):
            below = column(each.column)
            return below not in path or column(each.ancestor) in path[: path.index(below)]
        assert isinstance(each, c.FixedRoot)
        return path[:1] == [column(each.column)]
