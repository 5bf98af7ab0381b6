"""A list of constraints held against a table: their columns found, and the sensitive ones read."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt import constraints as c
from gpuodt.data.bitsets import MAX_CLASSES
from gpuodt.data.restriction import BARRED, Restriction, Root
from gpuodt.data.series import as_text
from gpuodt.data.table import Table
from gpuodt.objectives.leaves import Reals

NEITHER = 2  # as a group
_SHOWN_VALUES = 6


class Labelled(NamedTuple):
    """A classifier's rows."""

    classes: NDArray[Any]
    numbers: NDArray[np.uint8]
    weights: Reals | None
    costs: Reals | None  # [true, predicted]

    def row_costs(self, costs: Reals | None = None) -> Reals:
        """[label, row], under these costs or its own."""
        costs = self.costs if costs is None else costs
        by_row = (1 - np.eye(len(self.classes)) if costs is None else costs).T[:, self.numbers]
        return by_row if self.weights is None else by_row * self.weights

    def positive(self, label: Any, asker: str) -> int:
        classes = self.classes.tolist()
        if label is None and len(classes) == 2:
            return 1
        if label is None or label not in classes:
            problem = "needs positive= to name" if label is None else f"has {label!r}, but needs"
            raise ValueError(f"{asker} {problem} one of the classes of y: {_some(classes)}.")
        return classes.index(label)

    def positive_of_two(self, label: Any, asker: str) -> int:
        if (count := len(self.classes)) != 2:
            advice = " Pass y == label for one class against the rest." * (count > 2)
            raise ValueError(f"{asker} needs two classes, but y has {count}.{advice}")
        if not np.bincount(self.numbers, minlength=2).all():
            raise ValueError(f"{asker} needs both classes, but one has no weight.")
        return self.positive(label, asker)


class Groups(NamedTuple):
    of_row: NDArray[np.uint8]  # 0, 1 or NEITHER
    positive: int

    @property
    def sizes(self) -> NDArray[np.intp]:
        return np.bincount(self.of_row, minlength=2)[:2]


