"""Absolute error around a leaf's weighted median."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.bitsets import Bitsets
from gpuodt.data.guide import Guide
from gpuodt.objectives.by_rows import REFERENCE_BITS, ByRows
from gpuodt.objectives.extremes import EPSILON, set_apart, shared_error, tame
from gpuodt.objectives.guides import guide_weights
from gpuodt.objectives.leaves import Reals
from gpuodt.objectives.protocol import Leaves, Objective
from gpuodt.objectives.squared import weighted_median
from gpuodt.objectives.sums import scale_to, whole_weights


class AbsoluteError(Objective):
    def __init__(self, y: Reals, weights: Reals | None = None) -> None:
        y = y.reshape(len(y))
        self._given, self._weights = y, weights
        self._whole, self._unit = whole_weights(weights, len(y))
        self._y = y - weighted_median(y, self._whole)
        self.leaf_seconds = 2e-7 + 3e-10 * len(y)

    @property
    def guide(self) -> Guide:
        # Ranks, which like the median take no notice of how far an outlier lies.
        _, places = np.unique(self._given, return_inverse=True)
        weights = guide_weights(self._weights)
        counted = self._whole if weights is self._weights else np.ones(len(places))
        shares = np.bincount(places, counted) / counted.sum()
        return Guide(None, (shares.cumsum() - shares / 2)[places, None], weights)

    def loss(self, data: Bitsets, min_leaf: int) -> ByRows:
        order = self._y.argsort(kind="stable")
        scale = scale_to(REFERENCE_BITS + 4, float(self._whole @ np.abs(self._y)))
        sorted_rows = self._y[order] * scale, self._whole[order]
        errors = partial(deviations, *sorted_rows)
        return ByRows(data, order, errors, self._unit / scale, True, self.leaf_seconds, sorted_rows)

    def cost(self, rows: NDArray[np.intp]) -> float:
        return _cost(self._given, self._weights, rows)

    def noise(self, rows: NDArray[np.intp]) -> float:
        lightest = 1.0 if self._weights is None else self._weights[rows].min()
        return float(4 * EPSILON * lightest * np.abs(self._given[rows]).sum())

    def excess(self, loss: ByRows, level: float) -> float:
        # Centring moves the targets by less than a tick in all, and a leaf's sum is rounded.
        excess = loss.tick + len(self._y) * EPSILON * level
        if self._weights is None:
            return excess
        errors = np.abs(self._whole * self._unit - self._weights)
        return excess + shared_error(errors, self._weights, float(np.ptp(self._y)), level)

    def relaxed(self, level: float, leaves: Leaves) -> Objective:
        y, weights = tame(
            self._given[:, None],
            self._weights,
            lambda y, weights: sum(_cost(y[:, 0], weights, rows) for rows in leaves),
            lambda weight: 2 * level / weight,
        )
        return AbsoluteError(y, weights)

    def pinned(self, leaves: Leaves, costs: Sequence[float], slack: float) -> Objective | None:
        apart = set_apart(self._given[:, None], self._weights, leaves, np.array(costs), slack)
        return apart and AbsoluteError(*apart)


def _cost(y: Reals, weights: Reals | None, rows: NDArray[np.intp]) -> float:
    y, weights = y[rows], np.ones(len(rows)) if weights is None else weights[rows]
    return float(weights @ np.abs(y - weighted_median(y, weights)))


def deviations(y: Reals, weights: Reals, rows: NDArray[np.intp], marks: NDArray[np.bool_]) -> Reals:
    """Each interval between sorted values is crossed by the lighter weight of its two sides."""
    below = (marks * weights[rows, None]).cumsum(axis=0)
    return np.rint(np.diff(y[rows]) @ np.minimum(below[:-1], below[-1] - below[:-1]))
