"""Misclassification with weights on the rows, and a cost for each kind of mistake."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.bitsets import MAX_ROWS, Bitsets, pack_weighted
from gpuodt.data.guide import Guide
from gpuodt.data.weights import rescale
from gpuodt.objectives.choices import Choices
from gpuodt.objectives.errors import Errors
from gpuodt.objectives.guides import guide_weights
from gpuodt.objectives.leaves import Reals
from gpuodt.objectives.protocol import Loss

# A whole weight is stored once for each of its set bits. Past this mean weight, sums are faster.
_MAX_MEAN_WEIGHT = 256


def are_few(copies: Reals) -> bool:
    """Whether popcounts are the way to count so many copies of each row."""
    return bool(copies.sum() <= min(MAX_ROWS, _MAX_MEAN_WEIGHT * len(copies)))


class Misclassification(Choices):
    def __init__(
        self,
        labels: NDArray[np.uint8],
        n_classes: int,
        weights: Reals | None = None,
        cost_matrix: Reals | None = None,
    ) -> None:
        """`cost_matrix[true][predicted]` is 1 off the diagonal by default."""
        self._labels, self._n_classes = labels, n_classes
        self._weights = np.ones(len(labels)) if weights is None else weights
        self._costs = 1 - np.eye(n_classes) if cost_matrix is None else np.asarray(cost_matrix)
        least = self._costs.min(axis=1)
        self.offset = float(self._weights @ least[labels])
        self._regrets = self._costs - least[:, None]
        self._worst_costs = self._weights * self._regrets.max(axis=1)[labels]

    @property
    def guide(self) -> Guide:
        worst_costs = self._worst_costs if self._worst_costs.all() else self._weights
        return Guide(
            self._labels,
            None,
            None if worst_costs.min() == worst_costs.max() else guide_weights(worst_costs),
        )

    def loss(self, data: Bitsets, min_leaf: int) -> Loss:
        regrets = self._regrets
        # Popcounts serve when a row's mistakes all cost the same whole number. They see a row as
        # that many rows, so they can keep a minimum leaf size only if the number is 1.
        if (regrets == regrets.max(axis=1)[:, None] * (1 - np.eye(len(regrets)))).all():
            copies, unit, whole = rescale(self._worst_costs)
            if whole and are_few(copies) and copies.all() and (min_leaf == 1 or copies.max() == 1):
                counted = pack_weighted(data, self._labels, self._n_classes, copies)
                return Errors(counted, unit, self.offset)
        return super().loss(data, min_leaf)

    def regrets(self, rows: NDArray[np.intp] | slice = slice(None)) -> Reals:
        return self._regrets.T.take(self._labels[rows], axis=1) * self._weights[rows]

    def cost(self, rows: NDArray[np.intp]) -> float:
        by_class = np.bincount(self._labels[rows], self._weights[rows], self._n_classes)
        return float((by_class @ self._costs).min())