class Requirements:
    def __init__(self, constraints: Any, names: list[str]) -> None:
        if isinstance(constraints, c.Constraint):
            constraints = [constraints]
        if not isinstance(constraints, list | tuple) or not all(
            isinstance(each, c.Constraint) for each in constraints
        ):
            raise ValueError(
                "The 'constraints' parameter must be a list of objects from gpuodt.constraints, "
                f"or None. Got {constraints!r} instead."
            )
        self.constraints: tuple[Any, ...] = tuple(constraints)
        self.names = names
        # By position in `constraints`, once `read` has run.
        self.groups: dict[int, Groups] = {}
        self.values: dict[int, NDArray[np.intp]] = {}  # by row, from 0; -1 where missing
        self.restriction = self._restriction()

    @property
    def min_leaf(self) -> int:
        sizes = [each.k for each in self._of(c.KAnonymity)]
        sizes += [each.distinct for each in self._of(c.LDiversity)]
        return int(max(sizes, default=1))

    @property
    def plain(self) -> bool:
        """Whether the choice of tests and the minimum leaf size meet them all."""
        return len(self._of(c.KAnonymity | c.ForbiddenColumns)) == len(self.constraints)

    def describe(self) -> str:
        return ", ".join(map(repr, self.constraints))

    def column(self, column: Any, asker: str = "A constraint") -> int:
        if isinstance(column, str) and column in self.names:
            return self.names.index(column)
        is_position = isinstance(column, Integral) and not isinstance(column, bool)
        if is_position and 0 <= int(column) < len(self.names):
            return int(column)
        by_case = {name.casefold(): name for name in self.names}
        near = difflib.get_close_matches(str(column).casefold(), by_case, 1)
        hint = f"Did you mean {by_case[near[0]]!r}?" if near and not is_position else ""
        raise ValueError(
            f"{asker} names the column {column!r}, but X has the {len(self.names)} columns "
            f"{_some(self.names)}, at positions from 0. {hint}".rstrip()
        )

    def columns(self, columns: Any) -> list[int]:
        return list(map(self.column, columns))

    def prices(self, costs: c.ColumnCosts) -> Reals:
        prices = np.zeros(len(self.names))
        if isinstance(costs.prices, Mapping):
            prices[self.columns(costs.prices)] = list(costs.prices.values())
        elif len(costs.prices) == len(prices):
            prices[:] = costs.prices
        else:
            raise ValueError(
                f"ColumnCosts has {len(costs.prices)} prices, but X has {len(prices)} columns. "
                "Give one for each, or a dict by column."
            )
        return prices

    def read(self, table: Table, labelled: Labelled | None) -> None:
        """`table` has the rows that take part in the fit."""
        for number, each in enumerate(self.constraints):
            if isinstance(each, c.Fairness) and labelled:
                self.groups[number] = self._groups(each, table, labelled)
            elif isinstance(each, c.LDiversity):
                self.values[number], values = table.series(self.column(each.column)).distinct()
                if len(values) >= MAX_CLASSES:
                    raise ValueError(
                        f"{each!r} is on a column of {len(values):,} values; the limit is "
                        f"{MAX_CLASSES - 1}. Group them into ranges first."
                    )

    def _groups(self, fairness: c.Fairness, table: Table, labelled: Labelled) -> Groups:
        column = self.column(fairness.column)
        codes, values = table.series(column).distinct()
        held = f"column {self.names[column]!r} holds {_some(values)}"
        if fairness.group is None:
            if len(values) != 2:
                advice = " Name one group with group=." if len(values) > 2 else ""
                raise ValueError(f"{fairness!r} compares two groups, but {held}.{advice}")
            first = [0]
        else:
            spelled = [as_text(value) for value in values]
            first = []
            for value in fairness.group:
                if value not in values and as_text(value) not in spelled:
                    raise ValueError(f"{fairness!r} has the group {value!r}, but {held}.")
                first.append(
                    values.index(value) if value in values else spelled.index(as_text(value))
                )
        positive = labelled.positive(fairness.positive, repr(fairness))
        counted = codes >= 0
        if on_positives := isinstance(fairness, c.EqualOpportunity):
            counted &= labelled.numbers == positive
        of_row = np.where(counted, ~np.isin(codes, first), NEITHER).astype(np.uint8)
        groups = Groups(of_row, positive)
        if not groups.sizes.all():
            rows = "truly positive rows" if on_positives else "rows"
            raise ValueError(f"One group of {fairness!r} has no {rows}, and so no rate.")
        return groups

    def _of(self, kind: Any) -> list[Any]:
        return [each for each in self.constraints if isinstance(each, kind)]

    def _restriction(self) -> Restriction:
        named = np.full(len(self.names), bool(self._of(c.Predicate)))
        barred = np.zeros(len(self.names), np.bool_)
        for each in self.constraints:
            if isinstance(each, c.Fairness | c.LDiversity):
                barred[self.column(each.column)] |= bool(each.exclude)
            elif isinstance(each, c.ForbiddenColumns):
                barred[self.columns(each.columns)] = True
            elif isinstance(each, c.ColumnCosts):
                named |= self.prices(each) > 0
            elif isinstance(each, c.Apart):
                named[self.columns(each.columns)] = True
            elif isinstance(each, c.OnlyBelow):
                named[[self.column(each.column), self.column(each.ancestor)]] = True
            elif isinstance(each, c.FixedRoot):
                named[self.column(each.column)] = True
        roots = [
            Root(self.column(r.column), r.threshold, r.categories) for r in self._of(c.FixedRoot)
        ]
        if len(roots) > 1:
            raise ValueError("A tree has one root, so give one FixedRoot.")
        kinds = np.where(barred, BARRED, named * np.arange(1, len(named) + 1))
        means = [each for each in self._of(c.ColumnCosts) if each.max_mean is not None]
        return Restriction(kinds, roots[0] if roots else None, bool(self._of(c.Fairness) or means))


def _some(values: list[Any]) -> str:
    more = [f"and {len(values) - _SHOWN_VALUES:,} more"] * (len(values) > _SHOWN_VALUES)
    return ", ".join([*map(repr, values[:_SHOWN_VALUES]), *more]) or "nothing"
