"""Scores of a leaf's class shares: the Brier score and the log loss.

Brier's is the squared error of the class indicators, and the log loss is half the Poisson deviance
of each class against the leaf's weight. So both take leaf functions that the kernels have.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.bitsets import Bitsets
from gpuodt.data.guide import Guide
from gpuodt.data.ranks import Ranks
from gpuodt.data.weights import rescale
from gpuodt.objectives.classes import are_few
from gpuodt.objectives.extremes import cap_weights, shared_error
from gpuodt.objectives.guides import guide_weights
from gpuodt.objectives.leaves import POISSON, SQUARED, Leaf, Reals
from gpuodt.objectives.protocol import Leaves, Objective
from gpuodt.objectives.sums import TICK_BITS, Sums, by_counts, convex, scale_to, whole_weights

_WEIGHT_BITS = TICK_BITS - 1  # so that a unit of weight is a whole number of ticks under Brier


class _Whole(NamedTuple):
    """Weights as whole numbers."""

    weights: Reals  # [rows]
    worth: float  # of each unit
    factors: Reals | None = None  # [classes], if a weight is a few copies of its class's factor


class Impurity(Objective):
    def __init__(
        self, labels: NDArray[np.uint8], n_classes: int, weights: Reals | None = None
    ) -> None:
        self._labels, self._n_classes, self._weights = labels, n_classes, weights

    @staticmethod
    def of_totals(totals: Reals) -> Reals:
        """The costs of leaves, from the weights [..., classes] in them."""
        raise NotImplementedError

    def class_weights(self, sums: Reals) -> Reals:
        """From the sums [channels, ...] of its loss to whole weights [classes, ...]."""
        raise NotImplementedError

    @property
    def guide(self) -> Guide:
        return Guide(self._labels, None, guide_weights(self._weights))

    def loss(self, data: Bitsets, min_leaf: int) -> Sums:
        (weights, worth, factors), labels = self._whole, self._labels
        leaf, inputs, tick = self._leaf(float(weights.sum()))
        if factors is not None and not isinstance(data, Ranks):
            copies = weights / factors[labels]
            # Popcounts see a row as its copies, so they keep a minimum leaf size only with one.
            if min_leaf == 1 or copies.max() == 1:
                return by_counts(data, labels, copies, inputs * factors, leaf, worth * tick)
        return convex(data, inputs.take(labels, axis=1) * weights, leaf, worth * tick)

    def cost(self, rows: NDArray[np.intp]) -> float:
        return self._cost(self._weights, rows)

    def excess(self, loss: Sums, level: float) -> float:
        if self._weights is None:
            return loss.bias * loss.tick
        errors = np.abs(self._whole.weights * self._whole.worth - self._weights)
        reach = self._reach(self._weights)
        return loss.bias * loss.tick + shared_error(errors, self._weights, reach, level)

    def relaxed(self, level: float, leaves: Leaves) -> Objective:
        weights = cap_weights(self._weights, lambda w: sum(self._cost(w, rows) for rows in leaves))
        return type(self)(self._labels, self._n_classes, weights)

    def _leaf(self, total: float) -> tuple[Leaf, Reals, float]:
        """For so much weight: the function, its inputs [inputs, classes] and a tick in weights."""
        raise NotImplementedError

    def _reach(self, weights: Reals) -> float:
        """The most that a row of weight 1 costs in a leaf that holds it."""
        raise NotImplementedError

    def _cost(self, weights: Reals | None, rows: NDArray[np.intp]) -> float:
        taken = None if weights is None else weights[rows]
        totals = np.bincount(self._labels[rows], taken, self._n_classes)
        return float(self.of_totals(totals.astype(np.float64)))

    @cached_property
    def _whole(self) -> _Whole:
        labels, weights = self._labels, self._weights
        if weights is None:
            return _Whole(np.ones(len(labels)), 1.0, np.ones(self._n_classes))
        copies, units = np.empty(len(labels)), np.full(self._n_classes, weights.min())
        for label in np.unique(labels).tolist():
            rows = labels == label
            copies[rows], units[label], is_whole = rescale(weights[rows])
            if not is_whole:
                return _Whole(*whole_weights(weights, len(labels)))
        if not are_few(copies):
            return _Whole(*whole_weights(weights, len(labels)))
        factors, worth, is_whole = rescale(units)
        total = float(factors[labels] @ copies)
        if not (is_whole and total < 2.0**_WEIGHT_BITS):
            scale = scale_to(_WEIGHT_BITS, total)
            factors, worth = np.maximum(np.rint(factors * scale), 1.0), worth / scale
        return _Whole(factors[labels] * copies, worth, factors)


class Brier(Impurity):
    """The weighted sum, over rows and classes, of (the leaf's share - the indicator) ** 2."""

    @staticmethod
    def of_totals(totals: Reals) -> Reals:
        whole, others = _with_others(totals)
        return (totals * (others / whole)).sum(axis=-1)

    def class_weights(self, sums: Reals) -> Reals:
        if self._n_classes == 2:
            return np.stack([sums[-1], sums[-2] - sums[-1]])
        return sums[-self._n_classes :]

    def _leaf(self, total: float) -> tuple[Leaf, Reals, float]:
        unit, indicators = scale_to(TICK_BITS, total), np.eye(self._n_classes)
        # Two classes have the same squared error, so one of them counts twice.
        times = 2 if self._n_classes == 2 else 1
        inputs = np.vstack([np.ones(self._n_classes), indicators[::times]])
        return Leaf(SQUARED, unit), inputs, times / unit

    def _reach(self, weights: Reals) -> float:
        return 2.0


class LogLoss(Impurity):
    """The weighted sum of -ln(the leaf's share of the row's class)."""

    @staticmethod
    def of_totals(totals: Reals) -> Reals:
        whole, others = _with_others(totals)
        own = np.where(totals > 0, totals, whole)
        # A ratio of the weights may overflow, and a difference of logarithms loses small values.
        near = np.log1p(np.minimum(others, own) / own)
        return (totals * np.where(others < own, near, np.log(whole) - np.log(own))).sum(axis=-1)

    def class_weights(self, sums: Reals) -> Reals:
        return np.delete(sums[-self._n_classes - 1 :], 1, axis=0)

    def _leaf(self, total: float) -> tuple[Leaf, Reals, float]:
        unit = scale_to(TICK_BITS, total * max(math.log(self._n_classes), 1.0))
        return Leaf(POISSON, unit), np.insert(np.eye(self._n_classes), 1, 1.0, axis=0), 1 / unit

    def _reach(self, weights: Reals) -> float:
        return math.log(weights.sum()) - math.log(weights.min())


def _with_others(totals: Reals) -> tuple[Reals, Reals]:
    """The whole weight, or 1 for none, and that of all classes but each, with no digits lost."""
    whole = totals.sum(axis=-1, keepdims=True)
    dominates = totals > whole / 1.5
    rest = np.where(dominates, 0.0, totals).sum(axis=-1, keepdims=True)
    return np.where(whole > 0, whole, 1.0), np.where(dominates, rest, whole - totals)


IMPURITIES: dict[str, type[Impurity]] = {"brier": Brier, "log_loss": LogLoss}
