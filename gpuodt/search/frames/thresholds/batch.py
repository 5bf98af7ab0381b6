"""Blocks of two levels over every threshold, as sweeps for the kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.protocol import CutSweep, Roots
from gpuodt.search import plan
from gpuodt.search.batch import Answer, Batch, BlockRequest, Listener, PartialBlock
from gpuodt.search.cache import Cache, Entry
from gpuodt.search.frames.protocol import Space
from gpuodt.search.frames.thresholds.covers import min_leaf_of
from gpuodt.search.node import as_array

_FEWEST_CUTS = 16  # in a part, since a walk takes that many probes in the time of one
_STUMP = plan.stub(1)
# The plans of the two sides, by `CutSweep.unsplit`.
_SIDES = {-1: (_STUMP, _STUMP), 0: (plan.LEAF, _STUMP), 1: (_STUMP, plan.LEAF)}


class ThresholdBatch(Batch):
    """Its roots are the axes. Only a block that is alone goes in several parts."""

    def __init__(
        self,
        space: Space,
        requests: Sequence[BlockRequest],
        listener: Listener,
        first_cut: NDArray[np.int32],
    ) -> None:
        super().__init__(space.backend, requests, listener)
        self.n_roots, self.nbytes = len(first_cut) - 1, len(requests) * requests[0].nbytes
        self._prices, self._first_cut, self._ties = space.prices, first_cut, requests[0].ties
        # A block of three leaves is swept twice, with the stump on either side.
        self._ways = (0, 1) if requests[0].node.leaves else (-1,)
        self._itemsets = as_array([request.node.cover.itemset for request in requests])
        limits = [(min_leaf_of(each.node.cover), each.lower, each.bound) for each in requests]
        self._min_leaf, self._lower, self._cost = np.array(limits, np.int64).T.copy()
        self._cut, self._way = np.zeros((2, len(requests)), np.int64)  # of the tree that costs so

    @property
    def seconds(self) -> float:
        return len(self._ways) * super().seconds

    def share(self, first: int, last: int) -> float:
        return (last - first) / self.n_roots

    def save(self) -> PartialBlock:
        best = np.concatenate([self._cost, self._cut, self._way])
        return PartialBlock(self.roots_done, (best, np.array([self._ties])))

    def restore(self, partial: PartialBlock) -> None:
        (cost, cut, way), (ties,) = partial.arrays
        if cost < self._cost[0]:
            if not cut or (self._ties and not ties):
                return  # it passed over trees that are wanted now
            self._cost[0], self._cut[0], self._way[0] = cost, cut, way
        self.roots_sent = self.roots_done = partial.roots_done

    def _next_end(self) -> int:
        seconds, first, ends = self.seconds / len(self._ways), self.roots_sent, self._first_cut
        if len(self.requests) > 1 or seconds <= 2 * self.backend.batch_seconds:
            return self.n_roots
        filled = int(ends.searchsorted(ends[first] + _FEWEST_CUTS))
        timely = first + int(self.n_roots * self.backend.batch_seconds / seconds)
        return min(self.n_roots, max(filled, timely))

    def _job(self, first: int, last: int) -> CutSweep:
        n_ways, prices = len(self._ways), self._prices
        parts: list[NDArray[Any]] = [self._itemsets, self._min_leaf, self._lower, self._cost]
        itemsets, min_leaf, lower, cost = [np.concatenate([part] * n_ways) for part in parts]
        unsplit = np.array(self._ways, np.int64).repeat(len(self._cut))
        limits = first, last, prices.error, prices.split, self._ties
        return CutSweep(itemsets, min_leaf, unsplit, lower, cost, *limits)

    def _read(self, job: CutSweep, result: Roots, cache: Cache) -> list[Answer]:
        n_blocks = len(self._cut)
        for first, way in zip(range(0, len(result.cut), n_blocks), self._ways, strict=True):
            cost, cut = result.cost[first : first + n_blocks], result.cut[first : first + n_blocks]
            better = cost < self._cost
            self._cut[better], self._way[better] = cut[better], way
            self._cost = np.minimum(cost, self._cost)
        lower = self._cost if job.last == self.n_roots else self._lower
        found = [
            part.tolist()
            for part in (lower, self._cost, self._cut, self._way, result.leaf[:n_blocks])
        ]
        answers = []
        for request, at_least, upper, root, way, leaf in zip(self.requests, *found, strict=True):
            tree = (upper, plan.split(root, *_SIDES[way])) if root else (leaf, plan.LEAF)
            answers.append(Answer(request, Entry(at_least, *tree), at_least >= upper))
        return answers
