"""An objective rounded to ticks for one table, with a bound on what the rounding hides."""

from __future__ import annotations

import copy
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.bitsets import Bitsets
from gpuodt.data.guide import Guide
from gpuodt.objectives.by_rows import ROUNDING_PRICE
from gpuodt.objectives.extremes import EPSILON
from gpuodt.objectives.own_losses import OwnObjective
from gpuodt.objectives.protocol import Loss, Objective
from gpuodt.objectives.sums import FLOOR, Sums


class Rounded(Objective):
    """It makes the loss once, for both the search and the account of its rounding."""

    def __init__(
        self,
        objective: Objective,
        data: Bitsets,
        min_leaf: int,
        split_penalty: float,
        most_splits: int,
        allowance: float | None = None,
    ) -> None:
        """With an `allowance`, `most_splits` splits pay about that at most for rounding."""
        self.objective, self._data, self._penalty = objective, data, split_penalty
        self._most_splits, self.leaf_seconds = most_splits, objective.leaf_seconds
        loss = objective.loss(data, min_leaf)
        if allowance is not None and isinstance(loss, Sums):
            affordable = max(ROUNDING_PRICE, allowance / max(most_splits, 1) / loss.tick)
            loss = replace(loss, rounding_price=int(min(loss.rounding_price, affordable)))
        self.made, self.prices = loss, loss.prices(split_penalty)

    @property
    def searched(self) -> Objective:
        """What to give the search. A user's objective may change its ticks there, and goes bare."""
        return self.objective if isinstance(self.objective, OwnObjective) else self

    @property
    def guide(self) -> Guide:
        return self.objective.guide

    def loss(self, data: Bitsets, min_leaf: int) -> Loss:
        return self.made if data is self._data else self.objective.loss(data, min_leaf)

    def cost(self, rows: NDArray[np.intp]) -> float:
        return self.objective.cost(rows)

    def with_leaves(self, leaves: int) -> Rounded:
        """The same ticks, for trees of at most so many leaves."""
        smaller = copy.copy(self)
        smaller._most_splits = min(self._most_splits, leaves - 1)
        return smaller

    def slack(self, level: float) -> float:
        """The most by which the search overstates a tree of regret and penalties up to `level`."""
        prices, splits = self.prices, float(self._most_splits)
        if not prices.rounds:
            return 0.0
        if self._penalty and self.objective.nonnegative:
            splits = min(splits, level / self._penalty)
        a_split = max(prices.split * prices.unit - self._penalty, 0.0)
        return (
            self._of_rows(level)
            + splits * a_split
            + (splits + 1) * prices.unit * bool(prices.rounding_price)
        )

    def is_finer_than(self, other: Rounded, level: float) -> bool:
        """By enough to be worth a search."""
        if self.prices.unit < other.prices.unit / 1024 and other.prices.rounds:
            return True
        return self.slack(level) < other.slack(level) / 2

    def floor(self, level: float) -> float:
        """A regret that no tree avoids, since rows that answer every test alike share a leaf."""
        if not self.objective.nonnegative:
            return -np.inf
        if not isinstance(self.made, Sums) or not (ticks := self.made.statistics[:, FLOOR].sum()):
            return 0.0
        return max(0.0, float(ticks) * self.made.tick - self._of_rows(level))

    def _of_rows(self, level: float) -> float:
        arithmetic = 8 * EPSILON * (abs(self.prices.offset) + abs(level))
        return self.objective.excess(self.made, level) + arithmetic
