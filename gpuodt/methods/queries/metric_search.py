"""The best trees under a monotone metric of false positives and false negatives."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from gpuodt.methods.queries.collectors import Best, Staircase
from gpuodt.methods.queries.explorer import Explorer, Linear
from gpuodt.methods.queries.inquiry import Inquiry, Size
from gpuodt.methods.queries.plane import Blend, Boxes, Plane
from gpuodt.methods.queries.trees import Keep
from gpuodt.objectives.leaves import Reals
from gpuodt.objectives.metrics import Metric, MetricLoss, f1, mcc

GRAIN = 1e-12  # scores that differ by less count as equal
_CELLS = 4096


class Mistakes:
    """The plane of false positives, as x, and false negatives. It sets the inquiry's meter."""

    def __init__(self, inquiry: Inquiry, positive: int) -> None:
        labelled = inquiry.subject.labelled
        assert labelled
        self._inquiry, self._labelled, self.positive = inquiry, labelled, positive
        prices = inquiry.base.prices
        # A class may weigh less than a tick.
        totals = np.maximum(inquiry.leaf_errors, 1) * prices.unit
        self.negatives, self.positives = totals[self.positive], totals[1 - self.positive]
        self.by_class = totals[::-1] + inquiry.subject.removed
        self.whole = not prices.rounds
        self.unit = prices.unit if self.whole else inquiry.rounding
        inquiry.rules.free_labels = True
        meter = inquiry.meter = replace(inquiry.meter, positive=self.positive)
        self.known = Staircase(meter, lambda trees, _: meter.mistakes(trees.measures))

    def plane(self, size: Size, snap: Callable[[float], float] = float) -> Plane:
        def explore(blend: Blend) -> Explorer:
            costs = np.zeros((2, 2))
            costs[1 - self.positive, self.positive], costs[self.positive, 1 - self.positive] = blend
            free = np.zeros(len(self._inquiry.rules.terms))
            return Explorer(self._inquiry, Linear(self._labelled.row_costs(costs), free), size)

        return Plane(self.known, explore, snap=snap)


class MetricSearch:
    def __init__(
        self,
        inquiry: Inquiry,
        metric: Metric,
        split_penalty: float,
        k: int,
        within: float,
        grain: float,
    ) -> None:
        self._inquiry = inquiry
        mistakes = self._mistakes = Mistakes(inquiry, inquiry.subject.positive)
        positives, negatives = mistakes.by_class[[mistakes.positive, 1 - mistakes.positive]]
        loss = self.loss = MetricLoss(metric, positives, negatives)
        if loss.score not in (f1, mcc):
            loss.check_monotone(mistakes.unit)
        self._meter = inquiry.meter = replace(inquiry.meter, metric=loss)
        self.best = Best(replace(self._meter, split_penalty=split_penalty), grain, k, within)
        self._penalty = split_penalty
        # False positives in cells. The metric is no better in a cell than at its left end.
        left = np.linspace(0, mistakes.negatives, _CELLS)
        if mistakes.whole:
            left = np.unique(np.rint(left / mistakes.unit)) * mistakes.unit
        self._left = left
        self._right = np.append(left[1:] - mistakes.whole * mistakes.unit, mistakes.negatives)
        self._boxes = lru_cache(1)(self._boxes_up_to)
        self._floor = float(loss(np.zeros(1), np.zeros(1))[0])
        self._final: Plane | None = None
        inquiry.best, inquiry.bound, inquiry.collectors = self.best, self._bound, [self.best]

    def stage(self, size: Size) -> None:
        is_last = size == self._inquiry.size
        if not self._penalty or self.best.k > 1:
            return self._search(size, self.best, is_last)
        # The best tree of some size settles all sizes down to its own.
        while True:
            unpenalised = Best(self._meter, self.best.grain)
            self._search(size, unpenalised, is_last)
            if not unpenalised.trees:
                return
            value, leaves, _ = unpenalised.trees[0]
            if is_last:
                self._floor = value
            leaves = min(leaves - 1, math.floor((self.best.need() - value) / self._penalty) + 1)
            if leaves < 1:
                return
            size = Size(min(size.depth, leaves - 1), leaves)

    def tolerance(self) -> float:
        """How much better than the best tree rounding may have kept another from looking."""
        loss = self.loss
        # A mistake moves a score by about its share of the lighter class. F1 ignores the negatives.
        total = loss.positives if loss.score is f1 else min(loss.positives, loss.negatives)
        mistaken = self._inquiry.rounded.slack(min(abs(self.best.value), 1) * total)
        return self.best.grain + 4 * mistaken / total

    def _search(self, size: Size, best: Best, is_last: bool) -> None:
        inquiry, mistakes = self._inquiry, self._mistakes
        if best is not self.best:
            mistakes.known.clear()
        inquiry.collectors = list(dict.fromkeys([mistakes.known, best, self.best]))
        inquiry.recall(size)
        plane = mistakes.plane(size)
        self._final = plane if is_last else None
        alone = best.k == 1 and not inquiry.rules.terms
        if alone and self.loss.score is f1:
            return self._dinkelbach(plane, best)

        def boxes() -> Boxes:
            return self._boxes(best.need())

        plane.price((mistakes.positives / mistakes.negatives, 1.0))
        if alone and self.loss.score is mcc:
            # Its square is convex, so where it is positive its maximum is a vertex of the hull.
            plane.cover(boxes, None)
            if best.value <= 1:
                return
        plane.cover(boxes, Keep(merges=best.k == 1, undominated=best.k == 1))

    def _dinkelbach(self, plane: Plane, best: Best) -> None:
        """F1 exceeds t exactly where t * FP + (2 - t) * FN is less than for a tree with F1 = t."""
        score, value = 0.7, math.nan
        while best.value != value:
            value = best.value
            score = 1 - value if best.trees else score
            plane.price((score, 2 - score))

    def _boxes_up_to(self, need: float) -> Boxes:
        """For each cell, the most false negatives with which a tree could have such a loss."""
        mistakes = self._mistakes
        fits = self.loss(self._left, np.zeros(len(self._left))) <= need
        left, unit = self._left[fits], mistakes.unit
        low, high = np.zeros(len(left)), np.full(len(left), round(mistakes.positives / unit) + 1.0)
        while (high - low > 1).any():
            middle = np.floor((low + high) / 2)
            within = self.loss(left, middle * unit) <= need
            low, high = np.where(within, middle, low), np.where(within, high, middle)
        return Boxes(left, self._right[fits], (low if mistakes.whole else high) * unit)

    def _bound(self) -> float:
        if self._final is None:
            return self._floor
        fewest: Reals = self._final.floor(self._right)
        possible = fewest <= self._mistakes.positives
        losses = self.loss(self._left[possible], fewest[possible].clip(min=0))
        return max(self._floor, float(losses.min(initial=math.inf)))
