"""The DL8.5 recurrence at one open node, over ranges of cuts.

Along an axis the "yes" side only gains rows, so its optimum never falls, and that of the "no" side
never rises. A *probe* solves both children of one cut. The *interval* between two probes is then
bounded by the "yes" child of the lower and the "no" child of the upper, and is probed in turn only
while that bound is below the cutoff. The cutoff never rises, so other intervals are forgotten.
"""

from __future__ import annotations

import heapq
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpuodt.backends.cuts.table import Table
from gpuodt.search import plan
from gpuodt.search.cache import Entry
from gpuodt.search.frames.protocol import Branch, FrameState
from gpuodt.search.frames.thresholds.covers import min_leaf_of
from gpuodt.search.node import INFINITE, UNLIMITED, Node


class Line(NamedTuple):
    """The branches on one axis that share the leaves in one way."""

    cuts: Any  # ascending
    rows: Any  # that answer yes to each
    share: int
    discrepancies: int  # left for the children
    favourite: int  # the place of the cut with most merit


class Interval(NamedTuple):
    """Intervals sort as they are probed: the least bound first, then the widest."""

    lower: int
    narrowness: int
    line: int
    first: int  # places in the line, both included
    last: int
    no: int  # a bound on that child of each of its cuts
    yes: int
    hope: int  # what the probe that made it cost; 0 for a whole line


@dataclass(eq=False, slots=True)
class Probe:
    interval: Interval
    place: int
    min_leaf: tuple[int, int]  # by answer: lowered so that the children bound the whole interval
    children: dict[int, Entry] = field(default_factory=dict)  # those that are finished


