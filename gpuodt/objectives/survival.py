"""Proportional hazards: each leaf multiplies a fixed baseline hazard by a ratio of its own.

A leaf's cost is half its Poisson deviance, sum(e * log(e / h)) - E * log(E / H), over rows with
events e and exposures h that add up to E and H. The best ratio is E / H.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.bitsets import Bitsets
from gpuodt.data.guide import Guide
from gpuodt.objectives.extremes import EPSILON, cap_weights
from gpuodt.objectives.guides import guide_weights
from gpuodt.objectives.leaves import POISSON, Leaf, Reals
from gpuodt.objectives.protocol import Leaves, Objective
from gpuodt.objectives.sums import SUM_BITS, TICK_BITS, Sums, convex, scale_to, whole_weights


class Hazards(Objective):
    def __init__(
        self, events: NDArray[np.bool_], exposures: Reals, weights: Reals | None = None
    ) -> None:
        """A row's exposure is the baseline's cumulative hazard at its time."""
        self._events, self._exposures, self._weights = events.astype(bool), exposures, weights

    @property
    def guide(self) -> Guide:
        # Martingale residuals: a split's squared error on them is close to the log-rank test.
        return Guide(None, (self._events - self._exposures)[:, None], guide_weights(self._weights))

    def loss(self, data: Bitsets, min_leaf: int) -> Sums:
        weights, worth = whole_weights(self._weights, len(self._events))
        rows = np.stack([self._events, self._exposures])
        scale = scale_to(SUM_BITS, (rows @ weights).max())
        if weights.sum() < 2**20:  # rounded first, so that a weight of 2 is exactly two rows
            events, exposures = np.rint(rows * scale) * weights
        else:
            events, exposures = np.rint(rows * scale * weights)
        exposures = np.maximum(exposures, events > 0)
        # No rate passes the greatest of one row, and -E * log(E / H) is below H.
        highest = (events / np.maximum(exposures, 1)).max()
        unit = scale_to(TICK_BITS, events.sum() * math.log(max(highest, 3)) + exposures.sum())
        inputs = np.stack([events, exposures])
        loss = convex(data, inputs, Leaf(POISSON, unit), worth / scale / unit)
        exact = rows * scale * (1.0 if self._weights is None else self._weights / worth)
        return replace(loss, drift=_drift(exact, inputs) * unit)

    def cost(self, rows: NDArray[np.intp]) -> float:
        return self._cost(self._weights, rows)

    def noise(self, rows: NDArray[np.intp]) -> float:
        lightest = 1.0 if self._weights is None else self._weights[rows].min()
        return float(len(rows) * lightest * (8 * EPSILON) ** 2)

    def excess(self, loss: Sums, level: float) -> float:
        return (loss.bias + loss.drift) * loss.tick

    def relaxed(self, level: float, leaves: Leaves) -> Objective:
        weights = cap_weights(self._weights, lambda w: sum(self._cost(w, rows) for rows in leaves))
        return Hazards(self._events, self._exposures, weights)

    def _cost(self, weights: Reals | None, rows: NDArray[np.intp]) -> float:
        """As a sum of terms from 0, so that a heavy row cancels no digits of the others."""
        weights = np.ones(len(rows)) if weights is None else weights[rows]
        events, exposures = self._events[rows], self._exposures[rows]
        if not events.any():
            return 0.0
        terms = exposures * (weights[events].sum() / (exposure := weights @ exposures))
        terms[events] = terms[events] - 1 - np.log(terms[events])
        # The heaviest event may set the ratio to more digits than a double has.
        own = exposures[(weights * events).argmax()]
        if abs(surplus := weights @ (own * events - exposures) / exposure) < 0.5:
            terms[events & (exposures == own)] = surplus - math.log1p(surplus)
        return max(0.0, float(weights @ terms))


def _drift(exact: Reals, rounded: Reals) -> float:
    """The most that rounding [events / exposures, rows] changes any tree's cost.

    At a leaf's ratio r, a row costs e * log(e / (h * r)) - e + h * r.
    """
    (events, exposures), (of_events, of_exposures) = exact, np.abs(rounded - exact)
    seen, exposed = events > 0, exposures > 0
    if not seen.any():
        return 0.0
    least = np.minimum(exposures, np.maximum(rounded[1], 1))[seen]
    most = np.maximum(events, rounded[0])[seen]
    # Every ratio lies between the lightest event over all exposure and the greatest of one row.
    logarithms = np.log((most / least).max()) + np.log(exposures.sum() / events[seen].min())
    drift = of_events.sum() * (abs(logarithms) + 1) + (most / least) @ of_exposures[seen]
    if not of_exposures.any():
        return float(drift)
    # A leaf adds r times its exposures' errors. The Cauchy-Schwarz inequality bounds that by rows.
    errors, weighed = np.stack([of_exposures, events])[:, exposed] / np.sqrt(exposures[exposed])
    by_rows = (np.linalg.norm(errors) * np.linalg.norm(weighed) + errors @ weighed) / 2
    return float(drift + min(by_rows, of_exposures.sum() * (events[seen] / exposures[seen]).max()))
