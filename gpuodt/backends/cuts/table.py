"""Ranked rows with what each adds to a leaf, and the work on them that is linear in the table."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.protocol import CutSurvey
from gpuodt.data.ranks import Ranks
from gpuodt.data.weights import rescale
from gpuodt.objectives.errors import Errors
from gpuodt.objectives.leaves import LEAST_SUM, Leaf, Reals
from gpuodt.objectives.protocol import Objective
from gpuodt.objectives.sums import BASE, WORST_COST, Sums

CHUNK_CELLS = 1 << 18


class Table:
    """A leaf's errors are the sum of `base`, less the leaf function's score of summed `inputs`."""

    def __init__(self, data: Ranks, objective: Objective | None, min_leaf: int) -> None:
        self.data, self.min_leaf, n_rows = data, min_leaf, data.n_rows
        loss = objective.loss(data, min_leaf) if objective else Errors(data)
        self.labels = data.labels  # None unless the errors are counted
        self.worst_costs: Reals | None = None  # None if they are 1 for each row
        if isinstance(loss, Errors):
            if objective:
                self.labels, _, weights = objective.guide
                self.worst_costs = None if weights is None else rescale(weights).values
            assert self.labels is not None
            weights = np.ones(n_rows) if self.worst_costs is None else self.worst_costs
            self.base = weights * (self.labels > 0)
            others = np.arange(1, max(loss.channels, 2), dtype=np.uint8)[:, None]
            self.inputs = weights * (self.labels == others)  # [inputs, rows]
            self.inputs -= weights - self.base
            self.leaf = Leaf(LEAST_SUM)
        else:
            assert isinstance(loss, Sums)
            assert isinstance(loss.leaf, Leaf)
            by_channel = loss.statistics[:n_rows].T
            self.base, self.leaf = by_channel[BASE].copy(), loss.leaf
            self.inputs = by_channel[loss.first_input :].copy()
            self.worst_costs = by_channel[WORST_COST].copy()
        self.loss: Errors | Sums = loss
        self.floors = self._floors()
        # The rows before each axis's last cut; on the first axis, all rows.
        self.ends = np.array([n_rows, *map(_last_cut, data.order[1:])])
        self._first_cut: list[int] = data.first_cut.tolist()

    def members(self, itemset: Iterable[int]) -> NDArray[np.bool_]:
        inside = None
        for literal in itemset:
            if cut := literal >> 1:
                ranks = self._ranks_along(cut)
                side = ranks <= cut if literal & 1 else ranks > cut
                inside = side if inside is None else np.logical_and(inside, side, side)
        return np.ones(self.data.n_rows, np.bool_) if inside is None else inside

    def rows(self, itemset: Iterable[int]) -> NDArray[np.intp]:
        return self.members(itemset).nonzero()[0]

    def sorted_rows(self, inside: NDArray[np.bool_], axes: slice) -> NDArray[np.int32]:
        """[axes, rows of the cover], by rising rank."""
        rows = self.data.order[axes] >> 1
        if inside.all():
            return rows
        return rows.ravel().compress(inside.take(rows.ravel())).reshape(len(rows), -1)

    def ranks_of(self, rows: NDArray[np.int32], axes: slice) -> NDArray[np.int32]:
        ranks = np.empty_like(rows)
        for into, of_axis, some in zip(ranks, self.data.ranks[axes], rows, strict=True):
            of_axis.take(some, out=into, mode="clip")
        return ranks

    def chunks(self, width: int) -> list[slice]:
        """Runs of axes that are small enough with `width` numbers for each row."""
        n_axes, n_rows = self.data.ranks.shape
        step = max(1, CHUNK_CELLS // (n_rows * width))
        return [slice(at, at + step) for at in range(0, n_axes, step)]

    def errors(self, rows: NDArray[np.intp]) -> int:
        if self.labels is not None and self.worst_costs is None:
            return len(rows) - max(np.bincount(self.labels.take(rows)).tolist(), default=0)
        sums = self.inputs.take(rows, axis=1).sum(axis=1, keepdims=True)
        return int(self.base.take(rows).sum() - self.leaf.scores(sums)[0])

    def totals(self, itemsets: NDArray[np.int32]) -> NDArray[Any]:
        """As `Backend.totals`."""
        covers, loss = map(self.members, itemsets.tolist()), self.loss
        if isinstance(loss, Sums):
            return np.array([inside @ loss.statistics[: len(inside)] for inside in covers])
        assert self.labels is not None
        counts = []
        for rows in (inside.nonzero()[0] for inside in covers):
            weights = None if self.worst_costs is None else self.worst_costs.take(rows)
            counts.append(np.bincount(self.labels.take(rows), weights, loss.channels))
        return np.array(counts, np.int64)

    def merits(self, sums: Reals, scores: Reals, worst_costs: Any) -> Reals:
        """Of leaves. A split's gain in it ranks as the fall in Gini impurity, or in errors."""
        if self.leaf.kind != LEAST_SUM:
            return scores
        total = sums.sum(axis=0)
        spread = (sums * sums).sum(axis=0) - total * total / (len(sums) + 1)
        return spread / np.maximum(worst_costs, 1.0)

    def survey(self, inside: NDArray[np.bool_], min_leaf: int) -> CutSurvey:
        """Try every cut in a cover of at least twice the minimum leaf size."""
        parts = []
        for axes in self.chunks(len(self.inputs)):
            rows = self.sorted_rows(inside, axes)
            ranks, size = self.ranks_of(rows, axes), rows.shape[1]
            sums = self.inputs.take(rows, axis=1).cumsum(axis=2)
            worst_costs: Any = np.arange(1.0, size + 1)
            if self.worst_costs is not None and self.leaf.kind == LEAST_SUM:
                worst_costs = self.worst_costs.take(rows).cumsum(axis=1)
            merit = score = np.zeros(rows.shape)
            for side, held in (
                (sums, worst_costs),
                (sums[..., -1:] - sums, worst_costs[..., -1:] - worst_costs),
            ):
                scores = self.leaf.scores(side)
                merit, score = merit + self.merits(side, scores, held), score + scores
            illegal = np.ones(rows.shape, np.bool_)
            legal = slice(min_leaf - 1, size - min_leaf)
            illegal[:, legal] = ranks[:, legal] == ranks[:, min_leaf : size - min_leaf + 1]
            merit, score = merit - merit[:, -1:], score - score[:, -1:]
            merit[illegal] = score[illegal] = -np.inf
            each, by_merit = np.arange(len(rows)), merit.argmax(axis=1)
            first, second = (each, by_merit), (each, score.argmax(axis=1))
            parts.append((merit[first], ranks[first], by_merit + 1, score[second], ranks[second]))
        return CutSurvey(*map(np.concatenate, zip(*parts, strict=True)))

    def cuts(self, inside: NDArray[np.bool_], min_leaf: int) -> list[NDArray[np.int32]]:
        """By axis, [cut / rows that answer yes, cuts]: the first cut for each legal parting."""
        found = []
        for axes in self.chunks(1):
            for ranks in self.ranks_of(self.sorted_rows(inside, axes), axes):
                ranks = ranks[min_leaf - 1 : len(ranks) - min_leaf + 1]
                places = (ranks[1:] != ranks[:-1]).nonzero()[0]
                found.append(np.array((ranks[places], places + min_leaf), np.int32))
        return found

    def centre(self, rows: NDArray[np.intp], cut: int) -> tuple[int, NDArray[np.bool_]]:
        """The middle one of the cuts that part some rows as this one does, and their answers."""
        ranks = self._ranks_along(cut).take(rows)
        yes = ranks <= cut
        low, high = ranks.compress(yes), ranks.compress(~yes)
        if len(low) and len(high):
            cut = (low.item(low.argmax()) + high.item(high.argmin()) - 1) // 2
        return cut, yes

    def _ranks_along(self, cut: int) -> NDArray[np.int32]:
        return self.data.ranks[bisect(self._first_cut, cut) - 1]

    def _floors(self) -> Reals | None:
        """Rows of equal ranks share a leaf. The first of them carries what that must cost."""
        rows, groups = self.data.twins()
        if not len(rows):
            return None
        inputs = self.inputs.take(rows, axis=1)
        together = self.leaf.scores(np.array([np.bincount(groups, each) for each in inputs]))
        # What rounding adds to each row alone is left out, so that it covers the leaf's rounding.
        lost = np.bincount(groups, self.leaf.scores(inputs)) - together
        floors = np.zeros(self.data.n_rows)
        floors[rows[np.diff(groups, prepend=-1) > 0]] = lost.clip(min=0)
        return floors


def _last_cut(order: NDArray[np.int32]) -> int:
    """The rows before it."""
    return len(order) - 1 - (0 if order.item(-1) & 1 else int((order[::-1] & 1).argmax()))