class Recurrence:
    """Looks for trees that cost less than `cutoff`. With `ties`, for the first of the best."""

    def __init__(
        self, node: Node, best: Entry, bound: int, ties: bool, table: Table, split: int
    ) -> None:
        self._node, self._ties, self._split, self._data = node, ties, split, table.data
        self._best, self._min_leaf = best, min_leaf_of(node.cover)
        self.cutoff = bound if ties else min(bound, best.upper)
        self.branch: Branch | None = None  # at the top of the best tree that was found here
        self._rank = (0, 0)  # that branch's cut and share
        self.shares = node.leaf_shares().T.tolist()  # [share, answer]
        self.lines = self._list_lines(table)
        self.intervals: list[Interval] = []  # a heap
        self.probes: dict[Probe, None] = {}  # the unfinished ones, the oldest first
        for number, line in enumerate(self.lines):
            self._add(number, 0, len(line.cuts) - 1, 0, 0, 0)

    @property
    def is_done(self) -> bool:
        if not self._ties and self._best.lower >= self.cutoff:
            return True
        return not self.probes and not self.has_interval()

    @property
    def best(self) -> Entry:
        lower = min(self.intervals[0].lower if self.intervals else INFINITE, self.cutoff)
        for probe in self.probes:
            lower = min(lower, probe.interval.lower)
        known, upper, tree, *_ = self._best
        return Entry(min(max(known, lower), upper), upper, tree)

    def tighten(self, bound: int) -> None:
        self.cutoff = min(self.cutoff, bound)

    def cutoff_of(self, interval: Interval) -> int:
        if not self._ties:
            return self.cutoff
        line = self.lines[interval.line]
        return self.cutoff + self._is_earlier(int(line.cuts[interval.first]), line.share)

    def lives(self, interval: Interval) -> bool:
        return interval.lower < self.cutoff_of(interval)

    def has_interval(self) -> bool:
        while self.intervals and not self.lives(self.intervals[0]):
            heapq.heappop(self.intervals)
        return bool(self.intervals)

    def probe(self, interval: Interval, place: int) -> Probe:
        """Begin to probe an interval that has been taken off the heap."""
        rows = self.lines[interval.line].rows
        low, at, high = (int(rows[each]) for each in (interval.first, place, interval.last))
        # A tree that is legal further along keeps this many rows in each leaf at the probe.
        min_leaf = max(1, self._min_leaf - (at - low)), max(1, self._min_leaf - (high - at))
        self.probes[probe := Probe(interval, place, min_leaf)] = None
        return probe

    def learn(self, probe: Probe, answer: int, child: Entry) -> None:
        """Take in a child, which is solved or shown to cost its bound."""
        probe.children[answer] = child
        if len(probe.children) < 2:
            return
        del self.probes[probe]
        old, place, no, yes = probe.interval, probe.place, probe.children[0], probe.children[1]
        no_lower, yes_lower = max(old.no, no.lower), max(old.yes, yes.lower)
        hope = 1 + min(no.upper + yes.upper, INFINITE)
        if probe.min_leaf == (self._min_leaf, self._min_leaf):
            self._offer(self.lines[old.line], place, no, yes)
        else:
            self._add(old.line, place, place, no_lower, yes_lower, hope)
        self._add(old.line, old.first, place - 1, no_lower, old.yes, hope)
        self._add(old.line, place + 1, old.last, old.no, yes_lower, hope)

    def save(self) -> FrameState:
        """Intervals are named by their cuts, since back ends may rank the axes differently."""

        def describe(interval: Interval) -> list[int]:
            line = self.lines[interval.line]
            ends = line.cuts[[interval.first, interval.last]].tolist()
            return [line.share, *ends, interval.no, interval.yes, interval.hope]

        return {
            "best": _describe(self.best),
            "cutoff": self.cutoff,
            "branch": [*self._rank, *self.branch.costs] if self._ties and self.branch else None,
            "intervals": [describe(each) for each in self.intervals if self.lives(each)],
            "probes": [
                [
                    describe(probe.interval),
                    int(self.lines[probe.interval.line].cuts[probe.place]),
                    [[answer, *_describe(child)] for answer, child in probe.children.items()],
                ]
                for probe in self.probes
            ],
        }

    def restore(self, state: FrameState) -> None:
        """For a recurrence that has probed nothing yet."""
        self._best = self._best.merge(_entry(*state["best"]))
        if not self._ties:
            self.tighten(self._best.upper)
        if state["cutoff"] < self.cutoff:
            if not (self._ties and state["branch"]):
                return  # intervals that it has forgotten may hold trees that are wanted now
            cut, share, *costs = state["branch"]
            self._take(cut, share, *costs)
        axes = self._data.axis_of([line.cuts[0] for line in self.lines]).tolist()
        numbers = {(axes[at], line.share): at for at, line in enumerate(self.lines)}

        def locate(share: int, low: int, high: int, *bounds: int) -> Interval | None:
            # Under a limit on discrepancies, another back end may have chosen other cuts.
            if (number := numbers.get((int(self._data.axis_of(low)), share))) is None:
                return None
            first, end = self.lines[number].cuts.searchsorted([low, high + 1]).tolist()
            return self._interval(number, first, end - 1, *bounds)

        self.intervals = sorted(filter(None, (locate(*each) for each in state["intervals"])))
        for described, cut, children in state["probes"]:
            if interval := locate(*described):
                probe = self.probe(interval, int(self.lines[interval.line].cuts.searchsorted(cut)))
                probe.children = {answer: _entry(*child) for answer, *child in children}

    def _offer(self, line: Line, place: int, no: Entry, yes: Entry) -> None:
        cost, cut = no.upper + yes.upper + self._split, int(line.cuts[place])
        if cost < self.cutoff + self._is_earlier(cut, line.share):
            self._take(cut, line.share, no.upper, yes.upper)
        if cost < self._best.upper:
            self._best = Entry(self._best.lower, cost, plan.split(cut, no.plan, yes.plan))

    def _take(self, cut: int, share: int, no: int, yes: int) -> None:
        self.cutoff, self._rank = no + yes + self._split, (cut, share)
        self.branch = Branch(cut, tuple(self.shares[share]), (no, yes))

    def _is_earlier(self, cut: int, share: int) -> bool:
        return self._ties and (cut, share) < self._rank

    def _interval(self, line: int, first: int, last: int, *bounds: int) -> Interval | None:
        """None if it is empty or dead."""
        no, yes, hope = bounds
        lower = max(no + yes + self._split, self._best.lower)
        interval = Interval(lower, first - last if hope else -INFINITE, line, first, last, *bounds)
        return interval if first <= last and self.lives(interval) else None

    def _add(self, line: int, first: int, last: int, no: int, yes: int, hope: int) -> None:
        if interval := self._interval(line, first, last, no, yes, hope):
            heapq.heappush(self.intervals, interval)

    def _list_lines(self, table: Table) -> list[Line]:
        """By falling merit. A limit on discrepancies leaves only the best cut of the first axes."""
        cover, limit = self._node.cover, self._node.discrepancies
        if limit < UNLIMITED:
            axes = [
                (cover.tests[rank : rank + 1], cover.sides[rank : rank + 1], limit - rank, 0)
                for rank in range(min(limit + 1, len(cover.tests)))
            ]
        else:
            every = table.cuts(table.members(cover.itemset), self._min_leaf)
            axes = []
            for axis, best in zip(self._data.axis_of(cover.tests), cover.tests, strict=True):
                cuts, rows = every[axis]
                axes.append((cuts, rows, limit, int(cuts.searchsorted(best))))
        return [
            Line(cuts, rows, share, left, favourite)
            for cuts, rows, left, favourite in axes
            for share in range(len(self.shares))
        ]


def _describe(entry: Entry) -> list[Any]:
    return [entry.lower, entry.upper, entry.plan.hex()]


def _entry(lower: int, upper: int, tree: str) -> Entry:
    return Entry(lower, upper, bytes.fromhex(tree))
