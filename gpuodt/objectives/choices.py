"""Leaves that take the cheapest of some predictions, each of which has a cost in every row."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.bitsets import Bitsets
from gpuodt.data.guide import Guide
from gpuodt.objectives.extremes import dwarfing, power_above, shared_error
from gpuodt.objectives.leaves import Reals
from gpuodt.objectives.protocol import Leaves, Loss, Objective
from gpuodt.objectives.sums import Sums, least_sum

_PLAIN_ENOUGH = 1e-11  # of the level: a bound on rounding that is not worth tightening


class Choices(Objective):
    """Subclasses add `regrets`, `offset` and `guide`."""

    def regrets(self, rows: NDArray[np.intp] | slice = slice(None)) -> Reals:
        """[predictions, rows], weighted. The least is 0 in each row."""
        raise NotImplementedError

    def loss(self, data: Bitsets, min_leaf: int) -> Loss:
        return least_sum(data, self.regrets(), self.offset)

    def regret(self, rows: NDArray[np.intp]) -> float:
        return float(self.regrets(rows).sum(axis=1).min())

    def excess(self, loss: Sums, level: float) -> float:
        # A common unit may move a cost by 2 ** -48 of itself, besides the rounding to a tick.
        of_unit = 2.0**-46 * level
        if (plain := loss.data.n_rows * loss.tick / 2) <= _PLAIN_ENOUGH * level:
            return plain + of_unit
        regrets = self.regrets()
        errors = np.abs(np.rint(regrets / loss.tick) * loss.tick - regrets)
        return shared_error(errors, regrets, 1.0, level) + of_unit

    def relaxed(self, level: float, leaves: Leaves) -> Objective:
        regrets = self.regrets()
        # Whole multiples of the least cost stay exact beside such a cap.
        least = float(regrets.min(initial=level, where=regrets > 2.0**-60 * level))
        return Clipped(np.minimum(regrets, power_above(2 * level, least)), self.guide)

    def pinned(self, leaves: Leaves, costs: Sequence[float], slack: float) -> Objective | None:
        regrets = self.regrets().copy()
        chosen = np.empty(regrets.shape[1], np.intp)
        for rows in leaves:
            chosen[rows] = regrets.take(rows, axis=1).sum(axis=1).argmin()
        paid = np.take_along_axis(regrets, chosen[None], axis=0)[0]
        heavy = dwarfing(paid, np.ones(len(paid)), slack, np.count_nonzero(paid) / 16)
        if heavy is None:
            return None
        regrets[:, heavy] = paid[heavy] * (np.arange(len(regrets))[:, None] != chosen[heavy])
        return Clipped(regrets, self.guide)


class Clipped(Choices):
    """Regrets that are given outright."""

    def __init__(self, regrets: Reals, guide: Guide) -> None:
        self._regrets, self._guide = regrets, guide

    @property
    def guide(self) -> Guide:
        return self._guide

    def regrets(self, rows: NDArray[np.intp] | slice = slice(None)) -> Reals:
        return self._regrets[:, rows]

    def cost(self, rows: NDArray[np.intp]) -> float:
        return self.regret(rows)
