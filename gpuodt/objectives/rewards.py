"""Policies: a leaf takes the action with the greatest summed reward, and costs its negation."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.guide import Guide
from gpuodt.objectives.choices import Choices
from gpuodt.objectives.guides import guide_values, guide_weights
from gpuodt.objectives.leaves import Reals


class Rewards(Choices):
    def __init__(self, rewards: Reals, weights: Reals | None = None) -> None:
        """`rewards` is [rows, actions]."""
        self._rewards, self._weights = rewards, weights
        self._by_action = np.ascontiguousarray(rewards.T)
        self._weighted = self._by_action if weights is None else self._by_action * weights
        self._best = self._by_action.max(axis=0)
        self.offset = -float((self._best * (1.0 if weights is None else weights)).sum())

    @property
    def guide(self) -> Guide:
        advantages = self._rewards - self._rewards.mean(axis=1, keepdims=True)
        return Guide(None, guide_values(advantages), guide_weights(self._weights))

    def regrets(self, rows: NDArray[np.intp] | slice = slice(None)) -> Reals:
        regrets = self._best[rows] - self._by_action[:, rows]
        return regrets if self._weights is None else regrets * self._weights[rows]

    def cost(self, rows: NDArray[np.intp]) -> float:
        return -float(self._weighted.take(rows, axis=1).sum(axis=1).max())
