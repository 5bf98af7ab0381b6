"""Squared error around a leaf's mean: regression with any number of outputs, and clustering."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.bitsets import Bitsets
from gpuodt.data.guide import Guide
from gpuodt.objectives.extremes import EPSILON, set_apart, shared_error, tame
from gpuodt.objectives.guides import guide_values, guide_weights
from gpuodt.objectives.leaves import SQUARED, Leaf, Reals
from gpuodt.objectives.protocol import Leaves, Objective
from gpuodt.objectives.sums import SUM_BITS, TICK_BITS, Sums, convex, scale_to, whole_weights

_FAINT = 2**16  # units of weight, where real weights were scaled to a sum of 2 ** 50


class SquaredError(Objective):
    def __init__(self, y: Reals, weights: Reals | None = None) -> None:
        """`y` is [rows, outputs]."""
        self._given, self._weights = y, weights
        self._whole, self._unit = whole_weights(weights, len(y))
        # The median is a value of y, so subtracting it is exact for all that lie near it.
        self._y = y - [weighted_median(column, self._whole) for column in y.T]
        if np.abs(self._y).max() > 1e140:
            raise ValueError("The target spans more than 1e140, and its squares would overflow.")

    @property
    def guide(self) -> Guide:
        values = guide_values(self._given)
        return Guide(
            None, self._y if values is self._given else values, guide_weights(self._weights)
        )

    def loss(self, data: Bitsets, min_leaf: int) -> Sums:
        weights = self._whole
        shrink = scale_to(0, np.abs(self._y).max())
        y = self._y.T * shrink
        scale = scale_to(SUM_BITS, (np.abs(y) @ weights).max())
        if weights.sum() < 2**20:  # rounded first, so that a weight of 2 is exactly two rows
            sums = np.rint(y * scale) * weights
        else:
            sums = np.rint(y * scale * weights)
        unit = scale_to(TICK_BITS, (sums * sums / weights).sum())
        tick = self._unit / unit / scale / scale / shrink / shrink
        loss = convex(data, np.vstack([weights, sums]), Leaf(SQUARED, unit), tick or 5e-324)
        moved = np.square(sums / weights - y * scale).sum(axis=0)
        # The targets of the very lightest rows move far, but can change little even so.
        faint = weights < min(_FAINT, weights.sum() / 2**30)
        if faint.any():
            diameter, far = math.hypot(*np.ptp(y, axis=1)) * scale, np.sqrt(moved[faint])
            of_faint = weights[faint] @ (far * (2 * diameter + far)) * unit
            loss, moved[faint] = replace(loss, bias=loss.bias + float(of_faint)), 0
        # The last term is for the roundings in centring and scaling the targets.
        drift = math.sqrt(moved @ weights * unit) + 4 * EPSILON * 2 ** (TICK_BITS / 2)
        return replace(loss, drift=drift)

    def excess(self, loss: Sums, level: float) -> float:
        of_weights = 0.0
        if self._weights is not None:
            errors = np.abs(self._whole * self._unit - self._weights)
            reach = float(np.square(np.ptp(self._y, axis=0)).sum())
            of_weights = shared_error(errors, self._weights, reach, level)
        # The root of a tree's squared error is a length, which moves no more than the targets do.
        drift = loss.drift * math.sqrt(loss.tick)
        of_targets = drift * (drift + 2 * math.sqrt(level + of_weights))
        return loss.bias * loss.tick + of_weights + of_targets

    def relaxed(self, level: float, leaves: Leaves) -> Objective:
        y, weights = tame(
            self._given,
            self._weights,
            lambda y, weights: sum(_cost(y, weights, rows) for rows in leaves),
            lambda weight: 2 * math.sqrt(level / weight),
        )
        return SquaredError(y, weights)

    def pinned(self, leaves: Leaves, costs: Sequence[float], slack: float) -> Objective | None:
        apart = set_apart(self._given, self._weights, leaves, np.array(costs), slack)
        return apart and SquaredError(*apart)

    def cost(self, rows: NDArray[np.intp]) -> float:
        return _cost(self._given, self._weights, rows)

    def noise(self, rows: NDArray[np.intp]) -> float:
        # Outputs that are constant in the leaf add no cost, and so excuse none.
        y = self._given[rows]
        squares = np.square(4 * EPSILON * y[:, np.ptp(y, axis=0) > 0]).sum(axis=1)
        if self._weights is None:
            return float(squares.sum())
        return float(squares.sum() * self._weights[rows].min())


def _cost(y: Reals, weights: Reals | None, rows: NDArray[np.intp]) -> float:
    """Centred on the leaf's own heaviest row, so that other leaves' targets cost it no digits."""
    y = y.take(rows, axis=0)
    if weights is None:
        y = y - y[0]
        y -= y.sum(axis=0) / len(rows)
        return float(np.vdot(y, y))
    weights = weights[rows]
    y = y - y[weights.argmax()]
    return float(weights @ np.square(y - weights @ y / weights.sum()).sum(axis=1))


def weighted_median(values: Reals, weights: Reals) -> float:
    """The least value with half of the weight at or below it."""
    if weights.min() == weights.max():
        middle = (len(values) - 1) // 2
        return float(np.partition(values, middle)[middle])
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
