"""Many nodes of depth 3 as one batch: `recurrence.py` in arrays, with no Python for each block.

A cut is named by its *place* among the ranks of all the nodes' rows, sorted by node and by axis.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuodt.backends.cuts.refine import Whole
from gpuodt.backends.cuts.table import Table
from gpuodt.backends.protocol import CutSweep, Roots
from gpuodt.search import plan
from gpuodt.search.batch import Answer, Batch, BlockRequest, Listener, block_seconds
from gpuodt.search.cache import Cache, Entry
from gpuodt.search.frames.protocol import Space
from gpuodt.search.frames.thresholds.covers import min_leaf_of
from gpuodt.search.node import Cover, Node, as_array

DEPTH = 3

_LONGEST_BLOCK = 2e-3  # seconds: beside a longer one, a frame's own time is small
_MOST_CELLS = 1 << 21  # of the nodes of one wave, which the host surveys and sorts in one step
_SWEEPS_A_WAVE = 4  # its work would fill so many
_FILLING_SHARE = 1 / 20  # a sweep that would be shorter probes each interval at several cuts
_STUMP = plan.stub(1)
_ANSWERS = np.array([[0], [1]])


class _Intervals(NamedTuple):
    node: Whole
    first: Whole  # the places of cuts, both included
    last: Whole
    no: Whole  # a bound on that child of each of its cuts
    yes: Whole


class _Probes(NamedTuple):
    intervals: Whole  # [field, probe]; the probes of one interval are neighbours, and ascend
    place: Whole
    is_exact: Whole  # its children have the node's own minimum leaf size


@dataclass
class Depth3:
    """Which nodes go this way, and how many of them make a wave."""

    space: Space
    table: Table
    is_on: bool  # their work can be neither saved nor sent away
    nodes: int = 1  # that are finished, and one for the first guess
    blocks: int = 100  # that those took

    def block_seconds(self, cover: Cover) -> float:
        return block_seconds(self.space.backend, len(cover.tests), cover.rows // 2, 2)

    def nbytes(self, cover: Cover) -> int:
        return 8 * len(self.table.data.ranks) * cover.rows

    def suits(self, cover: Cover, memory_limit: int) -> bool:
        """Whether the children of a node of depth 4 on this cover do."""
        is_small = 32 * self.nbytes(cover) <= memory_limit
        return self.is_on and is_small and self.block_seconds(cover) <= 2 * _LONGEST_BLOCK

    def wave_size(self, blocks_a_sweep: int) -> int:
        """Nodes that take long go one at a time, so that each can lower the next one's bound."""
        by_time = _SWEEPS_A_WAVE * blocks_a_sweep * self.nodes // self.blocks
        return max(1, min(by_time, _MOST_CELLS // self.table.data.ranks.size))

    def request(self, node: Node, lower: int, bound: int) -> BlockRequest:
        """Its time is that of its first probes."""
        seconds = 2 * len(node.cover.tests) * self.block_seconds(node.cover)
        return BlockRequest(node, lower, bound, False, False, seconds, self.nbytes(node.cover))


class Depth3Batch(Batch):
    """Each part probes intervals that wait, and its answer makes new ones."""

    n_roots = 1

    def __init__(self, owner: Depth3, requests: Sequence[BlockRequest], listener: Listener) -> None:
        super().__init__(owner.space.backend, requests, listener)
        self._owner, self._prices, self._all = owner, owner.space.prices, list(requests)
        self.nbytes, self.is_resumable = sum(each.nbytes for each in requests), False
        covers = [request.node.cover for request in requests]
        self._itemsets = as_array([cover.itemset for cover in covers])
        self._block_seconds = sum(map(owner.block_seconds, covers)) / len(covers)
        facts = [
            (min_leaf_of(cover), cover.rows, cover.errors * self._prices.error, *request[1:3])
            for cover, request in zip(covers, requests, strict=True)
        ]
        self._min_leaf, rows, self._upper, self._lower, bound = np.array(facts, np.int64).T.copy()
        self._cutoff = np.minimum(bound, self._upper)
        self._trees = np.zeros((3, len(covers)), np.int64)  # the cut, and those of its two sides
        self._blocks = np.zeros(len(covers), np.int64)  # that each has taken
        self._is_open = np.ones(len(covers), np.bool_)
        self._sent: deque[_Probes] = deque()

        self._n_axes, self._stride = len(owner.table.data.ranks), owner.table.data.n_cuts + 2
        node = np.arange(len(covers)).repeat(self._n_axes)
        ends = rows[node].cumsum()
        starts = ends - rows[node]
        self._keys = np.empty(ends[-1], np.int64)
        for line in range(0, len(node), self._n_axes):
            self._sort(owner.table, covers[node[line]], line, starts[line])
        spare, unknown = self._min_leaf[node], np.zeros_like(node)
        whole = node, starts + spare, ends - spare, unknown, unknown
        self._waiting = self._with_cuts(np.array(whole))

    @property
    def is_ready(self) -> bool:
        return bool(self.requests) and self._waiting.size > 0

    def share(self, first: int, last: int) -> float:
        return last - first

    def take_part(self, end: int | None = None) -> tuple[CutSweep, float]:
        job = self._job(0, self._n_axes)
        return job, len(job.itemsets) * self._block_seconds

    def _sort(self, table: Table, cover: Cover, line: int, start: int) -> None:
        """Each axis of each node is a line, and its number is the high digit of its keys."""
        every = slice(None)
        ranks = table.ranks_of(table.sorted_rows(table.members(cover.itemset), every), every)
        digits = self._stride * np.arange(line, line + self._n_axes)[:, None]
        np.add(ranks, digits, out=self._keys[start : start + ranks.size].reshape(ranks.shape))

    def _cut_from(self, places: Whole) -> Whole:
        """The first cut at each place or above it."""
        return self._keys.searchsorted(self._keys[places - 1], "right")

    def _with_cuts(self, intervals: Whole) -> Whole:
        """Those that hold a cut, each narrowed to end at cuts."""
        intervals = intervals[:, intervals[1] <= intervals[2]]
        intervals[1] = self._cut_from(intervals[1])
        intervals[2] = self._keys.searchsorted(self._keys[intervals[2]])
        return intervals[:, intervals[1] <= intervals[2]]

    def _job(self, first: int, last: int) -> CutSweep:
        most = self.backend.batch_seconds / (2 * self._block_seconds)
        intervals, count = self._waiting, max(1, int(most))
        if intervals.shape[1] > count:
            slack = self._cutoff[intervals[0]] - intervals[3] - intervals[4]
            intervals = intervals[:, (-slack).argsort(kind="stable")]
        intervals, self._waiting = intervals[:, :count], intervals[:, count:]

        each = max(1, int(most * _FILLING_SHARE) // intervals.shape[1])
        lengths = (intervals[2] - intervals[1] + 1)[:, None]
        aims = intervals[1][:, None] + lengths * np.arange(1, each + 1) // (each + 1)
        places = self._cut_from(aims)
        is_new = np.ones(places.shape, np.bool_)
        is_new[:, 1:] = places[:, 1:] != places[:, :-1]
        intervals, place = intervals[:, is_new.nonzero()[0]], places[is_new]

        node, low, high = intervals[:3]
        # A tree that is legal further along keeps this many rows in each leaf at the probe.
        min_leaf = np.maximum(self._min_leaf[node] - np.array((place - low, high - place)), 1)
        self._sent.append(_Probes(intervals, place, (min_leaf == self._min_leaf[node]).all(axis=0)))
        itemsets = np.empty((2, len(node), self._itemsets.shape[1] + 1), np.int32)
        itemsets[..., :-1], itemsets[..., -1] = (
            self._itemsets[node],
            2 * self._cut(place) + _ANSWERS,
        )
        prices, lower = self._prices, intervals[3:]
        bound = self._cutoff[node] - prices.split - lower[::-1]
        limits = min_leaf.ravel(), np.full(lower.size, -1), lower.ravel(), bound.ravel()
        covers = itemsets.reshape(lower.size, -1)
        return CutSweep(covers, *limits, first, last, prices.error, prices.split, ties=False)

    def _cut(self, places: Whole) -> Whole:
        return self._keys[places - 1] % self._stride

    def _read(self, job: CutSweep, result: Roots, cache: Cache) -> list[Answer]:
        probes, costs = self._sent.popleft(), result.cost.reshape(2, -1)
        old, place = _Intervals(*probes.intervals), probes.place
        self._blocks += 2 * np.bincount(old.node, minlength=len(self._blocks))
        self._offer(probes, costs, job.bound.reshape(2, -1), result.cut.reshape(2, -1))

        # Each probe closes the interval below it, and the last of an interval opens one more.
        no, yes = np.maximum(costs, probes.intervals[3:])
        below = np.array((old.node, old.first, place - 1, no, old.yes))
        follows = (old.first[1:] == old.first[:-1]).nonzero()[0]
        below[1, follows + 1], below[4, follows + 1] = place[follows] + 1, yes[follows]
        above = np.array((old.node, place + 1, old.last, old.no, yes))
        above[2, follows] = 0
        again = np.array((old.node, place, place, no, yes))[:, ~probes.is_exact]
        new = self._with_cuts(self._living(np.concatenate((below, above, again), axis=1)))
        self._waiting = np.concatenate((self._living(self._waiting), new), axis=1)
        return self._finished()

    def _offer(self, probes: _Probes, costs: Whole, bounds: Whole, cuts: Whole) -> None:
        node, total = probes.intervals[0], costs[0] + costs[1] + self._prices.split
        are_trees = probes.is_exact & (costs < bounds).all(axis=0)
        if len(wins := (are_trees & (total < self._cutoff[node])).nonzero()[0]):
            wins = wins[total[wins].argsort(kind="stable")]
            winners, first = np.unique(node[wins], return_index=True)
            wins = wins[first]
            self._cutoff[winners] = self._upper[winners] = total[wins]
            self._trees[:, winners] = self._cut(probes.place[wins]), *cuts[:, wins]

    def _living(self, intervals: Whole) -> Whole:
        node, _, _, no, yes = intervals
        lower = np.maximum(no + yes + self._prices.split, self._lower[node])
        return intervals[:, lower < self._cutoff[node]]

    def _finished(self) -> list[Answer]:
        was_open, self._is_open = self._is_open, np.zeros_like(self._is_open)
        for intervals in (self._waiting, *(probes.intervals for probes in self._sent)):
            self._is_open[intervals[0]] = True
        answers = []
        for node in (was_open & ~self._is_open).nonzero()[0].tolist():
            cut, *sides = self._trees[:, node].tolist()
            below = (plan.split(side, _STUMP, _STUMP) if side else plan.LEAF for side in sides)
            tree = plan.split(cut, *below) if cut else plan.LEAF
            entry = Entry(int(self._cutoff[node]), int(self._upper[node]), tree)
            answers.append(Answer(self._all[node], entry, True))
            self._owner.nodes += 1
            self._owner.blocks += int(self._blocks[node])
        return answers
